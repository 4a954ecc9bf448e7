//! Patches kernels as they are compiled, and keeps kernel caches out of the way meanwhile.

use std::ffi::{CStr, c_char, c_void};
use std::slice;

use super::dispatch::{self, Handle, answer};
use super::{Device, related};
use crate::Fault;

const INVALID_BINARY: i32 = -42;

fn patch_for(context: Handle) -> Option<(Device, Vec<(String, String)>)> {
    match Device::of_context(context)?.with_fault()? {
        (device, Fault::Patch { find, replace }) => Some((device, vec![(find, replace)])),
        (device, Fault::Rocm) => {
            let defects =
                super::rocm::PRINTF_DEFECTS.map(|(find, with)| (find.into(), with.into()));
            Some((device, defects.into()))
        }
        _ => None,
    }
}

pub unsafe extern "C" fn from_source(
    context: Handle,
    count: u32,
    texts: *const *const c_char,
    lengths: *const usize,
    status: *mut i32,
) -> Handle {
    let Some((device, patches)) = patch_for(context) else {
        // SAFETY: the caller's own arguments.
        return unsafe { dispatch::program_from_source(context, count, texts, lengths, status) };
    };
    // SAFETY: there are `count` texts, each of the length given or else ended by a zero.
    let piece = |index| unsafe {
        let text = *texts.add(index);
        match if lengths.is_null() { 0 } else { *lengths.add(index) } {
            0 => CStr::from_ptr(text).to_bytes(),
            length => slice::from_raw_parts(text.cast(), length),
        }
    };
    let source: String = (0..count as usize).map(piece).map(String::from_utf8_lossy).collect();
    if patches.iter().any(|(find, _)| source.contains(find)) {
        device.strike();
    }
    let patched = patches.iter().fold(source, |source, (find, with)| source.replace(find, with));
    // SAFETY: one text with its length, which the runtime copies.
    unsafe {
        dispatch::program_from_source(context, 1, &patched.as_ptr().cast(), &patched.len(), status)
    }
}

/// A cached program would escape the patch.
pub unsafe extern "C" fn from_binary(
    context: Handle,
    count: u32,
    devices: *const Handle,
    lengths: *const usize,
    binaries: *const *const u8,
    statuses: *mut i32,
    status: *mut i32,
) -> Handle {
    // SAFETY: the caller's own arguments.
    unsafe {
        if patch_for(context).is_none() {
            return dispatch::program_from_binary(
                context, count, devices, lengths, binaries, statuses, status,
            );
        }
        answer(status, INVALID_BINARY);
    }
    Handle::default()
}

/// A patched program in a shared cache would infect healthy devices.
pub unsafe extern "C" fn get_info(
    program: Handle,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    const CONTEXT: u32 = 0x1161;
    const BINARY_SIZES: u32 = 0x1165;
    const BINARIES: u32 = 0x1166;
    if matches!(name, BINARY_SIZES | BINARIES)
        && patch_for(related(dispatch::get_program_info, program, CONTEXT)).is_some()
    {
        return INVALID_BINARY;
    }
    // SAFETY: the caller's own arguments.
    unsafe { dispatch::get_program_info(program, name, room, value, size) }
}

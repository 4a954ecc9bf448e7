//! The side that runs inside the process under test. A hook's safety contract is its OpenCL call's.

mod dispatch;
mod launch;
mod memory;
mod program;
mod rocm;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::LazyLock;

use self::dispatch::{Handle, SUCCESS, answer};
use crate::{Control, Fault};

static CONTROL: LazyLock<Control> = LazyLock::new(|| {
    Control::inherited().expect("the fault layer is loaded together with its control folder")
});

/// Every device of every platform: a device's number is its place here.
static DEVICES: LazyLock<Vec<Handle>> = LazyLock::new(|| {
    const ANY_KIND: u64 = 0xffff_ffff;
    // SAFETY: `list` passes room for as many handles as it says.
    let platforms =
        list(|room, handles, count| unsafe { dispatch::get_platform_ids(room, handles, count) });
    platforms.into_iter().flat_map(|platform| devices_of(platform, ANY_KIND)).collect()
});

/// A device, by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Device(usize);

impl Device {
    fn of(handle: Handle) -> Option<Self> {
        DEVICES.iter().position(|&device| device == handle).map(Self)
    }

    fn of_queue(queue: Handle) -> Option<Self> {
        const QUEUE_DEVICE: u32 = 0x1091;
        Self::of(related(dispatch::get_queue_info, queue, QUEUE_DEVICE))
    }

    /// `None` for a context of several devices.
    fn of_context(context: Handle) -> Option<Self> {
        const CONTEXT_DEVICES: u32 = 0x1081;
        Self::of(related(dispatch::get_context_info, context, CONTEXT_DEVICES))
    }

    fn with_fault(self) -> Option<(Self, Fault)> {
        Some((self, CONTROL.fault(self.0)?))
    }

    fn strike(self) {
        CONTROL.record_strike(self.0);
    }
}

type InfoCall = unsafe fn(Handle, u32, usize, *mut c_void, *mut usize) -> i32;

/// The handle that a `clGet*Info` call gives, or null.
fn related(call: InfoCall, object: Handle, name: u32) -> Handle {
    let mut handle = Handle::default();
    // SAFETY: `object` came with the call that is being hooked, and there is room for one handle.
    unsafe { call(object, name, size_of::<Handle>(), (&raw mut handle).cast(), null_mut()) };
    handle
}

fn list(call: impl Fn(u32, *mut Handle, *mut u32) -> i32) -> Vec<Handle> {
    let mut count = 0;
    call(0, null_mut(), &raw mut count);
    let mut handles = vec![Handle::default(); count as usize];
    if count > 0 {
        call(count, handles.as_mut_ptr(), null_mut());
    }
    handles
}

fn devices_of(platform: Handle, kind: u64) -> Vec<Handle> {
    // SAFETY: `list` passes room for as many handles as it says.
    list(|room, handles, count| unsafe {
        dispatch::get_device_ids(platform, kind, room, handles, count)
    })
}

unsafe extern "C" fn get_device_ids(
    platform: Handle,
    kind: u64,
    room: u32,
    out: *mut Handle,
    count: *mut u32,
) -> i32 {
    const DEVICE_NOT_FOUND: i32 = -1;
    let mut devices = devices_of(platform, kind);
    devices.retain(|&handle| match Device::of(handle).and_then(Device::with_fault) {
        Some((device, Fault::Hidden)) => {
            device.strike();
            false
        }
        _ => true,
    });
    // SAFETY: the caller passes null or room for a count, and room for `room` handles.
    unsafe {
        answer(count, devices.len() as u32);
        for (place, &device) in devices.iter().take(room as usize).enumerate() {
            answer(out.add(place), device);
        }
    }
    if devices.is_empty() { DEVICE_NOT_FOUND } else { SUCCESS }
}

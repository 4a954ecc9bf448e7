//! The layer's entry points, and the table of calls that leads on to the real runtime.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;
use std::{mem, slice};

use super::{CONTROL, launch, memory, program, rocm};

/// Any OpenCL object: the layer only compares these and passes them on.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(usize);

pub const SUCCESS: i32 = 0;
const INVALID_VALUE: i32 = -30;

static NEXT: OnceLock<Vec<usize>> = OnceLock::new();
static OURS: OnceLock<Vec<usize>> = OnceLock::new();

/// Declares calls by their place in `cl_icd_dispatch`. `=> hook` routes a call to that function.
macro_rules! calls {
    ($($slot:literal $name:ident($($arg:ident: $type:ty),*) -> $result:ty $(=> $hook:path)?;)*) => {
        $(
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn $name($($arg: $type),*) -> $result {
                let address = NEXT.get().expect("the loader initialises a layer first")[$slot];
                // SAFETY: the slot holds this function, and the caller keeps to its contract.
                unsafe { mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address)($($arg),*) }
            }
        )*

        fn install_hooks(table: &mut [usize]) {
            $(calls!(@hook table $slot (unsafe extern "C" fn($($type),*) -> $result) $($hook)?);)*
        }
    };
    (@hook $table:ident $slot:literal ($signature:ty) $hook:path) => { $table[$slot] = $hook as $signature as usize };
    (@hook $table:ident $slot:literal ($signature:ty)) => {};
}

calls! {
    0 get_platform_ids(room: u32, platforms: *mut Handle, count: *mut u32) -> i32;
    2 get_device_ids(platform: Handle, kind: u64, room: u32, devices: *mut Handle, count: *mut u32) -> i32
        => super::get_device_ids;
    3 get_device_info(device: Handle, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32
        => rocm::get_device_info;
    8 get_context_info(context: Handle, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32;
    12 get_queue_info(queue: Handle, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32;
    14 create_buffer(context: Handle, flags: u64, size: usize, host: *mut c_void, status: *mut i32) -> Handle
        => memory::create_buffer;
    18 release_buffer(buffer: Handle) -> i32 => memory::release_buffer;
    26 program_from_source(
        context: Handle, count: u32, texts: *const *const c_char, lengths: *const usize, status: *mut i32
    ) -> Handle => program::from_source;
    27 program_from_binary(
        context: Handle, count: u32, devices: *const Handle, lengths: *const usize, binaries: *const *const u8,
        statuses: *mut i32, status: *mut i32
    ) -> Handle => program::from_binary;
    32 get_program_info(program: Handle, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32
        => program::get_info;
    39 get_kernel_info(kernel: Handle, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32;
    47 finish(queue: Handle) -> i32;
    48 read_buffer(
        queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize, host: *mut u8,
        waits: u32, wait_list: *const Handle, event: *mut Handle
    ) -> i32 => memory::read_buffer;
    49 write_buffer(
        queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize, host: *const u8,
        waits: u32, wait_list: *const Handle, event: *mut Handle
    ) -> i32 => memory::write_buffer;
    50 copy_buffer(
        queue: Handle, from: Handle, to: Handle, from_offset: usize, to_offset: usize, size: usize,
        waits: u32, wait_list: *const Handle, event: *mut Handle
    ) -> i32 => memory::copy_buffer;
    59 launch_kernel(
        queue: Handle, kernel: Handle, dimensions: u32, offset: *const usize, global: *const usize,
        local: *const usize, waits: u32, wait_list: *const Handle, event: *mut Handle
    ) -> i32 => launch::launch_kernel;
    105 enqueue_marker(queue: Handle, waits: u32, wait_list: *const Handle, event: *mut Handle) -> i32;
}

/// Stores `value` through an optional out-parameter.
pub unsafe fn answer<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: the caller passes null or room for a `T`.
        unsafe { place.write_unaligned(value) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    name: u32,
    _room: usize,
    value: *mut u32,
    size: *mut usize,
) -> i32 {
    const API_VERSION: u32 = 0x4240;
    const VERSION_1_0_0: u32 = 100;
    if name != API_VERSION {
        return INVALID_VALUE;
    }
    // SAFETY: the loader passes null or room for a version and its size.
    unsafe {
        answer(value, VERSION_1_0_0);
        answer(size, size_of::<u32>());
    }
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    slots: u32,
    next: *const usize,
    our_slots: *mut u32,
    ours: *mut *const usize,
) -> i32 {
    // SAFETY: the loader's table has `slots` entries.
    let next = NEXT.get_or_init(|| unsafe { slice::from_raw_parts(next, slots as usize) }.to_vec());
    let table = OURS.get_or_init(|| {
        let mut table = next.clone();
        install_hooks(&mut table);
        table
    });
    // SAFETY: the loader passes room for both, and the table lives as long as the process.
    unsafe {
        answer(our_slots, slots);
        answer(ours, table.as_ptr());
    }
    CONTROL.record_load();
    SUCCESS
}

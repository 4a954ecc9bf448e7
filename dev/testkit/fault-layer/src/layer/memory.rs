//! Faults of memory and of the copies in and out of it.
//!
//! A bad cell acts between launches: a kernel that reads back its own write sees nothing wrong.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard};

use super::Device;
use super::dispatch::{self, Handle, SUCCESS};
use crate::{Cell, Fault, LARGE_ALLOCATION};

const BLOCKING: u32 = 1;
/// In the top byte of a word, this is too large for any tolerance to forgive.
const WRONG_BIT: u8 = 0x40;

struct Allocation {
    device: Device,
    buffer: Handle,
    size: usize,
}

fn large_allocations() -> MutexGuard<'static, Vec<Allocation>> {
    static LIVE: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());
    LIVE.lock().expect("a panic in a hook aborts")
}

pub unsafe extern "C" fn create_buffer(
    context: Handle,
    flags: u64,
    size: usize,
    host: *mut c_void,
    status: *mut i32,
) -> Handle {
    const IN_HOST_MEMORY: u64 = 0b11 << 3;
    // SAFETY: the caller's own arguments.
    let buffer = unsafe { dispatch::create_buffer(context, flags, size, host, status) };
    if buffer != Handle::default()
        && size >= LARGE_ALLOCATION
        && flags & IN_HOST_MEMORY == 0
        && let Some(device) = Device::of_context(context)
    {
        large_allocations().push(Allocation { device, buffer, size });
    }
    buffer
}

pub unsafe extern "C" fn release_buffer(buffer: Handle) -> i32 {
    large_allocations().retain(|allocation| allocation.buffer != buffer);
    // SAFETY: the caller's own argument.
    unsafe { dispatch::release_buffer(buffer) }
}

/// The top byte of the middle word.
fn victim_byte(size: usize) -> usize {
    ((size / 2) | 3).min(size - 1)
}

pub unsafe extern "C" fn read_buffer(
    queue: Handle,
    buffer: Handle,
    blocking: u32,
    offset: usize,
    size: usize,
    host: *mut u8,
    waits: u32,
    wait_list: *const Handle,
    event: *mut Handle,
) -> i32 {
    // SAFETY: the caller's own arguments.
    let read = |blocking| unsafe {
        dispatch::read_buffer(queue, buffer, blocking, offset, size, host, waits, wait_list, event)
    };
    let Some((device, Fault::WrongBit)) = Device::of_queue(queue).and_then(Device::with_fault)
    else {
        return read(blocking);
    };
    let status = read(BLOCKING);
    if status == SUCCESS && size > 0 {
        // SAFETY: the read has just filled `size` bytes there.
        unsafe { *host.add(victim_byte(size)) ^= WRONG_BIT };
        device.strike();
    }
    status
}

pub unsafe extern "C" fn copy_buffer(
    queue: Handle,
    from: Handle,
    to: Handle,
    from_offset: usize,
    to_offset: usize,
    size: usize,
    waits: u32,
    wait_list: *const Handle,
    event: *mut Handle,
) -> i32 {
    // SAFETY: the caller's own arguments.
    let status = unsafe {
        dispatch::copy_buffer(
            queue,
            from,
            to,
            from_offset,
            to_offset,
            size,
            waits,
            wait_list,
            event,
        )
    };
    if status == SUCCESS && size >= size_of::<u32>() {
        spoil_if(Fault::WrongCopy, queue, to, to_offset, size);
    }
    status
}

pub unsafe extern "C" fn write_buffer(
    queue: Handle,
    buffer: Handle,
    blocking: u32,
    offset: usize,
    size: usize,
    host: *const u8,
    waits: u32,
    wait_list: *const Handle,
    event: *mut Handle,
) -> i32 {
    // SAFETY: the caller's own arguments.
    let status = unsafe {
        dispatch::write_buffer(queue, buffer, blocking, offset, size, host, waits, wait_list, event)
    };
    if status == SUCCESS && size >= LARGE_ALLOCATION {
        spoil_if(Fault::WrongWrite, queue, buffer, offset, size);
    }
    status
}

/// Flips a bit in the middle of a range that was just written, if the device has this fault.
fn spoil_if(fault: Fault, queue: Handle, buffer: Handle, offset: usize, size: usize) {
    if let Some((device, planted)) = Device::of_queue(queue).and_then(Device::with_fault)
        && planted == fault
    {
        let word = Word { queue, buffer, offset: offset + victim_byte(size) - 3 };
        word.set(word.get() ^ u32::from(WRONG_BIT) << 24);
        device.strike();
    }
}

pub fn with_stuck_bit(
    device: Device,
    queue: Handle,
    cell: Cell,
    bit: u8,
    value: bool,
    launch: impl Fn() -> i32,
) -> i32 {
    let status = launch();
    if let Some(word) = Word::at(device, queue, cell) {
        let written = word.get();
        if (written >> bit & 1 == 1) != value {
            word.set(written ^ 1 << bit);
            device.strike();
        }
    }
    status
}

/// Whichever address a launch changes, the other follows. If it changes both, the second wins.
pub fn with_alias(
    device: Device,
    queue: Handle,
    cells: [Cell; 2],
    launch: impl Fn() -> i32,
) -> i32 {
    let [Some(first), Some(second)] = cells.map(|cell| Word::at(device, queue, cell)) else {
        return launch();
    };
    let before = first.get();
    second.set(before);
    let status = launch();
    if first.get() != second.get() {
        if second.get() == before {
            second.set(first.get())
        } else {
            first.set(second.get())
        }
        device.strike();
    }
    status
}

/// A word of a buffer, reached in the order of a queue.
struct Word {
    queue: Handle,
    buffer: Handle,
    offset: usize,
}

impl Word {
    fn at(device: Device, queue: Handle, cell: Cell) -> Option<Self> {
        let live = large_allocations();
        let allocation =
            live.iter().filter(|allocation| allocation.device == device).nth(cell.allocation)?;
        let inside = cell.offset + size_of::<u32>() <= allocation.size;
        inside.then_some(Self { queue, buffer: allocation.buffer, offset: cell.offset })
    }

    fn get(&self) -> u32 {
        let mut bytes = [0; 4];
        let Self { queue, buffer, offset } = *self;
        // SAFETY: a blocking read of four bytes into four.
        let status = unsafe {
            dispatch::read_buffer(
                queue,
                buffer,
                BLOCKING,
                offset,
                4,
                bytes.as_mut_ptr(),
                0,
                null(),
                null_mut(),
            )
        };
        assert_eq!(status, SUCCESS, "read the faulty word");
        u32::from_le_bytes(bytes)
    }

    fn set(&self, value: u32) {
        let bytes = value.to_le_bytes();
        let Self { queue, buffer, offset } = *self;
        // SAFETY: a blocking write of four bytes from four.
        let status = unsafe {
            dispatch::write_buffer(
                queue,
                buffer,
                BLOCKING,
                offset,
                4,
                bytes.as_ptr(),
                0,
                null(),
                null_mut(),
            )
        };
        assert_eq!(status, SUCCESS, "write the faulty word");
    }
}

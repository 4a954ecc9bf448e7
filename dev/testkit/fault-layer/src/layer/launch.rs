//! Faults that strike when a kernel is launched.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::null_mut;
use std::time::Duration;
use std::{process, thread};

use super::dispatch::{self, Handle};
use super::{CONTROL, Device, memory};
use crate::Fault;

pub unsafe extern "C" fn launch_kernel(
    queue: Handle,
    kernel: Handle,
    dimensions: u32,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    waits: u32,
    wait_list: *const Handle,
    event: *mut Handle,
) -> i32 {
    // SAFETY: the caller's own arguments.
    let launch = || unsafe {
        dispatch::launch_kernel(
            queue, kernel, dimensions, offset, global, local, waits, wait_list, event,
        )
    };
    let Some((device, fault)) = Device::of_queue(queue).and_then(Device::with_fault) else {
        return launch();
    };
    let skip = || {
        device.strike();
        // SAFETY: the caller's own arguments. A marker gives it the event that it may have asked for.
        unsafe { dispatch::enqueue_marker(queue, waits, wait_list, event) }
    };
    match fault {
        Fault::IdleLaunch => skip(),
        Fault::IdleKernel(name) if name == name_of(kernel) => skip(),
        Fault::LaunchError(code) => {
            device.strike();
            code
        }
        Fault::Hang | Fault::Flood => {
            if fault == Fault::Flood {
                flood().expect("write the flood");
            }
            device.strike();
            while CONTROL.fault(device.0).as_ref() == Some(&fault) {
                thread::sleep(Duration::from_millis(20));
            }
            launch()
        }
        Fault::Crash => {
            device.strike();
            // As ROCm's runtime does, with an address that differs from process to process.
            let on_stack = 0_u8;
            eprintln!("Memory access fault on address {:p}", &on_stack);
            process::abort()
        }
        Fault::Slow(delay) => {
            device.strike();
            thread::sleep(delay);
            launch()
        }
        Fault::Printf(line_fault) => {
            // SAFETY: the caller's queue.
            let launch_and_wait = || (launch(), unsafe { dispatch::finish(queue) }).0;
            let (status, text) = capture(launch_and_wait).expect("capture standard output");
            let damaged = line_fault.damage(&text).inspect(|_| device.strike());
            standard_output()
                .and_then(|mut out| out.write_all(&damaged.unwrap_or(text)))
                .expect("pass the text on");
            status
        }
        Fault::StuckBit { cell, bit, value } => {
            memory::with_stuck_bit(device, queue, cell, bit, value, launch)
        }
        Fault::Alias(first, second) => memory::with_alias(device, queue, [first, second], launch),
        _ => launch(),
    }
}

fn name_of(kernel: Handle) -> String {
    const FUNCTION_NAME: u32 = 0x1190;
    let mut name = [0_u8; 256];
    // SAFETY: `kernel` came with the launch, and the buffer's size is passed with it.
    unsafe {
        dispatch::get_kernel_info(
            kernel,
            FUNCTION_NAME,
            name.len(),
            name.as_mut_ptr().cast(),
            null_mut(),
        )
    };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// No line of it ever ends.
fn flood() -> io::Result<()> {
    let (mut output, mebibyte) = (standard_output()?, vec![b'x'; 1 << 20]);
    (0..256).try_for_each(|_| output.write_all(&mebibyte).and(io::stderr().write_all(&mebibyte)))
}

fn standard_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Runs `work`, and takes what it writes to file descriptor 1.
fn capture<T>(work: impl FnOnce() -> T) -> io::Result<(T, Vec<u8>)> {
    let original = standard_output()?;
    let path = CONTROL.folder().join(format!("stdout-{}", process::id()));
    let mut file = File::options().read(true).append(true).create(true).open(&path)?;
    std::fs::remove_file(path)?;
    redirect_standard_output(&file);
    let result = work();
    redirect_standard_output(&original);
    let mut text = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut text)?;
    Ok((result, text))
}

fn redirect_standard_output(to: &File) {
    unsafe extern "C" {
        fn fflush(stream: *mut c_void) -> i32;
        fn dup2(from: i32, to: i32) -> i32;
    }
    // SAFETY: a null stream flushes all of C's, and `to` is open.
    unsafe {
        fflush(null_mut());
        dup2(to.as_raw_fd(), 1);
    }
}

//! The layer beneath a plain OpenCL program. What a fault does to a suite is tested with that suite.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::thread;
use std::time::Duration;

use gpufarm_testkit::{Cell, Fault, LARGE_ALLOCATION, Runtimes};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

const WORDS: usize = LARGE_ALLOCATION / 4;
const SOURCE: &str =
    "kernel void count(global uint *out) { out[get_global_id(0)] = get_global_id(0); }";

/// Has `device` count into a zeroed buffer, and gives the wrong words as (index, value).
fn wrong_words(device: usize) -> opencl3::Result<Vec<(u32, u32)>> {
    let context = Context::from_device(&Device::new(get_all_devices(CL_DEVICE_TYPE_ALL)?[device]))?;
    let queue = CommandQueue::create_default(&context, 0)?;
    let program =
        Program::create_and_build_from_source(&context, SOURCE, "").expect("the kernel compiles");
    let kernel = Kernel::create(&program, "count")?;
    let mut words = vec![0_u32; WORDS];
    // SAFETY: the buffer, the vector and the launch all have `WORDS` elements, and the copies block.
    unsafe {
        let mut buffer = Buffer::<u32>::create(&context, CL_MEM_READ_WRITE, WORDS, null_mut())?;
        queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, &words, &[])?;
        ExecuteKernel::new(&kernel)
            .set_arg(&buffer)
            .set_global_work_size(WORDS)
            .enqueue_nd_range(&queue)?
            .wait()?;
        queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut words, &[])?;
    }
    Ok((0..).zip(words).filter(|(index, word)| index != word).collect())
}

#[test]
fn a_fault_strikes_its_own_device_until_it_is_cleared() {
    Runtimes::pocl(2).isolate_with_faults(|faults| {
        let word = |index: usize| Cell { allocation: 0, offset: 4 * index };
        let middle = WORDS as u32 / 2;
        let patch = Fault::Patch {
            find: "= get_global_id(0)".into(),
            replace: "= max(get_global_id(0), 1UL)".into(),
        };
        for (fault, expected) in [
            (Fault::WrongBit, vec![(middle, middle ^ 1 << 30)]),
            (Fault::IdleLaunch, (1..WORDS as u32).map(|index| (index, 0)).collect()),
            (
                Fault::IdleKernel("count".into()),
                (1..WORDS as u32).map(|index| (index, 0)).collect(),
            ),
            (Fault::StuckBit { cell: word(8), bit: 0, value: true }, vec![(8, 9)]),
            (Fault::Alias(word(8), word(1000)), vec![(8, 1000)]),
            (Fault::Slow(Duration::from_millis(1)), vec![]),
            (patch, vec![(0, 1)]),
        ] {
            faults.plant(1, fault.clone());
            assert_eq!(wrong_words(0).unwrap(), [], "{fault:?} reached the neighbour");
            assert!(!faults.has_struck(1));
            assert!(wrong_words(1).unwrap() == expected, "{fault:?}");
            faults.assert_struck(1);
            faults.clear(1);
            assert_eq!(wrong_words(1).unwrap(), [], "{fault:?} outlived its clearing");
        }
    });
}

#[test]
fn a_launch_fails_with_the_planted_error() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        faults.plant(0, Fault::LaunchError(-5));
        assert_eq!(wrong_words(0).unwrap_err().0, -5);
    });
}

#[test]
fn a_hang_lasts_until_it_is_cleared() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        faults.plant(0, Fault::Hang);
        let launch = thread::spawn(|| wrong_words(0));
        while !faults.has_struck(0) && !launch.is_finished() {
            thread::sleep(Duration::from_millis(10));
        }
        assert!(!launch.is_finished());
        faults.clear(0);
        assert_eq!(launch.join().unwrap().unwrap(), []);
    });
}

#[test]
#[should_panic(expected = "SIGABRT")]
fn a_crash_ends_the_process() {
    Runtimes::pocl(1).isolate_with_faults(|faults| {
        faults.plant(0, Fault::Crash);
        wrong_words(0).unwrap();
    });
}

#[test]
fn a_hidden_device_is_not_listed() {
    Runtimes::pocl(3).isolate_with_faults(|faults| {
        let all = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap();
        faults.plant(1, Fault::Hidden);
        assert_eq!(get_all_devices(CL_DEVICE_TYPE_ALL).unwrap(), [all[0], all[2]]);
    });
}

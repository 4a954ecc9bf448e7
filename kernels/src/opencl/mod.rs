//! The OpenCL back end.
//!
//! It uses opencl3's plain functions and not its owning types, which panic when a release fails,
//! as one does on a sick device.

mod driver;
mod enumerate;

pub use enumerate::{enumerate, open};

use opencl3::error_codes as cl;

use crate::{Error, Result};

/// NVIDIA's answer to an illegal access by a kernel.
const NVIDIA_ILLEGAL_ACCESS: i32 = -9999;

fn describe(code: i32) -> String {
    format!("{} ({code})", cl::error_text(code))
}

/// Turns a status code into an [`Error`] that names the call and blames the right party.
trait Blame<T> {
    /// For a call that makes or describes an object.
    fn asking(self, call: &'static str) -> Result<T>;
    /// For a call that learns how queued work went. OpenCL has no code for a device's fault, so
    /// runtimes report it with these.
    fn awaiting(self, call: &'static str) -> Result<T>;
}

impl<T> Blame<T> for Result<T, i32> {
    fn asking(self, call: &'static str) -> Result<T> {
        self.map_err(|code| match code {
            cl::CL_MEM_OBJECT_ALLOCATION_FAILURE | cl::CL_OUT_OF_HOST_MEMORY => {
                Error::OutOfMemory { call, answer: describe(code) }
            }
            _ => Error::Refused { call, answer: describe(code) },
        })
    }

    fn awaiting(self, call: &'static str) -> Result<T> {
        match self {
            Err(
                code @ (cl::CL_OUT_OF_RESOURCES
                | cl::CL_INVALID_COMMAND_QUEUE
                | cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
                | NVIDIA_ILLEGAL_ACCESS),
            ) => Err(Error::Fault { call, answer: describe(code) }),
            other => other.asking(call),
        }
    }
}

//! Device code, and one interface to run it through HIP or OpenCL.
//!
//! [`enumerate`] lists a back end's devices and [`open`] gives a [`Device`]. No GPU library is
//! linked: each is looked for when it is first needed.
//!
//! The safe types are written once, over the small `Driver` trait that each back end implements.
//! They trust the kernels, which are all embedded here, to stay inside their arguments.

mod cache;
mod device;
#[allow(unsafe_code)]
mod driver;
mod error;
#[allow(unsafe_code)]
pub mod hip;
mod info;
mod launch;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod opencl;
mod program;
#[allow(unsafe_code)]
mod stream;

/// The files of `device/`, each under its name in capitals.
pub mod sources {
    include!(concat!(env!("OUT_DIR"), "/sources.rs"));
}

use std::path::Path;

pub use device::{Activity, Device, Watcher};
pub use error::{Error, Result};
pub use info::{Backend, DeviceInfo, DeviceKind, Enumeration, Probe, Problem, Target, Vendor};
pub use launch::{Arg, Grid, Kernel};
pub use memory::{Buffer, Mapped, Pinned, Span, WINDOW_ALIGNMENT};
pub use program::{Program, Source};
pub use stream::{Event, Stream};

/// Lists the devices of a back end, and what was tried to find them. Creates no context.
pub fn enumerate(backend: Backend) -> Enumeration {
    match backend {
        Backend::Hip => hip::enumerate(),
        Backend::OpenCl => opencl::enumerate(),
    }
}

/// Opens the device at `index` of the back end's [`enumerate`], keeping compiled kernels in `cache`.
pub fn open(backend: Backend, index: usize, cache: Option<&Path>) -> Result<Device> {
    let Some(info) = enumerate(backend).devices.into_iter().nth(index) else {
        return Err(Error::Setup(format!("{backend} lists no device {index}")));
    };
    if let Some(problem) = &info.unusable {
        return Err(Error::Setup(problem.to_string()));
    }
    let driver = match backend {
        Backend::Hip => hip::open(index)?,
        Backend::OpenCl => opencl::open(index)?,
    };
    Device::new(info, driver, cache::Cache::new(cache))
}

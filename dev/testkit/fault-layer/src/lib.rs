//! An OpenCL layer that plants a fault on one device, so that the product needs no hook for tests.
//!
//! The loader opens this library through `OPENCL_LAYERS`. Tests steer it through a [`Control`]
//! folder, which it consults at every call, so a fault can come and go while a process runs.

mod control;
mod fault;
#[allow(unsafe_code)]
mod layer;

pub use control::{CONTROL_VARIABLE, Control};
pub use fault::{Cell, Fault, LARGE_ALLOCATION, LineFault};

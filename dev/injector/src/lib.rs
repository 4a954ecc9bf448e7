//! Plants defects in the SMs of a sound NVIDIA GPU.
//!
//! Built as a shared library, this crate takes NVRTC's place in a process. It has the real NVRTC
//! compile each program to PTX, rewrites the PTX, and assembles it. The product is not changed, and
//! its checking code is as exposed to a defect as the work that it checks.

pub mod defect;
pub mod kinds;
#[allow(unsafe_code)]
pub mod nvrtc;
mod plant;
mod ptx;

pub use plant::plant;

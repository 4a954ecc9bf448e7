//! The HIP back end: one table of functions, filled from ROCm on AMD, or from the CUDA driver
//! and NVRTC on NVIDIA, as HIP's own NVIDIA platform maps them.

pub mod abi;
mod api;
mod blame;
mod collective;
mod compiler;
mod driver;
mod enumerate;
mod locate;

pub use collective::{Collectives, Ranks, UniqueId};
pub use compiler::Compiler;
pub(crate) use enumerate::{enumerate, open};

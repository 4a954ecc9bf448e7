//! The suites on real runtimes, sound and with faults planted beneath them.

mod compilers;
mod compute;
mod conformance;
mod hostcall;
mod memory;
mod nonuniform;
mod printf;
mod profiles;
mod rig;
mod rng;
mod sort;
mod transfer;
mod versions;

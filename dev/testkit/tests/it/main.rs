//! The kit's own tests: other tests are only as good as the faults and runtimes that it gives them.

mod fault_layer;
mod runtimes;

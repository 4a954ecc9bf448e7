//! The numbers and layouts of HIP's and CUDA's C interfaces. They are public so that tests can
//! hold them against the vendors' headers.

use std::ffi::{c_int, c_uint};

/// Kept as an integer: a newer runtime may answer with a code that no enum of ours holds.
pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_NO_DEVICE: Status = 100;
pub const ERROR_INVALID_DEVICE: Status = 101;
pub const ERROR_ECC_NOT_CORRECTABLE: Status = 214;
pub const ERROR_OPERATING_SYSTEM: Status = 304;
pub const ERROR_ILLEGAL_STATE: Status = 401;
pub const ERROR_NOT_READY: Status = 600;
pub const ERROR_ILLEGAL_ADDRESS: Status = 700;
pub const ERROR_LAUNCH_TIMEOUT: Status = 702;
pub const ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;
/// CUDA's alone. With no NVSwitch, a device can have eight peers.
pub const ERROR_TOO_MANY_PEERS: Status = 711;
pub const ERROR_LAUNCH_FAILURE: Status = 719;
pub const ERROR_UNKNOWN: Status = 999;

pub const CUDA_ERROR_DEVICE_UNAVAILABLE: Status = 46;
pub const CUDA_ERROR_NVLINK_UNCORRECTABLE: Status = 220;
pub const CUDA_ERROR_CONTAINED: Status = 226;
/// From a stack error, through an illegal instruction and a misaligned address, to a bad program counter.
pub const CUDA_ERRORS_OF_EXECUTION: std::ops::RangeInclusive<Status> = 714..=718;
pub const CUDA_ERROR_NOT_PERMITTED: Status = 800;
pub const CUDA_ERROR_SYSTEM_NOT_READY: Status = 802;
pub const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: Status = 803;

pub const HOST_MALLOC_PORTABLE: c_uint = 1;
pub const HOST_MALLOC_MAPPED: c_uint = 2;
/// AMD only. NVIDIA's mapped memory is always coherent.
pub const HOST_MALLOC_COHERENT: c_uint = 0x4000_0000;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const LIMIT_PRINTF_FIFO_SIZE: c_int = 1;

pub const FUNCTION_MAX_THREADS_PER_BLOCK: c_int = 0;
pub const FUNCTION_SHARED_SIZE_BYTES: c_int = 1;
pub const FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;

/// A device attribute, which the two vendors number differently.
#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub hip: c_int,
    pub cuda: c_int,
}

pub const CAN_MAP_HOST_MEMORY: Attribute = Attribute { hip: 3, cuda: 19 };
pub const HOST_NATIVE_ATOMIC_SUPPORTED: Attribute = Attribute { hip: 15, cuda: 86 };
pub const INTEGRATED: Attribute = Attribute { hip: 16, cuda: 18 };
pub const COMPUTE_CAPABILITY_MAJOR: Attribute = Attribute { hip: 23, cuda: 75 };
pub const COMPUTE_CAPABILITY_MINOR: Attribute = Attribute { hip: 61, cuda: 76 };
pub const MAX_BLOCK_DIM_X: Attribute = Attribute { hip: 26, cuda: 2 };
pub const MAX_BLOCK_DIM_Y: Attribute = Attribute { hip: 27, cuda: 3 };
pub const MAX_BLOCK_DIM_Z: Attribute = Attribute { hip: 28, cuda: 4 };
pub const MAX_THREADS_PER_BLOCK: Attribute = Attribute { hip: 56, cuda: 1 };
pub const MULTIPROCESSOR_COUNT: Attribute = Attribute { hip: 63, cuda: 16 };
/// On NVIDIA, the larger limit that a kernel must opt in to.
pub const MAX_SHARED_MEMORY_PER_BLOCK: Attribute = Attribute { hip: 74, cuda: 97 };

/// Where `gcnArchName` lies in what `hipGetDeviceProperties` writes.
pub const ARCH_NAME_OFFSET: usize = 396;
/// The same for `hipGetDevicePropertiesR0600`.
pub const ARCH_NAME_OFFSET_R0600: usize = 1160;
/// Well above the size of either layout.
pub const PROPERTIES_BUFFER_BYTES: usize = 8192;

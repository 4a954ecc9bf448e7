//! Makes a device answer as ROCm's OpenCL does for an AMD GPU. That has no UUID and no SVM atomics,
//! and its PCI address has no domain.

use std::ffi::c_void;

use super::Device;
use super::dispatch::{self, Handle, SUCCESS, answer};
use crate::Fault;

const TYPE: u32 = 0x1000;
const VENDOR_ID: u32 = 0x1001;
const SVM_CAPABILITIES: u32 = 0x1053;
const TOPOLOGY_AMD: u32 = 0x4037;
const GPU: u64 = 1 << 2;
const COARSE_AND_FINE_BUFFERS: u64 = 0b11;
const TOPOLOGY_PCIE: u8 = 1;

/// ROCm's formatter deletes the blank flag, and prints what follows the last argument as it stands.
pub const PRINTF_DEFECTS: [(&str, &str); 2] = [("[% d]", "[%d]"), ("%%\\n", "%%%%\\n")];

pub unsafe extern "C" fn get_device_info(
    device: Handle,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    let own = match (Device::of(device).and_then(Device::with_fault), name) {
        (Some((_, Fault::Rocm)), TYPE) => GPU.to_ne_bytes().to_vec(),
        (Some((_, Fault::Rocm)), VENDOR_ID) => 0x1002u32.to_ne_bytes().to_vec(),
        (Some((_, Fault::Rocm)), SVM_CAPABILITIES) => {
            COARSE_AND_FINE_BUFFERS.to_ne_bytes().to_vec()
        }
        (Some((posing @ Device(number), Fault::Rocm)), TOPOLOGY_AMD) => {
            posing.strike();
            // The bus, the device and the function come last. The HIP stand-in has the same buses.
            [&[TOPOLOGY_PCIE][..], &[0; 20], &[number as u8 + 1, 0, 0]].concat()
        }
        // SAFETY: the call is passed on as it came.
        _ => return unsafe { dispatch::get_device_info(device, name, room, value, size) },
    };
    // SAFETY: the caller passes null or room for a size, and null or `room` bytes.
    unsafe {
        answer(size, own.len());
        if !value.is_null() {
            value.cast::<u8>().copy_from(own.as_ptr(), own.len().min(room));
        }
    }
    SUCCESS
}

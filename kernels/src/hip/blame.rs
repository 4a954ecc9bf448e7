//! Whose fault an error code is: the device's, or that of the node's set-up.

use super::abi::{self, Status};
use crate::{Error, Vendor};

pub const CHECK_PERMISSIONS: &str =
    "check that the driver is loaded and that this user may open its files in /dev";

/// `answer` is the runtime's own name for `status`.
pub fn blame(vendor: Vendor, call: &'static str, status: Status, answer: String) -> Error {
    match (status, hint(vendor, status)) {
        (abi::ERROR_OUT_OF_MEMORY, _) => Error::OutOfMemory { call, answer },
        (_, Some(hint)) => Error::Setup(format!("{call} gave {answer}; {hint}")),
        _ if is_fault(status) => Error::Fault { call, answer },
        _ => Error::Refused { call, answer },
    }
}

/// What to do about a status that comes from the node's set-up.
pub fn hint(vendor: Vendor, status: Status) -> Option<&'static str> {
    Some(match (vendor, status) {
        (_, abi::ERROR_OPERATING_SYSTEM) | (Vendor::Nvidia, abi::CUDA_ERROR_NOT_PERMITTED) => {
            CHECK_PERMISSIONS
        }
        // ROCm's answer to a kernel that prints or calls the host, and cannot.
        (Vendor::Amd, abi::ERROR_ILLEGAL_STATE) => {
            "the GPU's path to the host probably lacks PCIe atomics: enable them in the firmware or \
             hypervisor, or use a slot that has them"
        }
        (Vendor::Nvidia, abi::CUDA_ERROR_DEVICE_UNAVAILABLE) => {
            "the GPU's compute mode keeps this process out: stop the process that holds it, and see nvidia-smi"
        }
        (Vendor::Nvidia, abi::CUDA_ERROR_SYSTEM_NOT_READY) => {
            "start Fabric Manager: systemctl start nvidia-fabricmanager"
        }
        (Vendor::Nvidia, abi::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) => {
            "the driver's library and its kernel module differ in version: reboot, or reinstall it"
        }
        _ => return None,
    })
}

/// Whether a status means that work on the device went wrong, and not that a call was refused.
fn is_fault(status: Status) -> bool {
    abi::CUDA_ERRORS_OF_EXECUTION.contains(&status)
        || matches!(
            status,
            abi::ERROR_ECC_NOT_CORRECTABLE
                | abi::ERROR_ILLEGAL_ADDRESS
                | abi::ERROR_LAUNCH_TIMEOUT
                | abi::ERROR_LAUNCH_FAILURE
                | abi::ERROR_UNKNOWN
                | abi::CUDA_ERROR_NVLINK_UNCORRECTABLE
                | abi::CUDA_ERROR_CONTAINED
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_of_the_set_up_gives_its_cure_and_blames_no_device() {
        for (vendor, status, hint) in [
            (Vendor::Amd, 401, "PCIe atomics"),
            (Vendor::Amd, 304, "this user may open"),
            (Vendor::Nvidia, 800, "this user may open"),
            (Vendor::Nvidia, 802, "systemctl start nvidia-fabricmanager"),
            (Vendor::Nvidia, 46, "compute mode"),
        ] {
            let error = blame(vendor, "call", status, String::new());
            assert!(matches!(&error, Error::Setup(message) if message.contains(hint)), "{error}");
        }
    }

    #[test]
    fn an_uncorrectable_error_blames_the_device() {
        assert!(matches!(blame(Vendor::Amd, "call", 214, String::new()), Error::Fault { .. }));
    }
}

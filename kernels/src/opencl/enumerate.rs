//! Finds the OpenCL platforms and their devices, and explains the missing ones.

use std::{path::Path, sync::LazyLock};

use opencl3::{
    device::{self as cl, Device as ClDevice},
    error_codes::{
        CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED,
    },
    platform::{Platform, get_platforms},
};

use super::{describe, driver::OpenClDriver};
use crate::{
    Backend, DeviceInfo, DeviceKind, Enumeration, Error, Probe, Problem, Result, Target, Vendor,
    driver::Driver,
    info::{count_devices, pci_text, uuid_text},
};

const LOADER: &str = "libOpenCL.so.1";
const INSTALL_LOADER: &str = "install the OpenCL loader: ocl-icd-libopencl1 on Debian and Ubuntu, \
    ocl-icd on Red Hat";
const INSTALL_PLATFORM: &str = "install your GPU's OpenCL runtime (part of NVIDIA's driver; \
    rocm-opencl-runtime for AMD), or pocl-opencl-icd to try gpufarm on the CPU";
const REGISTER_NVIDIA: &str = "run `sudo mkdir -p /etc/OpenCL/vendors && echo \
    libnvidia-opencl.so.1 | sudo tee /etc/OpenCL/vendors/nvidia.icd`, or put that file in any \
    folder and name the folder in OCL_ICD_VENDORS";

const PCI_VENDOR_AMD: u32 = 0x1002;
const PCI_VENDOR_NVIDIA: u32 = 0x10de;

/// One look per process: the loader reads its list once, and some platforms fail when two
/// threads start them at once.
static FOUND: LazyLock<Found> = LazyLock::new(find);

#[derive(Default)]
struct Found {
    enumerate: Enumeration,
    /// In step with the survey's devices.
    devices: Vec<ClDevice>,
}

pub fn enumerate() -> Enumeration {
    FOUND.enumerate.clone()
}

pub fn open(index: usize) -> Result<Box<dyn Driver>> {
    let device = FOUND.devices.get(index);
    let device = device.ok_or_else(|| Error::Misuse(format!("no OpenCL device {index}")))?;
    Ok(Box::new(OpenClDriver::open(*device, &FOUND.enumerate.devices[index])?))
}

fn find() -> Found {
    let mut found = Found::default();
    let bad = |reason: String, hint| Probe::bad(LOADER, Problem::new(reason, hint));
    let (probe, platforms) = match get_platforms() {
        Ok(platforms) if !platforms.is_empty() => (Probe::good(LOADER, "loaded"), Some(platforms)),
        Ok(_) | Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => {
            (bad("loaded, and knows no platform".into(), INSTALL_PLATFORM), Some(Vec::new()))
        }
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => (bad("not found".into(), INSTALL_LOADER), None),
        Err(ClError(code)) => (bad(describe(code), INSTALL_PLATFORM), None),
    };
    found.enumerate.probes.push(probe);
    found.enumerate.answered = platforms.is_some();
    let platforms = platforms.unwrap_or_default();
    platforms.iter().for_each(|platform| found.add_platform(platform));

    let is_nvidia = |platform: &Platform| platform.name().is_ok_and(|name| name.contains("NVIDIA"));
    if Path::new("/dev/nvidiactl").exists() && !platforms.iter().any(is_nvidia) {
        let reason = "NVIDIA's driver is here, but the loader does not list its platform";
        let problem = Problem::new(reason, REGISTER_NVIDIA);
        found.enumerate.probes.push(Probe::bad("libnvidia-opencl.so.1", problem));
    }
    found
}

impl Found {
    /// A platform or device that does not answer hides none of the others.
    fn add_platform(&mut self, platform: &Platform) {
        let name = platform.name().unwrap_or_else(|_| "a platform with no name".to_owned());
        let version = platform.version().unwrap_or_default();
        let version = version.split_whitespace().take(4).collect::<Vec<_>>().join(" ");
        let complain = |what: &str, ClError(code)| {
            let reason = format!("{what}: {}", describe(code));
            Probe::bad(
                &name,
                Problem::new(reason, "look for the driver's faults in the kernel log"),
            )
        };
        let ids = match platform.get_devices(cl::CL_DEVICE_TYPE_CPU | cl::CL_DEVICE_TYPE_GPU) {
            Ok(ids) => ids,
            Err(ClError(CL_DEVICE_NOT_FOUND)) => Vec::new(),
            Err(error) => {
                return self.enumerate.probes.push(complain("cannot list devices", error));
            }
        };
        let answer = format!("{version}, {}", count_devices(ids.len()));
        self.enumerate.probes.push(Probe::good(&name, answer));
        for device in ids.into_iter().map(ClDevice::new) {
            match describe_device(device, format!("{name} ({version})")) {
                Ok(info) => {
                    self.enumerate.devices.push(info);
                    self.devices.push(device);
                }
                Err(error) => {
                    self.enumerate.probes.push(complain("a device does not answer", error))
                }
            }
        }
    }
}

/// The newest OpenCL C that the device takes. Without the option, compilers assume 1.2.
pub fn language(device: ClDevice) -> &'static str {
    if device.version().is_ok_and(|version| version.starts_with("OpenCL 3")) {
        "CL3.0"
    } else if device.opencl_c_version().is_ok_and(|version| version.starts_with("OpenCL C 2")) {
        "CL2.0"
    } else {
        "CL1.2"
    }
}

fn describe_device(device: ClDevice, runtime: String) -> Result<DeviceInfo, ClError> {
    let target = describe_target(device)?;
    let extensions = device.extensions()?;
    let has = |wanted| extensions.split_whitespace().any(|extension| extension == wanted);

    let uuid = has("cl_khr_device_uuid").then(|| device.uuid_khr().ok()).flatten();
    let pci_address = if has("cl_khr_pci_bus_info") {
        let pci = device.pcibusinfokhr_intel().ok();
        pci.map(|pci| pci_text(pci.pci_domain, pci.pci_bus, pci.pci_device, pci.pci_function))
    } else if target.vendor == Vendor::Amd {
        let pci = device.topology_amd().ok();
        pci.map(|pci| pci_text(0, pci.bus.into(), pci.device.into(), pci.function.into()))
    } else {
        None
    };
    // AMD gives the architecture as the device's name.
    let board = (target.vendor == Vendor::Amd).then(|| device.board_name_amd().ok()).flatten();
    let model = board.filter(|board| !board.is_empty()).map_or_else(|| device.name(), Ok)?;
    let usable = device.available()? && device.compiler_available()?;

    Ok(DeviceInfo {
        model: model.trim().to_owned(),
        vendor: device.vendor()?,
        uuid: uuid.and_then(|bytes| uuid_text(target.vendor, bytes)),
        pci_address,
        driver: device.driver_version()?,
        runtime,
        compiler: language(device).replace("CL", "OpenCL C "),
        memory_bytes: device.global_mem_size()?,
        largest_allocation: device.max_mem_alloc_size()?,
        shares_host_memory: device.host_unified_memory().unwrap_or(false),
        compute_units: device.max_compute_units()?,
        target,
        unusable: (!usable).then(|| {
            Problem::new("the device is unavailable or has no compiler", "reinstall its runtime")
        }),
    })
}

fn describe_target(device: ClDevice) -> Result<Target, ClError> {
    let is_gpu = device.dev_type()? & cl::CL_DEVICE_TYPE_GPU != 0;
    let (vendor, architecture) = match device.vendor_id()? {
        PCI_VENDOR_AMD if is_gpu => (Vendor::Amd, device.name()?),
        PCI_VENDOR_NVIDIA if is_gpu => {
            match (device.compute_capability_major_nv(), device.compute_capability_minor_nv()) {
                (Ok(major), Ok(minor)) => (Vendor::Nvidia, format!("sm_{major}{minor}")),
                // Another party's runtime, which takes none of NVIDIA's special code.
                _ => (Vendor::Other, String::new()),
            }
        }
        _ => (Vendor::Other, String::new()),
    };
    let sides = device.max_work_item_sizes()?;
    let sharing = cl::CL_DEVICE_SVM_FINE_GRAIN_BUFFER | cl::CL_DEVICE_SVM_ATOMICS;
    let mapped_memory =
        language(device) != "CL1.2" && device.svm_mem_capability() & sharing == sharing;
    Ok(Target {
        backend: Backend::OpenCl,
        vendor,
        kind: if is_gpu { DeviceKind::Gpu } else { DeviceKind::Cpu },
        architecture,
        largest_group: device.max_work_group_size()?,
        largest_group_sides: [0, 1, 2].map(|axis| sides.get(axis).copied().unwrap_or(1)),
        local_memory_bytes: device.local_mem_size()? as usize,
        f64: device.double_fp_config().is_ok_and(|config| config != 0),
        non_uniform_groups: match language(device) {
            "CL3.0" => device.non_uniform_work_group_support()?,
            language => language == "CL2.0",
        },
        mapped_memory,
        host_atomics: mapped_memory,
    })
}

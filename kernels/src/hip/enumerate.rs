//! Finds the vendors' runtimes, their devices, and a compiler for each device.

use std::{
    ffi::c_int,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use super::{
    Compiler,
    abi::{self, Attribute},
    api::{Api, Platform, ask, call, symbol, text},
    blame::{CHECK_PERMISSIONS, hint},
    driver::HipDriver,
    locate,
};
use crate::{
    DeviceInfo, Enumeration, Error, Probe, Problem, Result, Target, Vendor,
    driver::Driver,
    info::{count_devices, normalise_pci, uuid_text},
};

/// A runtime fixes its list of devices when it starts, so one look per process is all there is.
static FOUND: LazyLock<Found> = LazyLock::new(|| {
    let mut found = Found::default();
    found.add_runtime(Vendor::Amd);
    found.add_runtime(Vendor::Nvidia);
    found
});

#[derive(Default)]
struct Found {
    enumerate: Enumeration,
    /// In step with the survey's devices, and `None` for the unusable.
    access: Vec<Option<BackendAccess>>,
}

#[derive(Clone)]
pub struct BackendAccess {
    pub api: Arc<Api>,
    pub ordinal: c_int,
    pub compiler: Arc<Compiler>,
}

pub fn enumerate() -> Enumeration {
    FOUND.enumerate.clone()
}

pub fn open(index: usize) -> Result<Box<dyn Driver>> {
    let access = FOUND.access.get(index).cloned().flatten();
    let access = access.ok_or_else(|| Error::Misuse(format!("HIP device {index} is unusable")))?;
    Ok(Box::new(HipDriver::open(access, &FOUND.enumerate.devices[index])?))
}

impl Found {
    fn add_runtime(&mut self, vendor: Vendor) {
        let (path, api) = match load_runtime(vendor) {
            Ok((path, api)) => (path, Arc::new(api)),
            Err(probe) => return self.enumerate.probes.push(probe),
        };
        let library = path.display().to_string();
        let count = match start(&api) {
            Ok(count) => count,
            Err(problem) => {
                self.enumerate.failed = Some(self.enumerate.probes.len());
                return self.enumerate.probes.push(Probe::bad(library, problem));
            }
        };
        self.enumerate.answered = true;
        let answer = format!("{}, {}", runtime_name(&api), count_devices(count as usize));
        if count == 0 {
            let problem = Problem::new(answer, no_device_cure(vendor));
            return self.enumerate.probes.push(Probe::bad(library, problem));
        }
        self.enumerate.probes.push(Probe::good(&library, answer));

        let mut compilers = Compilers::new(&api, &path);
        for ordinal in 0..count {
            match describe(&api, ordinal) {
                Ok(mut info) => {
                    let compiler = compilers.choose(&info.target, &mut self.enumerate.probes);
                    info.compiler = compiler.as_ref().map_or("none", |found| found.name()).into();
                    info.unusable = compiler.as_ref().err().cloned();
                    self.enumerate.devices.push(info);
                    let access = |compiler| BackendAccess { api: api.clone(), ordinal, compiler };
                    self.access.push(compiler.ok().map(access));
                }
                Err(error) => {
                    let reason = format!("device {ordinal} does not answer: {error}");
                    let problem = Problem::new(reason, "look for its faults in the kernel log");
                    self.enumerate.probes.push(Probe::bad(&library, problem));
                }
            }
        }
    }
}

fn load_runtime(vendor: Vendor) -> Result<(PathBuf, Api), Probe> {
    #[cfg(feature = "hip-sys")]
    if vendor == Vendor::Amd {
        return linked_runtime();
    }
    let (library, paths, hint) = match vendor {
        Vendor::Nvidia => ("libcuda.so.1", locate::cuda_drivers(), INSTALL_NVIDIA_DRIVER),
        _ => ("libamdhip64.so", locate::rocm_runtimes(), INSTALL_ROCM),
    };
    let mut complaint = None;
    for path in paths {
        let api = locate::load(&path).and_then(|library| {
            Api::resolve(vendor, &|name| symbol(library, name))
                .map_err(|missing| format!("{} lacks {missing}", path.display()))
        });
        match api {
            Ok(api) => return Ok((path, api)),
            Err(message) if locate::is_absent(&path, &message) => {}
            Err(message) => _ = complaint.get_or_insert(message),
        }
    }
    Err(Probe::bad(library, Problem::new(complaint.as_deref().unwrap_or("not found"), hint)))
}

/// What `hip-sys` lacks or an older library may lack is looked up in the library that it linked.
#[cfg(feature = "hip-sys")]
fn linked_runtime() -> Result<(PathBuf, Api), Probe> {
    use super::api::{AmdOnly, Common};
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let line = maps.lines().find(|line| line.contains("/libamdhip64.so"));
    let path = line.and_then(|line| Some(&line[line.find('/')?..])).unwrap_or("libamdhip64.so");
    let bad = |reason: String| Probe::bad(path, Problem::new(reason, INSTALL_ROCM));
    let library = locate::load(Path::new(path)).map_err(bad)?;
    let resolver = |name: &str| {
        Common::linked(name).or_else(|| AmdOnly::linked(name)).or_else(|| symbol(library, name))
    };
    let api = Api::resolve(Vendor::Amd, &resolver).map_err(|name| bad(format!("lacks {name}")))?;
    Ok((path.into(), api))
}

const INSTALL_ROCM: &str = "for AMD GPUs, install ROCm's HIP runtime (the package \
    hip-runtime-amd), and set ROCM_PATH if it is not in /opt/rocm";
const INSTALL_NVIDIA_DRIVER: &str = "for NVIDIA GPUs, install the driver; in a container, pass \
    the GPUs in with the capabilities compute and utility";

fn no_device_cure(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia => "if this node has NVIDIA GPUs, check nvidia-smi and CUDA_VISIBLE_DEVICES",
        _ => {
            "if this node has AMD GPUs, load the amdgpu module, give this user /dev/kfd and \
             /dev/dri (the group render), and check HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES"
        }
    }
}

/// Starts the runtime and counts its devices.
fn start(api: &Api) -> Result<c_int, Problem> {
    let mut count = 0;
    // SAFETY: the first call takes flags, and the second writes one integer.
    let (call, status) = unsafe {
        match (api.common.init.function)(0) {
            abi::SUCCESS => {
                (api.common.device_count.name, (api.common.device_count.function)(&raw mut count))
            }
            status => (api.common.init.name, status),
        }
    };
    match status {
        abi::SUCCESS => Ok(count.max(0)),
        // ROCm 5 gives the second when it has no device.
        abi::ERROR_NO_DEVICE | abi::ERROR_INVALID_DEVICE => Ok(0),
        _ => Err(Problem::new(
            format!("{call} gave {}", api.describe(status)),
            hint(api.vendor(), status).unwrap_or(CHECK_PERMISSIONS),
        )),
    }
}

/// The compilers that might serve a runtime, each loaded only if the earlier ones would not do.
struct Compilers {
    vendor: Vendor,
    untried: std::vec::IntoIter<PathBuf>,
    loaded: Vec<Arc<Compiler>>,
    library: &'static str,
    hint: String,
}

impl Compilers {
    fn new(api: &Api, runtime: &Path) -> Self {
        let vendor = api.vendor();
        let (library, paths, hint) = if vendor == Vendor::Nvidia {
            let (major, minor) = cuda_version(versions(api).0);
            ("libnvrtc.so", locate::nvrtcs(major), nvrtc_cure(major, minor))
        } else {
            ("libhiprtc.so", locate::hiprtc_beside(runtime), INSTALL_ROCM.to_owned())
        };
        Self { vendor, untried: paths.into_iter(), loaded: Vec::new(), library, hint }
    }

    fn choose(
        &mut self,
        target: &Target,
        probes: &mut Vec<Probe>,
    ) -> Result<Arc<Compiler>, Problem> {
        loop {
            if let Some(compiler) = self.loaded.iter().find(|compiler| compiler.knows(target)) {
                return Ok(compiler.clone());
            }
            let Some(path) = self.untried.next() else { break };
            let library = path.display().to_string();
            match Compiler::load(self.vendor, &path) {
                Ok(compiler) => {
                    probes.push(Probe::good(library, compiler.name()));
                    self.loaded.push(Arc::new(compiler));
                }
                Err(error) if locate::is_absent(&path, &error.to_string()) => {}
                Err(error) => {
                    probes.push(Probe::bad(library, Problem::new(error.to_string(), &self.hint)));
                }
            }
        }
        let Some(compiler) = self.loaded.first() else {
            if probes.iter().all(|probe| probe.library != self.library) {
                probes.push(Probe::bad(self.library, Problem::new("not found", &self.hint)));
            }
            let reason = format!("kernels cannot be compiled without {}", self.library);
            return Err(Problem::new(reason, &self.hint));
        };
        Err(Problem::new(
            format!("{} does not know {}", compiler.name(), target.architecture),
            "install an NVRTC that does (version 12 for GPUs before Turing), and set CUDA_PATH",
        ))
    }
}

fn cuda_version(number: c_int) -> (c_int, c_int) {
    (number / 1000, number % 1000 / 10)
}

fn nvrtc_cure(driver_major: c_int, driver_minor: c_int) -> String {
    let wheel = if driver_major >= 13 {
        format!("'nvidia-cuda-nvrtc=={driver_major}.*'")
    } else {
        format!("nvidia-cuda-nvrtc-cu{driver_major}")
    };
    // Debian's pip refuses --user.
    format!(
        "run `python3 -m pip install --target ~/.local/lib/python3/site-packages {wheel}`, or \
         install NVIDIA's package cuda-nvrtc-{driver_major}-{driver_minor}, or set CUDA_PATH to a \
         toolkit of version {driver_major} or earlier"
    )
}

/// The driver's and the runtime's version numbers, or zero.
fn versions(api: &Api) -> (c_int, c_int) {
    // SAFETY: each call writes one integer.
    unsafe {
        let driver = ask!(api, api.common.driver_version);
        (driver.unwrap_or(0), ask!(api, api.common.runtime_version).unwrap_or(0))
    }
}

fn runtime_name(api: &Api) -> String {
    let (_, version) = versions(api);
    match api.vendor() {
        Vendor::Nvidia => {
            let (major, minor) = cuda_version(version);
            format!("CUDA {major}.{minor}")
        }
        _ => format!(
            "HIP {}.{}.{}",
            version / 10_000_000,
            version / 100_000 % 100,
            version % 100_000
        ),
    }
}

/// The kernel module's version. Neither runtime tells it, so theirs is the fallback.
fn driver_name(api: &Api) -> String {
    let module = if api.vendor() == Vendor::Nvidia { "nvidia" } else { "amdgpu" };
    let version = fs::read_to_string(format!("/sys/module/{module}/version"));
    version.map_or_else(|_| runtime_name(api), |version| version.trim().to_owned())
}

fn describe(api: &Api, ordinal: c_int) -> Result<DeviceInfo> {
    let vendor = api.vendor();
    let (mut model, mut pci) = ([0u8; 256], [0u8; 64]);
    // SAFETY: each call writes one value of the declared type, or text within the length given.
    let (device, memory, uuid) = unsafe {
        let device = ask!(api, api.common.device, ordinal)?;
        call!(api, api.common.name, model.as_mut_ptr().cast(), 255, device)?;
        call!(api, api.common.pci_address, pci.as_mut_ptr().cast(), 63, device).ok();
        let uuid = api.uuid.and_then(|uuid| ask!(api, uuid, device).ok());
        (device, ask!(api, api.common.total_memory, device)? as u64, uuid)
    };
    let attribute = |attribute: Attribute| {
        let number = if vendor == Vendor::Nvidia { attribute.cuda } else { attribute.hip };
        // SAFETY: the call writes one integer.
        unsafe { ask!(api, api.common.attribute, number, device).map(|value| value as usize) }
    };
    let architecture = match &api.platform {
        Platform::Nvidia(_) => {
            let major = attribute(abi::COMPUTE_CAPABILITY_MAJOR)?;
            format!("sm_{major}{}", attribute(abi::COMPUTE_CAPABILITY_MINOR)?)
        }
        Platform::Amd(amd) => {
            let (entry, offset) = match api.properties_r0600 {
                Some(entry) => (entry, abi::ARCH_NAME_OFFSET_R0600),
                None => (amd.properties, abi::ARCH_NAME_OFFSET),
            };
            let mut properties = [0u64; abi::PROPERTIES_BUFFER_BYTES / 8];
            // SAFETY: the buffer is aligned, and larger than either layout.
            unsafe { call!(api, entry, properties.as_mut_ptr(), ordinal)? };
            text(&bytemuck::cast_slice(&properties)[offset..])
        }
    };
    Ok(DeviceInfo {
        model: text(&model),
        vendor: if vendor == Vendor::Nvidia { "NVIDIA" } else { "AMD" }.to_owned(),
        uuid: uuid.and_then(|bytes| uuid_text(vendor, bytes)),
        pci_address: normalise_pci(&text(&pci)),
        driver: driver_name(api),
        runtime: runtime_name(api),
        compiler: String::new(),
        memory_bytes: memory,
        largest_allocation: memory,
        shares_host_memory: attribute(abi::INTEGRATED).is_ok_and(|value| value != 0),
        compute_units: attribute(abi::MULTIPROCESSOR_COUNT)? as u32,
        target: Target {
            vendor,
            largest_group: attribute(abi::MAX_THREADS_PER_BLOCK)?,
            largest_group_sides: [
                attribute(abi::MAX_BLOCK_DIM_X)?,
                attribute(abi::MAX_BLOCK_DIM_Y)?,
                attribute(abi::MAX_BLOCK_DIM_Z)?,
            ],
            local_memory_bytes: attribute(abi::MAX_SHARED_MEMORY_PER_BLOCK)?,
            mapped_memory: attribute(abi::CAN_MAP_HOST_MEMORY)? != 0,
            // ROCm 5 cannot be asked, and does not start on most GPUs without them.
            host_atomics: attribute(abi::HOST_NATIVE_ATOMIC_SUPPORTED)
                .map_or(vendor == Vendor::Amd, |value| value != 0),
            ..Target::hip(&architecture)
        },
        unusable: None,
    })
}

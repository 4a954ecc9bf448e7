//! Environments in which a process sees a chosen set of GPU runtimes, whatever the machine has.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::cache::{shared_cache, shared_folder};
use crate::stand_in::{StandIn, StandInFault};
use crate::tools;

const OPENCL_LOADER: &[&str] = &["libOpenCL.so.1", "libOpenCL.so"];
const AMD_LIBRARIES: &[&str] =
    &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
const NVIDIA_OPENCL: &str = "libnvidia-opencl.so.1";
const NVIDIA_LIBRARIES: &[&str] =
    &["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", NVIDIA_OPENCL];

/// The caller's own settings, which would change what a child sees.
const UNSET: &[&str] = &["OCL_ICD_FILENAMES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

/// The runtimes of one node.
///
/// ```no_run
/// # use gpufarm_testkit::Runtimes;
/// Runtimes::pocl(2).apply(&mut std::process::Command::new("farmctl")).arg("devices");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Runtimes {
    pocl_devices: usize,
    intel: bool,
    nvidia: bool,
    nvml_stand_in: bool,
    stand_in: Option<StandIn>,
}

impl Runtimes {
    /// No GPU library can be loaded, not even the OpenCL loader.
    pub fn none() -> Self {
        Self::default()
    }

    /// PoCL, with this many CPU devices.
    pub fn pocl(devices: usize) -> Self {
        Self { pocl_devices: devices, ..Self::none() }
    }

    /// Intel's OpenCL runtime: one CPU device, which has non-uniform groups.
    pub fn intel() -> Self {
        Self { intel: true, ..Self::none() }
    }

    /// The machine's real NVIDIA GPUs, through both back ends.
    pub fn nvidia() -> Self {
        Self { nvidia: true, ..Self::none() }
    }

    /// Devices that pass for gfx90a GPUs with 128 MiB and 4 compute units, and run on the CPU.
    /// Each call gives new UUIDs, and a clone keeps them.
    pub fn hip_stand_in(devices: usize) -> Self {
        Self::faulty_hip_stand_in(devices, [])
    }

    pub fn faulty_hip_stand_in(
        devices: usize,
        faults: impl IntoIterator<Item = StandInFault>,
    ) -> Self {
        Self { stand_in: Some(StandIn::new(devices, faults.into_iter().collect())), ..Self::none() }
    }

    /// Adds the NVML stand-in, which answers as the node's [`crate::NvidiaSystem`] says.
    pub fn with_nvml(self) -> Self {
        Self { nvml_stand_in: true, ..self }
    }

    /// The boards of the HIP stand-in, unless NVML's stand-in speaks for them.
    pub(crate) fn amd_boards(&self) -> usize {
        self.stand_in.as_ref().filter(|_| !self.nvml_stand_in).map_or(0, |it| it.devices)
    }

    /// The runtimes of both sets.
    pub fn and(self, other: Self) -> Self {
        Self {
            pocl_devices: self.pocl_devices + other.pocl_devices,
            intel: self.intel || other.intel,
            nvidia: self.nvidia || other.nvidia,
            nvml_stand_in: self.nvml_stand_in || other.nvml_stand_in,
            stand_in: self.stand_in.or(other.stand_in),
        }
    }

    /// Makes `command` see these runtimes alone, and points `XDG_CACHE_HOME` at [`shared_cache`].
    pub fn apply<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let root = self.root();
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let nvml = self.nvml_stand_in.then(crate::nvidia_system::library_folder);
        let libraries = nvml
            .into_iter()
            .chain([root.join("lib")])
            .chain(inherited.iter().flat_map(env::split_paths));
        for variable in UNSET {
            command.env_remove(variable);
        }
        command
            .env(tools::FOLDER_VARIABLE, tools::folder())
            .env("XDG_CACHE_HOME", shared_cache())
            .env(
                "LD_LIBRARY_PATH",
                env::join_paths(libraries).expect("no colon in the build folder's path"),
            )
            .env("ROCM_PATH", &root)
            .env("OCL_ICD_VENDORS", root.join("vendors"))
            // In GiB. An allocation may then be 256 MiB at most, on every machine.
            .env("POCL_MEMORY_LIMIT", "1")
            .env("POCL_DEVICES", vec!["pthread"; self.pocl_devices].join(" "));
        if !self.nvidia {
            command.env_remove("CUDA_VISIBLE_DEVICES");
        }
        if let Some(stand_in) = &self.stand_in {
            stand_in.apply(command);
        }
        command
    }

    /// A folder with the chosen ICD files in `vendors`, and with `lib` hiding the other libraries.
    fn root(&self) -> PathBuf {
        let icds = [
            (self.pocl_devices > 0).then(|| fs::read(tools::pocl_icd())),
            self.intel.then(|| fs::read(tools::intel_icd())),
            self.nvidia.then(|| Ok(NVIDIA_OPENCL.into())),
        ];
        let icds: Vec<_> =
            icds.into_iter().flatten().map(|icd| icd.expect("read an ICD file")).collect();
        let hidden = [AMD_LIBRARIES, if self.nvidia { &[] } else { NVIDIA_LIBRARIES }].concat();
        shared_folder("runtimes", (&icds, &hidden, OPENCL_LOADER), |root| {
            let (vendors, lib) = (root.join("vendors"), root.join("lib"));
            fs::create_dir(&vendors)?;
            fs::create_dir(&lib)?;
            for (place, icd) in icds.iter().enumerate() {
                fs::write(vendors.join(format!("{place}.icd")), icd)?;
            }
            // The dynamic linker gives up at an empty file, and never reaches the real library.
            let hide = |name: &&str| fs::write(lib.join(name), "");
            hidden.iter().try_for_each(hide)?;
            if icds.is_empty() {
                return OPENCL_LOADER.iter().try_for_each(hide);
            }
            OPENCL_LOADER
                .iter()
                .try_for_each(|name| symlink(tools::opencl_loader(), lib.join(name)))
        })
    }
}

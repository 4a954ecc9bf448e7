//! Builds and configures the stand-in for AMD's HIP runtime and RCCL, whose source is in `hip-stand-in/`.

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use crate::cache::{fingerprint, shared_folder};

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../hip-stand-in/", $name)))),*] };
}

const FILES: [(&str, &str); 9] = files![
    "builtins.h",
    "collectives.cpp",
    "compile.sh",
    "compiler.cpp",
    "fibres.h",
    "kernel.h",
    "printf.h",
    "runtime.cpp",
    "stream.h"
];

/// What is wrong with a node of stand-in devices, from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandInFault {
    /// One bit flips in every copy in this direction.
    BadLink {
        from: usize,
        to: usize,
    },
    /// The matrix cores of one compute unit miscount.
    BadMatrixUnit {
        device: usize,
        unit: u32,
    },
    NoPcieAtomics,
    /// One bit flips in all that the node's ranks send.
    CollectivesCorrupt,
    /// Nothing that the node's ranks send arrives.
    CollectivesHang,
    /// RCCL says that it uses sockets.
    CollectivesUseSockets,
    /// Each launch ends its process as a GPU's reset does, which is logged as this board's.
    ResetOf {
        board: usize,
    },
    /// No fault: each so many devices are the partitions of one board, and share its UUID.
    Partitions(usize),
    /// As on CUDA with no NVSwitch, a device can have this many peers at most.
    MostPeers(usize),
    /// The runtime cannot start, since this user may not open the driver's files.
    NoPermission,
    /// The compiler aborts on the programs of the sort suite.
    SortCrashesCompiler,
}

#[derive(Clone, Debug)]
pub(crate) struct StandIn {
    pub devices: usize,
    /// Makes the UUIDs differ from those of every other node, in this test and in others.
    serial: u64,
    faults: Vec<StandInFault>,
}

impl StandIn {
    pub fn new(devices: usize, faults: Vec<StandInFault>) -> Self {
        static NODES: AtomicU64 = AtomicU64::new(0);
        Self {
            devices,
            serial: u64::from(process::id()) << 24 | NODES.fetch_add(1, Relaxed),
            faults,
        }
    }

    pub fn apply(&self, command: &mut Command) {
        command.env("ROCM_PATH", root());
        let mut set = |name: &str, value: u64| {
            _ = command.env(format!("HIP_STAND_IN_{name}"), value.to_string())
        };
        set("DEVICES", self.devices as u64);
        set("SERIAL", self.serial);
        for &fault in &self.faults {
            match fault {
                StandInFault::BadLink { from, to } => set(&format!("BAD_LINK_{from}_{to}"), 1),
                StandInFault::BadMatrixUnit { device, unit } => {
                    set(&format!("BAD_MATRIX_UNIT_{device}"), unit.into())
                }
                StandInFault::CollectivesCorrupt => set("COLLECTIVES_CORRUPT", 1),
                StandInFault::CollectivesHang => set("COLLECTIVES_HANG", 1),
                StandInFault::CollectivesUseSockets => set("COLLECTIVES_USE_SOCKETS", 1),
                StandInFault::NoPcieAtomics => set("NO_PCIE_ATOMICS", 1),
                StandInFault::Partitions(count) => set("PARTITIONS", count as u64),
                StandInFault::MostPeers(count) => set("MOST_PEERS", count as u64),
                StandInFault::ResetOf { board } => set("RESET_OF", board as u64),
                StandInFault::NoPermission => set("NO_PERMISSION", 1),
                StandInFault::SortCrashesCompiler => set("SORT_CRASHES_COMPILER", 1),
            }
        }
    }
}

/// A folder laid out like ROCm's. It is built on first use, so that the kit builds without HIP's headers.
fn root() -> PathBuf {
    shared_folder("hip-stand-in", FILES, |root| {
        let lib = root.join("lib");
        fs::create_dir(&lib)?;
        FILES.iter().try_for_each(|(name, text)| fs::write(lib.join(name), text))?;
        let output = Command::new("g++")
            .args(["-std=c++20", "-shared", "-fPIC", "-pthread", "-D__HIP_PLATFORM_AMD__"])
            .arg(format!("-DBUILD_NUMBER={}", fingerprint(FILES) >> 33))
            .args(["runtime.cpp", "compiler.cpp", "collectives.cpp", "-o", "libamdhip64.so"])
            .current_dir(&lib)
            .output()?;
        std::os::unix::fs::symlink("libamdhip64.so", lib.join("librccl.so.1"))?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("{log}\nrun `deploy/setup.sh test`")))
        }
    })
}

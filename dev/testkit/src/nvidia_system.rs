//! Whole NVIDIA nodes, for the NVML stand-in. Their boards are in the HIP stand-in's slots, so cases
//! can run on them.
//!
//! The figures are those of NVIDIA's published captures of `nvidia-smi -q` where there is one. No
//! capture shows single links, so those follow nvml.h and the boards' data sheets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use crate::cache::shared_folder;
use crate::{Farm, System, tools};

const SOURCE: &str = include_str!("../nvml-stand-in/nvml.cpp");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NvidiaNode {
    HgxH100,
    /// Four GPUs that are linked to each other, with no switch.
    HgxH100Four,
    HgxA100,
    /// The first of its eight GPUs is in MIG mode.
    HgxA100WithMig,
    HgxB200,
    Gb200,
    /// Two pairs of cards, with 12 of their 18 links up.
    H100NvlBridged,
    H100NvlUnbridged,
    /// One card in a virtual machine, at x8 of x16.
    CloudL40s,
    CloudT4,
}

struct Spec {
    name: &'static str,
    gpus: usize,
    /// The links that the chip has, and those that are up.
    links: (u32, u32),
    /// The fabric's health mask, if the GPUs register with one.
    fabric: Option<u32>,
    generation: u32,
    watts: u32,
    /// In MHz and bits.
    memory: (u32, u32),
    is_guest: bool,
}

impl NvidiaNode {
    #[rustfmt::skip]
    fn spec(self) -> Spec {
        let (name, gpus, links, fabric, generation, watts, memory, is_guest) = match self {
            Self::HgxH100 => ("NVIDIA H100 80GB HBM3", 8, (18, 18), Some(0), 5, 700, (2619, 5120), false),
            Self::HgxH100Four => ("NVIDIA H100 80GB HBM3", 4, (18, 18), None, 5, 700, (2619, 5120), false),
            Self::HgxA100 | Self::HgxA100WithMig => ("NVIDIA A100-SXM4-40GB", 8, (12, 12), None, 4, 400, (1215, 5120), false),
            Self::HgxB200 => ("NVIDIA B200", 8, (18, 18), Some(0x80), 5, 1000, (3996, 7680), true),
            Self::Gb200 => ("NVIDIA GB200", 4, (18, 18), Some(0xaa), 5, 1200, (3996, 7936), false),
            Self::H100NvlBridged => ("NVIDIA H100 NVL", 4, (18, 12), None, 5, 400, (2619, 6016), false),
            Self::H100NvlUnbridged => ("NVIDIA H100 NVL", 4, (18, 0), None, 5, 400, (2619, 6016), false),
            Self::CloudL40s => ("NVIDIA L40S", 1, (0, 0), None, 4, 350, (9001, 384), true),
            Self::CloudT4 => ("Tesla T4", 1, (0, 0), None, 3, 70, (5001, 256), true),
        };
        Spec { name, gpus, links, fabric, generation, watts, memory, is_guest }
    }

    pub fn gpus(self) -> usize {
        self.spec().gpus
    }
}

pub struct NvidiaSystem {
    system: System,
    answers: RefCell<BTreeMap<String, String>>,
}

impl Deref for NvidiaSystem {
    type Target = System;

    fn deref(&self) -> &System {
        &self.system
    }
}

impl NvidiaSystem {
    /// A sound node that will be called `name`. Its processes need [`crate::Runtimes::with_nvml`].
    pub fn new(farm: &Farm, name: &str, kind: NvidiaNode) -> Self {
        let (node, spec) =
            (Self { system: System::new(farm, name), answers: RefCell::default() }, kind.spec());
        node.put("-", "nvmlInit_v2", "0");
        node.put("-", "nvmlDeviceGetCount_v2", format!("0 {}", spec.gpus));
        node.put("-", "nvmlSystemGetDriverVersion", "0 580.105.08");
        let own = fastrand::u32(..);
        for gpu in 0..spec.gpus {
            let speed = ["8.0", "16.0", "32.0"][spec.generation as usize - 3];
            node.set_link(&node.plug(gpu, Some(speed).filter(|_| !spec.is_guest)), speed);
            // The two GPUs of a GB200 module have one serial.
            let module = if kind == NvidiaNode::Gb200 { gpu / 2 } else { gpu };
            node.ok(gpu, "nvmlDeviceGetSerial", format!("165{own:010}{module}"));
            node.ok(gpu, "nvmlDeviceGetUUID", format!("GPU-{own:08x}-5e1f-4c2a-9d07-{gpu:012x}"));
            node.add_board(gpu, &spec);
            node.add_links(gpu, kind, &spec);
            node.add_quirks(gpu, kind);
        }
        node.save();
        node
    }

    /// Changes one GPU's answer to a call and its arguments, as in `field 230 0`. An answer is a
    /// status and its values.
    pub fn answer(&self, gpu: usize, call: &str, answer: &str) {
        self.put(gpu, call, answer);
        self.save();
    }

    /// Changes the answer to a call that takes no GPU.
    pub fn answer_library(&self, call: &str, answer: &str) {
        self.put("-", call, answer);
        self.save();
    }

    pub fn set_pcie_width(&self, gpu: usize, lanes: u32) {
        let file = format!("sys/bus/pci/devices/{}/current_link_width", System::slot(gpu));
        self.write(&file, &lanes.to_string());
        self.answer(gpu, "nvmlDeviceGetCurrPcieLinkWidth", &format!("0 {lanes}"));
    }

    /// Takes all but a GPU's first `up` links down.
    pub fn set_links_up(&self, gpu: usize, up: u32) {
        self.set_links(gpu, up..18, "0 0");
    }

    /// Gives this answer for the state of these links.
    pub fn set_links(&self, gpu: usize, links: std::ops::Range<u32>, answer: &str) {
        for link in links {
            self.put(gpu, &format!("field 165 {link}"), answer);
            self.put(gpu, &format!("nvmlDeviceGetNvLinkState {link}"), answer);
        }
        self.save();
    }

    fn put(&self, gpu: impl ToString, call: &str, answer: impl ToString) {
        self.answers.borrow_mut().insert(format!("{} {call}", gpu.to_string()), answer.to_string());
    }

    fn ok(&self, gpu: usize, call: &str, values: impl ToString) {
        self.put(gpu, call, format!("0 {}", values.to_string()));
    }

    fn save(&self) {
        let answers = self.answers.borrow();
        let lines: Vec<_> =
            answers.iter().map(|(call, answer)| format!("{call} = {answer}")).collect();
        self.write("nvml-answers", &lines.join("\n"));
    }

    fn add_board(&self, gpu: usize, spec: &Spec) {
        let Spec { name, generation, watts, memory: (mhz, bits), is_guest, .. } = *spec;
        let (is_guest, bus) = (u32::from(is_guest), gpu + 1);
        let table = format!(
            "GetHandleByIndex_v2 =
             GetName = {name}
             GetVbiosVersion = 96.00.99.00.01
             GetPciInfo_v3 = 65534 {bus} 0
             GetMinorNumber = {gpu}
             GetVirtualizationMode = {is_guest}
             GetPersistenceMode = 1
             GetTemperature 0 = 29
             GetMarginTemperature = 58
             GetPowerUsage = 71000
             GetEnforcedPowerLimit = {watts}000
             GetPowerManagementDefaultLimit = {watts}000
             GetClockInfo 1 = 345
             GetClockInfo 2 = {mhz}
             GetMaxClockInfo 2 = {mhz}
             GetMemoryBusWidth = {bits}
             GetCurrentClocksEventReasons = 1
             GetMemoryInfo = 503316480 85520809984
             GetComputeRunningProcesses_v3 =
             GetMPSComputeRunningProcesses_v3 =
             GetMigMode = 0 0
             GetEccMode = 1 1
             GetTotalEccErrors 0 0 = 0
             GetTotalEccErrors 1 0 = 0
             GetRemappedRows = 0 0 0 0
             GetSramEccErrorStatus = 0
             GetRepairStatus = 0 0
             ValidateInforom =
             GetC2cModeInfoV = 0
             GetCurrPcieLinkGeneration = {generation}
             GetMaxPcieLinkGeneration = {generation}
             GetCurrPcieLinkWidth = 16
             GetMaxPcieLinkWidth = 16
             GetPcieReplayCounter = 150"
        );
        for (call, values) in table.lines().filter_map(|line| line.trim().split_once(" =")) {
            self.ok(gpu, &format!("nvmlDevice{call}"), values.trim());
        }
        // The memory's temperature, the power, the slowdown's offset and the recovery action.
        for (field, value) in [(82, 37), (186, 71_000), (194, -2), (230, 0)] {
            self.ok(gpu, &format!("field {field} 0"), value);
        }
    }

    fn add_links(&self, gpu: usize, kind: NvidiaNode, spec: &Spec) {
        use NvidiaNode::*;
        let (all, up) = spec.links;
        let up = if (kind, gpu) == (HgxA100WithMig, 0) { 0 } else { up };
        let counters: &[u32] =
            if matches!(kind, HgxB200 | Gb200) { &[213, 214, 219] } else { &[161, 162, 163] };
        for link in 0..all {
            self.ok(gpu, &format!("field 165 {link}"), u32::from(link < up));
            self.ok(gpu, &format!("nvmlDeviceGetNvLinkState {link}"), u32::from(link < up));
            counters.iter().for_each(|id| self.ok(gpu, &format!("field {id} {link}"), 0));
        }
        if all > 0 {
            let has_switch = spec.fabric.is_some() || matches!(kind, HgxA100 | HgxA100WithMig);
            self.ok(gpu, "field 91 0", all);
            self.ok(gpu, "field 147 0", if has_switch { up } else { 0 });
        }
        let fabric = spec.fabric.map_or("0 0 0".into(), |health| format!("3 0 {health}"));
        self.ok(gpu, "nvmlDeviceGetGpuFabricInfoV", fabric);
    }

    fn add_quirks(&self, gpu: usize, kind: NvidiaNode) {
        use NvidiaNode::*;
        let lacks = |call: &str| self.put(gpu, &format!("nvmlDevice{call}"), "3");
        if matches!(kind, HgxA100 | HgxA100WithMig | CloudT4) {
            ["GetMarginTemperature", "GetRepairStatus"].into_iter().for_each(lacks);
            self.ok(gpu, "nvmlDeviceGetTemperatureThreshold 1", 89);
        }
        if matches!(kind, CloudL40s | CloudT4) {
            lacks("GetMigMode");
            self.set_pcie_width(gpu, 8);
            self.ok(gpu, "field 82 0", 0);
        }
        match kind {
            HgxA100WithMig if gpu == 0 => self.ok(gpu, "nvmlDeviceGetMigMode", "1 1"),
            HgxB200 => self.ok(gpu, "nvmlDeviceGetPersistenceMode", 0),
            // One lane is what DCGM accepts of a GB200, whose copies use C2C.
            Gb200 => {
                self.ok(gpu, "nvmlDeviceGetC2cModeInfoV", 1);
                self.set_pcie_width(gpu, 1);
                self.ok(gpu, "nvmlDeviceGetUnrepairableMemoryFlag_v1", 0);
                self.ok(gpu, "nvmlDeviceGetNumaNodeId", 2 + 8 * gpu);
            }
            CloudT4 => {
                ["GetRemappedRows", "GetSramEccErrorStatus"].into_iter().for_each(lacks);
                for call in ["RetiredPages 0", "RetiredPages 1", "RetiredPagesPendingStatus"] {
                    self.ok(gpu, &format!("nvmlDeviceGet{call}"), 0);
                }
            }
            _ => {}
        }
    }
}

/// The folder with the stand-in library, which is built on first use.
pub(crate) fn library_folder() -> PathBuf {
    shared_folder("nvml-stand-in", SOURCE, |folder| {
        fs::write(folder.join("nvml.cpp"), SOURCE)?;
        let output = Command::new("g++")
            .args(["-std=c++20", "-shared", "-fPIC", "nvml.cpp", "-o", "libnvidia-ml.so.1", "-I"])
            .arg(tools::nvml_headers())
            .current_dir(folder)
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() { Ok(()) } else { Err(io::Error::other(log)) }
    })
}

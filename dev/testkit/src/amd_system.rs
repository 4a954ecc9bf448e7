//! The /sys, /proc and /dev of a node with AMD boards, in the slots of the HIP stand-in's devices.
//! The files and their formats follow amdgpu's source in Linux 7.2.

use std::ops::Deref;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::{Farm, System};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AmdNode {
    /// Four modules of two dies, joined to the CPU by xGMI.
    Mi250x,
    Mi300x,
    /// Each of its eight boards has eight partitions.
    Mi300xCpx,
    Mi300a,
    /// One virtual function of an MI300X, which has no sensors or counters.
    VirtualFunction,
}

impl AmdNode {
    pub fn boards(self) -> usize {
        match self {
            Self::Mi250x | Self::Mi300x | Self::Mi300xCpx => 8,
            Self::Mi300a => 4,
            Self::VirtualFunction => 1,
        }
    }

    /// Of each board.
    pub fn partitions(self) -> usize {
        if self == Self::Mi300xCpx { 8 } else { 1 }
    }
}

/// `gpu_metrics` in version 1.8.
#[derive(Debug, Clone, Copy, Default)]
pub struct GpuMetrics {
    /// The firmware's ticks, and those with PROCHOT, at the power limit, and with the socket, the
    /// regulators and the HBM too hot.
    pub residency: [u32; 6],
    pub pcie_replays: u64,
    pub links_up: usize,
    pub links_down: usize,
}

pub struct AmdSystem(System);

impl Deref for AmdSystem {
    type Target = System;

    fn deref(&self) -> &System {
        &self.0
    }
}

impl AmdSystem {
    /// Sound boards of no particular model, for the node that will be called `name`.
    pub fn new(farm: &Farm, name: &str, boards: usize) -> Self {
        let system = Self(System::new(farm, name));
        for board in 0..boards {
            system.add_board(farm, name, board);
            system.add_sensors(board);
            system.set(board, "ras/umc_err_count", "ue: 0\nce: 0");
        }
        system
    }

    /// A sound node of this kind.
    pub fn of_kind(farm: &Farm, name: &str, kind: AmdNode) -> Self {
        let system = Self(System::new(farm, name));
        system.write(
            "sys/class/kfd/kfd/topology/nodes/0/properties",
            "cpu_cores_count 96\nsimd_count 0",
        );
        for board in 0..kind.boards() {
            let is_guest = kind == AmdNode::VirtualFunction;
            let folder = system.plug(board, Some("32.0").filter(|_| !is_guest));
            system.link(&format!("sys/class/drm/card{board}/device"), &folder);
            system.link(&format!("sys/class/drm/renderD{}/device", 128 + 8 * board), &folder);
            system.add_board(farm, name, board);
            (0..kind.partitions()).for_each(|partition| system.add_partition(board, partition));
            if is_guest {
                system.set(board, "device", "0x74b5");
            } else {
                system.set_link(&folder, "32.0");
                system.add_sensors(board);
                system.add_model(board, kind);
            }
        }
        system
    }

    fn add_board(&self, farm: &Farm, name: &str, board: usize) {
        self.write("sys/module/amdgpu/version", "6.10.5");
        self.set(board, "uevent", &format!("DRIVER=amdgpu\nPCI_SLOT_NAME={}", Self::slot(board)));
        // Boards' locks are host-wide, so even those of `.`, the test's own node, have its prefix.
        let serial = format!("SN-{}-{board}", name.replace('.', "@"));
        self.set(board, "serial_number", &farm.named(&serial));
        self.set(board, "vbios_version", "113-D65209");
        self.set(board, "mem_info_vram_total", "68719476736");
        self.set(board, "mem_info_vram_used", "10000000");
    }

    fn add_sensors(&self, board: usize) {
        for (file, text) in [
            ("temp2_label", "junction"),
            ("temp2_input", "45000"),
            ("temp2_crit", "100000"),
            ("temp3_label", "mem"),
            ("temp3_input", "40000"),
            ("temp3_crit", "105000"),
            ("power1_cap", "560000000"),
            ("power1_cap_default", "560000000"),
        ] {
            self.set(board, &format!("hwmon/hwmon0/{file}"), text);
        }
    }

    fn add_partition(&self, board: usize, partition: usize) {
        let (place, location) = (8 * board + partition, (board + 1) << 8 | partition);
        let node = format!("sys/class/kfd/kfd/topology/nodes/{}", place + 1);
        let properties = format!(
            "cpu_cores_count 0\nsimd_count 152\nlocation_id {location}\ndomain 65534\n\
             drm_render_minor {}\nunique_id 1640494664989747563{board}",
            128 + place
        );
        self.write(&format!("{node}/properties"), &properties);
        self.write(&format!("{node}/gpu_id"), &(1000 + place).to_string());
    }

    fn add_model(&self, board: usize, kind: AmdNode) {
        let set = |file: &str, text: &str| self.set(board, file, text);
        let (id, name, mask, links) = match kind {
            AmdNode::Mi250x => {
                ("0x7408", "AMD Instinct MI250X", "0xe", ["04 02 01 ", "04 01 01 "][board % 2])
            }
            AmdNode::Mi300a => ("0x74a0", "AMD Instinct MI300A", "0xe", "00 02 02 02 "),
            _ => ("0x74a1", "AMD Instinct MI300X OAM", "0x3008f", "00 01 01 01 01 01 01 01 "),
        };
        set("device", id);
        set("product_name", name);
        set("xgmi_num_links", links);
        set("ras/features", &format!("feature mask: {mask}"));
        set("ras/gpu_vram_bad_pages", "");
        if kind == AmdNode::Mi250x {
            ["gfx", "sdma", "mmhub"]
                .iter()
                .for_each(|it| set(&format!("ras/{it}_err_count"), "ue: 0\nce: 0"));
            // The second die of a module has no power data.
            if board % 2 == 1 {
                ["cap", "cap_default", "average"]
                    .iter()
                    .for_each(|it| set(&format!("hwmon/hwmon0/power1_{it}"), "0"));
            }
            return self.set_bytes(
                board,
                "gpu_metrics",
                &[&[120, 0, 1, 3][..], &[0xff; 116]].concat(),
            );
        }
        let blocks = ["gfx", "sdma", "mmhub", "umc", "xgmi_wafl"];
        let blocks = &blocks[..if kind == AmdNode::Mi300a { 3 } else { 5 }];
        blocks.iter().for_each(|block| set(&format!("ras/aca_{block}"), "ue: 0\nce: 0\nde: 0"));
        set("current_compute_partition", if kind == AmdNode::Mi300xCpx { "CPX" } else { "SPX" });
        let links_up = if kind == AmdNode::Mi300a { 6 } else { 7 };
        self.set_metrics(board, GpuMetrics { links_up, ..GpuMetrics::default() });
    }

    pub fn slot(board: usize) -> String {
        System::slot(board)
    }

    /// Writes one of a board's files.
    pub fn set(&self, board: usize, file: &str, text: &str) {
        self.set_bytes(board, file, format!("{text}\n").as_bytes());
    }

    pub fn set_bytes(&self, board: usize, file: &str, bytes: &[u8]) {
        self.write_bytes(&format!("sys/class/drm/card{board}/device/{file}"), bytes);
    }

    pub fn set_metrics(&self, board: usize, metrics: GpuMetrics) {
        const SIZE: u16 = 3872;
        // The driver fills the table with ones, and so leaves a port that is not wired.
        let mut table = vec![0xff; SIZE.into()];
        let mut put = |at: usize, bytes: &[u8]| table[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &[SIZE.to_le_bytes(), [1, 8]].concat());
        put(40, metrics.residency.map(u32::to_le_bytes).as_flattened());
        put(112, &metrics.pcie_replays.to_le_bytes());
        put(264, &[[1, 0].repeat(metrics.links_up), [0, 0].repeat(metrics.links_down)].concat());
        self.set_bytes(board, "gpu_metrics", &table);
    }

    /// Makes reading one of a board's files block for ever.
    pub fn block(&self, board: usize, file: &str) {
        let path = self.root.join(format!("sys/class/drm/card{board}/device/{file}"));
        mknodat(CWD, path, FileType::Fifo, Mode::RWXU, 0).expect("make a pipe that nobody writes");
    }

    pub fn remove(&self, file: &str) {
        let path = self.root.join(file);
        std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path)).expect("remove it");
    }
}

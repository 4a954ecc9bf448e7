//! The /sys, /proc and /dev of a node with AMD boards, in the slots of the HIP stand-in's devices.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::Farm;

pub struct AmdSystem {
    root: PathBuf,
}

impl AmdSystem {
    /// Sound boards, for the node that will be called `name`.
    pub fn new(farm: &Farm, name: &str, boards: usize) -> Self {
        let system = Self { root: farm.folder().join(farm.named(name)).join("system") };
        system.write("proc/sys/kernel/random/boot_id", "first-boot");
        system.write("sys/module/amdgpu/version", "6.10.5");
        system.write("dev/kmsg", "6,0,0,-;Linux version 6.8");
        for board in 0..boards {
            system.set(
                board,
                "uevent",
                &format!("DRIVER=amdgpu\nPCI_SLOT_NAME={}", Self::slot(board)),
            );
            // Boards' locks are host-wide, so even those of `.`, the test's own node, have its prefix.
            let serial = format!("SN-{}-{board}", name.replace('.', "@"));
            system.set(board, "serial_number", &farm.named(&serial));
            for (file, text) in [
                ("vbios_version", "113-D65209"),
                ("ras/umc_err_count", "ue: 0\nce: 0"),
                ("hwmon/hwmon0/temp2_label", "junction"),
                ("hwmon/hwmon0/temp2_input", "45000"),
                ("hwmon/hwmon0/temp2_crit", "100000"),
                ("hwmon/hwmon0/power1_cap", "560000000"),
                ("mem_info_vram_total", "68719476736"),
                ("mem_info_vram_used", "10000000"),
            ] {
                system.set(board, file, text);
            }
        }
        system
    }

    pub fn slot(board: usize) -> String {
        format!("fffe:{:02x}:00.0", board + 1)
    }

    /// Writes one of a board's files.
    pub fn set(&self, board: usize, file: &str, text: &str) {
        self.write(&format!("sys/class/drm/card{board}/device/{file}"), text);
    }

    /// Makes reading one of a board's files block for ever.
    pub fn block(&self, board: usize, file: &str) {
        let path = self.root.join(format!("sys/class/drm/card{board}/device/{file}"));
        mknodat(CWD, path, FileType::Fifo, Mode::RWXU, 0).expect("make a pipe that nobody writes");
    }

    /// Appends a line to the kernel's log.
    pub fn log(&self, line: &str) {
        let path = self.root.join("dev/kmsg");
        let number = fs::read_to_string(&path).expect("read the log").lines().count();
        let mut log = fs::File::options().append(true).open(path).expect("open the log");
        log.write_all(format!("3,{number},0,-;{line}\n").as_bytes()).expect("append to the log");
    }

    fn write(&self, file: &str, text: &str) {
        let (path, draft) = (self.root.join(file), self.root.join("draft"));
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("create the folder");
        fs::write(&draft, format!("{text}\n")).expect("write the file");
        fs::rename(draft, path).expect("move the file into place");
    }
}

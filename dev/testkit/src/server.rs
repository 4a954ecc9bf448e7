//! The server around the GPUs, in a [`System`]. The files are those of the kernel's ABI documents,
//! with the contents that public captures of ConnectX-7 nodes have.

use std::fs;

use crate::System;

const LINK_COUNTERS: [&str; 7] = [
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_xmit_discards",
];

pub struct Server<'a>(&'a System);

impl<'a> Server<'a> {
    /// Two sockets with four DIMMs, a drive, and so many adapters with one port each, all sound.
    pub fn new(system: &'a System, adapters: usize) -> Self {
        let server = Self(system);
        for (file, text) in [
            ("proc/meminfo", "MemTotal:       263856128 kB\nHardwareCorrupted:     0 kB"),
            ("proc/cpuinfo", "processor\t: 0\nmodel name\t: Intel(R) Xeon(R) Platinum 8480C"),
            (
                "proc/self/limits",
                "Max locked memory         unlimited            unlimited            bytes",
            ),
            ("proc/sys/kernel/osrelease", "6.8.0-51-generic"),
            ("etc/os-release", "PRETTY_NAME=\"Ubuntu 24.04.1 LTS\"\nNAME=\"Ubuntu\""),
            ("sys/class/dmi/id/product_name", "Test server"),
            ("sys/class/dmi/id/product_serial", "S1234567"),
            ("sys/class/dmi/id/bios_version", "2.1.3"),
            ("sys/devices/system/cpu/online", "0-223"),
            ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,112"),
            ("sys/devices/system/node/node0/cpulist", "0-55,112-167"),
            ("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal:       131928064 kB"),
            ("sys/devices/system/node/node1/cpulist", "56-111,168-223"),
            ("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal:       131928064 kB"),
            ("sys/devices/system/edac/mc/mc0/ce_count", "0"),
            ("sys/devices/system/edac/mc/mc0/ue_count", "0"),
            ("sys/devices/system/edac/mc/mc0/dimm0/dimm_label", "DIMM_A0"),
            ("sys/devices/system/edac/mc/mc0/dimm0/dimm_ce_count", "0"),
            ("sys/devices/system/edac/mc/mc0/dimm0/dimm_ue_count", "0"),
            ("sys/class/nvme/nvme0/state", "live"),
            ("sys/class/nvme/nvme0/transport", "pcie"),
            ("sys/class/nvme/nvme0/model", "Test drive          "),
            ("sys/class/nvme/nvme0/firmware_rev", "GDC5602Q"),
        ] {
            system.write(file, text);
        }
        (0..4).for_each(|dimm| server.add_dimm(dimm));
        (0..adapters).for_each(|adapter| server.add_adapter(adapter));
        server
    }

    /// An SMBIOS structure of type 17, for 64 GiB at 4800 MT/s.
    fn add_dimm(&self, number: usize) {
        let mut raw = vec![0; 0x28];
        raw[..2].copy_from_slice(&[17, 0x28]);
        raw[0x0c..0x0e].copy_from_slice(&0x7fff_u16.to_le_bytes());
        raw[0x10] = 1;
        raw[0x1c..0x20].copy_from_slice(&65_536_u32.to_le_bytes());
        raw[0x20..0x22].copy_from_slice(&4800_u16.to_le_bytes());
        raw.extend(format!("DIMM_A{number}\0\0").bytes());
        self.0.write_bytes(&format!("sys/firmware/dmi/entries/17-{number}/raw"), &raw);
    }

    pub fn adapter_slot(adapter: usize) -> String {
        format!("fffd:{:02x}:00.0", adapter + 1)
    }

    fn bridge(adapter: usize) -> String {
        format!("sys/devices/pcifffd:00/fffd:00:{:02x}.0", adapter + 1)
    }

    fn add_adapter(&self, adapter: usize) {
        let (system, slot) = (self.0, Self::adapter_slot(adapter));
        let device = format!("{}/{slot}", Self::bridge(adapter));
        let folder = format!("{device}/infiniband/mlx5_{adapter}");
        system.link(&format!("sys/bus/pci/devices/{slot}"), &device);
        system.link(&format!("sys/class/infiniband/mlx5_{adapter}"), &folder);
        system.link(&format!("{folder}/device"), &device);
        system.set_link(&device, "32.0");
        system.set_link(&Self::bridge(adapter), "32.0");
        for (file, text) in [
            ("device/class", "0x020700"),
            ("device/vendor", "0x15b3"),
            ("device/uevent", "DRIVER=mlx5_core"),
            ("device/aer_dev_correctable", "RxErr 0\nBadTLP 0\nTOTAL_ERR_COR 0"),
            ("device/aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0"),
            ("fw_ver", "28.41.1000"),
            ("board_id", "MT_0000000838"),
            ("ports/1/link_layer", "InfiniBand"),
            ("ports/1/rate", "400 Gb/sec (4X NDR)"),
            ("ports/1/counters/port_rcv_data", "36527916742"),
            ("ports/1/hw_counters/local_ack_timeout_err", "0"),
        ] {
            self.set(adapter, file, text);
        }
        LINK_COUNTERS
            .iter()
            .for_each(|name| self.set(adapter, &format!("ports/1/counters/{name}"), "0"));
        self.set_cable(adapter, true);
    }

    /// Writes a file in an adapter's folder.
    pub fn set(&self, adapter: usize, file: &str, text: &str) {
        self.0.write(&format!("sys/class/infiniband/mlx5_{adapter}/{file}"), text);
    }

    pub fn set_cable(&self, adapter: usize, is_in: bool) {
        let [logical, physical] =
            if is_in { ["4: ACTIVE", "5: LinkUp"] } else { ["1: DOWN", "2: Polling"] };
        self.set(adapter, "ports/1/phys_state", physical);
        self.set(adapter, "ports/1/state", logical);
    }

    /// Makes a file of an adapter one whose reader waits for ever, as under firmware that has hung.
    pub fn block(&self, adapter: usize, file: &str) {
        let path = self.0.root.join(format!("sys/class/infiniband/mlx5_{adapter}/{file}"));
        fs::remove_file(&path).expect("remove the file");
        let made = std::process::Command::new("mkfifo").arg(path).status();
        assert!(made.expect("start mkfifo").success());
    }
}

//! The host: what it is made of, what it runs and how it is set up.

use gpufarm_model::{Aspect, Drive, Hidden, Host};

use super::bus::{Bus, Role};
use super::memory::{self, cpu_list, meminfo};
use super::ports::RDMA_CLASS;
use crate::telemetry::pcie;
use crate::telemetry::sysfs::{Errno, SysPath, entry};

/// The first kernel whose RDMA drivers take a GPU's memory as a DMA-BUF.
const DMA_BUF_KERNEL: [u32; 2] = [5, 12];

/// Nothing if there is no procfs.
pub fn read(root: &SysPath, is_guest: bool) -> Option<Host> {
    let memory = root.join("proc/meminfo").word()?;
    let (bus, numa_nodes) = (Bus::read(root), memory::numa_nodes(root));
    let cpus = root.join("sys/devices/system/cpu");
    let count = |file| cpu_list(&cpus.join(file)).map(|cpus| cpus.len() as u32);
    let threads_per_core = count("cpu0/topology/thread_siblings_list");
    let kernel = root.join("proc/sys/kernel/osrelease").word();
    let mut host = Host {
        bios: root.join("sys/class/dmi/id/bios_version").word(),
        os: os(root),
        boot: root.join("proc/sys/kernel/random/boot_id").word(),
        is_guest,
        cpu_model: cpu_model(root),
        cores: count("online").and_then(|it| it.checked_div(threads_per_core.unwrap_or(1))),
        threads_per_core,
        // A container's /proc may give its own limit.
        memory_bytes: (numa_nodes.iter().map(|node| node.bytes).reduce(u64::saturating_add))
            .or_else(|| meminfo(&memory, "MemTotal:")),
        numa_nodes,
        retired_bytes: meminfo(&memory, "HardwareCorrupted:").unwrap_or(0),
        iommu: bus.iommu().filter(|_| !is_guest),
        has_gpudirect: has_gpudirect(root, &bus, kernel.as_deref()),
        locked_bytes: locked_bytes(root),
        kernel,
        ..Host::default()
    };
    let bare_metal = if is_guest { Err(Hidden::ByHypervisor) } else { Ok(()) };
    let unoffered = bare_metal.err().unwrap_or(Hidden::NotOffered);
    host.serial = note(&mut host, Aspect::Serial, serial(root, unoffered).map(Some));
    host.dimms = note(&mut host, Aspect::Dimms, bare_metal.and_then(|()| memory::dimms(root)));
    host.memory_errors =
        note(&mut host, Aspect::MemoryErrors, memory::errors(root).ok_or(unoffered));
    host.pcie_errors = note(&mut host, Aspect::PcieErrors, bus.errors().ok_or(unoffered));
    host.drives = note(&mut host, Aspect::Drives, drives(root, &bus, is_guest));
    if bus.has(Role::Adapter) {
        // A guest needs ACS, and its bridges are emulated.
        let bridges = bare_metal.and_then(|()| bus.acs_bridges());
        host.acs_bridges = note(&mut host, Aspect::Acs, bridges);
        if root.join(RDMA_CLASS).children().is_empty() {
            host.hidden.insert(Aspect::Ports, Hidden::NotOffered);
        }
    }
    Some(host)
}

/// What was read. If that is nothing, the host keeps the reason.
fn note<T: Default>(host: &mut Host, aspect: Aspect, read: Result<T, Hidden>) -> T {
    read.map_err(|why| host.hidden.insert(aspect, why)).unwrap_or_default()
}

/// A tray shares its chassis with others, so the system's own serial comes first.
fn serial(root: &SysPath, unoffered: Hidden) -> Result<String, Hidden> {
    let files =
        ["product_serial", "chassis_serial"].map(|it| root.join("sys/class/dmi/id").join(it));
    if files[0].bytes() == Err(Errno(libc::EACCES)) {
        return Err(Hidden::NeedsRoot);
    }
    // Boards leave the factory with words such as `To be filled by O.E.M.` here.
    let is_serial = |text: &String| text.contains(|it: char| it.is_ascii_digit());
    files.iter().filter_map(SysPath::word).find(is_serial).ok_or(unoffered)
}

fn os(root: &SysPath) -> Option<String> {
    let release = root.join("etc/os-release").word()?;
    Some(entry(&release, "PRETTY_NAME=")?.trim_matches('"').to_owned())
}

fn cpu_model(root: &SysPath) -> Option<String> {
    let first_cpu = root.join("proc/cpuinfo").head(4096).ok()?;
    let line = entry(str::from_utf8(&first_cpu).ok()?, "model name")?;
    Some(line.trim_start_matches([':', ' ']).to_owned())
}

fn locked_bytes(root: &SysPath) -> Option<u64> {
    let limits = root.join("proc/self/limits").word()?;
    match entry(&limits, "Max locked memory")?.split_whitespace().next()? {
        "unlimited" => Some(u64::MAX),
        bytes => bytes.parse().ok(),
    }
}

fn has_gpudirect(root: &SysPath, bus: &Bus, kernel: Option<&str>) -> Option<bool> {
    let is_nvidia = bus.has(Role::NvidiaGpu);
    if !bus.has(Role::Adapter) || !(is_nvidia || bus.has(Role::AmdGpu)) {
        return None;
    }
    let has_peer_module = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"]
        .iter()
        .any(|module| root.join("sys/module").has(module));
    if has_peer_module || !root.join("sys/kernel/mm/memory_peers").children().is_empty() {
        return Some(true);
    }
    let version = kernel?.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    let exports_dma_buf = !is_nvidia
        || root.join("proc/driver/nvidia/version").word()?.contains("Open Kernel Module");
    Some(exports_dma_buf && version.ge(DMA_BUF_KERNEL))
}

fn drives(root: &SysPath, bus: &Bus, is_guest: bool) -> Result<Vec<Drive>, Hidden> {
    if bus.has(Role::Drive) && !root.has("sys/class/nvme") {
        return Err(Hidden::NotOffered);
    }
    // The network volumes of AWS, Google and Azure look like drives, and come and go with jobs.
    const VOLUMES: [&str; 3] =
        ["Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator"];
    let is_volume = |model: String| VOLUMES.iter().any(|start| model.starts_with(start));
    let is_local = |it: &SysPath| {
        it.join("transport").word().is_none_or(|word| word == "pcie")
            && !it.join("model").word().is_some_and(is_volume)
    };
    let read = |controller: SysPath| {
        let device = controller.join("device").resolve();
        Some(Drive {
            name: controller.name().to_owned(),
            pci: device.as_ref().and_then(|device| device.name().parse().ok()),
            model: controller.join("model").word(),
            firmware: controller.join("firmware_rev").word(),
            state: controller.join("state").word()?,
            pcie: device.and_then(|device| pcie::path_link(&device, is_guest)),
        })
    };
    let controllers = root.join("sys/class/nvme").children();
    Ok(controllers.into_iter().filter(is_local).filter_map(read).collect())
}

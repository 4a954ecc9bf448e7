//! What KFD, amdgpu's compute driver, says of each GPU or partition, and of the processes on them.

use gpufarm_model::PciAddress;

use crate::telemetry::sysfs::{SysPath, entry};

const FOLDER: &str = "sys/class/kfd/kfd";

#[derive(Debug, Clone)]
pub struct Partition {
    /// Its function is the partition's number.
    pub pci: PciAddress,
    pub gpu_id: Option<String>,
    pub render_minor: u32,
}

#[derive(Debug, Default)]
pub struct Topology {
    /// In the order in which ROCm lists them.
    pub partitions: Vec<Partition>,
    /// Every node could be read. A container is denied those that it was not given.
    pub is_complete: bool,
}

impl Topology {
    pub fn read(root: &SysPath) -> Self {
        let nodes = root.join(FOLDER).join("topology/nodes");
        let Some(mut names) = nodes.list() else { return Self::default() };
        names.sort_by_key(|name| name.parse::<u32>().ok());
        let properties =
            names.iter().map(|name| (name, nodes.join(name).join("properties").word()));
        let properties = Vec::from_iter(properties);
        let partition = |(name, text): &(&String, Option<String>)| {
            let number = |key| entry(text.as_ref()?, key)?.parse::<u32>().ok();
            number("simd_count ").filter(|&count| count > 0)?;
            let (domain, [.., bus, slot]) =
                (number("domain ")?, number("location_id ")?.to_be_bytes());
            Some(Partition {
                pci: PciAddress { domain, bus, device: slot >> 3, function: slot & 7 },
                gpu_id: nodes.join(name).join("gpu_id").word(),
                render_minor: number("drm_render_minor ")?,
            })
        };
        Self {
            partitions: properties.iter().filter_map(partition).collect(),
            is_complete: properties.iter().all(|(_, text)| text.is_some()),
        }
    }
}

/// A process, other than one of our workers, that has a queue on one of these partitions.
pub fn user(root: &SysPath, partitions: &[Partition]) -> Option<String> {
    let processes = root.join(FOLDER).join("proc");
    let has_queue = |pid: &String| {
        let queues = processes.join(pid).join("queues");
        let mut used =
            queues.list().into_iter().flatten().map(|it| queues.join(it).join("gpuid").word());
        used.any(|id| id.is_some() && partitions.iter().any(|own| own.gpu_id == id))
    };
    let is_ours = |pid: &String| {
        root.join(format!("proc/{pid}/comm")).word().as_deref() == gpufarm_pipe::NAME.to_str().ok()
    };
    processes.list()?.into_iter().find(|pid| has_queue(pid) && !is_ours(pid))
}

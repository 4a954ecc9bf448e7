//! What is wrong with a host, and how a node or a part stands against its likes.

use gpufarm_model::text::counted;
use gpufarm_model::{
    Aspect, Comparison, ErrorCount, Fact, FactValue, Hidden, HostBasis, Likes, format_bytes,
    format_duration,
};

use super::listed;

pub(super) fn basis(basis: &HostBasis) -> String {
    use HostBasis::*;
    match basis {
        Silent => "a read of the host does not return".into(),
        Hidden { aspects, why } => {
            let aspects = listed(aspects.iter().copied().map(aspect), ", ");
            format!("not checked, since {}: {aspects}", hidden(*why))
        }
        Lost { fact, had, has, empty } => {
            let which = if empty.is_empty() { "" } else { ": there is none at " };
            let (had, has, empty) = (having(fact, had), value(has), empty.join(", "));
            format!("the node had {had}, and now has {has}{which}{empty}")
        }
        UnevenMemory { least, most } => {
            let [less, more] = [least, most].map(|node| value(&FactValue::memory(node.bytes)));
            let (least, most) = (least.number, most.number);
            format!("NUMA node {least} has {less} of memory, and node {most} has {more}")
        }
        DriveState(state) => format!("its state is {state}"),
        RetiredMemory { bytes } => {
            format!("the kernel has retired {} of bad memory", format_bytes(*bytes))
        }
        PastMemoryErrors { part, count } => {
            format!("host memory at {part} has counted {}", counted(*count, "corrected error"))
        }
        MemoryErrors { part, errors } => format!("host memory at {part} {}", error_count(*errors)),
        PcieErrors { pci, errors } => format!("PCIe device {pci} {}", error_count(*errors)),
        Acs { bridges, first } => {
            let bridges = counted(*bridges, "bridge");
            format!("ACS redirects at {bridges} between GPUs and adapters, such as {first}")
        }
        IommuTranslates => {
            "the IOMMU translates the GPUs' addresses; `iommu=pt` spares that".into()
        }
        NoGpuDirect => {
            "GPUDirect is missing: there is neither a peer-memory module nor DMA-BUF".into()
        }
        LockedMemoryLimit { bytes } => {
            format!("locked memory is limited to {}, which RDMA outgrows", format_bytes(*bytes))
        }
        StagedCollective => {
            "its last collective across nodes went through the host's memory, without GPUDirect"
                .into()
        }
    }
}

pub(super) fn comparison(comparison: &Comparison) -> String {
    let Comparison { likes, fact, own, theirs, is_lower_bound, count, total } = comparison;
    let likes = match likes {
        Likes::Nodes => "such nodes",
        Likes::PortsOfNode => "like ports of the node",
        Likes::DrivesOfNode => "like drives of the node",
    };
    let verb = if *count == 1 { "has" } else { "have" };
    let bound = match theirs {
        _ if !is_lower_bound => "",
        FactValue::Version(_) => " or newer",
        _ => " or more",
    };
    let (theirs, own) = (having(fact, theirs), value(own));
    format!("{count} of {total} {likes} {verb} {theirs}{bound}, and this one has {own}")
}

fn value(value: &FactValue) -> String {
    match value {
        FactValue::Count(count) => count.to_string(),
        FactValue::Gibibytes(size) => format!("{size} GiB"),
        FactValue::Rate(rate) => rate.to_string(),
        FactValue::Lanes(lanes) => lanes.to_string(),
        FactValue::Version(text) | FactValue::Setting(text) => text.clone(),
    }
}

/// What something has, when it has `amount` of `fact`.
fn having(fact: &Fact, amount: &FactValue) -> String {
    let count = |noun| match amount {
        FactValue::Count(count) => counted(*count, noun),
        other => value(other),
    };
    let value = value(amount);
    match fact {
        Fact::Ports | Fact::IsUp(_) => count("port"),
        Fact::Cores => count("core"),
        Fact::NumaNodes => count("NUMA node"),
        Fact::Dimms => count("DIMM"),
        Fact::Drives => count("NVMe drive"),
        Fact::Rate(_) => format!("a rate of {value}"),
        Fact::AdapterLanes(_) | Fact::DriveLanes(_) => format!("PCIe {value}"),
        Fact::Firmware(_) => format!("firmware {value}"),
        Fact::Memory => format!("{value} of memory"),
        Fact::DimmSpeed => format!("memory at {value} MT/s"),
        Fact::Bios => format!("BIOS {value}"),
        Fact::CpuModel | Fact::Os => value,
        Fact::ThreadsPerCore => format!("a thread count per core of {value}"),
        Fact::Kernel => format!("kernel {value}"),
        Fact::Iommu => format!("the IOMMU mode {value}"),
    }
}

fn error_count(ErrorCount { counter, count, window }: ErrorCount) -> String {
    let within = window.map(|it| format!(" within {}", format_duration(it))).unwrap_or_default();
    format!("counted {}{within}", counted(count, &format!("{counter} error")))
}

fn aspect(aspect: Aspect) -> &'static str {
    match aspect {
        Aspect::Ports => "network ports",
        Aspect::Drives => "NVMe drives",
        Aspect::Dimms => "DIMMs",
        Aspect::MemoryErrors => "host memory errors",
        Aspect::PcieErrors => "PCIe errors",
        Aspect::Acs => "ACS",
        Aspect::Serial => "the chassis serial",
    }
}

fn hidden(why: Hidden) -> &'static str {
    match why {
        Hidden::ByHypervisor => "a virtual machine cannot see them",
        Hidden::NeedsRoot => "only root may read them",
        Hidden::NotOffered => "no driver offers them, or a container hides them",
    }
}

//! The ports and the host of a sound server.

use gpufarm_model::{
    Counter, Dimm, Drive, Host, IommuMode, Lanes, LinkRate, LinkState, NumaNode, PciAddress,
    PcieLink, Port, PortKind,
};

fn link(width: u8) -> Option<PcieLink> {
    let lanes = Lanes { generation: 5, width };
    Some(PcieLink { now: lanes, best: Some(lanes) })
}

/// The one port of the adapter `mlx5_NUMBER`, which is up.
pub fn port(number: u8) -> Port {
    use Counter::*;
    let name = format!("mlx5_{number}:1").parse().expect("a valid name");
    let counters =
        [LinkDowned, LinkErrorRecovery, SymbolError, ReceiveErrors, LinkIntegrity, AckTimeout];
    Port {
        kind: Some(PortKind::InfiniBand),
        pci: Some(PciAddress { domain: 1, bus: number, device: 0, function: 0 }),
        model: Some("MT_0000000838".into()),
        firmware: Some("28.39.1002".into()),
        serial: Some(format!("a088:c203:0000:00{number:02x}")),
        rate: Some(LinkRate(400_000)),
        pcie: link(16),
        has_received: true,
        counters: counters.map(|counter| (counter, 0)).into(),
        ..Port::new(name, LinkState::Active)
    }
}

/// Two sockets, 32 DIMMs and four drives.
pub fn host(serial: &str) -> Host {
    let dimm = |number| Dimm { slot: format!("A{number:02}"), bytes: 64 << 30, speed: Some(4800) };
    let drive = |bus| Drive {
        name: format!("nvme{bus}"),
        pci: Some(PciAddress { domain: 2, bus, device: 0, function: 0 }),
        model: Some("Simulated drive".into()),
        firmware: Some("1.4".into()),
        state: "live".into(),
        pcie: link(4),
    };
    Host {
        serial: Some(serial.into()),
        bios: Some("2.1.3".into()),
        kernel: Some("6.8.0-51-generic".into()),
        os: Some("Ubuntu 24.04.1 LTS".into()),
        boot: Some("first".into()),
        cpu_model: Some("Simulated CPU".into()),
        cores: Some(112),
        threads_per_core: Some(2),
        memory_bytes: Some(2015 << 30),
        numa_nodes: [0, 1].map(|number| NumaNode { number, cpus: 112, bytes: 1007 << 30 }).into(),
        dimms: (0..32).map(dimm).collect(),
        drives: (0..4).map(drive).collect(),
        iommu: Some(IommuMode::Passthrough),
        has_gpudirect: Some(true),
        locked_bytes: Some(u64::MAX),
        ..Host::default()
    }
}

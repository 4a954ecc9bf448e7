//! A node's host and ports.

use std::collections::BTreeMap;

use gpufarm_model::{
    Counters, Dimm, Drive, Hidden, Host, IommuMode, Lanes, LinkState, NumaNode, PcieLink, Port,
    PortKind,
};

use super::{Malformed, Wire, enumeration, message, nested};
use crate::pb;

enumeration!(PortKind => pb::PortKind { InfiniBand = Infiniband, Roce, Efa, Ethernet });
enumeration!(LinkState => pb::LinkState { Active, Initializing, Down, Disabled, Absent, Silent });
enumeration!(IommuMode => pb::IommuMode { Off, Passthrough, Translated });
enumeration!(Hidden => pb::Hidden { ByHypervisor, NeedsRoot, NotOffered });

message!(Lanes => pb::Lanes { generation, width });
message!(PcieLink => pb::PcieLink { now, best });
message!(Port => pb::Port {
    name, state, kind, pci, model, firmware, serial, rate, pcie, is_named, has_received, counters, unread,
});
message!(NumaNode => pb::NumaNode { number, cpus, bytes });
message!(Dimm => pb::Dimm { slot, bytes, speed });
message!(Drive => pb::Drive { name, pci, model, firmware, state, pcie });
message!(Host => pb::Host {
    serial, bios, kernel, os, boot, is_guest, cpu_model, cores, threads_per_core, memory_bytes,
    numa_nodes, dimms, drives, pcie_errors, memory_errors, retired_bytes, acs_bridges, iommu,
    has_gpudirect, locked_bytes, hidden,
});

impl Wire<pb::Host> for Box<Host> {
    fn to_wire(self) -> pb::Host {
        (*self).to_wire()
    }

    fn from_wire(wire: pb::Host) -> Result<Self, Malformed> {
        Host::from_wire(wire).map(Box::new)
    }
}

impl Wire<pb::Counters> for Counters {
    fn to_wire(self) -> pb::Counters {
        pb::Counters { counts: self.to_wire() }
    }

    fn from_wire(wire: pb::Counters) -> Result<Self, Malformed> {
        Wire::<BTreeMap<String, u64>>::from_wire(wire.counts)
    }
}
nested!(Counters => pb::Counters);

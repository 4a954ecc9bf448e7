//! What a finding rests on, and which part it is about.

pub(crate) mod evidence;
pub(crate) mod gpu;
pub(crate) mod node;
pub(crate) mod parts;

use crate::{
    Comparison, Device, DeviceId, EvidenceBasis, GpuBasis, HostBasis, NodeBasis, PciAddress,
    PortBasis, PortName, Reason,
};

/// Declares the enum, and lets each kind of basis be given wherever a basis is wanted.
macro_rules! basis {
    ($($variant:ident($kind:ty),)+) => {
        /// The facts behind a finding. They become its message.
        #[derive(Debug, Clone, PartialEq)]
        pub enum Basis {
            $($variant($kind),)+
        }

        $(impl From<$kind> for Basis {
            fn from(kind: $kind) -> Self {
                Self::$variant(kind)
            }
        })+
    };
}

basis! {
    Gpu(GpuBasis),
    Node(NodeBasis),
    Port(PortBasis),
    Host(HostBasis),
    Comparison(Comparison),
    Evidence(EvidenceBasis),
    Reason(Reason),
}

/// The parts that a finding is about, where the list that holds the finding does not say.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Devices(Vec<Locator>),
    /// Every GPU of the node, which has this many.
    AllGpus(usize),
    Ports(Vec<PortName>),
    Drive {
        name: String,
        pci: Option<PciAddress>,
    },
}

impl From<Locator> for Subject {
    fn from(device: Locator) -> Self {
        Self::Devices(vec![device])
    }
}

impl From<&PortName> for Subject {
    fn from(port: &PortName) -> Self {
        Self::Ports(vec![port.clone()])
    }
}

/// How an operator finds a device on its node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Locator {
    Slot(PciAddress),
    Id(DeviceId),
    /// The driver's name for a GPU whose slot it cannot tell.
    Unnamed(String),
}

impl From<&Device> for Locator {
    fn from(device: &Device) -> Self {
        device.pci.map_or_else(|| Self::Id(device.id.clone()), Self::Slot)
    }
}

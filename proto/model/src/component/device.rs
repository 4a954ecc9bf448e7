//! A physical device, and the back ends through which it is reached.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::serde_as_text;
use crate::str_enum;
use crate::{DeviceId, Invalid};

str_enum! {
    /// In order of preference.
    pub enum Backend as "back end" {
        Hip = "hip",
        OpenCl = "opencl",
    }
}

str_enum! {
    pub enum DeviceKind as "kind of device" {
        Gpu = "gpu",
        Cpu = "cpu",
    }
}

/// A slot on the PCI bus. Tools spell it in several ways, so it is compared as numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// Whether both are functions of one board, as the partitions of a GPU are.
    pub fn same_board(self, other: Self) -> bool {
        Self { function: other.function, ..self } == other
    }
}

impl FromStr for PciAddress {
    type Err = Invalid;

    /// Reads `[DOMAIN:]BUS:DEVICE[.FUNCTION]`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let (slot, function) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
            let (rest, device) = slot.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let byte = |hex| u8::from_str_radix(hex, 16).ok();
            let domain = u32::from_str_radix(domain, 16).ok()?;
            Some(Self { domain, bus: byte(bus)?, device: byte(device)?, function: byte(function)? })
        };
        read().ok_or_else(|| Invalid::new("PCI address", text, "write it as in 0000:3b:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

serde_as_text!(PciAddress);

/// One way to reach a device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackendAccess {
    pub backend: Backend,
    /// The runtime and its compiler, with their versions.
    pub runtime: String,
}

/// One physical device: a board in a slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    pub kind: DeviceKind,
    pub model: String,
    pub pci: Option<PciAddress>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub driver: String,
    pub memory_bytes: u64,
    pub compute_units: u32,
    /// Empty if the device was seen, but no runtime can run a kernel on it.
    pub access: Vec<BackendAccess>,
    /// Why a back end that sees it cannot use it, with the cure.
    #[serde(rename = "obstacle")]
    pub unusable_reason: Option<String>,
}

impl Device {
    pub fn backends(&self) -> impl Iterator<Item = Backend> + '_ {
        self.access.iter().map(|access| access.backend)
    }

    pub fn has(&self, backend: Backend) -> bool {
        self.backends().any(|own| own == backend)
    }

    /// One device for each board among these, whose partitions count as one. CPU devices count only
    /// where there is no GPU.
    pub fn boards<'a>(devices: &[&'a Self]) -> Vec<&'a Self> {
        let kind = devices.iter().map(|device| device.kind).min();
        let mut boards: Vec<&Self> = Vec::new();
        for &device in devices.iter().filter(|device| Some(device.kind) == kind) {
            if !boards
                .iter()
                .any(|board| board.pci.zip(device.pci).is_some_and(|(a, b)| a.same_board(b)))
            {
                boards.push(device);
            }
        }
        boards
    }

    /// Whether an operator who types `name` means this device: its id, the start of its id, its
    /// serial or its PCI address.
    pub fn answers_to(&self, name: &str) -> bool {
        let start = self.id.as_str().get(..name.len()).filter(|_| name.len() > "GPU-".len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(name))
            || self.id.as_str() == name
            || self.serial.as_deref() == Some(name)
            || self.pci.is_some_and(|pci| name.parse() == Ok(pci))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_slot_is_one_address() {
        for spelling in ["0000:3b:00.0", "00000000:3B:00.0", "3b:00.0", "0000:3b:00"] {
            assert_eq!(spelling.parse::<PciAddress>().unwrap().to_string(), "0000:3b:00.0");
        }
        assert!("3b".parse::<PciAddress>().is_err());
    }
}

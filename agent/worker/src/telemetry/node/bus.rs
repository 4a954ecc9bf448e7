//! The PCI bus: the errors that its devices have counted, and how it routes between them.

use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::{Counter, Counters, Hidden, IommuMode, PciAddress};

use crate::telemetry::sysfs::{SysPath, entry};

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const MELLANOX: u32 = 0x15b3;
const AMAZON: u32 = 0x1d0f;

const EXTENDED_CAPABILITIES: usize = 0x100;
const ACS_CAPABILITY: u16 = 0x0d;
/// Peer-to-peer request redirect and completion redirect.
const ACS_REDIRECTS: u16 = 0b1100;
/// Direct translated peer-to-peer, which lets an adapter with ATS past the redirect.
const ACS_DIRECT_TRANSLATED: u16 = 1 << 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    NvidiaGpu,
    AmdGpu,
    Adapter,
    Drive,
    Other,
}

struct BusDevice {
    pci: PciAddress,
    role: Role,
    folder: SysPath,
}

impl BusDevice {
    fn at(link: &SysPath) -> Option<Self> {
        let (pci, folder) = (link.name().parse().ok()?, link.resolve()?);
        let hex = |file| u32::from_str_radix(folder.join(file).word()?.get(2..)?, 16).ok();
        let role = match (hex("class").unwrap_or(0) >> 8, hex("vendor").unwrap_or(0)) {
            (0x0300 | 0x0302, NVIDIA) => Role::NvidiaGpu,
            (0x0300 | 0x0380 | 0x1200, AMD) => Role::AmdGpu,
            (0x0207, _) | (0x0200, MELLANOX) => Role::Adapter,
            (0x0200, AMAZON) if hex("device").is_some_and(|id| id >> 4 == 0xefa) => Role::Adapter,
            (0x0200, _) if folder.has("infiniband") => Role::Adapter,
            (0x0108, _) => Role::Drive,
            _ => Role::Other,
        };
        Some(Self { pci, role, folder })
    }

    fn is_gpu(&self) -> bool {
        matches!(self.role, Role::NvidiaGpu | Role::AmdGpu)
    }

    fn bridges(&self) -> BTreeSet<PciAddress> {
        let above = std::iter::successors(self.folder.parent(), SysPath::parent);
        above.map_while(|bridge| bridge.name().parse().ok()).collect()
    }

    fn errors(&self) -> Option<Counters> {
        let total = |file, key| entry(&self.folder.join(file).word()?, key)?.parse::<u64>().ok();
        let corrected = total("aer_dev_correctable", "TOTAL_ERR_COR")?;
        let nonfatal = total("aer_dev_nonfatal", "TOTAL_ERR_NONFATAL").unwrap_or(0);
        let fatal = total("aer_dev_fatal", "TOTAL_ERR_FATAL").unwrap_or(0);
        let uncorrected = nonfatal.saturating_add(fatal);
        Some([(Counter::Corrected, corrected), (Counter::Uncorrected, uncorrected)].into())
    }
}

pub struct Bus(Vec<BusDevice>);

impl Bus {
    pub fn read(root: &SysPath) -> Self {
        let links = root.join("sys/bus/pci/devices").children();
        Self(links.iter().filter_map(BusDevice::at).collect())
    }

    pub fn has(&self, role: Role) -> bool {
        self.0.iter().any(|device| device.role == role)
    }

    /// The devices that have counted an error, or nothing if none keeps count.
    pub fn errors(&self) -> Option<BTreeMap<PciAddress, Counters>> {
        let counted = self.0.iter().filter_map(|device| Some((device.pci, device.errors()?)));
        let mut counted = counted.peekable();
        counted.peek()?;
        Some(counted.filter(|(_, counters)| counters.values().any(|&count| count > 0)).collect())
    }

    pub fn iommu(&self) -> Option<IommuMode> {
        let gpu = self.0.iter().find(|device| device.is_gpu())?;
        if !gpu.folder.has("iommu_group") {
            return Some(IommuMode::Off);
        }
        let is_identity = gpu.folder.join("iommu_group/type").word()? == "identity";
        Some(if is_identity { IommuMode::Passthrough } else { IommuMode::Translated })
    }

    /// The bridges that redirect between a GPU and an adapter on the same switch. Traffic between
    /// two switches goes by the CPU anyway.
    pub fn acs_bridges(&self) -> Result<Vec<PciAddress>, Hidden> {
        let paths = |is_wanted: fn(&BusDevice) -> bool| {
            Vec::from_iter(self.0.iter().filter(|it| is_wanted(it)).map(BusDevice::bridges))
        };
        let adapters = paths(|device| device.role == Role::Adapter);
        let mut between = BTreeSet::<PciAddress>::new();
        for gpu in paths(BusDevice::is_gpu) {
            for adapter in adapters.iter().filter(|adapter| !adapter.is_disjoint(&gpu)) {
                between.extend(gpu.symmetric_difference(adapter));
            }
        }
        let mut redirecting = Vec::new();
        for bridge in self.0.iter().filter(|device| between.contains(&device.pci)) {
            let config = bridge.folder.join("config").bytes().map_err(|_| Hidden::NotOffered)?;
            // Others than root get the header alone.
            if config.len() < EXTENDED_CAPABILITIES {
                return Err(Hidden::NeedsRoot);
            }
            let redirects =
                |control| control & ACS_REDIRECTS != 0 && control & ACS_DIRECT_TRANSLATED == 0;
            redirecting.extend(acs_control(&config).is_some_and(redirects).then_some(bridge.pci));
        }
        Ok(redirecting)
    }
}

/// The ACS control word in a device's configuration space.
fn acs_control(config: &[u8]) -> Option<u16> {
    let word = |at: usize| Some(u16::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let next = |&at: &usize| Some(usize::from(word(at + 2)? >> 4)).filter(|&next| next != 0);
    // A broken device's list can be a loop.
    let mut capabilities = std::iter::successors(Some(EXTENDED_CAPABILITIES), next).take(512);
    word(capabilities.find(|&at| word(at) == Some(ACS_CAPABILITY))? + 6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_control_word_is_found_down_the_list_and_a_loop_ends() {
        let mut config = vec![0; 4096];
        config[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        config[0x148..0x150].copy_from_slice(&[0x0d, 0, 0x01, 0, 0x5f, 0, 0x1d, 0]);
        assert_eq!(acs_control(&config), Some(0x1d));
        config[0x148..0x14c].copy_from_slice(&0x1001_0002_u32.to_le_bytes());
        assert_eq!(acs_control(&config), None);
        assert_eq!(acs_control(&[0xff; 4096]), None);
    }
}

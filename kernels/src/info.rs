//! What is known of a device before it is opened.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    Hip,
    OpenCl,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hip => "HIP",
            Self::OpenCl => "OpenCL",
        })
    }
}

/// The vendors for whom there is special device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    Amd,
    Nvidia,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Gpu,
    Cpu,
}

/// The devices of one back end, and how they were found.
#[derive(Clone, Debug, Default)]
pub struct Enumeration {
    pub probes: Vec<Probe>,
    /// Whether a runtime gave a list of devices, even an empty one.
    pub answered: bool,
    /// The place among the probes of a runtime that is installed, and cannot start.
    pub failed: Option<usize>,
    pub devices: Vec<DeviceInfo>,
}

/// One library or platform that was tried.
#[derive(Clone, Debug)]
pub struct Probe {
    pub library: String,
    pub answer: String,
    /// What to do about it, if the answer was not a good one.
    pub hint: Option<String>,
}

impl Probe {
    pub(crate) fn good(library: impl Into<String>, answer: impl Into<String>) -> Self {
        Self { library: library.into(), answer: answer.into(), hint: None }
    }

    pub(crate) fn bad(library: impl Into<String>, problem: Problem) -> Self {
        Self { library: library.into(), answer: problem.reason, hint: Some(problem.hint) }
    }
}

/// Something that the node lacks, and how to add it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}; {hint}")]
pub struct Problem {
    pub reason: String,
    pub hint: String,
}

impl Problem {
    pub(crate) fn new(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: hint.into() }
    }
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub model: String,
    /// The vendor's name for itself.
    pub vendor: String,
    /// Spelt as the vendor's own tools do, and alike through both back ends.
    pub uuid: Option<String>,
    /// As in sysfs: `0000:3b:00.0`.
    pub pci_address: Option<String>,
    pub driver: String,
    /// The OpenCL platform, or the runtime behind HIP, with its version.
    pub runtime: String,
    pub compiler: String,
    pub memory_bytes: u64,
    pub largest_allocation: u64,
    /// Whether its memory is the host's, as an integrated GPU's is.
    pub shares_host_memory: bool,
    pub compute_units: u32,
    pub target: Target,
    /// Why the device, though listed, cannot be opened.
    pub unusable: Option<Problem>,
}

/// All that the choice of device code may depend on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub backend: Backend,
    pub vendor: Vendor,
    pub kind: DeviceKind,
    /// `sm_90` or `gfx90a:sramecc+:xnack-`; empty for other vendors.
    pub architecture: String,
    /// The most work-items in a group, in all and along each axis.
    pub largest_group: usize,
    pub largest_group_sides: [usize; 3],
    /// The most local memory of a group. NVIDIA gives more than 48 KiB only as dynamic memory.
    pub local_memory_bytes: usize,
    pub f64: bool,
    /// Whether the global size need not be a multiple of the group size.
    pub non_uniform_groups: bool,
    /// Whether the host and a running kernel can share [`Mapped`](crate::Mapped) memory.
    pub mapped_memory: bool,
    /// Whether the device's atomic operations reach host memory, as PCIe atomics do.
    pub host_atomics: bool,
}

impl Target {
    /// A typical HIP device of this architecture, to compile for when none is present.
    pub fn hip(architecture: &str) -> Self {
        let nvidia = architecture.starts_with("sm_");
        Self {
            backend: Backend::Hip,
            vendor: if nvidia { Vendor::Nvidia } else { Vendor::Amd },
            kind: DeviceKind::Gpu,
            architecture: architecture.to_owned(),
            largest_group: 1024,
            largest_group_sides: [1024, 1024, 64],
            local_memory_bytes: if nvidia { 48 << 10 } else { 64 << 10 },
            f64: true,
            non_uniform_groups: false,
            mapped_memory: true,
            host_atomics: !nvidia,
        }
    }
}

/// AMD's sixteen bytes are already hexadecimal text, and all zeros mean that there is no UUID.
pub(crate) fn uuid_text(vendor: Vendor, bytes: [u8; 16]) -> Option<String> {
    if bytes == [0; 16] || bytes == [b'0'; 16] {
        return None;
    }
    if vendor == Vendor::Amd {
        let is_text = bytes.iter().all(u8::is_ascii_hexdigit);
        return is_text.then(|| format!("GPU-{}", String::from_utf8_lossy(&bytes).to_lowercase()));
    }
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    Some(if vendor == Vendor::Nvidia { format!("GPU-{groups}") } else { groups })
}

pub(crate) fn pci_text(domain: u32, bus: u32, device: u32, function: u32) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}

/// Runtimes differ in the case and width of the fields.
pub(crate) fn normalise_pci(address: &str) -> Option<String> {
    let fields = address.split([':', '.']).map(|field| u32::from_str_radix(field, 16).ok());
    match fields.collect::<Option<Vec<_>>>()?[..] {
        [domain, bus, device, function] => Some(pci_text(domain, bus, device, function)),
        _ => None,
    }
}

pub(crate) fn count_devices(count: usize) -> String {
    match count {
        0 => "no device".to_owned(),
        1 => "1 device".to_owned(),
        _ => format!("{count} devices"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uuids_are_spelt_as_the_vendors_tools_do() {
        let raw = 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff_u128.to_be_bytes();
        let nvidia = uuid_text(Vendor::Nvidia, raw).unwrap();
        assert_eq!(nvidia, "GPU-00112233-4455-6677-8899-aabbccddeeff");
        assert_eq!(uuid_text(Vendor::Amd, *b"0123456789ABCDEF").unwrap(), "GPU-0123456789abcdef");
    }

    #[test]
    fn a_placeholder_is_no_uuid() {
        assert_eq!(uuid_text(Vendor::Other, [0; 16]), None);
        assert_eq!(uuid_text(Vendor::Amd, *b"XX\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), None);
    }

    #[test]
    fn pci_addresses_are_spelt_as_in_sysfs() {
        assert_eq!(normalise_pci("00000000:3B:00.0").unwrap(), "0000:3b:00.0");
        assert_eq!(normalise_pci("3b:00"), None);
    }

    proptest::proptest! {
        #[test]
        fn a_pci_address_has_one_spelling(domain: u16, bus: u8, other in "[0-9a-fA-G:.é]{0,14}") {
            let spelt = normalise_pci(&format!("{domain:08X}:{bus:X}:0.1"));
            assert_eq!(spelt, Some(format!("{domain:04x}:{bus:02x}:00.1")));
            let once = normalise_pci(&other);
            assert_eq!(once.as_deref().and_then(normalise_pci), once);
        }
    }
}

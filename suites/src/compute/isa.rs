//! Which instructions a compute kernel may use on a device.

use gpufarm_kernels::{Backend, DeviceKind, Program, Target, Vendor, sources};

use super::float::Float;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// NVIDIA from Ampere on, by compute capability.
    Ptx(u32),
    /// AMD's data-centre GPUs from the second generation on, through HIP.
    Cdna(u32),
    Portable,
}

pub const HOPPER: Isa = Isa::Ptx(90);

impl Isa {
    pub fn of(target: &Target) -> Self {
        let architecture = target.architecture.split(':').next().unwrap_or_default();
        let capability = architecture.strip_prefix("sm_").and_then(|number| number.parse().ok());
        match (target.vendor, target.backend, capability, architecture) {
            (Vendor::Nvidia, Backend::Hip, Some(capability @ 80..), _) => Self::Ptx(capability),
            // An OpenCL program cannot choose the architecture that it is compiled for.
            (Vendor::Nvidia, Backend::OpenCl, Some(80..), _) => Self::Ptx(80),
            (Vendor::Amd, Backend::Hip, _, "gfx90a") => Self::Cdna(2),
            (Vendor::Amd, Backend::Hip, _, "gfx942") => Self::Cdna(3),
            (Vendor::Amd, Backend::Hip, _, "gfx950") => Self::Cdna(4),
            _ => Self::Portable,
        }
    }

    /// The compute capability, or 0.
    pub fn ptx(self) -> u32 {
        if let Self::Ptx(capability) = self { capability } else { 0 }
    }

    /// The generation, or 0.
    pub fn cdna(self) -> u32 {
        if let Self::Cdna(generation) = self { generation } else { 0 }
    }

    /// The variant of an 8-bit format that the hardware has.
    pub fn fp8(self, format: Float) -> Float {
        if self == Self::Cdna(3) { format.without_negative_zero() } else { format }
    }

    /// The start of every compute program.
    pub fn program(self) -> Program {
        Program::new(sources::UNIT_ID)
            .then(sources::VOTE)
            .define("PTX", self.ptx())
            .define("CDNA", self.cdna())
    }
}

/// The lanes of a wave, where that is known.
pub fn lanes(target: &Target) -> Option<usize> {
    match (target.kind, target.vendor) {
        (DeviceKind::Gpu, Vendor::Amd) if target.architecture.starts_with("gfx9") => Some(64),
        (DeviceKind::Gpu, Vendor::Amd) if target.backend == Backend::Hip => Some(32),
        (DeviceKind::Gpu, Vendor::Nvidia) => Some(32),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instructions_follow_the_architecture_and_the_back_end() {
        let on =
            |backend| move |architecture| Isa::of(&Target { backend, ..Target::hip(architecture) });
        let architectures = ["sm_75", "sm_90", "gfx90a:xnack-", "gfx942", "gfx1100"];
        let (portable, cdna) = (Isa::Portable, Isa::Cdna);
        assert_eq!(
            architectures.map(on(Backend::Hip)),
            [portable, HOPPER, cdna(2), cdna(3), portable]
        );
        assert_eq!(
            architectures.map(on(Backend::OpenCl)),
            [portable, Isa::Ptx(80), portable, portable, portable]
        );
    }
}

//! Device source code, ready to be compiled.

use std::fmt::{self, Display};

use crate::{Backend, Target, Vendor};

/// One embedded file. See [`sources`](crate::sources).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

/// Source files and macro definitions that are compiled as one unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    sources: Vec<Source>,
    defines: Vec<(&'static str, String)>,
    pub(crate) exact_architecture: bool,
}

impl Program {
    pub fn new(source: Source) -> Self {
        Self { sources: vec![source], defines: Vec::new(), exact_architecture: false }
    }

    /// Appends another file, which sees all that the earlier ones declare.
    pub fn then(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }

    /// The bounds admit numbers and what is in the binary, and keep any text that came at run time
    /// out of a kernel's source:
    ///
    /// ```compile_fail,E0277
    /// # use gpufarm_kernels::{Program, sources};
    /// Program::new(sources::SORT).define("ITEMS", String::from("from the network"));
    /// ```
    pub fn define(mut self, name: &'static str, value: impl Display + Copy + 'static) -> Self {
        self.defines.push((name, value.to_string()));
        self
    }

    /// Defines `name` as a string literal.
    pub fn define_text(mut self, name: &'static str, text: &'static str) -> Self {
        self.defines.push((name, format!("{text:?}")));
        self
    }

    /// Lets NVRTC use instructions that later chips lack: `sm_90a` instead of `sm_90`.
    pub fn for_exact_architecture(mut self) -> Self {
        self.exact_architecture = true;
        self
    }

    /// The whole text that the compiler is given.
    ///
    /// `VENDOR_AMD`, `VENDOR_NVIDIA` and `HAS_F64` are always defined, as 0 or 1.
    pub fn text(&self, target: &Target) -> String {
        let facts = [
            ("VENDOR_AMD", target.vendor == Vendor::Amd),
            ("VENDOR_NVIDIA", target.vendor == Vendor::Nvidia),
            ("HAS_F64", target.f64),
        ];
        let facts = facts.map(|(name, holds)| (name, u8::from(holds).to_string()));
        let mut text = String::new();
        for (name, value) in facts.iter().chain(&self.defines) {
            text += &format!("#define {name} {value}\n");
        }
        text += match target.backend {
            Backend::Hip => include_str!("../device/prelude/hip.h"),
            Backend::OpenCl => include_str!("../device/prelude/opencl.h"),
        };
        for source in &self.sources {
            text += &format!("#line 1 \"{}\"\n{}\n", source.name, source.text);
        }
        text
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.sources.iter().map(|source| source.name).collect();
        f.write_str(&names.join("+"))?;
        self.defines.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

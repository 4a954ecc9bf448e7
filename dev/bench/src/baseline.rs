//! The programs in `baselines/`, which time NVIDIA's libraries.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Baseline {
    pub source: &'static str,
    /// What it is linked with, as in `-lcurand`.
    pub libraries: &'static [&'static str],
}

/// A baseline that has been compiled.
pub struct Built {
    program: PathBuf,
    _folder: TempDir,
}

impl Baseline {
    pub fn build(self, architecture: &str) -> Result<Built> {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("timing.cuh"), include_str!("../baselines/timing.cuh"))?;
        fs::write(folder.path().join("baseline.cu"), self.source)?;
        let mut nvcc = Command::new("nvcc");
        nvcc.current_dir(&folder).args(["-O3", "-std=c++17", "-arch", architecture]);
        output_of(nvcc.args(["-o", "baseline", "baseline.cu"]).args(self.libraries))?;
        Ok(Built { program: folder.path().join("baseline"), _folder: folder })
    }
}

impl Built {
    /// Runs it, and gives its figures by name.
    pub fn measure(&self) -> Result<BTreeMap<String, f64>> {
        let figure = |line: &str| {
            let (name, value) = line.split_once(' ').context("a figure has a name and a value")?;
            Ok((name.to_owned(), value.parse()?))
        };
        output_of(&mut Command::new(&self.program))?.lines().map(figure).collect()
    }
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

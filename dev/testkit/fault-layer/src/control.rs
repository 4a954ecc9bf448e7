//! The folder through which a test and the layer talk.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::Fault;

/// The environment variable that names the folder.
pub const CONTROL_VARIABLE: &str = "GPUFARM_TEST_FAULTS";

/// One folder of faults. Devices are numbered in the loader's order, hidden ones included.
///
/// Methods panic if the folder cannot be written: the test is then broken.
#[derive(Debug)]
pub struct Control {
    folder: PathBuf,
}

impl Control {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The folder that this process was started with.
    pub fn inherited() -> Option<Self> {
        env::var_os(CONTROL_VARIABLE).map(Self::new)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Gives `device` this fault in place of any other, from its next call on.
    pub fn plant(&self, device: usize, fault: Fault) {
        remove(&self.file("struck", device));
        // Renamed into place, so that the layer never reads half a fault.
        let draft = self.file("draft", device);
        fs::write(&draft, fault.encode()).expect("write the fault");
        fs::rename(draft, self.file("fault", device)).expect("publish the fault");
    }

    /// Mends `device`, and releases a launch that hangs.
    pub fn clear(&self, device: usize) {
        remove(&self.file("fault", device));
    }

    /// Whether any process has loaded the layer. The loader ignores one that it cannot open.
    pub fn layer_was_loaded(&self) -> bool {
        self.folder.join("loaded").exists()
    }

    /// Whether the fault last planted on `device` has taken effect.
    pub fn has_struck(&self, device: usize) -> bool {
        self.file("struck", device).exists()
    }

    pub(crate) fn fault(&self, device: usize) -> Option<Fault> {
        let text = fs::read_to_string(self.file("fault", device)).ok()?;
        Some(Fault::decode(&text).expect("the test and the layer come from one build"))
    }

    // A process may outlive its test's folder, and then nobody is listening for these two.
    pub(crate) fn record_load(&self) {
        let _ = fs::write(self.folder.join("loaded"), "");
    }

    pub(crate) fn record_strike(&self, device: usize) {
        let _ = fs::write(self.file("struck", device), "");
    }

    fn file(&self, kind: &str, device: usize) -> PathBuf {
        self.folder.join(format!("{kind}-{device}"))
    }
}

fn remove(file: &Path) {
    if let Err(error) = fs::remove_file(file) {
        assert_eq!(error.kind(), io::ErrorKind::NotFound, "cannot remove {}", file.display());
    }
}

//! A test's handle on the fault layer.

use std::env;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use gpufarm_fault_layer::{CONTROL_VARIABLE, Control};
use tempfile::TempDir;

/// Plants faults on the OpenCL devices of the processes that it is applied to, and of their children.
///
/// The methods are [`Control`]'s: `plant`, `clear`, `has_struck` and `layer_was_loaded`.
#[derive(Debug)]
pub struct Faults {
    control: Control,
    _folder: Option<TempDir>,
}

impl Faults {
    /// Every device is healthy to begin with.
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("gpufarm-faults-").expect("create a folder for faults");
        Self { control: Control::new(folder.path()), _folder: Some(folder) }
    }

    pub(crate) fn inherited() -> Self {
        Self {
            control: Control::inherited().expect("the parent applied the fault layer"),
            _folder: None,
        }
    }

    /// Puts the layer beneath `command`.
    pub fn apply<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("OPENCL_LAYERS", library()).env(CONTROL_VARIABLE, self.folder())
    }

    /// Panics unless the fault last planted on `device` has taken effect.
    #[track_caller]
    pub fn assert_struck(&self, device: usize) {
        assert!(self.layer_was_loaded(), "the OpenCL loader did not load the fault layer");
        assert!(self.has_struck(device), "the fault on device {device} never took effect");
    }
}

impl Default for Faults {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Faults {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

/// Cargo builds the layer, as a dependency, into the folder of the test binaries.
fn library() -> PathBuf {
    let library = env::current_exe()
        .expect("find the test binary")
        .with_file_name("libgpufarm_fault_layer.so");
    assert!(library.exists(), "{} must lie beside the test binary", library.display());
    library
}

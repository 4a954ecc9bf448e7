//! Faults of a host: a full disk, a wrong clock, and a process that outlives SIGKILL. None needs root.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io, ptr};

use tempfile::TempDir;

use crate::cache::shared_folder;
use crate::tools;

/// Variables for a process, and through it for its children.
pub type Environment = Vec<(&'static str, OsString)>;

/// Sets the time of day off by `offset`, as in `+5h`.
pub fn clock_set_off(offset: &str) -> Environment {
    let library = tools::installed("/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1");
    vec![
        ("LD_PRELOAD", library.into()),
        ("FAKETIME", offset.into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ]
}

/// The disk that holds one folder, as the processes with its `environment` see it.
pub struct Disk {
    folder: PathBuf,
    control: TempDir,
}

impl Disk {
    pub fn under(folder: &Path) -> Self {
        fs::create_dir_all(folder).expect("create the folder");
        Self {
            folder: folder.canonicalize().expect("find the folder"),
            control: TempDir::with_prefix("gpufarm-disk-").expect("create a folder for the flag"),
        }
    }

    pub fn environment(&self) -> Environment {
        const SOURCE: &str = include_str!("../full-disk.c");
        let built = shared_folder("full-disk", SOURCE, |folder| {
            fs::write(folder.join("full-disk.c"), SOURCE)?;
            let mut compiler = Command::new("gcc");
            compiler.args(["-shared", "-fPIC", "full-disk.c", "-o", "full-disk.so"]);
            let status = compiler.current_dir(folder).status()?;
            status.success().then_some(()).ok_or_else(|| io::Error::other("gcc failed"))
        });
        vec![
            ("LD_PRELOAD", built.join("full-disk.so").into()),
            ("FULL_DISK_FOLDER", self.folder.clone().into()),
            ("FULL_DISK_FLAG", self.flag().into()),
        ]
    }

    pub fn fill(&self) {
        fs::write(self.flag(), "").expect("fill the disk");
    }

    pub fn make_room(&self) {
        fs::remove_file(self.flag()).expect("make room on the disk");
    }

    fn flag(&self) -> PathBuf {
        self.control.path().join("full")
    }
}

/// Holds a process that the test started, or a child of one, as a wedged driver does: SIGKILL takes
/// it no further than its exit, and its parent waits in vain. It must be dropped on the thread that
/// made it, which lets the process die.
pub struct Unkillable(libc::pid_t);

#[allow(unsafe_code)]
impl Unkillable {
    pub fn hold(id: u32) -> Self {
        let (id, options) = (id.cast_signed(), libc::c_long::from(libc::PTRACE_O_TRACEEXIT));
        // SAFETY: this request reads and writes no memory.
        let answer = unsafe { libc::ptrace(libc::PTRACE_SEIZE, id, ptr::null::<u8>(), options) };
        assert_eq!(answer, 0, "cannot trace process {id}: {}", io::Error::last_os_error());
        Self(id)
    }
}

#[allow(unsafe_code)]
impl Drop for Unkillable {
    fn drop(&mut self) {
        let (nothing, mut status) = (ptr::null::<u8>(), 0);
        // SAFETY: only `status` is written. The id is still the process's, since its tracer has not
        // waited for it.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            while libc::waitpid(self.0, &mut status, libc::__WALL) > 0 && libc::WIFSTOPPED(status) {
                libc::ptrace(libc::PTRACE_CONT, self.0, nothing, nothing);
            }
        }
    }
}

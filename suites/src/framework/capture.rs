//! Standard output, where device printf goes, caught in a file.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::fd::OwnedFd,
    ptr,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::{
    fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create},
    io::fcntl_dupfd_cloexec,
    stdio::{dup2_stdout, stdout},
};

/// Far more than any case prints. The excess of a runaway kernel is dropped.
const MAX_BYTES: u64 = 64 << 20;
const TRIM_EVERY: Duration = Duration::from_millis(100);

unsafe extern "C" {
    #[link_name = "stdout"]
    static C_STDOUT: *mut libc::FILE;
}

/// Holds the process's standard output until it is dropped.
///
/// The file is a regular one, because PoCL tears lines on a pipe, and it is in memory, because
/// a full disk would look like a device that loses lines.
pub struct Capture {
    file: Arc<Mutex<File>>,
    original: OwnedFd,
}

impl Capture {
    pub fn start() -> io::Result<Self> {
        let file = File::from(memfd_create("device-printf", MemfdFlags::CLOEXEC)?);
        fcntl_setfl(&file, OFlags::APPEND)?;
        let original = fcntl_dupfd_cloexec(stdout(), 3)?;
        flush();
        // A full buffer would be written in mid-line, where another runtime could cut in.
        // SAFETY: C's stream is open and has just been flushed, and it keeps its own buffer.
        unsafe { libc::setvbuf(C_STDOUT, ptr::null_mut(), libc::_IOLBF, 0) };
        dup2_stdout(&file)?;
        let file = Arc::new(Mutex::new(file));
        let trimmed = Arc::downgrade(&file);
        thread::Builder::new().name("printf-trim".into()).spawn(move || keep_trimming(&trimmed))?;
        Ok(Self { file, original })
    }

    /// All that was printed since the last call. Nothing may be printing meanwhile.
    pub fn take(&self) -> io::Result<String> {
        flush();
        let (mut file, mut bytes) = (self.file.lock(), Vec::new());
        file.rewind()?;
        (&*file).take(MAX_BYTES).read_to_end(&mut bytes)?;
        file.set_len(0)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        flush();
        dup2_stdout(&self.original).ok();
    }
}

/// Without this, a kernel that prints until its timeout would take all of the node's memory.
fn keep_trimming(file: &Weak<Mutex<File>>) {
    while let Some(file) = file.upgrade() {
        thread::sleep(TRIM_EVERY);
        let file = file.lock();
        if file.metadata().is_ok_and(|about| about.len() > MAX_BYTES) {
            file.set_len(MAX_BYTES).ok();
        }
    }
}

fn flush() {
    io::stdout().flush().ok();
    // SAFETY: C's stream is open for the life of the process.
    unsafe { libc::fflush(C_STDOUT) };
}

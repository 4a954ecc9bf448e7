//! Paths under the system's root: sysfs, procfs and /dev. Every read of them goes through here.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpufarm_model::Unread;
use gpufarm_pipe::FileAnswer;

use super::capture;
use super::sheet::{Answer, Miss, with_retry};

/// Above the longest list of bad pages.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub struct SysPath {
    root: Arc<Path>,
    relative: PathBuf,
    /// Whether a capture keeps what is read.
    is_recorded: bool,
}

/// The error number of a read that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub i32);

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<Errno> for Miss {
    fn from(Errno(number): Errno) -> Self {
        match number {
            libc::ENOENT | libc::ENOTDIR => Self::MISSING,
            libc::EOPNOTSUPP | libc::ENODATA => Self::Unsupported,
            libc::EACCES => Self::Unread(Unread::Denied),
            // amdgpu gives either of these during a reset.
            libc::EBUSY | libc::EPERM => Self::Unread(Unread::Busy),
            _ => Self::FAILED,
        }
    }
}

impl SysPath {
    pub fn root(root: &Path) -> Self {
        let root = root.canonicalize().unwrap_or_else(|_| root.into());
        Self { root: root.into(), relative: PathBuf::new(), is_recorded: true }
    }

    /// The same path, for files that hold serial numbers and must stay out of a capture.
    pub fn unrecorded(&self) -> Self {
        Self { is_recorded: false, ..self.clone() }
    }

    fn at(&self, relative: PathBuf) -> Self {
        Self { root: self.root.clone(), relative, is_recorded: self.is_recorded }
    }

    pub fn name(&self) -> &str {
        self.relative.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn has(&self, path: &str) -> bool {
        self.join(path).resolve().is_some()
    }

    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        self.at(self.relative.join(path))
    }

    pub fn parent(&self) -> Option<Self> {
        Some(self.at(self.relative.parent()?.into()))
    }

    pub fn full(&self) -> PathBuf {
        self.root.join(&self.relative)
    }

    fn record(&self, answer: impl FnOnce() -> FileAnswer) {
        if self.is_recorded {
            capture::record(|raw| {
                _ = raw.files.insert(self.relative.display().to_string(), answer())
            });
        }
    }

    /// The folder that a symbolic link leads to.
    pub fn resolve(&self) -> Option<Self> {
        let relative = self.full().canonicalize().ok()?.strip_prefix(&self.root).ok()?.to_owned();
        if relative != self.relative {
            self.record(|| FileAnswer::Link(relative.display().to_string()));
        }
        Some(self.at(relative))
    }

    /// The names in a folder, in order.
    pub fn list(&self) -> Option<Vec<String>> {
        let entries = fs::read_dir(self.full()).ok()?.flatten();
        let mut names: Vec<_> =
            entries.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.sort();
        self.record(|| FileAnswer::Folder(names.clone()));
        Some(names)
    }

    pub fn children(&self) -> Vec<Self> {
        self.list().unwrap_or_default().iter().map(|name| self.join(name)).collect()
    }

    pub fn head(&self, limit: u64) -> Result<Vec<u8>, Errno> {
        let read = with_retry(|| {
            let mut bytes = Vec::new();
            File::open(self.full())?.take(limit).read_to_end(&mut bytes)?;
            Ok::<_, Errno>(bytes)
        });
        self.record(|| match read.clone().map(String::from_utf8) {
            Ok(Ok(text)) => FileAnswer::Text(text),
            Ok(Err(binary)) => FileAnswer::Bytes(binary.into_bytes()),
            Err(Errno(number)) => FileAnswer::Errno(number),
        });
        read
    }

    pub fn bytes(&self) -> Result<Vec<u8>, Errno> {
        self.head(MAX_FILE_BYTES)
    }

    pub fn text(&self) -> Answer<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim().to_owned())
    }

    /// A name or a version, if there is one.
    pub fn word(&self) -> Option<String> {
        self.text().ok().filter(|text| !text.is_empty())
    }

    pub fn count(&self) -> Option<u64> {
        self.text().ok()?.parse().ok()
    }

    /// The number with which the file begins, as in `16.0 GT/s PCIe`.
    pub fn number(&self) -> Answer<f64> {
        let text = self.text()?;
        let number = text.split_whitespace().next().and_then(|word| word.parse().ok());
        number.filter(|value: &f64| value.is_finite()).ok_or(Miss::UNKNOWN_FORMAT)
    }
}

/// The value on a line such as `ue: 3` or `DRIVER=amdgpu`.
pub fn entry<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

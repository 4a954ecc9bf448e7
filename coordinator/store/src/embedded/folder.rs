//! The store's folder: its lock, its format version, and syncing what sled leaves unsynced.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

const NAME: &str = "store";
/// Format 2 adds the seal and the file `head`. Format 1 gets both when it is first opened.
const FORMAT: u32 = 2;
pub const HEAD: &str = "head";
pub const RESULTS: &str = "results";
pub const JOURNALS: [&str; 2] = ["journal.1", "journal.2"];

pub fn exists(data: &Path) -> bool {
    data.join(NAME).exists()
}

/// Gives the store to the owner of the data folder, whose service must still open it after root has.
/// It follows no link, since that owner could point one anywhere.
pub fn hand_back(data: &Path) -> Result<()> {
    fn give(path: &Path, owner: &Metadata) -> io::Result<()> {
        let own = path.symlink_metadata()?;
        if own.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), owner))?;
        }
        let is_roots = own.uid() == 0 && owner.uid() != 0 && (own.is_dir() || own.nlink() == 1);
        if is_roots { lchown(path, Some(owner.uid()), Some(owner.gid())) } else { Ok(()) }
    }
    let given = data.metadata().and_then(|owner| give(&data.join(NAME), &owner));
    given.map_err(|source| Error::Folder { folder: data.into(), source })
}

#[derive(Debug)]
pub struct Folder {
    data: PathBuf,
    path: PathBuf,
    /// False for a new store, and for one of format 1.
    pub is_sealed: bool,
    /// sled names each blob by its place in the log. Those below this are synced.
    first_new_blob: AtomicU64,
    _lock: File,
}

impl Folder {
    /// Locks the folder and checks its format. It changes nothing in a store that exists.
    pub fn open(data: &Path) -> Result<Self> {
        let path = data.join(NAME);
        let unusable = |source| Error::Folder { folder: data.into(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(unusable)?;
        let lock = File::open(&path).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(data.into()),
            TryLockError::Error(source) => unusable(source),
        })?;
        let format = match fs::read_to_string(path.join("format")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.map_err(unusable)?),
        };
        let is_sealed = match format.as_deref().map(str::trim) {
            None => path.join(HEAD).metadata().is_ok_and(|head| head.len() > 0),
            Some("1") => false,
            Some(found) if found.parse() == Ok(FORMAT) => true,
            Some(found) => {
                let what = format!("the store in {}", data.display());
                return Err(Error::Format { what, found: found.into(), known: FORMAT });
            }
        };
        // sled would report another user's store as a failing disk.
        if format.is_some() {
            File::options().write(true).open(path.join("format")).map_err(unusable)?;
        }
        let first_new_blob = AtomicU64::new(0);
        Ok(Self { data: data.into(), path, is_sealed, first_new_blob, _lock: lock })
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn sled(&self) -> PathBuf {
        self.join("sled")
    }

    /// The size of one of its files, which is zero if the file is missing.
    pub fn size(&self, name: &str) -> u64 {
        self.join(name).metadata().map_or(0, |file| file.len())
    }

    pub fn journal(&self) -> io::Result<[File; 2]> {
        Ok([self.file(JOURNALS[0])?, self.file(JOURNALS[1])?])
    }

    /// Opens one of its files, or creates it.
    pub fn file(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        options.open(self.join(name))
    }

    /// Closes the store to other users: it holds serials, the audit log and digests of credentials.
    pub fn make_private(&self) -> Result<()> {
        let close = || match self.path.metadata()?.mode() & 0o077 {
            0 => Ok(()),
            _ => fs::set_permissions(&self.path, Permissions::from_mode(0o700)),
        };
        close().map_err(|source| Error::Folder { folder: self.data.clone(), source })
    }

    /// Writes the present format's number, once the store has all that this format needs.
    pub fn stamp(&self) -> io::Result<()> {
        let mut draft = self.file("format.new")?;
        writeln!(draft, "{FORMAT}")?;
        draft.sync_all()?;
        fs::rename(self.join("format.new"), self.join("format"))?;
        File::open(&self.path)?.sync_all()
    }

    /// Syncs the entries that lead to the files which have just been created.
    pub fn sync_layout(&self) -> io::Result<()> {
        let sled = self.sled();
        let folders = sled.ancestors().take(3).map(Path::to_owned);
        folders.chain([sled.join("conf")]).try_for_each(|path| File::open(path)?.sync_all())
    }

    /// sled's `flush` only starts the write-out, and leaves its oversized pages alone.
    pub fn sync(&self) -> io::Result<()> {
        let blobs = self.sled().join("blobs");
        let first_new = self.first_new_blob.load(Ordering::Relaxed);
        let mut newest = None;
        for entry in fs::read_dir(&blobs)? {
            let entry = entry?;
            let number = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok());
            // sled may delete a blob at any moment, and then it needs no syncing.
            if number >= Some(first_new)
                && let Ok(blob) = File::open(entry.path())
            {
                blob.sync_data()?;
                newest = newest.max(number);
            }
        }
        if let Some(newest) = newest {
            File::open(blobs)?.sync_all()?;
            self.first_new_blob.store(newest + 1, Ordering::Relaxed);
        }
        File::open(self.sled().join("db"))?.sync_data()
    }
}

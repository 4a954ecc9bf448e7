//! The store's folder: its lock, its format version, and syncing what sled leaves unsynced.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

const NAME: &str = "store";
const FORMAT: u32 = 1;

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
    path: PathBuf,
    /// sled names each blob by its place in the log. Those below this are synced.
    first_new_blob: AtomicU64,
    _lock: File,
}

impl Folder {
    /// The format is checked before sled sees the folder, since opening it writes to it.
    pub fn open(data: &Path) -> Result<Self> {
        let path = data.join(NAME);
        let unusable = |source| Error::Folder { folder: data.into(), source };
        fs::create_dir_all(&path).map_err(unusable)?;
        let lock = File::open(&path).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(data.into()),
            TryLockError::Error(source) => unusable(source),
        })?;
        match fs::read_to_string(path.join("format")) {
            Ok(found) if found.trim().parse() == Ok(FORMAT) => {}
            Ok(found) => {
                return Err(Error::Format {
                    what: format!("the store in {}", data.display()),
                    found: found.trim().into(),
                    known: FORMAT,
                });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                stamp(&path).map_err(unusable)?
            }
            Err(error) => return Err(unusable(error)),
        }
        // sled would report another user's store as a failing disk.
        File::options().write(true).open(path.join("format")).map_err(unusable)?;
        Ok(Self { path, first_new_blob: AtomicU64::new(0), _lock: lock })
    }

    pub fn sled(&self) -> PathBuf {
        self.path.join("sled")
    }

    pub fn results(&self) -> io::Result<File> {
        self.file("results")
    }

    pub fn journal(&self) -> io::Result<[File; 2]> {
        Ok([self.file("journal.1")?, self.file("journal.2")?])
    }

    fn file(&self, name: &str) -> io::Result<File> {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.path.join(name))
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

fn stamp(folder: &Path) -> io::Result<()> {
    let draft = folder.join("format.new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{FORMAT}")?;
    file.sync_all()?;
    fs::rename(draft, folder.join("format"))
}

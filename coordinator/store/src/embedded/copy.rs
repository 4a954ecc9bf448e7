//! A throwaway copy of sled's files. sled rewrites what it takes for a torn log as soon as it opens
//! it, so files that may be damaged are only ever opened as a copy.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::CACHE_BYTES;
use super::folder::Folder;
use crate::{Error, Result};

/// Lets `read` read a copy of the folder's sled. Damage gives [`Error::Corrupt`].
pub fn read_copy<T>(folder: &Folder, read: impl FnOnce(&sled::Tree) -> Result<T>) -> Result<T> {
    // The threads of a sled that was just dropped write a moment longer than our own lock is held.
    let original = File::open(folder.sled().join("db")).ok();
    if let Some(Err(TryLockError::WouldBlock)) = original.as_ref().map(File::try_lock) {
        return Err(Error::InUse(folder.data().into()));
    }
    let copy = folder.join("sled.copy");
    // A check that was killed has left its own.
    fs::remove_dir_all(&copy).ok();
    let open_and_read = || {
        copy_folder(&folder.sled(), &copy)?;
        let config = sled::Config::new().path(&copy).cache_capacity(CACHE_BYTES);
        let db = config.flush_every_ms(None).open().map_err(damage)?;
        read(&db)
    };
    // sled panics on some kinds of damage.
    let read = catch_unwind(AssertUnwindSafe(open_and_read));
    fs::remove_dir_all(&copy).ok();
    read.unwrap_or_else(|_| Err(Error::Corrupt("sled cannot read store/sled".into())))
}

/// Any error of a copy is damage, but for a lack of room.
pub fn damage(error: sled::Error) -> Error {
    match &error {
        sled::Error::Io(cause)
            if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
        {
            error.into()
        }
        _ => Error::Corrupt(format!("sled cannot read store/sled ({error})")),
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    if !from.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() { copy_folder(&from, &to)? } else { _ = fs::copy(from, to)? }
    }
    Ok(())
}

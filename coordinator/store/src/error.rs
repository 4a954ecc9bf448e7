//! What can go wrong with a store, each with its cure.

use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the data folder {0} is in use by another farmctl: stop that one, or give another --data"
    )]
    InUse(PathBuf),
    #[error(
        "{what} has format {found:?}, and this farmctl knows format {known}: use the version that wrote it, or a later one"
    )]
    Format { what: String, found: String, known: u32 },
    #[error(
        "cannot use the data folder {folder}: {source}; give a --data in which this user can write every file"
    )]
    Folder { folder: PathBuf, source: io::Error },
    #[error("the store failed: {0}; check its disk for space and errors")]
    Disk(String),
    #[error("the store holds a record that cannot be read: {0}")]
    Corrupt(String),
    #[error(
        "the store in {folder} is damaged, and was left as it is: {why}. Save what is readable with \
         `farmctl backup --salvage --data {folder} FILE`, move {folder}/store aside, and `farmctl \
         restore` that file or an earlier backup"
    )]
    Damaged { folder: PathBuf, why: String },

    #[error("--store is not usable: {0}")]
    Url(String),
    #[error("cannot reach the database: {0}")]
    Unreachable(String),
    #[error("the database refused: {0}; check --store, and the rights of its user")]
    Refused(String),
    #[error(
        "the database shares this session with others ({0}), as PgBouncer's transaction pooling does: \
         connect directly, or use session pooling"
    )]
    Pooled(String),
    #[error("another coordinator leads this database")]
    Led,
    #[error("this coordinator no longer leads its database")]
    Deposed,

    #[error(
        "the store holds a farm already: restore into an empty database or folder, or move the folder's `store` aside"
    )]
    NotEmpty,
    #[error("a restore into this store was cut off: run `farmctl restore` again")]
    HalfRestored,
    #[error("the backup is damaged, or is no backup: {0}")]
    BadBackup(String),
    #[error("cannot write the backup: {0}")]
    Backup(io::Error),
}

impl Error {
    /// Whether a coordinator that waits may yet come to lead.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Led | Self::Deposed)
    }
}

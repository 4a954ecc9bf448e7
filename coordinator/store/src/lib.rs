//! The coordinator's store: it takes typed batches, and answers typed, paginated queries.
//!
//! `layout` says under which key each record lies, and `store` reads them back. Both are the same
//! for sled and for PostgreSQL, which differ only behind the trait in `backend`.

mod backend;
pub mod backup;
mod codec;
mod embedded;
mod error;
mod key;
mod layout;
mod postgres;
mod salvage;
mod store;

use std::fmt;
use std::path::PathBuf;

pub use self::backend::ResultPage;
pub use self::embedded::exists as exists_in;
pub use self::error::{Error, Result};
pub use self::postgres::Database;
pub use self::salvage::{Losses, salvage};
pub use self::store::Store;

/// Where a store is kept.
#[derive(Debug, Clone)]
pub enum Location {
    /// In sled, under a data folder.
    Folder(PathBuf),
    Database(Box<Database>),
}

/// Never shows a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(data) => data.display().fmt(f),
            Self::Database(database) => database.fmt(f),
        }
    }
}

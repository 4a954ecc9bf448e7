//! Both stores, fed by the real scheduler.

#![allow(clippy::unwrap_used)]

mod backup;
mod conformance;
mod coordinator;
mod damage;
mod embedded;
mod postgres;

use gpufarm_store::{Error, Location, Store};
use gpufarm_testkit::eventually;
use tempfile::TempDir;

fn folder(data: &TempDir) -> Location {
    Location::Folder(data.path().into())
}

fn database(url: &str) -> Location {
    Location::Database(Box::new(url.parse().unwrap()))
}

/// A store that has just been dropped may take a moment to let go.
fn open(location: &Location) -> Store {
    eventually("the store to be free", || match Store::open(location) {
        Err(Error::Led | Error::InUse(_)) => None,
        opened => Some(opened.unwrap()),
    })
}

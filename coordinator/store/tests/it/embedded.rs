//! What sled alone must do.

use std::fs;

use gpufarm_store::{Error, Store};
use tempfile::TempDir;

#[test]
fn a_newer_format_is_refused_untouched() {
    let data = TempDir::new().unwrap();
    let store = data.path().join("store");
    fs::create_dir(&store).unwrap();
    fs::write(store.join("format"), "2\n").unwrap();
    assert!(matches!(Store::open(&crate::folder(&data)), Err(Error::Format { .. })));
    assert_eq!(fs::read_dir(store).unwrap().count(), 1);
}

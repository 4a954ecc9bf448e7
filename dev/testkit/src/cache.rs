//! What tests make once and share, inside the build folder.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tempfile::TempDir;

/// A cache folder that all tests of this build share, so that each kernel is compiled once.
pub fn shared_cache() -> PathBuf {
    let cache =
        env::current_exe().expect("find the test binary").with_file_name("gpufarm-test-cache");
    fs::create_dir_all(&cache).expect("create the shared cache");
    cache
}

pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A folder in the shared cache, made by the first process to need it and never seen half made.
/// `inputs` is whatever its contents depend on.
pub(crate) fn shared_folder(
    name: &str,
    inputs: impl Hash,
    populate: impl FnOnce(&Path) -> io::Result<()>,
) -> PathBuf {
    let folder = shared_cache().join(format!("{name}-{:016x}", fingerprint(inputs)));
    let lock = fs::File::create(folder.with_extension("lock")).expect("create a lock file");
    lock.lock().expect("lock the shared folder");
    if !folder.exists() {
        let draft = TempDir::new_in(shared_cache()).expect("create a draft folder");
        populate(draft.path()).unwrap_or_else(|error| panic!("cannot make {name}: {error}"));
        fs::rename(draft.keep(), &folder).expect("publish the shared folder");
    }
    folder
}

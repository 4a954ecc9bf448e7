//! What sled alone must do.

use std::fs;

use gpufarm_core::Batch;
use gpufarm_model::{ResultFilter, ResultId, RunId};
use gpufarm_store::{Error, Store};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use tempfile::TempDir;

use crate::coordinator::{CASES, Coordinator, busy_farm};
use crate::{folder, open};

#[test]
fn a_newer_format_is_refused_untouched() {
    let data = TempDir::new().unwrap();
    let store = data.path().join("store");
    fs::create_dir(&store).unwrap();
    fs::write(store.join("format"), "3\n").unwrap();
    assert!(matches!(Store::open(&folder(&data)), Err(Error::Format { .. })));
    assert_eq!(fs::read_dir(store).unwrap().count(), 1);
}

#[test]
fn a_page_that_a_crash_cut_off_is_passed_over() {
    let data = TempDir::new().unwrap();
    let (_, shards) = busy_farm(&folder(&data));
    let file = data.path().join("store/results");
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, [&bytes, &bytes[..100]].concat()).unwrap();

    let mut coordinator = Coordinator::open(&folder(&data));
    coordinator.connect("a", vec![shards[0].id]);
    coordinator.finish("a", &shards[0]);
    let count = |run| coordinator.results(RunId(run), &ResultFilter::default()).0.len();
    assert_eq!([count(1), count(2)], [2 * CASES, shards[0].tasks.len()]);
}

#[test]
fn a_page_that_is_damaged_or_gone_is_an_error() {
    let data = TempDir::new().unwrap();
    drop(busy_farm(&folder(&data)));
    let (store, file) = (open(&folder(&data)), data.path().join("store/results"));
    let mut bytes = fs::read(&file).unwrap();
    assert!(store.result(ResultId(1)).unwrap().is_some());
    bytes[100] ^= 1;
    for bytes in [&bytes[..], &[]] {
        fs::write(&file, bytes).unwrap();
        let error = store.result(ResultId(1)).unwrap_err();
        assert!(error.to_string().contains("store/results"), "{error}");
    }
}

#[test]
fn results_that_are_forgotten_give_their_space_back() {
    let data = TempDir::new().unwrap();
    let (Coordinator { store, .. }, _) = busy_farm(&folder(&data));
    // A container's file system may otherwise answer from a stale cache.
    let (file, fresh) = (data.path().join("store/results"), AtFlags::STATX_FORCE_SYNC);
    let blocks = || statx(CWD, &file, fresh, StatxFlags::BLOCKS).unwrap().stx_blocks;
    let before = blocks();
    let forgotten = (2..=2 * CASES as u64).map(ResultId).collect();
    store.commit(&Batch { forgotten, ..Batch::default() }).unwrap();
    assert!(blocks() < before / 2, "{} of {before}", blocks());
    assert!(store.result(ResultId(1)).unwrap().is_some());
}

#[test]
fn a_folder_that_sled_has_yet_to_let_go_of_is_in_use() {
    let data = TempDir::new().unwrap();
    drop(open(&folder(&data)));
    let file = fs::File::open(data.path().join("store/sled/db")).unwrap();
    file.lock().unwrap();
    assert!(matches!(Store::open(&folder(&data)), Err(Error::InUse(_))));
}

#[test]
fn state_that_is_written_again_and_again_takes_no_more_room() {
    let data = TempDir::new().unwrap();
    let (Coordinator { store, .. }, _) = busy_farm(&folder(&data));
    let mut records = store.load().unwrap();
    let target = records.targets[0].clone();
    records.targets.extend((100..2100).map(|index| (target.0, index.into(), target.2.clone())));
    let batch = Batch { records, ..Batch::default() };
    let size = |file| data.path().join("store").join(file).metadata().unwrap().len();
    let mut sizes = Vec::new();
    for _ in 0..40 {
        store.commit(&batch).unwrap();
        sizes.push(size("journal.1") + size("journal.2") + size("sled/db"));
    }
    assert!(sizes.iter().all(|&size| size < 8 << 20) && !sizes.is_sorted(), "{sizes:?}");
    drop(store);
    assert_eq!(open(&folder(&data)).load().unwrap(), batch.records);
}

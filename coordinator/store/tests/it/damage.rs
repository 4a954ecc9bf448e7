//! A store that has lost something says so, changes nothing, and can be salvaged.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gpufarm_core::Records;
use gpufarm_model::{ResultFilter, RunId, RunState, Timestamp};
use gpufarm_store::backup::{self, Backup};
use gpufarm_store::{Error, Losses, Store, salvage};
use gpufarm_testkit::eventually;
use tempfile::TempDir;

use crate::coordinator::{CASES, Coordinator, busy_farm};
use crate::{folder, open};

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn files(root: &Path) -> Files {
    let mut found = Files::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else {
                found.insert(path.strip_prefix(root).unwrap().into(), fs::read(&path).unwrap());
            }
        }
    }
    found
}

/// The files of a store with an ended run and an unfinished one, and what it loads as.
fn sound_store() -> (Files, Records) {
    let data = TempDir::new().unwrap();
    let records = busy_farm(&folder(&data)).0.store.load().unwrap();
    let sled = fs::File::open(data.path().join("store/sled/db")).unwrap();
    eventually("sled to let go", || sled.try_lock().ok());
    (files(&data.path().join("store")), records)
}

fn lay_out(files: &Files, damage: impl FnOnce(&mut Files)) -> TempDir {
    let (data, mut files) = (TempDir::new().unwrap(), files.clone());
    damage(&mut files);
    for (name, bytes) in files {
        let path = data.path().join("store").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    data
}

fn file<'a>(files: &'a mut Files, name: &str) -> &'a mut Vec<u8> {
    files.get_mut(Path::new(name)).unwrap()
}

fn remove(files: &mut Files, start: &str) {
    files.retain(|name, _| !name.starts_with(start));
}

/// Returns the error, having checked that no file has changed.
#[track_caller]
fn refusal(data: &TempDir) -> Option<String> {
    let before = files(data.path());
    let error = Store::open(&folder(data)).err()?;
    assert!(matches!(error, Error::Damaged { .. }), "{error}");
    assert!(files(data.path()) == before, "the store was changed");
    Some(error.to_string())
}

/// Salvages the store, and starts a scheduler on what was saved.
fn salvaged(data: &TempDir) -> (Coordinator, Losses, TempDir) {
    let (mut saved, fresh) = (Vec::new(), TempDir::new().unwrap());
    let (_, losses) = eventually("the store to be free", || {
        match salvage(data.path(), &mut saved, Timestamp(9), &gpufarm_report::wording::ENGLISH) {
            Err(Error::InUse(_)) => None,
            salvaged => Some(salvaged.unwrap()),
        }
    });
    Backup::open(&saved[..]).unwrap().restore(&open(&folder(&fresh)), Timestamp(9)).unwrap();
    (Coordinator::open(&folder(&fresh)), losses, fresh)
}

#[test]
fn a_flipped_bit_in_sled_is_refused_unless_it_costs_nothing() {
    let (sound, records) = sound_store();
    let db = &sound[Path::new("sled/db")];
    let used: Vec<_> = (0..db.len()).filter(|&at| db[at] > 1).collect();
    let mut refused = 0;
    for &at in used.iter().step_by(used.len() / 40).chain(used.last()) {
        let data = lay_out(&sound, |files| file(files, "sled/db")[at] ^= 1 << (at % 8));
        match refusal(&data) {
            Some(_) => refused += 1,
            None => assert_eq!(open(&folder(&data)).load().unwrap(), records, "at {at}"),
        }
    }
    assert!(refused > 30, "only {refused} flips were refused");
}

#[test]
fn each_file_that_is_gone_or_cut_short_is_refused_with_the_way_out() {
    let (sound, _) = sound_store();
    type Damage = fn(&mut Files);
    let damages: [(Damage, &str); 9] = [
        (|files| remove(files, "sled"), "store/sled has lost the last"),
        (|files| file(files, "sled/db").truncate(4096), "store/sled"),
        (|files| file(files, "sled/db").clear(), "store/sled"),
        (|files| remove(files, "head"), "store/head"),
        (|files| file(files, "head")[9] ^= 1, "store/head"),
        (|files| remove(files, "results"), "store/results"),
        (|files| _ = file(files, "journal.1").pop(), "store/journal.1"),
        (|files| file(files, "journal.1")[100] ^= 1, "store/journal"),
        (|files| file(files, "journal.1").fill(0), "store/journal"),
    ];
    for (damage, cause) in damages {
        let told = refusal(&lay_out(&sound, damage)).expect(cause);
        assert!(told.contains(cause) && told.contains("backup --salvage"), "{told}");
    }
}

#[test]
fn a_store_of_format_1_is_sealed_and_closed_to_others_unless_it_has_lost_commits() {
    let (mut sound, records) = sound_store();
    remove(&mut sound, "head");
    *file(&mut sound, "format") = b"1\n".into();
    for damage in [
        |files: &mut Files| remove(files, "sled"),
        |files: &mut Files| file(files, "sled/db")[5000] ^= 1,
    ] {
        assert!(refusal(&lay_out(&sound, damage)).is_some());
    }

    let data = lay_out(&sound, |_| ());
    assert_eq!(open(&folder(&data)).load().unwrap(), records);
    assert_eq!(open(&folder(&data)).load().unwrap(), records);
    let store = data.path().join("store");
    assert_eq!(fs::read_to_string(store.join("format")).unwrap(), "2\n");
    assert_eq!(store.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_damaged_page_costs_its_own_results_and_they_are_counted() {
    let (sound, records) = sound_store();
    let data = lay_out(&sound, |files| file(files, "results")[100] ^= 1);
    let error = backup::write(&open(&folder(&data)), Vec::new(), Timestamp(9)).unwrap_err();
    assert!(error.to_string().contains("backup --salvage"), "{error}");

    let (coordinator, losses, _fresh) = salvaged(&data);
    let left = coordinator.results(RunId(1), &ResultFilter::default()).0.len();
    assert!(left > CASES && left < 2 * CASES, "{left}");
    let results = (2 * CASES - left) as u64;
    assert_eq!(losses, Losses { results, damaged_runs: vec![RunId(1)], ..Losses::default() });
    let state = coordinator.store.load().unwrap();
    assert_eq!((state.evidence, state.targets), (records.evidence, records.targets));
    assert!(coordinator.store.run(RunId(1)).unwrap().unwrap().notes[0].contains("lost to damage"));
}

#[test]
fn without_sled_the_nodes_keep_their_findings_and_no_id_is_used_again() {
    let (sound, records) = sound_store();
    let (mut coordinator, losses, _fresh) =
        salvaged(&lay_out(&sound, |files| remove(files, "sled")));
    assert_eq!((losses.runs, losses.results), (2, 2 * CASES as u64));
    assert_eq!((losses.credentials, losses.node_state), (true, false));
    assert_eq!(coordinator.store.load().unwrap().evidence, records.evidence);
    coordinator.connect("a", vec![]);
    assert_eq!(coordinator.submit("later")[0].run, RunId(3));
}

#[test]
fn a_damaged_journal_is_read_past_the_damage_and_the_unfinished_run_is_cancelled() {
    let (sound, records) = sound_store();
    let data = lay_out(&sound, |files| file(files, "journal.1")[100] ^= 1);
    let (coordinator, losses, _fresh) = salvaged(&data);
    assert_eq!(losses, Losses { node_state: true, ..Losses::default() });
    assert_eq!(coordinator.store.load().unwrap().evidence, records.evidence);
    assert_eq!(coordinator.store.run(RunId(2)).unwrap().unwrap().state, RunState::Cancelled);
}

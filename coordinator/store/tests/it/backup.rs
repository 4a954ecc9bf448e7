//! Backups, from each store into the other.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpufarm_model::*;
use gpufarm_store::backup::{self, Backup, Contents};
use gpufarm_store::{Error, Location, Store};
use gpufarm_testkit::Postgres;
use tempfile::TempDir;

use crate::coordinator::{CASES, Coordinator, busy_farm};
use crate::{database, folder, open};

const TAKEN: Timestamp = Timestamp(10);

fn back_up(store: &Store) -> Vec<u8> {
    let mut file = Vec::new();
    backup::write(store, &mut file, TAKEN).unwrap();
    file
}

fn restore(file: &[u8], store: &Store) -> Result<Contents, Error> {
    Backup::open(file)?.restore(store, Timestamp(20))
}

/// All that can be asked of it, but for the counters and the audit log, which a restore moves on.
fn everything(coordinator: &Coordinator) -> impl PartialEq + std::fmt::Debug + use<> {
    let store = &coordinator.store;
    let (mut state, runs) = (store.load().unwrap(), store.runs(None, 10).unwrap());
    state.counters = None;
    let of_run = |run: &RunSummary| {
        (store.plan(run.id).unwrap(), coordinator.results(run.id, &ResultFilter::default()).0)
    };
    let events: Vec<_> = state
        .boards
        .iter()
        .map(|(board, _)| store.events(&(&board.id).into(), 0, 10).unwrap())
        .collect();
    let keys = ["first", "second"].map(|key| store.run_with_key(key).unwrap());
    (
        Vec::from_iter(runs.iter().map(of_run)),
        runs,
        state,
        events,
        keys,
        store.audit(Some(2), 10).unwrap(),
    )
}

fn copy(from: &Coordinator, to: &Location) -> Coordinator {
    let contents = restore(&back_up(&from.store), &open(to)).unwrap();
    assert_eq!(contents, Contents { taken: TAKEN, nodes: 2, runs: 2, results: 2 * CASES as u64 });
    let copy = Coordinator::open(to);
    assert!(everything(&copy) == everything(from));
    copy
}

#[test]
fn a_farm_goes_from_sled_to_postgres_and_back_and_its_run_goes_on() {
    let (first, last, server) =
        (TempDir::new().unwrap(), TempDir::new().unwrap(), Postgres::start());
    let (original, shards) = busy_farm(&folder(&first));
    let mut copy = copy(&copy(&original, &database(&server.url("postgres"))), &folder(&last));

    assert_eq!(copy.connect("a", vec![shards[0].id]), []);
    copy.finish("a", &shards[0]);
    let again = copy.connect("b", vec![]).remove(0);
    assert!(again.id.0 > shards[1].id.0 + 1_000_000, "an id that the original may have given out");
    copy.finish("b", &again);
    assert_eq!(copy.store.run(again.run).unwrap().unwrap().counts.total(), 2 * CASES as u64);
    let acts: Vec<_> = copy
        .store
        .audit(None, 10)
        .unwrap()
        .into_iter()
        .map(|entry| entry.audit_event.act)
        .collect();
    assert_eq!(acts, ["restore", "restore", "drain"]);
}

#[test]
fn what_is_committed_during_a_backup_is_wholly_left_out() {
    /// Calls back once the state has been read, when the first block is written.
    struct Meanwhile<F>(Vec<u8>, Option<F>);
    impl<F: FnOnce()> Write for Meanwhile<F> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.take_if(|_| self.0.contains(&b'\n')).into_iter().for_each(|commit| commit());
            self.0.write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let [first, twin, last] = [(); 3].map(|()| TempDir::new().unwrap());
    let (live, _) = busy_farm(&folder(&first));
    let before = everything(&live);
    // What it would commit next: the end of run 2, and a run 3.
    let (mut ahead, shards) = busy_farm(&folder(&twin));
    ahead.finish("a", &shards[0]);
    ahead.finish("b", &shards[1]);
    ahead.submit("third");

    let commit = || {
        ahead.committed[live.committed.len()..]
            .iter()
            .for_each(|batch| live.store.commit(batch).unwrap())
    };
    let mut file = Meanwhile(Vec::new(), Some(commit));
    backup::write(&live.store, &mut file, TAKEN).unwrap();
    assert!(everything(&live) == everything(&ahead));
    restore(&file.0, &open(&folder(&last))).unwrap();
    assert!(everything(&Coordinator::open(&folder(&last))) == before);
}

#[test]
fn a_damaged_backup_is_refused_and_leaves_the_store_empty() {
    let (first, last, server) =
        (TempDir::new().unwrap(), TempDir::new().unwrap(), Postgres::start());
    let (original, _) = busy_farm(&folder(&first));
    let file = back_up(&original.store);
    assert!(matches!(restore(&file, &original.store), Err(Error::NotEmpty)));

    let flipped = |place: usize| {
        let mut file = file.clone();
        file[place] ^= 0x10;
        file
    };
    let places = (0..file.len()).step_by(file.len() / 4).chain(file.len() - 9..file.len());
    for (place, damaged) in
        places.flat_map(|place| [(place, flipped(place)), (place, file[..place].to_vec())])
    {
        let verified = Backup::open(&damaged[..]).and_then(Backup::verify);
        assert!(
            matches!(verified, Err(Error::BadBackup(_))),
            "{place} of {}: {verified:?}",
            file.len()
        );
    }
    for location in [folder(&last), database(&server.url("postgres"))] {
        let store = open(&location);
        assert!(matches!(restore(&flipped(file.len() - 1), &store), Err(Error::BadBackup(_))));
        assert_eq!(store.load().unwrap(), Default::default());
        assert_eq!(store.result(ResultId(1)).unwrap(), None);
    }
    assert!(matches!(Backup::open(&b"gpufarm backup 3\n"[..]), Err(Error::Format { .. })));
}

proptest::proptest! {
    #[test]
    fn no_bytes_pass_for_a_backup_or_cause_a_panic(start in 0..40_usize, rest: Vec<u8>) {
        let sound = b"gpufarm backup 1\n\x04\x22\x4d\x18";
        let file = [&sound[..start.min(sound.len())], &rest].concat();
        proptest::prop_assert!(Backup::open(&file[..]).and_then(Backup::verify).is_err());
    }
}

#[test]
fn a_restore_that_died_is_known_and_can_be_done_again() {
    struct Death;
    impl Read for Death {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    let (first, last) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (original, _) = busy_farm(&folder(&first));
    let (file, store) = (back_up(&original.store), open(&folder(&last)));
    let cut_off = Backup::open(io::BufReader::new(file[..file.len() - 100].chain(Death))).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| cut_off.restore(&store, TAKEN))).is_err());
    assert!(matches!(store.load(), Err(Error::HalfRestored)));
    drop(store);
    copy(&original, &folder(&last));
}

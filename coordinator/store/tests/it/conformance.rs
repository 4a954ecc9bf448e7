//! What every store must do.

use gpufarm_core::{Batch, FleetSnapshot, Retention};
use gpufarm_model::*;
use gpufarm_store::{Error, Location, Store};

use crate::coordinator::{CASES, Coordinator, busy_farm, name};

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod sled {
            $(#[test]
            fn $test() {
                super::$test(&crate::folder(&tempfile::TempDir::new().unwrap()));
            })+
        }

        mod postgres {
            $(#[test]
            fn $test() {
                let server = gpufarm_testkit::Postgres::start();
                super::$test(&crate::database(&server.url("postgres")));
            })+
        }
    };
}

on_both!(
    a_run_goes_on_after_reopening_and_leaves_only_its_summary_and_results,
    results_come_in_bounded_pages_and_troubles_without_a_scan,
    runs_and_events_are_listed_in_order_from_a_cursor,
    a_credential_is_replaced_by_key_and_the_audit_log_counts_on_after_reopening,
    retention_keeps_failures_and_what_a_standing_rests_on,
    a_store_has_one_writer,
);

fn a_run_goes_on_after_reopening_and_leaves_only_its_summary_and_results(location: &Location) {
    let mut coordinator = Coordinator::open(location);
    coordinator.connect("a", vec![]);
    let shard = coordinator.submit("key").remove(0);
    drop(coordinator);

    let mut coordinator = Coordinator::open(location);
    assert_eq!(coordinator.connect("a", vec![shard.id]), []);
    coordinator.finish("a", &shard);
    let store = &coordinator.store;
    assert_eq!(store.run_with_key("key").unwrap(), Some(shard.run));
    assert_eq!(store.run(shard.run).unwrap().unwrap().verdict, Some(Verdict::Fail));
    let left = store.load().unwrap();
    assert!(left.summaries.is_empty() && left.targets.is_empty() && left.candidates.is_empty());
    assert!(left.jobs.is_empty());
}

fn results_come_in_bounded_pages_and_troubles_without_a_scan(location: &Location) {
    let mut coordinator = Coordinator::open(location);
    coordinator.connect("a", vec![]);
    let shard = coordinator.submit("key").remove(0);
    coordinator.finish("a", &shard);

    let (all, queries) = coordinator.results(shard.run, &ResultFilter::default());
    assert!(queries > 1);
    assert!(all.iter().map(|result| result.id.0).eq(1..=CASES as u64));
    assert_eq!(all[0].attempt.observation.metrics["rate\0"], f64::INFINITY);
    assert_eq!(
        coordinator.results(shard.run, &ResultFilter::problems()),
        (vec![all[900].clone()], 1)
    );
    assert_eq!(coordinator.store.result(all[77].id).unwrap().as_ref(), Some(&all[77]));
    for absent in [0, 9999, u64::MAX] {
        assert_eq!(coordinator.store.result(ResultId(absent)).unwrap(), None);
        assert_eq!(coordinator.results(RunId(absent), &ResultFilter::default()).0, []);
    }
}

fn runs_and_events_are_listed_in_order_from_a_cursor(location: &Location) {
    let (mut coordinator, _) = busy_farm(location);
    coordinator.connect("ab", vec![]);
    coordinator.submit("third");
    let store = &coordinator.store;
    let runs = |before, limit| {
        Vec::from_iter(store.runs(before, limit).unwrap().iter().map(|run| run.id.0))
    };
    assert_eq!([runs(None, 1), runs(Some(RunId(3)), 10)], [&[3][..], &[2, 1]]);

    let [(board, node)] = &store.boards(|it, _| it.answers_to("GPU-b")).unwrap()[..] else {
        panic!("one board")
    };
    assert_eq!(*node, name("b"));
    let events = store.events(&(&board.id).into(), 0, 10).unwrap();
    let kinds: Vec<_> = events.iter().map(|(_, event)| event.kind).collect();
    assert_eq!(kinds, [EventKind::Arrived, EventKind::Failed, EventKind::Tested]);
    assert_eq!(store.events(&(&board.id).into(), events[0].0, 1).unwrap(), events[1..2]);
}

fn a_credential_is_replaced_by_key_and_the_audit_log_counts_on_after_reopening(
    location: &Location,
) {
    let member = |since| {
        Credential::Member(Member {
            identity: Identity::agent(&name("a")),
            proof: Some(Proof::Key(SecretHash("00".into()))),
            since: Timestamp(since),
            expires: None,
            revoked: None,
        })
    };
    for time in 1..=4 {
        let Coordinator { store, mut farm, .. } = Coordinator::open(location);
        let audited = Audited::Password(Identity::agent(&"a".parse().unwrap()));
        farm.record(Timestamp(time), Actor::default(), &audited, vec![member(time)]);
        store.commit(&farm.take_batch()).unwrap();
    }
    let store = Coordinator::open(location).store;
    assert_eq!(store.load().unwrap().credentials, [member(4)]);
    let numbers = |before| Vec::from_iter(store.audit(before, 2).unwrap().iter().map(|e| e.number));
    assert_eq!([numbers(None), numbers(Some(3)), numbers(Some(1))], [&[4, 3][..], &[2, 1], &[]]);
}

fn retention_keeps_failures_and_what_a_standing_rests_on(location: &Location) {
    let (mut coordinator, second) = busy_farm(location);
    // Returns each node's results of run 1, and how many are said to be gone.
    let sweep = |coordinator: &Coordinator, horizon| {
        let (store, mut fleet, mut retention) =
            (&coordinator.store, FleetSnapshot::default(), Retention::new(horizon));
        fleet.apply(&store.load().unwrap());
        fleet.nodes.values().for_each(|node| retention.spare(node));
        let (mut run, all) = (store.run(RunId(1)).unwrap().unwrap(), ResultFilter::default());
        let mut cursor = ResultId(0);
        while retention.is_due(&run) {
            let page = store.results(run.id, &all, cursor).unwrap();
            store.commit(&retention.prune(&mut run, &page.results, page.is_last)).unwrap();
            cursor = page.cursor;
        }
        let left = coordinator.results(run.id, &all).0;
        let of = |node| left.iter().filter(|result| result.node == Some(name(node))).count();
        (of("a"), of("b"), store.run(run.id).unwrap().unwrap().pruned() as usize)
    };
    let (too_early, late) = (Timestamp(2), Timestamp(3));

    assert_eq!(sweep(&coordinator, late), (CASES, CASES, 0), "both devices rest on it");
    coordinator.finish("a", &second[0]);
    assert_eq!(sweep(&coordinator, too_early), (CASES, CASES, 0));
    assert_eq!(sweep(&coordinator, late), (1, CASES, CASES - 1));
    coordinator.finish("b", &second[1]);
    assert_eq!(sweep(&coordinator, late), (1, 1, 2 * CASES - 2));

    let failures = coordinator.results(RunId(1), &ResultFilter::problems()).0;
    assert_eq!(failures.len(), 2);
    assert_eq!(coordinator.store.result(failures[1].id).unwrap().as_ref(), Some(&failures[1]));
    assert_eq!(coordinator.store.result(ResultId(1)).unwrap(), None);
    assert_eq!(coordinator.results(RunId(2), &ResultFilter::default()).0.len(), 2 * CASES);
}

fn a_store_has_one_writer(location: &Location) {
    let first = crate::open(location);
    assert!(matches!(Store::open(location), Err(Error::InUse(_) | Error::Led)));
    first.commit(&Batch::default()).unwrap();
}

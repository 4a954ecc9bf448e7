//! The store, fed by the real scheduler.

use std::fs;
use std::time::Duration;

use gpufarm_model::*;
use gpufarm_rules::health::Policy;
use gpufarm_rules::{Event, Farm, Settings};
use gpufarm_store::{Error, SledStore, Store};
use tempfile::TempDir;

const CASES: usize = 600;

struct Coordinator {
    store: SledStore,
    farm: Farm,
}

fn catalogue() -> Catalogue {
    let spec = |index| CaseSpec {
        name: format!("sort/{index}").parse().expect("a case name"),
        about: String::new(),
        version: 1,
        scope: Scope::Device,
        family: Family::Conformance,
        estimate: Duration::ZERO,
        params: vec![],
        metrics: vec![],
    };
    Catalogue { cases: (0..CASES).map(spec).collect() }
}

fn name(text: &str) -> NodeName {
    text.parse().expect("a node name")
}

fn gpu(node: &str) -> Device {
    Device {
        id: format!("GPU-{node}").parse().expect("a device id"),
        kind: DeviceKind::Gpu,
        model: "G1".into(),
        pci: None,
        serial: None,
        vbios: None,
        driver: "1".into(),
        memory_bytes: 1,
        compute_units: 1,
        access: vec![Access { backend: Backend::Hip, runtime: String::new() }],
        obstacle: None,
    }
}

impl Coordinator {
    fn open(data: &TempDir) -> Self {
        let store = SledStore::open(data.path()).expect("open the store");
        let policy = Policy { required: vec![], freshness: Duration::MAX };
        let settings =
            Settings { catalogue: catalogue(), profiles: &[], lease: Duration::MAX, policy };
        let farm = Farm::restore(settings, store.load().expect("load"), Timestamp(1), 1 << 40);
        Self { store, farm }
    }

    fn step(&mut self, event: Event) -> Vec<Shard> {
        let effects = self.farm.step(Timestamp(2), event).expect("no refusal");
        self.store.commit(&self.farm.take_batch()).expect("commit");
        let shard = |(_, order)| if let Order::Assign(shard) = order { Some(shard) } else { None };
        effects.orders.into_iter().filter_map(shard).collect()
    }

    fn connect(&mut self, node: &str, running: Vec<ShardId>) -> Vec<Shard> {
        self.step(Event::Connected(Box::new(Hello {
            node: name(node),
            agent_version: String::new(),
            labels: Labels::new(),
            inventory: Inventory { devices: vec![gpu(node)], ..Inventory::default() },
            catalogue: catalogue(),
            transient: false,
            instance: 1,
            boot: "first".into(),
            spool: SpoolId(1),
            spool_head: 0,
            running,
        })))
    }

    fn submit(&mut self, key: &str) -> Vec<Shard> {
        let suites = vec!["sort".parse().expect("a pattern")];
        let selection = Selection { suites, no_triage: true, ..Selection::default() };
        let request = RunRequest { key: Some(key.into()), selection, ..RunRequest::default() };
        self.step(Event::Submit { request: Box::new(request), rerun: None, entropy: 1 })
    }

    /// Passes every case of the shard but `sort/500`.
    fn finish(&mut self, node: &str, shard: &Shard) {
        let result = |task: &Task| {
            let outcome =
                if task.case.as_str() == "sort/500" { Outcome::Fail } else { Outcome::Pass };
            let attempt = Attempt {
                run: shard.run,
                setup: Some(Setup::new(&gpu(node), shard.backend, "")),
                backend: Some(shard.backend),
                case: task.case.clone(),
                scope: shard.scope,
                case_version: 1,
                round: 1,
                number: 1,
                purpose: task.purpose,
                seed: Seed(u64::MAX),
                params: Params::default(),
                duration: Duration::from_micros(1500),
                observation: Observation::new(outcome, "x".repeat(400)),
                telemetry: None,
            };
            Record::Result(shard.id, Box::new(attempt))
        };
        let records =
            shard.tasks.iter().map(result).chain([Record::Ended(shard.id, ShardEnd::default())]);
        let spooled = records.zip(1..).map(|(record, sequence)| Spooled { sequence, record });
        self.step(Event::Delivered(name(node), spooled.collect()));
    }

    /// The results, and the number of queries that they took.
    fn results(&self, run: RunId, filter: &ResultFilter) -> (Vec<CaseResult>, usize) {
        let (mut results, mut cursor) = (Vec::new(), ResultId(0));
        for queries in 1.. {
            let page = self.store.results(run, filter, cursor).expect("query");
            results.extend(page.results);
            cursor = page.cursor;
            if page.is_last {
                return (results, queries);
            }
        }
        unreachable!()
    }
}

#[test]
fn a_run_goes_on_after_reopening_and_leaves_only_its_summary_and_results() {
    let data = TempDir::new().unwrap();
    let mut coordinator = Coordinator::open(&data);
    coordinator.connect("a", vec![]);
    let shard = coordinator.submit("key").remove(0);
    drop(coordinator);

    let mut coordinator = Coordinator::open(&data);
    assert_eq!(coordinator.connect("a", vec![shard.id]), []);
    coordinator.finish("a", &shard);
    let store = &coordinator.store;
    assert_eq!(store.run_with_key("key").unwrap(), Some(shard.run));
    assert_eq!(store.run(shard.run).unwrap().unwrap().verdict, Some(Verdict::Fail));
    let left = store.load().unwrap();
    assert!(left.summaries.is_empty() && left.targets.is_empty() && left.seats.is_empty());
    assert!(left.assignments.is_empty());
}

#[test]
fn results_come_in_bounded_pages_and_troubles_without_a_scan() {
    let data = TempDir::new().unwrap();
    let mut coordinator = Coordinator::open(&data);
    coordinator.connect("a", vec![]);
    let shard = coordinator.submit("key").remove(0);
    coordinator.finish("a", &shard);

    let (all, queries) = coordinator.results(shard.run, &ResultFilter::default());
    assert!(queries > 1);
    assert!(all.iter().map(|result| result.id.0).eq(1..=CASES as u64));
    assert_eq!(
        coordinator.results(shard.run, &ResultFilter::troubles()),
        (vec![all[500].clone()], 1)
    );
    assert_eq!(coordinator.store.result(all[77].id).unwrap().as_ref(), Some(&all[77]));
    assert_eq!(coordinator.store.result(ResultId(9999)).unwrap(), None);
    assert_eq!(coordinator.results(RunId(2), &ResultFilter::default()).0, []);
}

#[test]
fn nodes_and_runs_are_listed_in_order_from_a_cursor() {
    let data = TempDir::new().unwrap();
    let mut coordinator = Coordinator::open(&data);
    for node in ["n10", "n1", "n2"] {
        coordinator.connect(node, vec![]);
        coordinator.submit(node);
    }
    let nodes = coordinator.store.nodes(Some(&name("n1")), 1).unwrap();
    assert_eq!(nodes.iter().map(|node| node.record.name.as_str()).collect::<Vec<_>>(), ["n10"]);
    let runs = coordinator.store.runs(Some(RunId(3)), 10).unwrap();
    assert_eq!(runs.iter().map(|run| run.id.0).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_credential_is_replaced_by_key_and_the_audit_log_counts_on_after_reopening() {
    let data = TempDir::new().unwrap();
    let member = |since| {
        Credential::Member(Member {
            identity: Identity::agent(&name("a")),
            proof: Some(Proof::Key(Digest("00".into()))),
            since: Timestamp(since),
            expires: None,
            revoked: None,
        })
    };
    for time in 1..=4 {
        let Coordinator { store, mut farm } = Coordinator::open(&data);
        let deed = Deed::new("enrol", "agent a", "");
        farm.record(Timestamp(time), Actor::default(), deed, vec![member(time)]);
        store.commit(&farm.take_batch()).unwrap();
    }
    let store = Coordinator::open(&data).store;
    assert_eq!(store.load().unwrap().credentials, [member(4)]);
    let numbers = |before| Vec::from_iter(store.audit(before, 2).unwrap().iter().map(|e| e.number));
    assert_eq!([numbers(None), numbers(Some(3)), numbers(Some(1))], [&[4, 3][..], &[2, 1], &[]]);
}

#[test]
fn a_folder_in_use_is_refused() {
    let data = TempDir::new().unwrap();
    let _first = SledStore::open(data.path()).unwrap();
    assert!(matches!(SledStore::open(data.path()), Err(Error::InUse(_))));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let data = TempDir::new().unwrap();
    let store = data.path().join("store");
    fs::create_dir(&store).unwrap();
    fs::write(store.join("format"), "2\n").unwrap();
    assert!(matches!(SledStore::open(data.path()), Err(Error::Format { .. })));
    assert_eq!(fs::read_dir(store).unwrap().count(), 1);
}

//! The real scheduler, feeding a store.

use std::time::Duration;

use gpufarm_core::Policy;
use gpufarm_core::{Batch, Event, Farm, Settings};
use gpufarm_model::*;
use gpufarm_sim::FakeNode;
use gpufarm_store::{Location, Store};

pub const CASES: usize = 1200;

pub struct Coordinator {
    pub store: Store,
    pub farm: Farm,
    pub committed: Vec<Batch>,
}

fn catalogue() -> Catalogue {
    let name = |index| format!("sort/{index}").parse().expect("a case name");
    let spec = |index| CaseSpec::new(name(index), Scope::Device, Family::Conformance);
    Catalogue { cases: (0..CASES).map(spec).collect() }
}

pub fn name(text: &str) -> NodeName {
    text.parse().expect("a node name")
}

fn fake(node: &str) -> FakeNode {
    let gpu = gpufarm_sim::gpu(format!("GPU-{node}").parse().expect("a device id"));
    FakeNode::new(name(node), vec![gpu], Some(catalogue()))
}

impl Coordinator {
    pub fn open(location: &Location) -> Self {
        let store = crate::open(location);
        let policy = Policy {
            required: vec![],
            freshness: Duration::MAX,
            severities: Default::default(),
            wording: gpufarm_report::wording::ENGLISH,
        };
        let settings =
            Settings { catalogue: catalogue(), profiles: &[], lease: Duration::MAX, policy };
        let farm = Farm::restore(settings, store.load().expect("load"), Timestamp(1), 1 << 40);
        Self { store, farm, committed: Vec::new() }
    }

    pub fn step(&mut self, event: Event) -> Vec<Shard> {
        let effects = self.farm.step(Timestamp(2), event).expect("no refusal");
        self.store.commit(self.committed.push_mut(self.farm.take_batch())).expect("commit");
        let shard = |(_, order)| if let Order::Assign(shard) = order { Some(shard) } else { None };
        effects.orders.into_iter().filter_map(shard).collect()
    }

    pub fn connect(&mut self, node: &str, running: Vec<ShardId>) -> Vec<Shard> {
        let labels = [("rack\0".into(), "'); --\0".into())].into();
        self.step(Event::Connected(Box::new(Hello { labels, running, ..fake(node).hello() })))
    }

    pub fn submit(&mut self, key: &str) -> Vec<Shard> {
        let suites = vec!["sort".parse().expect("a pattern")];
        let selection = Selection { suites, no_triage: true, ..Selection::default() };
        let request = RunRequest { key: Some(key.into()), selection, ..RunRequest::default() };
        self.step(Event::Submit { request: Box::new(request), rerun: None, entropy: 1 })
    }

    /// Passes every case of the shard but `sort/900`.
    pub fn finish(&mut self, node: &str, shard: &Shard) {
        let fake = fake(node);
        let records = fake.run(shard, |task, device| {
            let outcome =
                if task.case.as_str() == "sort/900" { Outcome::Fail } else { Outcome::Pass };
            // With what neither SQL's text nor JSON can hold.
            let seen = Observation {
                metrics: [("rate\0".into(), f64::INFINITY), ("time".into(), 0.1 + 0.2)].into(),
                ..Observation::new(outcome, "é'\0".repeat(100))
            };
            let attempt = fake.attempt(shard, task, device, seen);
            Attempt { seed: Seed(u64::MAX), duration: Duration::from_micros(1500), ..attempt }
        });
        let numbered = records.into_iter().zip(shard.run.0 << 16..);
        let spooled = numbered.map(|(record, sequence)| Spooled { sequence, record });
        self.step(Event::Delivered(name(node), spooled.collect()));
    }

    /// The results, and the number of queries that they took.
    pub fn results(&self, run: RunId, filter: &ResultFilter) -> (Vec<CaseResult>, usize) {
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

/// Run 1 has failed on the nodes `a` and `b`, and run 2 has been given out to them.
pub fn busy_farm(location: &Location) -> (Coordinator, Vec<Shard>) {
    let mut coordinator = Coordinator::open(location);
    for node in ["a", "b"] {
        coordinator.connect(node, vec![]);
    }
    for (node, shard) in ["a", "b"].into_iter().zip(coordinator.submit("first")) {
        coordinator.finish(node, &shard);
    }
    coordinator.farm.record(
        Timestamp(3),
        Actor::default(),
        &Audited::Drain { node: "a".parse().unwrap(), reason: String::new() },
        vec![],
    );
    let shards = coordinator.submit("second");
    (coordinator, shards)
}

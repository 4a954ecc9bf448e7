//! A farm whose agents and store are played by the test.

use std::collections::BTreeMap;
use std::time::Duration;

pub use gpufarm_model::*;

use gpufarm_report::wording::ENGLISH;
use gpufarm_sim::FakeNode;
pub use gpufarm_sim::device_list as inventory;

use crate::verdict::health::{Detail, Judge};
use crate::verdict::qualify::Standard;
use crate::{Batch, Event, Farm, FleetSnapshot, Policy, Records, Rerun, RunPlan, Settings};

pub const LEASE: Duration = Duration::from_secs(15);
pub const DAY: Duration = Duration::from_secs(86_400);
const PROFILES: &[(&str, &str)] = &[
    ("quick", "[[cases]]\nmatch = ['sort', 'printf']"),
    (
        "floored",
        "[[cases]]\nmatch = 'memory'\n[[floors]]\nmodel = 'g1'\nmatch = 'memory'\nmetric = 'rate'\nleast = 90",
    ),
    (
        "narrow",
        "duration = '1h'\nlimits.corrected_errors = 500\n[[cases]]\nmatch = 'memory'\n[[floors]]\nmodel = 'g1'\nmatch = 'memory'\nmetric = 'rate'\nleast = 90",
    ),
    ("burn-pairs", "[[cases]]\nmatch = 'site/pair'\n[[cases]]\nmatch = 'memory'\nrepeat = true"),
    ("strict", "[[cases]]\nmatch = 'sort'\nrequired = true"),
    ("burn", "[[cases]]\nmatch = 'sort'\n[[cases]]\nmatch = 'memory'\nrepeat = true"),
];

pub fn catalogue() -> Catalogue {
    let spec = |name: &str| CaseSpec {
        name: name.parse().unwrap(),
        about: String::new(),
        version: 1,
        max_nodes: None,
        scope: if name.starts_with("printf") { Scope::Node } else { Scope::Device },
        family: if name.starts_with("memory") { Family::Hardware } else { Family::Conformance },
        estimate: Duration::from_secs(if name.starts_with("memory") { 400 } else { 1 }),
        params: Vec::from_iter(
            name.starts_with("memory").then(|| ParamSpec::new("steps", ParamKind::Count, "10", "")),
        ),
        metrics: Vec::from_iter(
            (name == "memory/a").then(|| MetricSpec::new("rate", "B/s", Better::Higher)),
        ),
    };
    let names = ["printf/all", "sort/a", "sort/b", "sort/c", "sort/d", "memory/a", "memory/b"];
    Catalogue { cases: names.map(spec).into() }
}

pub fn gpu(id: &str) -> Device {
    gpufarm_sim::gpu(id.parse().unwrap())
}

pub fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

/// The greeting of a node whose GPUs are called `NODE-0`, `NODE-1` and so on.
pub fn hello(node: &str, gpus: usize) -> Hello {
    let gpus = (0..gpus).map(|index| gpu(&format!("{node}-{index}"))).collect();
    FakeNode::new(name(node), gpus, Some(catalogue())).hello()
}

/// That of a node which also declares `site/pair`, `site/trio` and `site/all` for several nodes, and
/// `site/node` for one.
pub fn hello_with_site_tests(node: &str, gpus: usize) -> Hello {
    let mut catalogue = catalogue();
    for (case, scope, max_nodes) in [
        ("site/node", Scope::Node, None),
        ("site/pair", Scope::Pair, None),
        ("site/trio", Scope::Group, Some(3)),
        ("site/all", Scope::Group, None),
    ] {
        let spec = CaseSpec::new(case.parse().unwrap(), scope, Family::Hardware);
        catalogue.cases.push(CaseSpec { max_nodes, ..spec });
    }
    Hello { catalogue: Some(catalogue), ..hello(node, gpus) }
}

pub fn profile(name: &str) -> RunRequest {
    let profile = Some(ProfileSource::BuiltIn(name.into()));
    RunRequest {
        selection: Selection { profile, no_triage: true, ..Selection::default() },
        ..RunRequest::default()
    }
}

pub fn suite(pattern: &str) -> RunRequest {
    let suites = vec![pattern.parse().unwrap()];
    RunRequest {
        selection: Selection { suites, no_triage: true, ..Selection::default() },
        ..RunRequest::default()
    }
}

pub fn with_triage(mut request: RunRequest) -> RunRequest {
    request.selection.no_triage = false;
    request
}

pub fn named(list: &str, request: RunRequest) -> RunRequest {
    let nodes = NodeFilter::named(hostlist::expand(list).unwrap());
    RunRequest { nodes, ..request }
}

pub fn burn(seconds: u64) -> RunRequest {
    let mut request = profile("burn");
    request.selection.duration = Some(Duration::from_secs(seconds));
    request
}

pub fn once(request: RunRequest) -> RunRequest {
    RunRequest { coverage: Coverage::Once, ..request }
}

pub type Job = (NodeName, Shard);

pub struct Sim {
    pub farm: Farm,
    pub now: Timestamp,
    /// The shards that agents have been given and have not yet taken up.
    pub jobs: Vec<Job>,
    pub orders: Vec<(NodeName, Order)>,
    pub stopped: Vec<ShardId>,
    pub results: Vec<CaseResult>,
    pub sequence: u64,
    /// The figure that a device reports.
    pub rate: fn(&str, Purpose) -> f64,
    /// The nodes as the batches leave them, so a change that misses the store fails a test.
    pub stored: FleetSnapshot,
    pub batches: Vec<Batch>,
}

fn settings() -> Settings {
    let required = catalogue().cases.into_iter().filter(|case| case.family == Family::Conformance);
    let required = required.map(|case| case.name).collect();
    let policy = Policy {
        required,
        freshness: 7 * DAY,
        severities: Severities::default(),
        wording: ENGLISH,
    };
    Settings { catalogue: catalogue(), profiles: PROFILES, lease: LEASE, policy }
}

impl Sim {
    /// A farm of these nodes, each with so many GPUs.
    pub fn new(nodes: &[(&str, usize)]) -> Self {
        let now = Timestamp(1 << 40);
        let farm = Farm::restore(settings(), Records::default(), now, 1 << 50);
        let mut sim = Self {
            farm,
            now,
            jobs: vec![],
            orders: vec![],
            stopped: vec![],
            results: vec![],
            sequence: 0,
            rate: |_, _| 100.0,
            stored: FleetSnapshot::default(),
            batches: vec![],
        };
        nodes.iter().for_each(|&(node, gpus)| sim.connect(hello(node, gpus)));
        sim
    }

    pub fn try_step(&mut self, event: Event) -> Result<Option<RunId>, Refusal> {
        let effects = self.farm.step(self.now, event)?;
        let batch = self.farm.take_batch();
        self.results.extend(batch.results.clone());
        self.stored.apply(&batch.records);
        self.batches.push(batch);
        self.orders.extend(effects.orders.clone());
        for (node, order) in effects.orders {
            match order {
                Order::Assign(shard) => self.jobs.push((node, shard)),
                Order::Stop(shard) => self.stopped.push(shard),
                _ => {}
            }
        }
        if self.farm.has_nodes_to_dispatch() {
            self.try_step(Event::Tick)?;
        }
        Ok(effects.submitted)
    }

    pub fn step(&mut self, event: Event) {
        let listed = match &event {
            Event::Connected(hello) => Some((hello.node.clone(), hello.inventory.clone())),
            Event::Enumerated(node, inventory) => Some((node.clone(), inventory.clone())),
            _ => None,
        };
        self.try_step(event).unwrap();
        listed.into_iter().for_each(|(node, inventory)| self.sample(node, inventory));
    }

    /// Gives sound telemetry to each GPU that has none.
    fn sample(&mut self, node: NodeName, inventory: DeviceList) {
        let mut snapshot = self.stored.nodes[&node].record.snapshot.clone();
        let known = snapshot.boards.len();
        for device in inventory.devices {
            if snapshot.of(&device).is_none() {
                let pci = device.pci.unwrap_or("ffff:00:00.0".parse().unwrap());
                snapshot.boards.push(BoardReading {
                    uuid: Some(device.id.to_string()),
                    ..BoardReading::new(pci)
                });
            }
        }
        if snapshot.boards.len() > known {
            self.step(Event::Sampled(node, snapshot));
        }
    }

    pub fn connect(&mut self, hello: Hello) {
        self.step(Event::Connected(Box::new(hello)));
    }

    pub fn disconnect(&mut self, node: &str) {
        self.step(Event::Disconnected(name(node)));
    }

    pub fn try_submit(&mut self, request: RunRequest) -> Result<RunId, Refusal> {
        self.try_step(Event::Submit { request: Box::new(request), rerun: None, entropy: 7 })
            .map(Option::unwrap)
    }

    pub fn submit(&mut self, request: RunRequest) -> RunId {
        self.try_submit(request).unwrap()
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.step(Event::Tick);
    }

    /// Numbers records as a spool would.
    pub fn spool(&mut self, records: Vec<Record>) -> Vec<Spooled> {
        let number = |record| {
            self.sequence += 1;
            Spooled { sequence: self.sequence, record }
        };
        records.into_iter().map(number).collect()
    }

    pub fn deliver(&mut self, node: &NodeName, records: Vec<Record>) {
        let records = self.spool(records);
        self.step(Event::Delivered(node.clone(), records));
    }

    /// The first shard that this device was given.
    pub fn take(&mut self, device: &str) -> Job {
        let on_device = |(_, shard): &Job| shard.devices.iter().any(|id| id.as_str() == device);
        self.jobs.remove(self.jobs.iter().position(on_device).expect("a shard for the device"))
    }

    pub fn finish(&mut self, (node, shard): Job, judge: impl Fn(&str, &str) -> Outcome) {
        let mut records = records(&shard, judge);
        for record in &mut records {
            if let Record::Result(_, attempt) = record
                && let Some(setup) = &mut attempt.setup
            {
                let device = self.stored.nodes[&node].record.device(&setup.device).unwrap();
                *setup = Setup::new(device, shard.backend, "1");
                let rate = (self.rate)(device.id.as_str(), attempt.purpose);
                attempt.observation.metrics.insert("rate".into(), rate);
                attempt.observation.metrics.insert("bytes".into(), device.memory_bytes as f64);
            }
        }
        self.deliver(&node, records);
    }

    /// Runs every shard, and those that follow. `judge` is given the device and the case.
    pub fn drain(&mut self, judge: impl Fn(&str, &str) -> Outcome) {
        for _ in 0..10_000 {
            if self.jobs.is_empty() {
                return;
            }
            let job = self.jobs.remove(0);
            self.finish(job, &judge);
        }
        panic!("the work never ends");
    }

    pub fn run(
        &mut self,
        request: RunRequest,
        judge: impl Fn(&str, &str) -> Outcome,
    ) -> RunSummary {
        let run = self.submit(request);
        self.drain(judge);
        self.summary(run)
    }

    pub fn summary(&self, run: RunId) -> RunSummary {
        let summaries = self.batches.iter().flat_map(|batch| &batch.records.summaries);
        summaries.rev().find(|summary| summary.id == run).unwrap().clone()
    }

    pub fn plan(&self, run: RunId) -> RunPlan {
        let mut plans = self.batches.iter().flat_map(|batch| &batch.records.plans);
        plans.find(|plan| plan.id == run).unwrap().clone()
    }

    /// What a store would load.
    pub fn load(&self) -> Records {
        macro_rules! latest {
            ($field:ident, $key:expr) => {
                latest(self.batches.iter().flat_map(|batch| &batch.records.$field), $key)
            };
        }
        let mut records = Records {
            counters: latest!(counters, |_| ()).pop(),
            knowledge: latest!(knowledge, |_| ()).pop(),
            catalogues: latest!(catalogues, |record| record.0),
            nodes: latest!(nodes, |record| record.name.clone()),
            contacts: latest!(contacts, |record| record.0.clone()),
            evidence: latest!(evidence, |record| (record.0.clone(), record.1.clone())),
            summaries: latest!(summaries, |record| record.id),
            plans: latest!(plans, |record| record.id),
            candidates: latest!(candidates, |record| (record.0, record.1.clone())),
            targets: latest!(targets, |record| (record.0, record.1)),
            triage_jobs: latest!(triage_jobs, |record| (record.0, record.1)),
            boards: latest!(boards, |record| record.0.id.clone()),
            jobs: latest!(jobs, |record| record.id),
            credentials: latest!(credentials, |record| record.key()),
        };
        records.summaries.retain(|summary| !summary.state.has_ended());
        records.jobs.retain(|a| !self.batches.iter().any(|b| b.ended_jobs.contains(&a.id)));
        records
    }

    /// Starts the farm again from what was stored. Every agent is then disconnected.
    pub fn restart(&mut self) {
        self.farm = Farm::restore(settings(), self.load(), self.now, 0);
    }

    fn judged<T>(&self, ask: impl FnOnce(&Judge<'_>) -> T) -> T {
        ask(&Judge::new(&settings().policy, &self.stored.knowledge, self.now))
    }

    pub fn health(&self, node: &str) -> NodeHealth {
        self.judged(|judge| judge.node(&self.stored.nodes[&name(node)], true, Detail::Full))
    }

    /// Each device's state, with the codes of its reasons.
    pub fn states(&self, node: &str) -> Vec<String> {
        let describe = |device: DeviceHealth| {
            let codes = device.reasons.iter().map(|reason| format!(" {}", reason.code));
            format!("{}{}", device.state, codes.collect::<String>())
        };
        self.health(node).devices.into_iter().map(describe).collect()
    }

    pub fn qualify(&self, selection: Selection, since: Option<Timestamp>) -> Qualification {
        let request = QualifyRequest { selection, since, nodes: NodeFilter::default() };
        let devices = self.stored.nodes.values().flat_map(|node| node.record.devices());
        let models = devices.map(|device| device.model.clone()).collect();
        let mut catalogue = catalogue();
        self.load().catalogues.iter().for_each(|(_, of_agents)| catalogue.absorb(of_agents));
        let standard = Standard::new(
            &request,
            PROFILES,
            &catalogue,
            &models,
            &self.stored.knowledge,
            self.now,
        )
        .unwrap();
        let nodes = self.stored.nodes.values().cloned();
        let nodes: Vec<_> = nodes.filter(|node| node.record.is_expected()).collect();
        self.judged(|judge| standard.apply(judge, &nodes))
    }

    pub fn try_decide(
        &mut self,
        act: AdminAction,
        subject: &str,
        terms: Option<WaiverTerms>,
    ) -> Result<(), Refusal> {
        let decision = Decision { act, subject: subject.into(), reason: "because".into(), terms };
        self.try_step(Event::Decide(decision)).map(drop)
    }

    pub fn decide(&mut self, act: AdminAction, subject: &str) {
        self.try_decide(act, subject, None).unwrap();
    }

    pub fn declare(&mut self, nodes: &str, expectation: ExpectedNode) {
        let rows = vec![Declaration {
            nodes: hostlist::expand(nodes).unwrap(),
            expectation,
            blank: vec![],
        }];
        self.step(Event::Declare { rows, replace: false });
    }

    /// Submits a rerun of an earlier run, as the server would.
    pub fn rerun(&mut self, earlier: RunId) -> Result<RunId, Refusal> {
        let summary = self.summary(earlier);
        let mut rerun = Rerun::new(&summary);
        let is_problem = |result: &&CaseResult| {
            result.attempt.run == earlier && ResultFilter::problems().admits(result)
        };
        self.results.iter().filter(is_problem).for_each(|result| rerun.add(result));
        let mut request = RunRequest::default();
        rerun.complete(&mut request, &summary, self.plan(earlier))?;
        let event =
            Event::Submit { request: Box::new(request), rerun: Some(Box::new(rerun)), entropy: 0 };
        self.try_step(event).map(Option::unwrap)
    }

    /// The kinds of the events in a board's history, each with its node.
    pub fn history(&self, device: &str) -> Vec<String> {
        let events = self
            .batches
            .iter()
            .flat_map(|batch| &batch.events)
            .filter(|(id, ..)| id.to_string() == device);
        events.map(|(.., event)| format!("{} {}", event.node, event.kind)).collect()
    }

    /// The messages of the results with this outcome.
    pub fn messages(&self, outcome: Outcome) -> Vec<&str> {
        let observations = self.results.iter().map(|result| &result.attempt.observation);
        observations.filter(|seen| seen.outcome == outcome).map(|seen| &*seen.message).collect()
    }
}

fn latest<'a, T: Clone + 'a, K: Ord>(all: impl Iterator<Item = &'a T>, key: fn(&T) -> K) -> Vec<T> {
    let by_key: BTreeMap<K, T> = all.map(|record| (key(record), record.clone())).collect();
    by_key.into_values().collect()
}

pub fn all_pass(_: &str, _: &str) -> Outcome {
    Outcome::Pass
}

/// One outcome for one case on one device, and passes elsewhere.
pub fn only(device: &str, case: &str, outcome: Outcome) -> impl Fn(&str, &str) -> Outcome {
    move |d, c| if (d, c) == (device, case) { outcome } else { Outcome::Pass }
}

/// What an agent spools for a whole shard, which takes 100 s.
pub fn records(shard: &Shard, judge: impl Fn(&str, &str) -> Outcome) -> Vec<Record> {
    let node = FakeNode::from(hello_with_site_tests("any", 0));
    node.run(shard, |task, device| {
        let seen = observation(judge(device.id.as_str(), task.case.as_str()), task);
        Attempt { duration: Duration::from_secs(1), ..node.attempt(shard, task, device, seen) }
    })
}

pub fn observation(outcome: Outcome, task: &Task) -> Observation {
    let cause = match task.case.suite() {
        "site" => Some(Cause::SiteTest),
        "host" => Some(Cause::HostMemory),
        _ => None,
    };
    let cause = cause.filter(|_| outcome == Outcome::Fail);
    Observation { cause, ..Observation::new(outcome, "") }
}

pub fn refusal(refusal: &Refusal) -> String {
    gpufarm_report::wording::refusal(refusal)
}

/// A run's counts, as in `pass 4, fail 1`.
pub fn counts(summary: &RunSummary) -> String {
    let counts: Vec<_> =
        summary.counts.iter().map(|(outcome, n)| format!("{outcome} {n}")).collect();
    counts.join(", ")
}

pub fn cases(shard: &Shard) -> String {
    shard.tasks.iter().map(|task| task.case.as_str()).collect::<Vec<_>>().join(" ")
}

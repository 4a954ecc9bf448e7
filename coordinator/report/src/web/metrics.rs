//! Prometheus's metrics. A node has thirteen series at most, however many parts it has, and one for
//! each kind of finding.

use std::collections::BTreeMap;
use std::time::Duration;

use gpufarm_model::{
    CaseResult, FindingCode, Health, NodeHealth, Outcome, PortHealth, RunState, RunSummary,
    StrEnum, Timestamp,
};
use prometheus::core::Collector;
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, TextEncoder};

use super::fleet::Member;
use crate::text::safe;

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What the coordinator has committed since it began to lead. Clones share their counts.
#[derive(Clone)]
pub struct Commits {
    results: IntCounterVec,
    seconds: Histogram,
}

impl Default for Commits {
    fn default() -> Self {
        let help = "Results stored since this coordinator began to lead.";
        let results = IntCounterVec::new(Opts::new("gpufarm_results_total", help), &["outcome"]);
        let help = "The time to write and sync a batch.";
        let seconds = HistogramOpts::new("gpufarm_commit_duration_seconds", help)
            .buckets(vec![0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0]);
        let results = results.expect("the names are valid");
        // An outcome that has not occurred is a zero, and no gap.
        Outcome::ALL
            .iter()
            .for_each(|outcome| results.with_label_values(&[outcome.word()]).reset());
        Self { results, seconds: Histogram::with_opts(seconds).expect("the bounds ascend") }
    }
}

impl Commits {
    pub fn count(&self, results: &[CaseResult], took: Duration) {
        self.seconds.observe(took.as_secs_f64());
        for &outcome in Outcome::ALL {
            let count = results.iter().filter(|it| it.attempt.outcome() == outcome).count();
            self.results.with_label_values(&[outcome.word()]).inc_by(count as u64);
        }
    }
}

fn sample<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>, value: u64) -> Metric {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let mut gauge = Gauge::default();
    gauge.set_value(value as f64);
    let mut metric = Metric::from_gauge(gauge);
    metric.set_label(labels.into_iter().map(pair).collect());
    metric
}

/// One sample for each of `words`.
fn each<W: StrEnum>(label: &str, words: &[W], count: impl Fn(W) -> usize) -> Vec<Metric> {
    words.iter().map(|&word| sample([(label, word.word())], count(word) as u64)).collect()
}

/// Each family is encoded at once, so that a scrape holds only one.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn add(&mut self, mut families: Vec<MetricFamily>) {
        families.retain(|family| !family.get_metric().is_empty());
        let encoded = TextEncoder.encode_utf8(&families, &mut self.0);
        encoded.expect("each family has a name and a sample");
    }

    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(format!("gpufarm_{name}"));
        family.set_help(help.into());
        family.set_field_type(MetricType::GAUGE);
        family.set_metric(samples.into_iter().collect());
        self.add(vec![family]);
    }

    fn of_coordinator(leads: bool) -> Self {
        let (mut out, version) = (Self::default(), ("version", env!("CARGO_PKG_VERSION")));
        out.gauge("build_info", "The coordinator's version.", [sample([version], 1)]);
        let help = "Whether this coordinator leads. A standby has no other metric.";
        out.gauge("leader", help, [sample([], leads.into())]);
        out
    }
}

pub fn of_standby() -> String {
    Exposition::of_coordinator(false).0
}

pub fn of_leader(
    fleet: &[Member],
    active: &[RunSummary],
    commits: &Commits,
    queue_depth: usize,
    now: Timestamp,
) -> String {
    let mut out = Exposition::of_coordinator(true);
    nodes(&mut out, fleet, now);
    findings_and_labels(&mut out, fleet);
    totals(&mut out, fleet);
    let count = |state| active.iter().filter(|run| run.state == state).count();
    let runs = each("state", &[RunState::Queued, RunState::Running], count);
    out.gauge("runs", "Runs that have not ended.", runs);
    let help = "Messages that wait for the scheduler. At 256, agents wait too.";
    out.gauge("queue_depth", help, [sample([], queue_depth as u64)]);
    out.add(commits.results.collect());
    out.add(commits.seconds.collect());
    out.0
}

fn node_label(node: &NodeHealth) -> (&str, &str) {
    ("node", node.name.as_str())
}

fn nodes(out: &mut Exposition, fleet: &[Member], now: Timestamp) {
    let states = fleet.iter().flat_map(|(node, _)| {
        Health::ALL.iter().map(move |&state| {
            sample([node_label(node), ("state", state.word())], (node.state == state).into())
        })
    });
    out.gauge(
        "node_state",
        "1 for the node's state of health, and 0 for the three others.",
        states,
    );

    let mut per_node = |name, help, value: &dyn Fn(&Member) -> Option<u64>| {
        let samples = fleet.iter().filter_map(|it| Some(sample([node_label(&it.0)], value(it)?)));
        out.gauge(name, help, samples);
    };
    let age = |then: Option<Timestamp>| Some(now.since(then?).as_secs());
    let ports = |node: &NodeHealth, counts: fn(&&PortHealth) -> bool| {
        (!node.ports.is_empty()).then(|| node.ports.iter().filter(counts).count() as u64)
    };
    let help = "Whether the node's agent is connected.";
    per_node("node_connected", help, &|(node, _)| Some(node.connected.into()));
    let help = "Whether an operator has put the node on hold.";
    per_node("node_held", help, &|(node, _)| Some(node.hold.is_some().into()));
    let help = "The boards that the inventory gives the node, or that it has had.";
    per_node("node_gpus_expected", help, &|(_, gpus)| Some(gpus.expected as u64));
    let help = "The boards that the node's agent last listed.";
    per_node("node_gpus_seen", help, &|(_, gpus)| Some(gpus.seen as u64));
    let help = "The network ports that are up, or should be.";
    per_node("node_ports_expected", help, &|(node, _)| ports(node, |it| it.is_used));
    let help = "The network ports that are up.";
    per_node("node_ports_up", help, &|(node, _)| ports(node, |it| it.port.is_active()));
    let help = "The longest that a device of the node has gone without a pass.";
    per_node("node_last_pass_age_seconds", help, &|(_, gpus)| age(gpus.last_pass));
    let help = "The time since the node was last connected.";
    per_node("node_last_contact_age_seconds", help, &|(node, _)| age(node.last_seen));
}

/// Each code among the node's reasons and notices, with the worst state that it has.
fn codes(node: &NodeHealth) -> BTreeMap<FindingCode, Health> {
    let reasons = node.reasons().into_iter().map(|(_, finding)| finding);
    reasons.chain(&node.notices).rev().map(|finding| (finding.code, finding.state)).collect()
}

fn findings_and_labels(out: &mut Exposition, fleet: &[Member]) {
    let nodes = || fleet.iter().map(|(node, _)| node);
    let findings = nodes().flat_map(|node| {
        let reasons = codes(node).into_iter().filter(|&(_, state)| state > Health::Healthy);
        reasons.map(|(code, state)| {
            sample([node_label(node), ("code", code.word()), ("state", state.word())], 1)
        })
    });
    out.gauge("node_finding", "1 for each code among the reasons for the node's state.", findings);

    let services = nodes().filter_map(|node| {
        Some(sample([node_label(node), ("state", node.service.as_ref()?.state.word())], 1))
    });
    let help = "1 if the node is drained or should be: drained, awaits_pass, drain_withheld or drain_failed.";
    out.gauge("node_service", help, services);

    let labels = nodes().map(|node| {
        let name =
            |key: &str| format!("label_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let own = BTreeMap::from_iter(node.labels.iter().map(|(key, it)| (name(key), safe(it))));
        let own = own.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        sample([node_label(node)].into_iter().chain(own), 1)
    });
    let help = "Always 1. Each of the node's labels is a label_KEY, to join other series with.";
    out.gauge("node_labels", help, labels);
}

fn totals(out: &mut Exposition, fleet: &[Member]) {
    let nodes = || fleet.iter().map(|(node, _)| node);
    let mut by_state = |name, help, states: Vec<Health>| {
        let count = |state| states.iter().filter(|&&it| it == state).count();
        out.gauge(name, help, each("state", Health::ALL, count));
    };
    by_state("nodes", "Nodes by state of health.", nodes().map(|it| it.state).collect());
    let devices = nodes().flat_map(|node| &node.devices);
    by_state("devices", "Devices by state of health.", devices.map(|it| it.state).collect());
    let ports = nodes().flat_map(|node| &node.ports).filter(|it| it.is_used).map(|it| it.state);
    by_state("ports", "Network ports in use, by state of health.", ports.collect());

    let found: Vec<_> = nodes().flat_map(|node| codes(node).into_keys()).collect();
    let counts =
        each("code", FindingCode::ALL, |code| found.iter().filter(|&&c| c == code).count());
    out.gauge("nodes_with_finding", "Nodes that have a finding of each code.", counts);
}

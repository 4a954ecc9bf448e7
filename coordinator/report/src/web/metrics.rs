//! Prometheus's text format. A node has thirteen series at most, however many parts it has, and one
//! for each kind of finding.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::Duration;

use gpufarm_model::{
    Counts, FindingCode, Health, NodeHealth, Outcome, PortHealth, RunState, RunSummary, StrEnum,
    Timestamp,
};

use super::fleet::Member;
use crate::text::safe;

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What the coordinator has done since it began to lead, and has yet to do.
#[derive(Debug)]
pub struct CoordinatorStats {
    pub results: Counts,
    pub queue_depth: usize,
    pub commits: u64,
    pub commit_time: Duration,
    /// How many commits took no longer than each number of seconds.
    pub commits_within: Vec<(f64, u64)>,
}

#[derive(Default)]
struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        // Writing to memory cannot fail.
        _ = writeln!(self.text, "# HELP gpufarm_{name} {help}\n# TYPE gpufarm_{name} {kind}");
        self
    }

    fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "gauge", help)
    }

    /// `rest` is what follows the family's name: a suffix, labels, or both.
    fn sample(&mut self, rest: impl Display, value: impl Display) {
        _ = writeln!(self.text, "gpufarm_{}{rest} {value}", self.family);
    }

    fn each<W: StrEnum, V: Display>(&mut self, label: &str, words: &[W], value: impl Fn(W) -> V) {
        for &word in words {
            self.sample(format_args!("{{{label}=\"{}\"}}", word.word()), value(word));
        }
    }

    fn per_node<V: Display>(&mut self, fleet: &[Member], value: impl Fn(&Member) -> Option<V>) {
        for member in fleet {
            if let Some(value) = value(member) {
                self.sample(format_args!("{{node=\"{}\"}}", member.0.name), value);
            }
        }
    }

    fn of_coordinator(leads: bool) -> Self {
        let mut out = Self::default();
        out.gauge("build_info", "The coordinator's version.")
            .sample(concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1);
        out.gauge("leader", "Whether this coordinator leads. A standby has no other metric.")
            .sample("", u8::from(leads));
        out
    }
}

pub fn of_standby() -> String {
    Exposition::of_coordinator(false).text
}

pub fn of_leader(
    fleet: &[Member],
    active: &[RunSummary],
    load: &CoordinatorStats,
    now: Timestamp,
) -> String {
    let mut out = Exposition::of_coordinator(true);
    nodes(&mut out, fleet, now);
    findings_and_labels(&mut out, fleet);
    totals(&mut out, fleet);
    out.gauge("runs", "Runs that have not ended.").each(
        "state",
        &[RunState::Queued, RunState::Running],
        |state| active.iter().filter(|run| run.state == state).count(),
    );
    out.family("results_total", "counter", "Results stored since this coordinator began to lead.")
        .each("outcome", Outcome::ALL, |outcome| load.results[outcome]);
    out.gauge("queue_depth", "Messages that wait for the scheduler. At 256, agents wait too.")
        .sample("", load.queue_depth);
    out.family("commit_duration_seconds", "histogram", "The time to write and sync a batch.");
    for (bound, count) in &load.commits_within {
        out.sample(format_args!("_bucket{{le=\"{bound}\"}}"), count);
    }
    out.sample("_bucket{le=\"+Inf\"}", load.commits);
    out.sample("_sum", load.commit_time.as_secs_f64());
    out.sample("_count", load.commits);
    out.text
}

fn nodes(out: &mut Exposition, fleet: &[Member], now: Timestamp) {
    out.gauge("node_state", "1 for the node's state of health, and 0 for the three others.");
    for (node, _) in fleet {
        for state in Health::ALL {
            let labels = format_args!("{{node=\"{}\",state=\"{state}\"}}", node.name);
            out.sample(labels, u8::from(node.state == *state));
        }
    }
    let age = |then: Option<Timestamp>| Some(now.since(then?).as_secs());
    out.gauge("node_connected", "Whether the node's agent is connected.")
        .per_node(fleet, |(node, _)| Some(u8::from(node.connected)));
    out.gauge("node_held", "Whether an operator has put the node on hold.")
        .per_node(fleet, |(node, _)| Some(u8::from(node.hold.is_some())));
    out.gauge(
        "node_gpus_expected",
        "The boards that the inventory gives the node, or that it has had.",
    )
    .per_node(fleet, |(_, gpu_counts)| Some(gpu_counts.expected));
    out.gauge("node_gpus_seen", "The boards that the node's agent last listed.")
        .per_node(fleet, |(_, gpu_counts)| Some(gpu_counts.seen));
    let ports = |node: &NodeHealth, counts: fn(&&PortHealth) -> bool| {
        (!node.ports.is_empty()).then(|| node.ports.iter().filter(counts).count())
    };
    out.gauge("node_ports_expected", "The network ports that are up, or should be.")
        .per_node(fleet, |(node, _)| ports(node, |it| it.is_used));
    out.gauge("node_ports_up", "The network ports that are up.")
        .per_node(fleet, |(node, _)| ports(node, |it| it.port.is_active()));
    out.gauge(
        "node_last_pass_age_seconds",
        "The longest that a device of the node has gone without a pass.",
    )
    .per_node(fleet, |(_, gpu_counts)| age(gpu_counts.last_pass));
    out.gauge("node_last_contact_age_seconds", "The time since the node was last connected.")
        .per_node(fleet, |(node, _)| age(node.last_seen));
}

/// Each code among the node's reasons and notices, with the worst state that it has.
fn codes(node: &NodeHealth) -> BTreeMap<FindingCode, Health> {
    let reasons = node.reasons().into_iter().map(|(_, finding)| finding);
    reasons.chain(&node.notices).rev().map(|finding| (finding.code, finding.state)).collect()
}

fn findings_and_labels(out: &mut Exposition, fleet: &[Member]) {
    out.gauge("node_finding", "1 for each code among the reasons for the node's state.");
    for (node, _) in fleet {
        for (code, state) in codes(node).into_iter().filter(|&(_, state)| state > Health::Healthy) {
            out.sample(
                format_args!("{{node=\"{}\",code=\"{code}\",state=\"{state}\"}}", node.name),
                1,
            );
        }
    }
    out.gauge("node_service", "1 if the node is drained or should be: drained, awaits_pass, drain_withheld or drain_failed.");
    for (node, service) in fleet.iter().filter_map(|(node, _)| Some((node, node.service.as_ref()?)))
    {
        out.sample(format_args!("{{node=\"{}\",state=\"{}\"}}", node.name, service.state), 1);
    }
    out.gauge(
        "node_labels",
        "Always 1. Each of the node's labels is a label_KEY, to join other series with.",
    );
    for (node, _) in fleet {
        let name = |key: &String| key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let labels = BTreeMap::from_iter(node.labels.iter().map(|(key, value)| (name(key), value)));
        let pair = |(key, value): (String, &String)| {
            format!(",label_{key}=\"{}\"", safe(value).replace('\\', r"\\").replace('"', "\\\""))
        };
        out.sample(
            format_args!(
                "{{node=\"{}\"{}}}",
                node.name,
                String::from_iter(labels.into_iter().map(pair))
            ),
            1,
        );
    }
}

fn totals(out: &mut Exposition, fleet: &[Member]) {
    let nodes = || fleet.iter().map(|(node, _)| node);
    out.gauge("nodes", "Nodes by state of health.")
        .each("state", Health::ALL, |state| nodes().filter(|node| node.state == state).count());
    out.gauge("devices", "Devices by state of health.").each("state", Health::ALL, |state| {
        nodes().flat_map(|node| &node.devices).filter(|device| device.state == state).count()
    });
    out.gauge("ports", "Network ports in use, by state of health.").each(
        "state",
        Health::ALL,
        |state| {
            nodes()
                .flat_map(|node| &node.ports)
                .filter(|it| it.is_used && it.state == state)
                .count()
        },
    );
    let found: Vec<_> = nodes().flat_map(|node| codes(node).into_keys()).collect();
    out.gauge("nodes_with_finding", "Nodes that have a finding of each code.").each(
        "code",
        FindingCode::ALL,
        |code| found.iter().filter(|&&c| c == code).count(),
    );
}

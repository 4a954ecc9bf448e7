//! Health: of one node in full, and of a fleet by cause.

mod json;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::text::counted;
use gpufarm_model::{
    BoardReading, DeviceHealth, DeviceKind, Finding, FindingCode, Gauge, Health, MetricValue,
    NodeHealth, NodeName, Outcome, Remedy, Service, ServiceState, SuiteStatus, Timestamp,
    format_duration, format_number, hostlist,
};

pub use self::json::json;
pub(crate) use self::json::{device_json, node as node_json};
use crate::nodes::EMPTY_FARM;
use crate::parts::{host_table, port_health_table};
use crate::text::{
    Painted, Table, ago, bold, dim, labels, model, or_dash, quoted, safe, say, short,
};

/// The state, why, and what to do come first. The rest is a few tables: of the devices, the
/// ports and the host.
pub fn node(node: &NodeHealth, now: Timestamp) -> String {
    let mut text = String::new();
    let link = link(node, now);
    say!(
        text,
        "{}: {}  {}",
        bold(&node.name),
        node.state.painted(),
        dim(format!("{link}  {}", labels(&node.labels)).trim())
    );
    node.hold
        .iter()
        .for_each(|hold| say!(text, "  on hold since {}  {}", hold.since, safe(&hold.reason)));
    service(node).iter().for_each(|line| say!(text, "  {line}"));
    text += &reasons(node);
    for notice in &node.notices {
        say!(text, "  notice: {} {}", tag(notice), safe(&notice.message));
        say!(text, "    -> {}", safe(&notice.action));
    }
    let host = node.host.as_ref().map(|host| host_table(node.product.as_deref(), host));
    let of_devices = [identity(node), suites(node, now), figures(node), telemetry(node)];
    for table in of_devices.into_iter().chain([port_health_table(&node.ports), host]).flatten() {
        say!(text);
        text += &table.indented(2);
    }
    let unread = node
        .devices
        .iter()
        .filter(|d| d.device.kind == DeviceKind::Gpu && d.reading.is_none())
        .count();
    if unread > 0 {
        say!(
            text,
            "\n  No telemetry for {}: ECC errors, heat and links go unseen.",
            counted(unread, "GPU")
        );
    }
    text
}

/// Where the node stands with the site's scheduler, unless it is simply in service.
pub(crate) fn service(node: &NodeHealth) -> Option<String> {
    let Service { state, profile } = node.service.as_ref()?;
    Some(match state {
        ServiceState::Drained => "drained".into(),
        ServiceState::AwaitsPass => {
            format!("drained until it passes {}", safe(profile.as_deref().unwrap_or_default()))
        }
        ServiceState::DrainWithheld => {
            "still in service, since max_drained_share lets no more nodes be drained".into()
        }
        ServiceState::DrainFailed => {
            "still in service, since the drain command failed, as the coordinator's log says".into()
        }
    })
}

/// The nodes of each standing with the scheduler.
pub(crate) fn services<'a>(
    nodes: impl Iterator<Item = &'a NodeHealth>,
) -> BTreeMap<String, Vec<&'a NodeName>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        service(node).into_iter().for_each(|line| all.entry(line).or_default().push(&node.name));
    }
    all
}

/// A finding's code, with what triage made of it.
pub(crate) fn tag(finding: &Finding) -> String {
    let class = finding.triage.filter(|_| finding.code != FindingCode::SoftwareFault);
    dim(format!(
        "[{}{}]",
        finding.code,
        class.map(|class| format!(", {class}")).unwrap_or_default()
    ))
}

/// The nodes that have findings of one kind.
pub(crate) struct Cause<'a> {
    /// That of the first node.
    pub finding: &'a Finding,
    first: &'a NodeName,
    pub nodes: BTreeSet<&'a NodeName>,
    has_one_message: bool,
}

impl<'a> Cause<'a> {
    pub fn all(
        findings: impl Iterator<Item = (&'a NodeName, &'a Finding)>,
    ) -> impl Iterator<Item = Self> {
        let mut causes = BTreeMap::new();
        for (first, finding) in findings {
            let new = Self { finding, first, nodes: BTreeSet::new(), has_one_message: true };
            let cause = causes.entry((finding.code, finding.triage)).or_insert(new);
            cause.nodes.insert(first);
            cause.has_one_message &= cause.finding.message == finding.message;
        }
        causes.into_values()
    }

    pub fn message(&self) -> String {
        let message = safe(&self.finding.message);
        match self.has_one_message || self.nodes.len() == 1 {
            true => message,
            false => format!("{message} (on {}; the others are similar)", self.first),
        }
    }
}

/// Findings, each with its node, grouped by cause.
pub(crate) fn causes<'a>(findings: impl Iterator<Item = (&'a NodeName, &'a Finding)>) -> String {
    let mut text = String::new();
    for cause in Cause::all(findings) {
        let (finding, all) = (cause.finding, hostlist::fold(cause.nodes.iter().copied()));
        say!(text, "  {} {all}: {}", tag(finding), cause.message());
        let [first, all] =
            [cause.first.to_string(), quoted(&all)].map(|it| format!("--nodes {it}"));
        say!(text, "    -> {}", safe(&finding.action.replace(&first, &all)));
    }
    text
}

/// The notices of several nodes under a heading, grouped by cause. Empty if there are none.
pub(crate) fn notices<'a>(nodes: impl Iterator<Item = (&'a NodeName, &'a Vec<Finding>)>) -> String {
    let all = causes(nodes.flat_map(|(name, own)| own.iter().map(move |notice| (name, notice))));
    if all.is_empty() { all } else { format!("\nnotices, which change no verdict:\n{all}") }
}

/// The same for `farmctl run`, whose coordinator is gone by the time that the advice is read.
pub fn local(mut health: NodeHealth, now: Timestamp) -> String {
    for finding in
        health.findings.iter_mut().chain(health.devices.iter_mut().flat_map(|d| &mut d.reasons))
    {
        finding.result = None;
        if finding.remedy == Remedy::Test {
            finding.action = "run `farmctl run` with the quick profile".into();
        }
    }
    node(&health, now)
}

/// Each reason, worst first, with the devices that it is about in words. Devices that have the same
/// reason share it.
pub(crate) fn merged_reasons(node: &NodeHealth) -> Vec<(Option<String>, &Finding)> {
    let mut merged: Vec<(Vec<&str>, &Finding)> = Vec::new();
    for (device, finding) in node.reasons() {
        let device = device.map(|device| short(&device.id));
        match merged.iter_mut().find(|(_, known)| *known == finding) {
            Some((devices, _)) => devices.extend(device),
            None => merged.push((device.into_iter().collect(), finding)),
        }
    }
    let subject = |devices: Vec<&str>| match devices.len() {
        0 => None,
        several if several > 1 && several == node.devices.len() => {
            Some(format!("all {several} devices"))
        }
        _ => Some(devices.join(", ")),
    };
    merged.into_iter().map(|(devices, finding)| (subject(devices), finding)).collect()
}

fn reasons(node: &NodeHealth) -> String {
    let mut text = String::new();
    for (subject, finding) in merged_reasons(node) {
        let subject = subject.map(|devices| devices + ": ").unwrap_or_default();
        say!(text, "  {} {subject}{}", tag(finding), safe(&finding.message));
        let replay = finding.result.map(|id| format!(" (`farmctl replay {id}` repeats the case)"));
        say!(text, "    -> {}{}", safe(&finding.action), replay.unwrap_or_default());
    }
    text
}

fn identity(node: &NodeHealth) -> Option<Table> {
    let mut table = Table::new(&["DEVICE", "STATE", "MODEL", "PCI", "SERIAL", "DRIVER", "VBIOS"]);
    for DeviceHealth { device, state, .. } in &node.devices {
        table.row([
            short(&device.id).into(),
            state.painted(),
            model(device.kind, &device.model),
            or_dash(device.pci),
            or_dash(device.serial.as_ref()),
            safe(&device.driver),
            or_dash(device.vbios.as_ref()),
        ]);
    }
    (!node.devices.is_empty()).then_some(table)
}

/// The suites that test the runtime more than the board.
pub const CONFORMANCE_SUITES: [&str; 5] = ["hostcall", "nonuniform", "printf", "rng", "sort"];

/// A node's suites, as the columns of a table.
pub(crate) struct SuiteColumns<'a> {
    pub names: BTreeSet<&'a str>,
    /// The conformance suites share one column, since none of them has a problem.
    is_folded: bool,
}

impl<'a> SuiteColumns<'a> {
    pub fn of(node: &'a NodeHealth) -> Self {
        let all = || node.devices.iter().flat_map(|it| &it.suites);
        let is_folded =
            !all().any(|it| it.outcome.is_problem() && CONFORMANCE_SUITES.contains(&&*it.suite));
        Self { names: all().map(|it| Self::name(it, is_folded)).collect(), is_folded }
    }

    fn name(status: &SuiteStatus, is_folded: bool) -> &str {
        if is_folded && CONFORMANCE_SUITES.contains(&&*status.suite) {
            "conformance"
        } else {
            &status.suite
        }
    }

    /// A folded column shows its oldest pass.
    pub fn cell<'d>(&self, device: &'d DeviceHealth, name: &str) -> Option<&'d SuiteStatus> {
        let own = device.suites.iter().filter(|it| Self::name(it, self.is_folded) == name);
        own.min_by_key(|it| (it.outcome != Outcome::Pass, it.at))
    }
}

fn suites(node: &NodeHealth, now: Timestamp) -> Option<Table> {
    let columns = SuiteColumns::of(node);
    let header = ["outcome, age"].into_iter().chain(columns.names.iter().copied());
    let header: Vec<_> = header.map(str::to_uppercase).collect();
    let mut table = Table::new(&header.iter().map(String::as_str).collect::<Vec<_>>());
    for health in &node.devices {
        let cell = |name: &&str| {
            columns.cell(health, name).map_or("-".into(), |status| {
                let age = ago(status.at, now);
                format!(
                    "{} {}",
                    status.outcome.painted(),
                    age.split(' ').next().unwrap_or_default()
                )
            })
        };
        table.row([
            short(&health.device.id).into(),
            Vec::from_iter(columns.names.iter().map(cell)).join("\t"),
        ]);
    }
    (!columns.names.is_empty()).then_some(table)
}

/// For each suite, the figure in which the device is farthest behind its peers.
fn figures(node: &NodeHealth) -> Option<Table> {
    let names: BTreeSet<_> =
        node.devices.iter().flat_map(|d| &d.figures).map(|f| f.case.suite()).collect();
    let header: Vec<_> =
        ["device"].into_iter().chain(names.iter().copied()).map(str::to_uppercase).collect();
    let mut table =
        Table::new(&header.iter().map(String::as_str).chain(["UNDER LOAD"]).collect::<Vec<_>>());
    for health in &node.devices {
        let cell = |name: &&str| {
            let rank = |figure: &&MetricValue| figure.relative.unwrap_or(f64::INFINITY);
            let own = health.figures.iter().filter(|figure| figure.case.suite() == *name);
            match own.min_by(|a, b| rank(a).total_cmp(&rank(b))) {
                None => "-".into(),
                Some(MetricValue { relative: None, .. }) => "no baseline".into(),
                Some(MetricValue { relative: Some(share), .. }) => {
                    format!("{:.0}% of median", share * 100.0)
                }
            }
        };
        let cells = names.iter().map(cell).collect::<Vec<_>>().join("\t");
        table.row([short(&health.device.id).into(), cells, format_duration(health.load)]);
    }
    (!names.is_empty()).then_some(table)
}

fn telemetry(node: &NodeHealth) -> Option<Table> {
    let header = [
        "DEVICE",
        "TEMP °C",
        "POWER W",
        "ECC CORR/UNCORR",
        "RETIRED",
        "PCIE GEN/WIDTH",
        "REPLAYS",
        "LINKS/ERRORS",
    ];
    let mut table = Table::new(&header);
    let read: Vec<(_, &BoardReading)> =
        node.devices.iter().filter_map(|d| Some((&d.device, d.reading.as_ref()?))).collect();
    for &(device, reading) in &read {
        table.row([short(&device.id).into(), gauges(reading).join("\t")]);
    }
    (!read.is_empty()).then_some(table)
}

/// Temperature, power, ECC errors, retired memory, PCIe, its replays, and links.
pub(crate) fn gauges(reading: &BoardReading) -> [String; 7] {
    let one = |gauge| reading.get(gauge).map_or("?".into(), |value| format_number(value.round()));
    let two = |first, second| format!("{}/{}", one(first), one(second));
    [
        one(Gauge::Temperature),
        two(Gauge::Power, Gauge::PowerLimit),
        two(Gauge::CorrectedErrors, Gauge::UncorrectedErrors),
        one(Gauge::RetiredMemory),
        two(Gauge::PcieGeneration, Gauge::PcieWidth),
        one(Gauge::PcieReplays),
        two(Gauge::LinksUp, Gauge::LinkErrors),
    ]
}

/// Whether the node is connected, or when it last was.
pub(crate) fn link(node: &NodeHealth, now: Timestamp) -> String {
    match node.last_seen {
        _ if node.connected => "connected".into(),
        Some(seen) => format!("not connected, last seen {}", ago(seen, now)),
        None => "never connected".into(),
    }
}

/// The nodes by state, worst first, and within a state by cause.
pub fn fleet(nodes: &[NodeHealth]) -> String {
    if nodes.is_empty() {
        return EMPTY_FARM.into();
    }
    let mut states = BTreeMap::<Reverse<Health>, Vec<&NodeHealth>>::new();
    nodes.iter().for_each(|node| states.entry(Reverse(node.state)).or_default().push(node));
    let devices = || nodes.iter().flat_map(|node| &node.devices);
    let cpus = match devices().filter(|health| health.device.kind == DeviceKind::Cpu).count() {
        0 => String::new(),
        cpus => format!(" ({cpus} CPU)"),
    };
    let ports = nodes.iter().flat_map(|node| &node.ports).filter(|port| port.is_used).count();
    let ports = if ports == 0 { String::new() } else { format!(", {}", counted(ports, "port")) };
    let tally: Vec<_> = states
        .iter()
        .map(|(state, nodes)| format!("{} {}", nodes.len(), state.0.painted()))
        .collect();
    let mut text = String::new();
    say!(
        text,
        "{}, {}{cpus}{ports}: {}",
        counted(nodes.len(), "node"),
        counted(devices().count(), "device"),
        tally.join(", ")
    );

    for (Reverse(state), nodes) in states {
        say!(
            text,
            "\n{}: {}",
            state.painted(),
            bold(hostlist::fold(nodes.iter().map(|node| &node.name)))
        );
        let findings = nodes
            .iter()
            .flat_map(|node| node.reasons().into_iter().map(|(_, finding)| (&node.name, finding)));
        text += &causes(findings.filter(|(_, finding)| finding.state == state));
    }
    text += &notices(nodes.iter().map(|node| (&node.name, &node.notices)));
    for (line, names) in services(nodes.iter()) {
        say!(text, "\n{line}: {}", hostlist::fold(names));
    }
    let held: Vec<_> =
        nodes.iter().filter(|node| node.hold.is_some()).map(|node| &node.name).collect();
    if !held.is_empty() {
        say!(text, "\non hold: {}", hostlist::fold(held));
    }
    let away: Vec<_> = nodes.iter().filter(|node| !node.connected).map(|node| &node.name).collect();
    if !away.is_empty() {
        say!(text, "\nnot connected: {}", hostlist::fold(away));
    }
    text
}

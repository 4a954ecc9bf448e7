//! The verdict on a fleet, which an operator signs.

use std::collections::BTreeSet;

use gpufarm_model::text::counted;
use gpufarm_model::{
    CaseName, DeviceId, DeviceKind, DeviceQualification, Finding, Floor, FloorUse, Health,
    NodeName, NodeQualification, Qualification, QualifyRequest, Verdict, format_duration,
    format_number, hostlist,
};
use serde::Serialize;

use crate::decisions::Waivers;
use crate::health::{causes, notices};
use crate::text::{Painted, bold, fabric, model, safe, say};

#[derive(Serialize)]
struct QualificationJson<'a> {
    verdict: Verdict,
    title: &'a str,
    hash: &'a str,
    case_count: u32,
    duration_ms: Option<u64>,
    selection: String,
    since: Option<String>,
    at: String,
    passed: Vec<&'a NodeName>,
    failed: Vec<&'a NodeName>,
    untested: Vec<&'a NodeName>,
    no_baseline: BTreeSet<String>,
    floors: Vec<FloorJson<'a>>,
    models: &'a [String],
    fabric_tests: &'a [CaseName],
    waivers: Vec<crate::decisions::WaiverJson<'a>>,
    nodes: Vec<NodeJson<'a>>,
}

#[derive(Serialize)]
struct FloorJson<'a> {
    #[serde(flatten)]
    floor: &'a Floor,
    device_count: u32,
    is_model_known: bool,
}

#[derive(Serialize)]
struct NodeJson<'a> {
    name: &'a NodeName,
    verdict: Verdict,
    reasons: Vec<&'a Finding>,
    notices: &'a [Finding],
    has_fabric_pass: bool,
    is_away: bool,
    devices: Vec<DeviceJson<'a>>,
}

#[derive(Serialize)]
struct DeviceJson<'a> {
    id: &'a DeviceId,
    kind: DeviceKind,
    model: &'a str,
    serial: Option<&'a str>,
    counts: CountsJson,
    load_ms: u64,
    has_baseline: bool,
    reasons: &'a [Finding],
}

#[derive(Serialize)]
struct CountsJson {
    passed: u32,
    unsupported: u32,
    waived: u32,
    open: u32,
}

pub(crate) const LISTS: [(Verdict, &str); 3] =
    [(Verdict::Pass, "passed"), (Verdict::Fail, "failed"), (Verdict::Incomplete, "untested")];

pub(crate) fn with(
    report: &Qualification,
    verdict: Verdict,
) -> impl Iterator<Item = &NodeQualification> + Clone {
    report.nodes.iter().filter(move |node| node.verdict == verdict)
}

pub(crate) fn devices(
    report: &Qualification,
) -> impl Iterator<Item = &DeviceQualification> + Clone {
    report.nodes.iter().flat_map(|node| &node.devices)
}

pub(crate) fn reasons(node: &NodeQualification) -> impl Iterator<Item = &Finding> {
    node.reasons.iter().chain(node.devices.iter().flat_map(|device| &device.reasons))
}

pub(crate) fn waivers(report: &Qualification) -> Waivers<'_> {
    Waivers::new(report.nodes.iter().map(|node| (&node.name, &node.waivers[..])), report.at)
}

/// The models of which no device's speed was held against anything.
fn without_baseline(report: &Qualification) -> BTreeSet<String> {
    let models = |has| {
        devices(report).filter(|d| d.has_baseline == has).map(|d| model(d.kind, &d.model)).collect()
    };
    let (with, without): (BTreeSet<_>, BTreeSet<_>) = (models(true), models(false));
    &without - &with
}

/// The nodes, the back end and the parameters that were asked for.
pub(crate) fn selection(QualifyRequest { selection, nodes, .. }: &QualifyRequest) -> String {
    let backend = selection.backend.map(|backend| format!(", on {backend} only"));
    let params = selection.params.iter().map(|(name, value)| format!(", {name}={value}"));
    nodes.to_string() + &backend.into_iter().chain(params).collect::<String>()
}

pub(crate) fn floors(report: &Qualification) -> Vec<String> {
    let line = |FloorUse { floor, devices, .. }: &FloorUse| {
        let bound =
            |word, bound: Option<f64>| Some(format!(" at {word} {}", format_number(bound?)));
        let bounds = [bound("least", floor.min), bound("most", floor.max)];
        let bounds = bounds.into_iter().flatten().collect::<Vec<_>>().join(" and");
        let units = floor.units.map(|units| format!(" with {units} units")).unwrap_or_default();
        let floor =
            format!("{:?}{units}: {} of {}{bounds}", floor.model, floor.metric, floor.cases);
        format!("Floor for {}, applied to {}.", safe(&floor), counted(*devices, "device"))
    };
    let unknown = report.floors.iter().any(|floor| !floor.is_model_known).then(|| {
        format!(
            "A floor's model matches no device. The farm has: {}.",
            safe(&report.models.join("; "))
        )
    });
    report.floors.iter().map(line).chain(unknown).collect()
}

pub(crate) fn time_under_load(report: &Qualification) -> Option<String> {
    let loads = devices(report).map(|device| device.load);
    let [min, max] = [loads.clone().min()?, loads.max()?].map(format_duration);
    let total: f64 = devices(report).map(hours).sum();
    Some(format!("Verified under load: {total:.1} device-hours, from {min} to {max} a device."))
}

/// What the verdict does not cover, a sentence each.
pub(crate) fn caveats(report: &Qualification) -> Vec<String> {
    let mut lines = Vec::new();
    if let cpus @ 1.. = devices(report).filter(|device| device.kind == DeviceKind::Cpu).count() {
        lines.push(format!(
            "It rests on {}, whose results say nothing of any GPU.",
            counted(cpus, "CPU device")
        ));
    }
    lines.extend(without_baseline(report).into_iter().map(|model| {
        format!(
            "No baseline for {model}: with too few peers and no floor, its speed was not judged."
        )
    }));
    let those = |is_meant: fn(&&NodeQualification) -> bool| {
        Vec::from_iter(report.nodes.iter().filter(is_meant).map(|it| &it.name))
    };
    if let away @ [_, ..] = &those(|it| it.is_away)[..] {
        let away = hostlist::fold(away.iter().copied());
        lines.push(format!("The agent is away on {away}, so this goes by what was last heard."));
    }
    let unchecked = those(|it| !it.has_fabric_pass);
    lines.push(match report.nodes.len() - unchecked.len() {
        1.. if !unchecked.is_empty() => {
            format!("The network fabric has no pass on {}.", hostlist::fold(unchecked))
        }
        passed => fabric(passed, report.nodes.len()),
    });
    lines
}

pub(crate) fn hours(device: &DeviceQualification) -> f64 {
    device.load.as_secs_f64() / 3600.0
}

pub fn json<'a>(report: &'a Qualification, request: &QualifyRequest) -> impl Serialize + use<'a> {
    let device = |it: &'a DeviceQualification| DeviceJson {
        id: &it.id,
        kind: it.kind,
        model: &it.model,
        serial: it.serial.as_deref(),
        counts: CountsJson {
            passed: it.passed,
            unsupported: it.unsupported,
            waived: it.waived,
            open: it.open,
        },
        load_ms: it.load.as_millis() as u64,
        has_baseline: it.has_baseline,
        reasons: &it.reasons,
    };
    let nodes = report.nodes.iter().map(|it| NodeJson {
        name: &it.name,
        verdict: it.verdict,
        reasons: reasons(it).collect(),
        notices: &it.notices,
        has_fabric_pass: it.has_fabric_pass,
        is_away: it.is_away,
        devices: it.devices.iter().map(device).collect(),
    });
    let floors = report.floors.iter().map(|FloorUse { floor, devices, is_model_known }| {
        FloorJson { floor, device_count: *devices, is_model_known: *is_model_known }
    });
    let [passed, failed, untested] =
        LISTS.map(|(verdict, _)| with(report, verdict).map(|node| &node.name).collect());
    QualificationJson {
        verdict: report.verdict(),
        title: &report.title,
        hash: &report.hash,
        case_count: report.cases,
        duration_ms: report.duration.map(|duration| duration.as_millis() as u64),
        selection: selection(request),
        since: request.since.map(|since| since.to_string()),
        at: report.at.to_string(),
        passed,
        failed,
        untested,
        no_baseline: without_baseline(report),
        floors: floors.collect(),
        models: &report.models,
        fabric_tests: &report.fabric,
        waivers: waivers(report).items(),
        nodes: nodes.collect(),
    }
}

pub fn text(report: &Qualification, request: &QualifyRequest) -> String {
    let mut text = String::new();
    let load = report
        .duration
        .map(|time| format!(" and {} under load", format_duration(time)))
        .unwrap_or_default();
    let since =
        request.since.map(|since| format!(", counting passes since {since}")).unwrap_or_default();
    say!(
        text,
        "Profile {} (hash {}): {}{load}",
        bold(safe(&report.title)),
        report.hash,
        counted(report.cases, "case")
    );
    say!(text, "Selection: {}", safe(&selection(request)));
    say!(text, "Judged at {}{since}\n", report.at);

    for (verdict, list) in LISTS {
        let nodes = with(report, verdict);
        let names = hostlist::fold(nodes.clone().map(|node| &node.name));
        say!(text, "{}", format!("{} ({}): {names}", bold(list), nodes.clone().count()).trim_end());
        let findings = nodes.flat_map(|node| reasons(node).map(|finding| (&node.name, finding)));
        // What a failed node has yet to run is beside the point.
        text +=
            &causes(findings.filter(|(_, finding)| {
                verdict != Verdict::Fail || finding.state > Health::Unknown
            }));
    }
    text += &notices(report.nodes.iter().map(|node| (&node.name, &node.notices)));
    say!(text);
    waivers(report).table().into_iter().for_each(|table| say!(text, "{table}"));
    for line in floors(report).into_iter().chain(time_under_load(report)).chain(caveats(report)) {
        say!(text, "{line}");
    }
    let size = format!(
        "{}, {}",
        counted(report.nodes.len(), "node"),
        counted(devices(report).count(), "device")
    );
    say!(text, "Verdict: {} ({size})", report.verdict().painted());
    text
}

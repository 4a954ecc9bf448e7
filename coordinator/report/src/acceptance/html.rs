//! The acceptance as a page, which stands alone or is part of the dashboard.

use gpufarm_model::text::counted;
use gpufarm_model::{
    DeviceQualification, Finding, FindingCode, Health, NodeHealth, NodeQualification, Port,
    Verdict, format_bit_rate, format_duration, hostlist,
};
use maud::{Markup, PreEscaped, html};

use super::{Acceptance, unwaived, verdict};
use crate::health::Cause;
use crate::html::{self, Medium, badge, grouped, header, prose};
use crate::parts::host_identity;
use crate::qualification::{
    LISTS, caveats, devices, floors, hours, selection, time_under_load, waivers, with,
};
use crate::text::{labels, model, or_dash, safe, short, with_unit};

impl Acceptance {
    /// One file that needs no other, and runs no script.
    pub fn html(&self) -> String {
        let body = html! {
            main.report.acceptance {
                (self.summary(Medium::Report, usize::MAX))
                (signatures())
                (self.parts(Medium::Report, usize::MAX))
            }
        };
        let title = format!("Acceptance against {}: {}", self.report.title, self.verdict());
        html::document(&title, &html! { style { (PreEscaped(html::STYLE)) } }, &body)
    }

    pub(crate) fn node_count(&self) -> usize {
        self.report.nodes.len()
    }

    /// All that the verdict rests on. It lists the reasons of `max_nodes` at most.
    pub(crate) fn summary(&self, medium: Medium, max_nodes: usize) -> Markup {
        let report = &self.report;
        let ports = self.nodes.values().flat_map(|it| &it.ports).filter(|it| it.is_used).count();
        let size =
            [(report.nodes.len(), "node"), (devices(report).count(), "device"), (ports, "port")];
        let waivers = waivers(report);
        html! {
            h1 { "Acceptance: " (badge(report.verdict())) }
            p { (size.map(|(count, noun)| counted(count, noun)).join(", ")) ", judged at " (report.at) "." }
            table.facts {
                @for (verdict, list) in LISTS {
                    @let nodes = with(report, verdict);
                    tr {
                        th scope="row" { b.badge.(verdict) { (grouped(nodes.clone().count())) " " (list) } }
                        td { (hostlist::fold(nodes.map(|it| &it.name))) }
                    }
                }
            }
            h2 { "Criteria" }
            (self.criteria())
            (self.rejects(medium, max_nodes))
            h2 { "Waivers" }
            @if waivers.rows().next().is_none() { p { "None." } } @else {
                table {
                    (header(&["Waiver", "For", "Excuses", "Owner", "Expires", "Reason"]))
                    @for row in waivers.rows() { tr { @for cell in row { td { (cell) } } } }
                }
            }
            (self.notices())
        }
    }

    fn criteria(&self) -> Markup {
        let report = &self.report;
        let suites =
            Vec::from_iter(report.suites.iter().map(|(suite, cases)| format!("{suite} {cases}")));
        let floors = floors(report);
        html! {
            table.facts {
                tr { th scope="row" { "Profile" } td { (safe(&report.title)) ", hash " code { (report.hash) } } }
                tr { th scope="row" { "Selection" } td { (safe(&selection(&self.request))) } }
                tr {
                    th scope="row" { "Required" }
                    td {
                        "Every device passes " (counted(report.cases, "case")) " on its present driver and VBIOS, "
                        "and no part has a fault." small { (suites.join(", ")) }
                    }
                }
                tr {
                    th scope="row" { "Time under load" }
                    td {
                        (report.duration.map_or("None is required".into(), |it| format_duration(it) + " for each device")) ". "
                        (time_under_load(report).unwrap_or_default())
                    }
                }
                tr { th scope="row" { "Passes count" } td { (self.request.since.map_or("whatever their age".into(), |at| format!("since {at}"))) } }
                tr {
                    th scope="row" { "Speed" }
                    td {
                        (format!("A device fails if it stays {:.0}% or more behind its peers' median.", report.peer_gap * 100.0))
                        @if floors.is_empty() { " The profile has no floor." }
                        @for floor in floors { br; (floor) }
                    }
                }
            }
        }
    }

    /// The port that one of a node's own findings is about.
    fn port_of(&self, node: &NodeQualification, finding: &Finding) -> Option<&Port> {
        let mut ports = self.nodes.get(&node.name)?.ports.iter().map(|it| &it.port);
        ports.find(|port| finding.ports.contains(&port.name))
    }

    fn rejects(&self, medium: Medium, max_nodes: usize) -> Markup {
        let report = &self.report;
        let row = |node: &NodeQualification,
                   device: Option<&DeviceQualification>,
                   finding: &Finding| {
            let (part, serial) = match (device, self.port_of(node, finding)) {
                (Some(device), _) => (short(&device.id), device.serial.as_ref()),
                (None, Some(port)) => (port.name.as_str(), port.serial.as_ref()),
                (None, None) => ("the node", None),
            };
            html! {
                @if finding.state > Health::Unknown {
                    tr {
                        th scope="row" { (medium.node(&node.name)) }
                        td {
                            (part)
                            @if let Some(serial) = serial { small { "serial " (safe(serial)) } }
                        }
                        td { (finding.code.meaning()) small { (finding.code) @if let Some(class) = finding.triage { ", " (class) } } }
                        td { (prose(&finding.message)) @if let Some(id) = finding.result { " (" (medium.result(id)) ")" } }
                    }
                }
            }
        };
        let untested = with(report, Verdict::Incomplete)
            .flat_map(|node| crate::qualification::reasons(node).map(|it| (&node.name, it)));
        let untested = Vec::from_iter(Cause::all(untested));
        html! {
            h2 { "Rejects" }
            @if with(report, Verdict::Fail).next().is_none() { p { "None." } } @else {
                table {
                    (header(&["Node", "Part", "Reason", "What was seen"]))
                    @for node in with(report, Verdict::Fail).take(max_nodes) {
                        @for finding in &node.reasons { (row(node, None, finding)) }
                        @for device in &node.devices { @for finding in &device.reasons { (row(node, Some(device), finding)) } }
                    }
                }
            }
            @if !untested.is_empty() { h2 { "Untested" } (causes(&untested)) }
        }
    }

    fn notices(&self) -> Markup {
        let report = &self.report;
        let all =
            || report.nodes.iter().flat_map(|node| node.notices.iter().map(|it| (&node.name, it)));
        let is_gap = |(_, it): &(_, &Finding)| it.code == FindingCode::NotChecked;
        let mut gaps = std::collections::BTreeMap::<_, Vec<_>>::new();
        all().filter(is_gap).for_each(|(node, it)| gaps.entry(&it.message).or_default().push(node));
        let others = Vec::from_iter(Cause::all(all().filter(|it| !is_gap(it))));
        let unsupported = devices(report).filter(|it| it.unsupported > 0).count();
        html! {
            h2 { "What was not checked" }
            ul {
                @for line in caveats(report) { li { (line) } }
                @if unsupported > 0 { li { "Some tests do not apply to " (counted(unsupported, "device")) ". The table of parts counts them." } }
                @for (message, nodes) in gaps { li { (hostlist::fold(nodes)) ": " (prose(message)) } }
                li { "Anything that the profile leaves out, and the speed of disks and of storage networks." }
            }
            @if !others.is_empty() { h2 { "Notices, which change no verdict" } (causes(&others)) }
        }
    }

    /// The nodes that did not pass come first.
    pub(crate) fn parts(&self, medium: Medium, max_nodes: usize) -> Markup {
        let mut nodes = Vec::from_iter(&self.report.nodes);
        nodes.sort_by_key(|node| std::cmp::Reverse(node.verdict));
        html! {
            h2.appendix { "Parts" }
            p.faint {
                "Each metric is the device's latest. "
                @for column in &self.columns { (safe(&column.heading)) " is " (column.case) ". " }
            }
            @for node in nodes.into_iter().take(max_nodes) {
                @let health = self.nodes.get(&node.name);
                section.node {
                    h3 { (medium.node(&node.name)) " " (badge(node.verdict)) }
                    @if let Some(health) = health { small { (identity(health)) } }
                    @if !node.devices.is_empty() { (self.device_table(node)) }
                    @if let Some(health) = health.filter(|it| it.ports.iter().any(|port| port.is_used)) { (port_table(node, health)) }
                }
            }
        }
    }

    fn device_table(&self, node: &NodeQualification) -> Markup {
        let heads =
            ["Device", "Serial", "Driver, VBIOS", "Verdict", "Hours"].map(String::from).into_iter();
        let heads = Vec::from_iter(heads.chain(self.columns.iter().map(|it| safe(&it.heading))));
        html! {
            table.parts {
                (header(&Vec::from_iter(heads.iter().map(String::as_str))))
                @for (own, health) in self.devices(node) {
                    @let device = health.map(|it| &it.device);
                    tr {
                        td title=(own.id) { (short(&own.id)) small { (model(own.kind, &own.model)) } }
                        td { (or_dash(own.serial.as_ref())) small { (or_dash(device.and_then(|it| it.pci))) } }
                        td { (or_dash(device.map(|it| &it.driver))) small { (or_dash(device.and_then(|it| it.vbios.as_ref()))) } }
                        td { (badge(verdict(&own.reasons))) small { (tests(own)) } }
                        td { (format!("{:.2}", hours(own))) }
                        @for column in &self.columns {
                            @let figure = health.and_then(|it| column.of(it));
                            td.caveat[figure.is_some_and(|it| it.slow)] { (or_dash(figure.map(|it| with_unit(it.value, &it.unit)))) }
                        }
                    }
                }
            }
        }
    }
}

fn tests(device: &DeviceQualification) -> String {
    let counts = [
        (device.passed, "passed"),
        (device.unsupported, "n/a"),
        (device.waived, "waived"),
        (device.open, "open"),
    ];
    let counts = counts.into_iter().filter(|&(count, _)| count > 0);
    Vec::from_iter(counts.map(|(count, word)| format!("{count} {word}"))).join(", ")
}

fn identity(node: &NodeHealth) -> String {
    let facts = node.host.iter().flat_map(|host| host_identity(node.product.as_deref(), host));
    let labels = (!node.labels.is_empty()).then(|| labels(&node.labels));
    Vec::from_iter(facts.map(|(name, value)| format!("{name} {value}")).chain(labels)).join(" · ")
}

fn port_table(node: &NodeQualification, health: &NodeHealth) -> Markup {
    html! {
        table.parts {
            (header(&["Port", "GUID or address", "Slot", "Model", "Firmware", "Verdict", "Link", "Tested to another node"]))
            @for it in health.ports.iter().filter(|it| it.is_used) {
                tr {
                    td { (it.port.name) }
                    td { (or_dash(it.port.serial.as_ref())) }
                    td { (or_dash(it.port.pci)) }
                    td { (or_dash(it.port.model.as_ref())) }
                    td { (or_dash(it.port.firmware.as_ref())) }
                    td { (badge(verdict(unwaived(node, &it.reasons)))) }
                    td { (it.port.rate.map_or(it.port.state.to_string(), |rate| rate.to_string())) }
                    td { (it.tested_rate.map_or("no".into(), format_bit_rate)) }
                }
            }
        }
    }
}

fn causes(all: &[Cause<'_>]) -> Markup {
    html! {
        table {
            (header(&["Nodes", "Reason", "What was seen"]))
            @for cause in all {
                tr {
                    td { (hostlist::fold(cause.nodes.iter().copied())) }
                    td { (cause.finding.code.meaning()) small { (cause.finding.code) } }
                    td { (prose(&cause.message())) }
                }
            }
        }
    }
}

fn signatures() -> Markup {
    html! {
        section.signatures {
            h2 { "Signatures" }
            table {
                (header(&["", "Name", "Date", "Signature"]))
                @for party in ["For the buyer", "For the supplier"] { tr { th scope="row" { (party) } td {} td {} td {} } }
            }
        }
    }
}

//! A finding's message: its subject, its basis, and any severity that the site gave it.

use std::time::Duration;

use gpufarm_model::{Basis, CaseName, Health, Locator, RawFinding, Subject, format_duration};

use super::{evidence, gpu, host, listed, node, port};

pub(super) fn message(finding: &RawFinding) -> String {
    let mut message = basis(&finding.basis);
    if finding.state != finding.code.state() {
        let [own, default] = [finding.state, finding.code.state()].map(Health::severity_word);
        message += &format!(" ({own} by this site's config; by default {default})");
    }
    match &finding.subject {
        Some(parts) => subject(parts, &message),
        None => message,
    }
}

pub(super) fn basis(basis: &Basis) -> String {
    match basis {
        Basis::Gpu(it) => gpu::basis(it),
        Basis::Node(it) => node::basis(it),
        Basis::Port(it) => port::basis(it),
        Basis::Host(it) => host::basis(it),
        Basis::Comparison(it) => host::comparison(it),
        Basis::Evidence(it) => evidence::basis(it),
        Basis::Reason(it) => super::reason(it),
    }
}

pub(super) fn subject(subject: &Subject, message: &str) -> String {
    let locate = |device: &Locator| match device {
        Locator::Slot(pci) => pci.to_string(),
        Locator::Id(id) => id.to_string(),
        Locator::Unnamed(name) => name.clone(),
    };
    match subject {
        Subject::Devices(all) => format!("{}: {message}", listed(all.iter().map(locate), ", ")),
        Subject::AllGpus(count) => format!("all {count} GPUs: {message}"),
        Subject::Ports(ports) => {
            let noun = if ports.len() == 1 { "port" } else { "ports" };
            format!("{noun} {}: {message}", listed(ports, ", "))
        }
        Subject::Drive { name, pci: Some(pci) } => format!("drive {name} at {pci}: {message}"),
        Subject::Drive { name, pci: None } => format!("drive {name}: {message}"),
    }
}

pub(super) fn ago(time: Duration) -> String {
    format!("{} ago", format_duration(Duration::from_secs(time.as_secs().max(1))))
}

pub(super) fn case_name(case: Option<&CaseName>) -> &str {
    case.map_or("a case", CaseName::as_str)
}

#[cfg(test)]
mod tests {
    use gpufarm_model::{FindingCode, NodeBasis};

    use super::*;

    #[test]
    fn a_finding_says_that_the_site_changed_its_severity() {
        let finding = RawFinding::new(FindingCode::NeedsReset, NodeBasis::Unread("Xid".into()));
        assert_eq!(message(&finding), "Xid");
        let lowered = RawFinding { state: Health::Healthy, ..finding }.about(Subject::AllGpus(8));
        let told = "all 8 GPUs: Xid (notice by this site's config; by default unhealthy)";
        assert_eq!(message(&lowered), told);
    }
}

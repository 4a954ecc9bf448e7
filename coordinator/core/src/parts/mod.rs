//! Judges a node's network ports and its host: against the inventory, against what the node had
//! before, against like nodes and, failing those, each part against its likes on the node.

mod census;
mod errors;
mod fact;
mod history;
mod host;
mod ports;

use std::mem::discriminant;

use gpufarm_model::{
    Advice, Basis, Comparison, FindingCode, PciAddress, Port, PortName, RawFinding, Subject,
    TelemetrySnapshot, Timestamp,
};

pub(crate) use self::census::{Census, Peers, ballot};
pub(crate) use self::history::PartHistory;

/// All that a node's ports and host are judged by.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub snapshot: &'a TelemetrySnapshot,
    pub history: &'a PartHistory,
    pub peers: Peers<'a>,
    /// How many should be up, if an operator has said so.
    pub ports_expected: Option<u32>,
    pub now: Timestamp,
}

/// Notices are among these findings.
#[derive(Debug, Default)]
pub(crate) struct PartFindings {
    pub ports: Vec<PortFindings>,
    pub host: Vec<RawFinding>,
}

#[derive(Debug)]
pub(crate) struct PortFindings {
    pub port: Port,
    pub is_used: bool,
    pub findings: Vec<RawFinding>,
}

impl Parts<'_> {
    /// `is_gpu` tells the addresses whose errors are a GPU's, and so are left out.
    pub fn judge(&self, is_gpu: impl Fn(PciAddress) -> bool) -> PartFindings {
        let mut found = ports::judge(self);
        found.host.extend(host::judge(self));
        for (pci, finding) in self.history.errors.of_host(self.now) {
            if !pci.is_some_and(&is_gpu) {
                found.lay(pci, finding);
            }
        }
        found
    }
}

impl PartFindings {
    /// Lays a finding on the ports in use at `pci` or, if there are none, on the host.
    pub fn lay(&mut self, pci: Option<PciAddress>, finding: RawFinding) {
        let is_at = |it: &&mut PortFindings| it.is_used && pci.is_some() && it.port.pci == pci;
        let mut ports = self.ports.iter_mut().filter(is_at).peekable();
        if ports.peek().is_none() {
            return self.host.push(finding);
        }
        ports.for_each(|it| it.add(finding.clone()));
    }

    /// Lays a finding on the port of this name or, if that is gone, on the host.
    pub fn lay_on(&mut self, name: &PortName, finding: RawFinding) {
        match self.ports.iter_mut().find(|it| it.port.name == *name) {
            Some(port) => port.add(finding),
            None => self.host.push(finding.about(name)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &RawFinding> {
        self.host.iter().chain(self.ports.iter().flat_map(|port| &port.findings))
    }

    /// The notices, with those that several ports share said once.
    pub fn notices(&self) -> Vec<RawFinding> {
        let mut shared = Vec::<(Vec<PortName>, &RawFinding)>::new();
        for PortFindings { port, findings, .. } in &self.ports {
            for notice in findings.iter().filter(|finding| finding.is_notice()) {
                match shared.iter_mut().find(|(_, known)| is_alike(&known.basis, &notice.basis)) {
                    Some((names, _)) => names.push(port.name.clone()),
                    None => shared.push((vec![port.name.clone()], notice)),
                }
            }
        }
        let of_ports =
            shared.into_iter().map(|(names, notice)| notice.clone().about(Subject::Ports(names)));
        self.host.iter().filter(|finding| finding.is_notice()).cloned().chain(of_ports).collect()
    }

    pub fn map(mut self, change: impl Fn(RawFinding) -> RawFinding) -> Self {
        let of_ports = self.ports.iter_mut().map(|port| &mut port.findings);
        for findings in of_ports.chain([&mut self.host]) {
            *findings = findings.drain(..).map(&change).collect();
        }
        self
    }
}

impl PortFindings {
    fn add(&mut self, finding: RawFinding) {
        self.findings.push(finding.about(&self.port.name));
    }
}

/// Whether two ports' notices say the same. A port's facts name its slot, which may differ.
fn is_alike(one: &Basis, other: &Basis) -> bool {
    let (Basis::Comparison(one), Basis::Comparison(other)) = (one, other) else {
        return one == other;
    };
    discriminant(&one.fact) == discriminant(&other.fact)
        && *one == Comparison { fact: one.fact.clone(), ..other.clone() }
}

fn finding(code: FindingCode, basis: impl Into<Basis>) -> RawFinding {
    RawFinding::new(code, basis).advising(Advice::OfSignal)
}

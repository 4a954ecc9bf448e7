//! A node's verdict on itself.

use gpufarm_model::text::counted;
use gpufarm_model::{Finding, RunSummary, Verdict};
use serde::Serialize;

use crate::text::{Painted, counts, safe, say};

#[derive(Serialize)]
struct CheckJson<'a> {
    verdict: Verdict,
    gpus: usize,
    ports: usize,
    reasons: Vec<&'a Finding>,
    notices: Vec<&'a Finding>,
    tests: Option<crate::runs::RunJson<'a>>,
}

#[derive(Debug)]
pub struct Check {
    pub verdict: Verdict,
    /// The boards that telemetry lists.
    pub gpus: usize,
    /// The network ports that are up.
    pub ports: usize,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// The tests, if any were run.
    pub run: Option<RunSummary>,
}

impl Check {
    pub fn json(&self) -> impl Serialize {
        let (notices, reasons) = self.findings.iter().partition(|it| it.is_notice());
        let tests = self.run.as_ref().map(crate::runs::json);
        CheckJson {
            verdict: self.verdict,
            gpus: self.gpus,
            ports: self.ports,
            reasons,
            notices,
            tests,
        }
    }

    /// Its first line will do as a scheduler's reason.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for finding @ Finding { code, message, action, .. } in &self.findings {
            let level = if finding.is_notice() { "notice: " } else { "" };
            say!(text, "{level}[{code}] {}\n  -> {}", safe(message), safe(action));
        }
        let tested = self.run.as_ref().map(|run| format!("; {}", counts(&run.counts)));
        let ports = (self.ports > 0).then(|| format!(", {}", counted(self.ports, "port")));
        let seen =
            counted(self.gpus, "GPU") + &ports.unwrap_or_default() + &tested.unwrap_or_default();
        say!(text, "check: {} ({seen})", self.verdict.painted());
        text
    }
}

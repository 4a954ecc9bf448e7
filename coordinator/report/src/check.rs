//! A node's verdict on itself.

use gpufarm_model::text::counted;
use gpufarm_model::{Finding, RunSummary, Verdict};
use serde_json::{Value, json};

use crate::text::{Painted, counts, safe, say};

#[derive(Debug)]
pub struct Check {
    pub verdict: Verdict,
    /// The boards that telemetry lists.
    pub gpus: usize,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// The tests, if any were run.
    pub run: Option<RunSummary>,
}

impl Check {
    pub fn json(&self) -> Value {
        let run = self.run.as_ref().map(crate::runs::json);
        let (notices, reasons): (Vec<_>, Vec<_>) =
            self.findings.iter().partition(|it| it.is_notice());
        json!({
            "verdict": self.verdict,
            "gpus": self.gpus,
            "reasons": reasons,
            "notices": notices,
            "tests": run,
        })
    }

    /// Its first line will do as a scheduler's reason.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for finding @ Finding { code, message, action, .. } in &self.findings {
            let level = if finding.is_notice() { "notice: " } else { "" };
            say!(text, "{level}[{code}] {}\n  -> {}", safe(message), safe(action));
        }
        let tested = self.run.as_ref().map(|run| format!("; {}", counts(&run.counts)));
        let seen = counted(self.gpus, "GPU") + &tested.unwrap_or_default();
        say!(text, "check: {} ({seen})", self.verdict.painted());
        text
    }
}

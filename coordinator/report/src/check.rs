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
        json!({"verdict": self.verdict, "gpus": self.gpus, "reasons": self.findings, "tests": run})
    }

    /// Its first line will do as a scheduler's reason.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for Finding { code, message, action, .. } in &self.findings {
            say!(text, "[{code}] {}\n  -> {}", safe(message), safe(action));
        }
        let tested = self.run.as_ref().map(|run| format!("; {}", counts(&run.counts)));
        let seen = counted(self.gpus, "GPU") + &tested.unwrap_or_default();
        say!(text, "check: {} ({seen})", self.verdict.painted());
        text
    }
}

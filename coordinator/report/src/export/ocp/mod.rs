//! OCP Test & Validation output 2.0: one test run, with a step for each cell.

mod schema;

use gpufarm_model::{CaseResult, Class, DeviceId, NodeName, Outcome, Timestamp, Verdict};

use self::schema::{
    Artifact, DutInfo, HardwareInfo, Line, Parameters, RunArtifact, SoftwareInfo, StepArtifact,
    Text,
};
use super::{RunTotals, facts, or_empty};

/// Numbers the lines, and keeps their times in order.
#[derive(Default)]
pub struct Sequence {
    next: u64,
    latest: Timestamp,
}

fn hardware_id(node: &NodeName, device: &DeviceId) -> String {
    format!("{node}/{device}")
}

fn dut_info(totals: &RunTotals) -> DutInfo<'_> {
    let devices = totals.devices.iter();
    let devices = devices.map(|((node, device), it)| (node, hardware_id(node, device), &it.setup));
    let hardware = devices.clone().map(|(node, id, setup)| HardwareInfo {
        hardware_info_id: id,
        name: Text(&setup.model),
        part_type: setup.kind,
        serial_number: setup.serial.as_deref().map(Text),
        location: setup.pci,
        computer_system: node,
    });
    let software = devices.flat_map(|(node, id, setup)| {
        let versions = [
            ("driver", "SYSTEM", Some(&*setup.driver)),
            ("vbios", "FIRMWARE", setup.vbios.as_deref()),
        ];
        versions.map(|(name, software_type, version)| SoftwareInfo {
            software_info_id: format!("{id}/{name}"),
            name,
            software_type,
            version: version.map(Text),
            computer_system: node,
        })
    });
    DutInfo {
        dut_info_id: format!("gpufarm-run-{}", totals.run.id),
        hardware_infos: hardware.collect(),
        software_infos: software.collect(),
    }
}

impl Sequence {
    fn line(&mut self, at: Timestamp, artifact: Artifact<'_>) -> String {
        self.latest = self.latest.max(at);
        let line =
            Line { sequence_number: self.next, timestamp: self.latest.to_string(), artifact };
        self.next += 1;
        serde_json::to_string(&line).expect("every key is text") + "\n"
    }

    pub fn head(&mut self, totals: &RunTotals) -> String {
        let run = &totals.run;
        let start = RunArtifact::TestRunStart {
            name: "gpufarm",
            version: env!("CARGO_PKG_VERSION"),
            command_line: format!("farmctl report {} --format ocp", run.id),
            parameters: Parameters {
                selection: Text(&run.title),
                seed: run.seed,
                coverage: run.coverage,
                pruned: run.pruning.map(|pruning| pruning.removed),
            },
            dut_info: dut_info(totals),
        };
        self.line(run.created, Artifact::SchemaVersion { major: 2, minor: 0 })
            + &self.line(run.created, Artifact::Run(start))
    }

    pub fn step(&mut self, totals: &RunTotals, result: &CaseResult) -> String {
        use StepArtifact::{Diagnosis, Error, Log, Measurement, TestStepEnd, TestStepStart};
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        let place = result.node.as_ref().zip(attempt.device());
        let hardware = place.map(|(node, device)| hardware_id(node, device));
        let hardware_info_id = hardware.as_deref();
        let mut text = String::new();
        let mut add = |artifact: StepArtifact<'_>| {
            text += &self.line(result.at, Artifact::Step { test_step_id: result.id, artifact });
        };
        let diagnosis = |kind, verdict, message| {
            let message = Some(Text(message)).filter(|it| !it.0.is_empty());
            Diagnosis { verdict, kind, message, hardware_info_id }
        };

        let backend = or_empty(attempt.backend.map(|backend| format!(" on {backend}")));
        add(TestStepStart { name: format!("{}{backend}", attempt.case) });
        for (name, &value) in &seen.metrics {
            let unit = totals.metric(&attempt.case, name).map(|metric| Text(&metric.unit));
            add(Measurement { name: Text(name), value, unit, hardware_info_id });
        }
        let verdict = seen.cause.map_or(seen.outcome.to_string(), |cause| cause.to_string());
        let status = match seen.outcome {
            Outcome::Pass => {
                add(diagnosis("PASS", verdict, &seen.message));
                "COMPLETE"
            }
            Outcome::Fail | Outcome::Timeout | Outcome::Crash => {
                add(diagnosis("FAIL", verdict, &seen.message));
                for fact in facts(result) {
                    add(Log { severity: "INFO", message: Text(&fact) });
                }
                "COMPLETE"
            }
            Outcome::Unsupported => {
                add(Log { severity: "INFO", message: Text(&seen.message) });
                "SKIP"
            }
            Outcome::Error | Outcome::NotRun => {
                let whose = hardware.clone().unwrap_or_else(|| or_empty(result.node.as_ref()));
                let message = format!("{whose}: {}", seen.message);
                add(Error { symptom: verdict, message: Text(&message) });
                "ERROR"
            }
        };
        if let Some(found) = totals.diagnosis(result) {
            let is_open = matches!(found.triage, Class::Software | Class::Inconclusive);
            let kind = if is_open { "UNKNOWN" } else { "FAIL" };
            add(diagnosis(kind, format!("triage_{}", found.triage), &found.message));
        }
        add(TestStepEnd { status });
        text
    }

    pub fn tail(&mut self, totals: &RunTotals) -> String {
        let (status, result) = match totals.run.verdict {
            Some(Verdict::Pass) => ("COMPLETE", "PASS"),
            Some(Verdict::Fail) => ("COMPLETE", "FAIL"),
            Some(Verdict::Incomplete) | None => ("ERROR", "NOT_APPLICABLE"),
        };
        let (at, caveat) = (totals.run.ended.unwrap_or_default(), totals.caveat());
        let error = |why| RunArtifact::Error { symptom: totals.standing(), message: Text(why) };
        let end = RunArtifact::TestRunEnd { status, result };
        let artifacts = caveat.as_deref().map(error).into_iter().chain([end]);
        artifacts.map(|artifact| self.line(at, Artifact::Run(artifact))).collect()
    }
}

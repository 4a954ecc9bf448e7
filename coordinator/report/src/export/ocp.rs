//! OCP Test & Validation output 2.0: one test run, with a step for each cell.

use gpufarm_model::{CaseResult, Class, DeviceId, NodeName, Outcome, Timestamp, Verdict};
use serde_json::{Value, json};

use super::{Depth, Export, RunTotals, facts, or_empty};
use crate::text::safe;

#[derive(Default)]
pub struct Ocp {
    sequence: u64,
    latest: Timestamp,
}

impl Ocp {
    fn line(&mut self, at: Timestamp, key: &str, artifact: Value) -> String {
        self.latest = self.latest.max(at);
        let (number, at) = (self.sequence, self.latest.to_string());
        self.sequence += 1;
        let mut line = json!({"sequenceNumber": number, "timestamp": at, key: artifact});
        tidy(&mut line);
        format!("{line}\n")
    }
}

/// The schema has no null, so what is unknown is left out.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::String(text) => *text = safe(text),
        _ => {}
    }
}

fn hardware_id(node: &NodeName, device: &DeviceId) -> String {
    format!("{node}/{device}")
}

/// Appends one of `dutInfo`'s arrays member by member: for a fleet, a tree of them would be far larger.
fn push_array(text: &mut String, name: &str, members: impl Iterator<Item = Value>) {
    *text += &format!(r#","{name}":["#);
    for (index, mut member) in members.enumerate() {
        tidy(&mut member);
        *text += if index == 0 { "" } else { "," };
        *text += &member.to_string();
    }
    *text += "]";
}

fn push_dut_info(text: &mut String, totals: &RunTotals) {
    let devices = totals.devices.iter();
    let devices = devices.map(|((node, device), it)| (node, hardware_id(node, device), &it.setup));
    let hardware = devices.clone().map(|(node, id, setup)| {
        json!({
            "hardwareInfoId": id,
            "name": setup.model,
            "partType": setup.kind,
            "serialNumber": setup.serial,
            "location": setup.pci,
            "computerSystem": node,
        })
    });
    let software = devices.flat_map(|(node, id, setup)| {
        let versions = [
            ("driver", "SYSTEM", Some(&setup.driver)),
            ("vbios", "FIRMWARE", setup.vbios.as_ref()),
        ];
        versions.map(|(name, kind, version)| {
            json!({
                "softwareInfoId": format!("{id}/{name}"),
                "name": name,
                "softwareType": kind,
                "version": version,
                "computerSystem": node,
            })
        })
    });
    *text += &format!(r#"{{"dutInfoId":"gpufarm-run-{}""#, totals.run.id);
    push_array(text, "hardwareInfos", hardware);
    push_array(text, "softwareInfos", software);
    *text += "}";
}

impl Export for Ocp {
    fn depth(&self) -> Depth {
        Depth::Devices
    }

    fn head(&mut self, totals: &RunTotals) -> String {
        let run = &totals.run;
        let start = json!({"testRunStart": {
            "name": "gpufarm",
            "version": env!("CARGO_PKG_VERSION"),
            "commandLine": format!("farmctl report {} --format ocp", run.id),
            "parameters": {
                "selection": run.title, "seed": run.seed, "coverage": run.coverage,
                "pruned": run.pruning.map(|pruning| pruning.removed),
            },
            "dutInfo": {},
        }});
        let version = self.line(run.created, "schemaVersion", json!({"major": 2, "minor": 0}));
        let start = self.line(run.created, "testRunArtifact", start);
        let (before, after) = start.rsplit_once("{}").unwrap_or_default();
        let mut text = version + before;
        push_dut_info(&mut text, totals);
        text + after
    }

    fn cell(&mut self, totals: &RunTotals, result: &CaseResult) -> String {
        let (attempt, seen) = (&result.attempt, &result.attempt.observation);
        let place = result.node.as_ref().zip(attempt.device());
        let hardware = place.map(|(node, device)| hardware_id(node, device));
        let backend = or_empty(attempt.backend.map(|backend| format!(" on {backend}")));
        let mut step =
            vec![("testStepStart", json!({"name": format!("{}{backend}", attempt.case)}))];
        step.extend(seen.metrics.iter().map(|(name, value)| {
            let unit = totals.metric(&attempt.case, name).map(|metric| &metric.unit);
            let figure =
                json!({"name": name, "value": value, "unit": unit, "hardwareInfoId": hardware});
            ("measurement", figure)
        }));
        let diagnosis = |kind: &str, verdict: String, message: &str| {
            let message = Some(message).filter(|message| !message.is_empty());
            let found = json!({"verdict": verdict, "type": kind, "message": message, "hardwareInfoId": hardware});
            ("diagnosis", found)
        };
        let log = |message: &str| ("log", json!({"severity": "INFO", "message": message}));
        let verdict = seen.cause.map_or(seen.outcome.to_string(), |cause| cause.to_string());
        let status = match seen.outcome {
            Outcome::Pass => {
                step.push(diagnosis("PASS", verdict, &seen.message));
                "COMPLETE"
            }
            Outcome::Fail | Outcome::Timeout | Outcome::Crash => {
                step.push(diagnosis("FAIL", verdict, &seen.message));
                step.extend(facts(result).iter().map(|fact| log(fact)));
                "COMPLETE"
            }
            Outcome::Unsupported => {
                step.push(log(&seen.message));
                "SKIP"
            }
            Outcome::Error | Outcome::NotRun => {
                let whose = hardware.clone().unwrap_or_else(|| or_empty(result.node.as_ref()));
                let message = format!("{whose}: {}", seen.message);
                step.push(("error", json!({"symptom": verdict, "message": message})));
                "ERROR"
            }
        };
        step.extend(totals.diagnosis(result).map(|found| {
            let is_open = matches!(found.triage, Class::Software | Class::Inconclusive);
            let kind = if is_open { "UNKNOWN" } else { "FAIL" };
            diagnosis(kind, format!("triage_{}", found.triage), &found.message)
        }));
        step.push(("testStepEnd", json!({"status": status})));
        let line = |(key, body): (&str, Value)| {
            self.line(result.at, "testStepArtifact", json!({"testStepId": result.id, key: body}))
        };
        step.into_iter().map(line).collect()
    }

    fn tail(&mut self, totals: &RunTotals) -> String {
        let (status, result) = match totals.run.verdict {
            Some(Verdict::Pass) => ("COMPLETE", "PASS"),
            Some(Verdict::Fail) => ("COMPLETE", "FAIL"),
            Some(Verdict::Incomplete) | None => ("ERROR", "NOT_APPLICABLE"),
        };
        let error = |why| json!({"error": {"symptom": totals.standing(), "message": why}});
        let end = json!({"testRunEnd": {"status": status, "result": result}});
        let at = totals.run.ended.unwrap_or_default();
        let artifacts = totals.caveat().map(error).into_iter().chain([end]);
        artifacts.map(|artifact| self.line(at, "testRunArtifact", artifact)).collect()
    }
}

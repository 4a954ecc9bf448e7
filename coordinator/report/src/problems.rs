//! What stands between a run and `pass`, with identical results grouped. However many results are
//! added, it grows only with the number of distinct troubles and devices.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpufarm_model::text::{clip, counted};
use gpufarm_model::{Backend, CaseName, CaseResult, DeviceId, NodeName, Outcome, RunId, hostlist};
use serde::Serialize;

use crate::results::{replay, replay_on_node};
use crate::text::{Painted, bold, model, safe, say};

#[derive(Serialize)]
pub(crate) struct GroupJson<'a> {
    outcome: Outcome,
    message: &'a str,
    result_count: u64,
    cases: &'a BTreeSet<CaseName>,
    places: Vec<PlaceJson<'a>>,
    first: crate::results::ResultJson<'a>,
}

#[derive(Serialize)]
struct PlaceJson<'a> {
    node: &'a NodeName,
    device: Option<&'a DeviceId>,
}

const GROUPS_KEPT: usize = 1000;
const GROUPS_SHOWN: usize = 12;
const DEVICES_SHOWN: usize = 4;
const OUTPUT_LINES_SHOWN: usize = 12;
const OUTPUT_LINE_BYTES: usize = 300;
const MISMATCHES_SHOWN: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupKey {
    /// Failures come first.
    is_failure: Reverse<bool>,
    /// Only failures are told apart by their case. The others have the same cure in any case.
    case: Option<(CaseName, Option<Backend>)>,
    outcome: Outcome,
    message: String,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) first: CaseResult,
    pub(crate) results: u64,
    pub(crate) cases: BTreeSet<CaseName>,
    pub(crate) places: BTreeSet<(NodeName, Option<DeviceId>)>,
}

#[derive(Debug, Default)]
pub struct Problems {
    pub(crate) groups: BTreeMap<GroupKey, Group>,
    pub(crate) ungrouped: u64,
}

impl Problems {
    /// Returns whether the result is the first of its group.
    pub fn add(&mut self, result: &CaseResult) -> bool {
        let (attempt, outcome) = (&result.attempt, result.attempt.outcome());
        let signature = GroupKey {
            is_failure: Reverse(outcome.is_failure()),
            case: outcome.is_failure().then(|| (attempt.case.clone(), attempt.backend)),
            outcome,
            message: attempt.observation.message.clone(),
        };
        if self.groups.len() >= GROUPS_KEPT && !self.groups.contains_key(&signature) {
            self.ungrouped += 1;
            return false;
        }
        let new =
            || Group { first: result.clone(), results: 0, cases: [].into(), places: [].into() };
        let group = self.groups.entry(signature).or_insert_with(new);
        group.results += 1;
        group.cases.insert(attempt.case.clone());
        group.places.extend(result.node.clone().map(|node| (node, attempt.device().cloned())));
        group.results == 1
    }

    pub(crate) fn json(&self) -> Vec<GroupJson<'_>> {
        let all = self.groups.iter().map(|(key, group)| GroupJson {
            outcome: key.outcome,
            message: &key.message,
            result_count: group.results,
            cases: &group.cases,
            places: group
                .places
                .iter()
                .map(|(node, device)| PlaceJson { node, device: device.as_ref() })
                .collect(),
            first: crate::results::json(&group.first),
        });
        all.collect()
    }

    pub fn text(&self, run: RunId) -> String {
        // A device that fails everything must not crowd out one that fails a single case.
        let mut named = BTreeSet::new();
        let (mut groups, repeats): (Vec<_>, Vec<_>) =
            self.groups.values().enumerate().partition(|(_, group)| {
                let before = named.len();
                named.extend(
                    group.places.iter().map(|place| (place, group.first.attempt.outcome())),
                );
                named.len() > before
            });
        groups.extend(repeats);
        let hidden = groups.split_off(groups.len().min(GROUPS_SHOWN));
        groups.sort_by_key(|&(place, _)| place);

        let mut text: String = groups.iter().map(|(_, group)| group.text() + "\n").collect();
        let more = self.ungrouped + hidden.iter().map(|(_, group)| group.results).sum::<u64>();
        if more > 0 {
            say!(
                text,
                "... and {}: `farmctl results {run} --troubles` lists all.\n",
                counted(more, "more result")
            );
        }
        text
    }
}

impl Group {
    fn text(&self) -> String {
        let (attempt, seen) = (&self.first.attempt, &self.first.attempt.observation);
        let what = match (self.cases.len(), attempt.backend) {
            (1, Some(backend)) if seen.outcome.is_failure() => {
                format!("{} on {backend}", attempt.case)
            }
            (1, _) => attempt.case.to_string(),
            (cases, _) => counted(cases, "case"),
        };
        let mut text = String::new();
        say!(text, "{} {}: {}", seen.outcome.painted(), bold(what), safe(&seen.message));
        if self.places.len() <= DEVICES_SHOWN {
            for (node, device) in &self.places {
                let own =
                    attempt.setup.as_ref().filter(|setup| Some(&setup.device) == device.as_ref());
                let described = own.map(|setup| format!(" ({})", model(setup.kind, &setup.model)));
                let device = device.as_ref().map(|id| format!(", device {id}")).unwrap_or_default();
                say!(text, "    node {node}{device}{}", described.unwrap_or_default());
            }
        } else {
            let nodes = hostlist::fold(self.places.iter().map(|(node, _)| node));
            match self.places.iter().filter(|(_, device)| device.is_some()).count() {
                0 => say!(text, "    nodes {nodes}"),
                devices => say!(text, "    {devices} devices on {nodes}"),
            }
        }
        if !seen.mismatches.is_empty() {
            let whose = self.first.node.as_ref().filter(|_| self.places.len() > 1);
            let whose = whose.map(|node| format!(" on {node}")).unwrap_or_default();
            say!(text, "    {}{whose}:", counted(seen.mismatches.count, "wrong value"));
            for mismatch in seen.mismatches.first.iter().take(MISMATCHES_SHOWN) {
                say!(text, "      {}", safe(&mismatch.to_string()));
            }
        }
        for alarm in self.first.alarms.iter().filter(|alarm| alarm.message != seen.message) {
            say!(text, "    telemetry: {}", safe(&alarm.message));
        }
        if let Some(output) = seen.output() {
            let lines = Vec::from_iter(output.lines());
            say!(
                text,
                "    its last lines (`farmctl results {} --format json` has more):",
                attempt.run
            );
            for line in &lines[lines.len().saturating_sub(OUTPUT_LINES_SHOWN)..] {
                let mut line = safe(line);
                clip(&mut line, OUTPUT_LINE_BYTES);
                say!(text, "      {line}");
            }
        }
        if replay(&self.first).is_some() {
            say!(text, "    replay it:   farmctl replay {}", self.first.id);
        }
        if let Some(command) = replay_on_node(&self.first) {
            say!(text, "    on the node: {command}");
        }
        text
    }
}

//! What is known of one device. Its size is bounded by the catalogue, however many results come.

use std::time::Duration;

use gpufarm_model::text::clip;
use gpufarm_model::{
    Attempt, Backend, Burn, CaseResult, Cause, Class, Device, FindingCode, Limits, Outcome, Params,
    Purpose, ResultId, RunId, Scope, Setup, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::Knowledge;
use crate::bitmap::Bitmap;
use crate::load::BurnInTime;
use crate::triage::Signature;

const PASS_SET_SPAN: Duration = Duration::from_secs(600);
const PASS_SETS_KEPT: usize = 64;
/// Of one metric of one case, a device keeps the figures of this many of its latest variants.
const VARIANTS_MEASURED: usize = 64;
const MESSAGES_KEPT: usize = 8;
const STALLS_KEPT: usize = 8;
const UNKNOWN_XIDS_KEPT: usize = 8;

/// The versions that a pass is good for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Versions {
    pub driver: String,
    pub vbios: Option<String>,
}

impl Versions {
    pub fn of(device: &Device) -> Self {
        Self { driver: device.driver.clone(), vbios: device.vbios.clone() }
    }

    pub fn are_those_of(&self, device: &Device) -> bool {
        (&self.driver, &self.vbios) == (&device.driver, &device.vbios)
    }
}

/// Variants of cases that went well at about one time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PassSet {
    pub run: RunId,
    pub backend: Backend,
    pub versions: Versions,
    /// When the first of them came in, so that none seems fresher than it is.
    pub since: Timestamp,
    pub passed: Bitmap,
    pub unsupported: Bitmap,
}

/// A failure that still stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub case: usize,
    /// The heaviest in which it has shown. No lighter pass lifts it.
    pub variant: usize,
    /// A lighter variant has passed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lighter_pass: bool,
    /// One as heavy has, which lifts all but the faults that are for good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_full_pass: bool,
    pub backend: Backend,
    pub code: FindingCode,
    /// The first result that showed it.
    pub result: ResultId,
    pub at: Timestamp,
    /// Unset for what telemetry found, which no software excuses.
    pub signature: Option<Signature>,
    pub class: Option<Class>,
    /// Its run puts failures of this kind to triage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_triage: bool,
    /// Kept for the first few faults only. The result has it in any case.
    pub message: String,
}

impl Fault {
    pub fn outcome(&self) -> Outcome {
        match self.code {
            FindingCode::Hang => Outcome::Timeout,
            FindingCode::Crash => Outcome::Crash,
            _ => Outcome::Fail,
        }
    }

    /// Only an operator's `clear` lifts it.
    fn is_for_good(&self, knowledge: &Knowledge) -> bool {
        matches!(self.code, FindingCode::WrongAnswer | FindingCode::BadLink)
            && !self.is_software(knowledge)
    }

    pub fn is_software(&self, knowledge: &Knowledge) -> bool {
        self.signature.is_some_and(|signature| knowledge.is_software(signature))
    }
}

/// A line of the kernel's log that is a finding or a notice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Incident {
    pub code: FindingCode,
    pub at: Timestamp,
    pub line: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xid: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mark {
    /// It has yet to be found in line with a baseline.
    #[serde(rename = "u")]
    Uncompared,
    #[serde(rename = "c")]
    Compared,
    #[serde(rename = "s")]
    Slow,
}

/// The device's latest figure in a series. Every device has dozens, so its fields go unnamed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(usize, f64, u64, Mark)", into = "(usize, f64, u64, Mark)")]
pub(crate) struct Measure {
    pub series: usize,
    pub value: f64,
    pub run: RunId,
    pub mark: Mark,
}

impl From<(usize, f64, u64, Mark)> for Measure {
    fn from((series, value, run, mark): (usize, f64, u64, Mark)) -> Self {
        Self { series, value, run: RunId(run), mark }
    }
}

impl From<Measure> for (usize, f64, u64, Mark) {
    fn from(Measure { series, value, run, mark }: Measure) -> Self {
        (series, value, run.0, mark)
    }
}

/// The cases of one suite whose latest result on a back end is `error`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SuiteErrors {
    pub backend: Backend,
    pub cases: Bitmap,
    pub latest: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// Each variant and back end is in one of these at most.
    pub(crate) sittings: Vec<PassSet>,
    pub(crate) load: BurnInTime,
    pub(crate) measures: Vec<Measure>,
    pub(crate) faults: Vec<Fault>,
    /// When it hung, crashed or needed a reset: the last few times, oldest first.
    pub(crate) stalls: Vec<(Timestamp, Option<Signature>)>,
    /// The latest line of each kind that the kernel logged against it.
    pub(crate) incidents: Vec<Incident>,
    /// For people to look at. No judgement rests on these two.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) errors: Vec<SuiteErrors>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) burn: Option<Burn>,
}

impl Evidence {
    /// Takes in a result, and returns whether it is a failure that was not standing already.
    /// `error` and `not_run` displace nothing, and a pass in triage lifts nothing.
    pub(crate) fn record(&mut self, result: &CaseResult, knowledge: &mut Knowledge) -> bool {
        let (attempt, outcome) = (&result.attempt, result.attempt.outcome());
        let (Some(setup), Some(backend)) = (&attempt.setup, attempt.backend) else { return false };
        let Some(case) = knowledge.cases.key(&attempt.case) else { return false };
        if !(outcome.is_failure() || (outcome.is_judgement() && attempt.purpose.counts())) {
            return false;
        }
        self.errors.retain_mut(|errors| {
            if errors.backend == backend {
                errors.cases.remove(case);
            }
            !errors.cases.is_empty()
        });
        // A light pass leaves a heavier one standing, but a failure takes them all.
        let passed = (outcome == Outcome::Pass).then(|| knowledge.cases.intern_attempt(attempt));
        let displaced =
            |other: &_| passed.is_none_or(|own| knowledge.cases.weight_of(own).covers(other));
        let displaced = knowledge.cases.variants(&attempt.case, displaced);
        for pass_set in self.sittings.iter_mut().filter(|pass_set| pass_set.backend == backend) {
            pass_set.passed.remove_all(&displaced);
            pass_set.unsupported.remove_all(&displaced);
        }

        let mut is_news = false;
        if outcome.is_failure() {
            let alarms = result.alarms.iter().map(|alarm| (alarm.code, &alarm.message, None));
            let own = fault_code(attempt)
                .map(|code| (code, &attempt.observation.message, Some(Signature::of(attempt))));
            let variant = knowledge.cases.intern_attempt(attempt);
            for (code, message, signature) in alarms.chain(own) {
                let (result, at, message) = (result.id, result.at, message.clone());
                let fault = Fault {
                    case,
                    variant,
                    has_lighter_pass: false,
                    has_full_pass: false,
                    backend,
                    code,
                    result,
                    at,
                    signature,
                    class: None,
                    is_for_triage: false,
                    message,
                };
                is_news |= self.add_fault(fault, knowledge);
            }
        } else if let Some(variant) = passed {
            self.pass_set(setup, backend, result).passed.insert(variant);
            self.lift_faults(case, variant, backend, knowledge);
        } else {
            self.pass_set(setup, backend, result).unsupported.insert(case);
        }
        self.prune_sittings();
        is_news
    }

    pub(crate) fn record_error(&mut self, result: &CaseResult, knowledge: &Knowledge) {
        let (attempt, cases) = (&result.attempt, &knowledge.cases);
        let (Some(backend), Some(case)) = (attempt.backend, cases.key(&attempt.case)) else {
            return;
        };
        let is_of_suite =
            |other| cases.name(other).is_some_and(|it| it.suite() == attempt.case.suite());
        let is_same =
            |it: &mut SuiteErrors| it.backend == backend && it.cases.iter().any(is_of_suite);
        let mut cases =
            self.errors.extract_if(.., is_same).last().map_or_else(Bitmap::default, |it| it.cases);
        cases.insert(case);
        self.errors.push(SuiteErrors { backend, cases, latest: result.at });
    }

    /// Takes in that a node-wide case found too few devices in a run that left some out. That will
    /// do for health, but it is filed apart, since it shows nothing for qualification.
    pub(crate) fn record_partial(&mut self, result: &CaseResult, knowledge: &mut Knowledge) {
        let attempt = &result.attempt;
        let (Some(setup), Some(backend)) = (&attempt.setup, attempt.backend) else { return };
        let variant = knowledge.cases.intern(&attempt.case, &Params::from_iter([("partial", "1")]));
        self.sittings.iter_mut().for_each(|pass_set| pass_set.unsupported.remove(variant));
        self.pass_set(setup, backend, result).unsupported.insert(variant);
        self.prune_sittings();
    }

    fn lift_faults(&mut self, case: usize, passed: usize, backend: Backend, knowledge: &Knowledge) {
        self.faults.retain_mut(|fault| {
            if (fault.case, fault.backend) != (case, backend) {
                return true;
            }
            let is_full = knowledge.cases.covers(passed, fault.variant);
            fault.has_full_pass |= is_full;
            fault.has_lighter_pass = !fault.has_full_pass;
            !is_full || fault.is_for_good(knowledge)
        });
    }

    fn prune_sittings(&mut self) {
        self.sittings
            .retain(|pass_set| !(pass_set.passed.is_empty() && pass_set.unsupported.is_empty()));
        self.sittings.drain(..self.sittings.len().saturating_sub(PASS_SETS_KEPT));
    }

    pub(crate) fn log(&mut self, incident: Incident, is_notice: bool) {
        use FindingCode::{GpuWasReset, NeedsReboot, NeedsReset, OffTheBus, UnknownXid};
        if !is_notice && matches!(incident.code, OffTheBus | NeedsReset | NeedsReboot | GpuWasReset)
        {
            self.note_stall(incident.at, None);
        }
        // Each Xid is kept, since a site may give each its own severity.
        self.incidents
            .retain(|earlier| (earlier.code, earlier.xid) != (incident.code, incident.xid));
        let unknown = self.incidents.iter().filter(|earlier| earlier.code == UnknownXid).count();
        if is_notice && incident.code == UnknownXid && unknown >= UNKNOWN_XIDS_KEPT {
            return;
        }
        self.incidents.push(incident);
    }

    /// Replaces the device's figure of this kind. One that was confirmed as slow stays so for as
    /// long as its successors are outliers.
    pub(crate) fn measure(
        &mut self,
        series: usize,
        value: f64,
        attempt: &Attempt,
        limits: &Limits,
        knowledge: &Knowledge,
    ) {
        let (kind, baseline) = &knowledge.series[series];
        let is_earlier = |measure: &Measure| knowledge.series[measure.series].0.measures_as(kind);
        let was_slow = self
            .measures
            .iter()
            .any(|measure| measure.series == series && measure.mark == Mark::Slow);
        let mark = match baseline.is_typical(value, kind.better, limits) {
            false if was_slow => Mark::Slow,
            true if attempt.purpose == Purpose::Confirm => Mark::Compared,
            _ => Mark::Uncompared,
        };
        self.measures.retain(|measure| !is_earlier(measure));
        let case = knowledge.cases.name(kind.variant);
        let may_go = |measure: &Measure| {
            let other = &knowledge.series[measure.series].0;
            other.metric == kind.metric
                && knowledge.cases.name(other.variant) == case
                && measure.mark != Mark::Slow
        };
        if self.measures.len() >= VARIANTS_MEASURED
            && self.measures.iter().filter(|measure| may_go(measure)).count() >= VARIANTS_MEASURED
        {
            self.measures.extract_if(.., |measure| may_go(measure)).next();
        }
        self.measures.push(Measure { series, value, run: attempt.run, mark });
    }

    /// What a board takes with it to another node: its faults, and none of its passes.
    pub(crate) fn moved(&self) -> Self {
        let Self { faults, stalls, incidents, .. } = self.clone();
        Self { faults, stalls, incidents, ..Self::default() }
    }

    fn note_stall(&mut self, at: Timestamp, signature: Option<Signature>) {
        // One event shows as a hang and as several lines of the log.
        if self.stalls.last().is_none_or(|&(last, _)| at.since(last) >= PASS_SET_SPAN) {
            self.stalls.push((at, signature));
            self.stalls.drain(..self.stalls.len().saturating_sub(STALLS_KEPT));
        }
    }

    fn pass_set(&mut self, setup: &Setup, backend: Backend, result: &CaseResult) -> &mut PassSet {
        let (run, since) = (result.attempt.run, result.at);
        let is_current = |pass_set: &PassSet| {
            let Versions { driver, vbios } = &pass_set.versions;
            (pass_set.run, pass_set.backend, driver, vbios)
                == (run, backend, &setup.driver, &setup.vbios)
                && since.since(pass_set.since) < PASS_SET_SPAN
                && !pass_set.since.is_ahead_of(since)
        };
        let index = self.sittings.iter().position(is_current).unwrap_or_else(|| {
            let versions = Versions { driver: setup.driver.clone(), vbios: setup.vbios.clone() };
            let (passed, unsupported) = Default::default();
            self.sittings.push(PassSet { run, backend, versions, since, passed, unsupported });
            self.sittings.len() - 1
        });
        &mut self.sittings[index]
    }

    fn add_fault(&mut self, mut fault: Fault, knowledge: &Knowledge) -> bool {
        let is_stall = |code| matches!(code, FindingCode::Hang | FindingCode::Crash);
        if is_stall(fault.code) && !self.faults.iter().any(|fault| is_stall(fault.code)) {
            self.note_stall(fault.at, fault.signature);
        }
        let is_like = |other: &Fault| {
            (other.case, other.backend, other.code) == (fault.case, fault.backend, fault.code)
        };
        if let Some(same) = self
            .faults
            .iter_mut()
            .find(|other| is_like(other) && other.signature == fault.signature)
        {
            if knowledge.cases.covers(fault.variant, same.variant) {
                same.variant = fault.variant;
            }
            (same.has_lighter_pass, same.has_full_pass) = (false, false);
            return false;
        }
        // The first of a kind is kept, and the latest too, since triage may yet excuse the first.
        self.faults.retain(|other| !(is_like(other) && other.is_software(knowledge)));
        let like: Vec<_> =
            (0..self.faults.len()).filter(|&index| is_like(&self.faults[index])).collect();
        if let Some(&latest) = like.get(1) {
            self.faults.remove(latest);
        }
        if self.faults.iter().filter(|other| other.code == fault.code).count() >= MESSAGES_KEPT {
            fault.message.clear();
        }
        clip(&mut fault.message, 200);
        self.faults.push(fault);
        like.is_empty()
    }
}

fn fault_code(attempt: &Attempt) -> Option<FindingCode> {
    match (attempt.outcome(), attempt.observation.cause) {
        (Outcome::Timeout, _) => Some(FindingCode::Hang),
        (Outcome::Crash, _) => Some(FindingCode::Crash),
        (_, Some(Cause::DeviceFault)) => Some(FindingCode::DeviceFault),
        (_, Some(Cause::OutOfLimit)) => Some(FindingCode::OutOfLimit),
        (_, Some(Cause::BadLink)) => Some(FindingCode::BadLink),
        (_, Some(Cause::Overheated)) => Some(FindingCode::Overheated),
        (_, Some(Cause::SiteTest)) => Some(match attempt.scope {
            Scope::Device => FindingCode::SiteTest,
            Scope::Node => FindingCode::SiteNodeTest,
        }),
        // Its alarms are its faults.
        (_, Some(Cause::Telemetry)) => None,
        // A failure of no stated cause is taken for the gravest kind.
        (_, Some(Cause::WrongAnswer) | None) => Some(FindingCode::WrongAnswer),
    }
}

//! What is known of one component. Its size is bounded by the catalogue, however many results come.

use std::time::Duration;

use gpufarm_model::text::clip;
use gpufarm_model::{
    Attempt, Backend, Burn, CaseName, CaseResult, Cause, Class, Device, FindingCode, Health,
    Limits, Outcome, PciAddress, Purpose, Repair, ResultId, RunId, Scope, Setup, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::load::BurnInTime;
use super::{Knowledge, PortTest};
use crate::index::{IndexSet, SeriesIndex, VariantIndex};
use crate::signature::Signature;

const PASS_SET_SPAN: Duration = Duration::from_secs(600);
const PASS_SETS_KEPT: usize = 64;
/// Of one metric of one case, a device keeps the figures of this many of its latest variants.
const VARIANTS_MEASURED: usize = 64;
const MESSAGES_KEPT: usize = 8;
const HOST_INCIDENTS_KEPT: usize = 32;
const REPAIRS_KEPT: usize = 16;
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
    pub passed: IndexSet<VariantIndex>,
    pub unsupported: IndexSet<VariantIndex>,
}

/// A failure that still stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub case: VariantIndex,
    /// The heaviest variant in which the fault has shown. No lighter pass lifts the fault.
    pub variant: VariantIndex,
    /// A lighter variant has passed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lighter_pass: bool,
    /// A variant at least as heavy has passed since. That lifts every fault but a permanent one.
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
    /// The fault's run puts failures of this kind to triage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_triage: bool,
    /// Kept for the first few faults only. The result has it in any case.
    pub message: String,
}

impl Fault {
    /// The faults that a failed result shows: one for each alarm, and then its own.
    pub(super) fn all_in(
        result: &CaseResult,
        backend: Backend,
        case: VariantIndex,
        variant: VariantIndex,
    ) -> impl Iterator<Item = Self> {
        let attempt = &result.attempt;
        let alarms = result.alarms.iter().map(|alarm| (alarm.code, &alarm.message, None));
        let own = fault_code(attempt)
            .map(|code| (code, &attempt.observation.message, Some(Signature::of(attempt))));
        alarms.chain(own).map(move |(code, message, signature)| Self {
            case,
            variant,
            has_lighter_pass: false,
            has_full_pass: false,
            backend,
            code,
            result: result.id,
            at: result.at,
            signature,
            class: None,
            is_for_triage: false,
            message: message.clone(),
        })
    }

    /// Whether every device of the test shows the fault, and none is to blame.
    pub(super) fn is_the_hosts(&self, case: &CaseName) -> bool {
        use FindingCode::*;
        let is_no_devices = !matches!(self.code, DeviceFault | Hang | Crash | Overheated | BadLink);
        matches!(self.code, SiteNodeTest | SiteGroupTest)
            || (case.is_of_node() && self.signature.is_some() && is_no_devices)
    }

    pub fn outcome(&self) -> Outcome {
        match self.code {
            FindingCode::Hang => Outcome::Timeout,
            FindingCode::Crash => Outcome::Crash,
            _ => Outcome::Fail,
        }
    }

    /// Only an operator's `clear` lifts it.
    fn is_permanent(&self, knowledge: &Knowledge) -> bool {
        matches!(
            self.code,
            FindingCode::WrongAnswer | FindingCode::BadLink | FindingCode::HostMemoryError
        ) && !self.is_software(knowledge)
    }

    pub fn is_software(&self, knowledge: &Knowledge) -> bool {
        self.signature.is_some_and(|signature| knowledge.software.contains(signature))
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
    /// The slot that the line names, if the incident is the host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<PciAddress>,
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
#[serde(from = "(SeriesIndex, f64, u64, Mark)", into = "(SeriesIndex, f64, u64, Mark)")]
pub(crate) struct Measure {
    pub series: SeriesIndex,
    pub value: f64,
    pub run: RunId,
    pub mark: Mark,
}

impl From<(SeriesIndex, f64, u64, Mark)> for Measure {
    fn from((series, value, run, mark): (SeriesIndex, f64, u64, Mark)) -> Self {
        Self { series, value, run: RunId(run), mark }
    }
}

impl From<Measure> for (SeriesIndex, f64, u64, Mark) {
    fn from(Measure { series, value, run, mark }: Measure) -> Self {
        (series, value, run.0, mark)
    }
}

/// The cases of one suite whose latest result on a back end is `error`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SuiteErrors {
    pub backend: Backend,
    pub cases: IndexSet<VariantIndex>,
    pub latest: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// Each variant and back end is in one pass set at most.
    #[serde(rename = "sittings")]
    pub(crate) pass_sets: Vec<PassSet>,
    pub(crate) load: BurnInTime,
    pub(crate) measures: Vec<Measure>,
    pub(crate) faults: Vec<Fault>,
    /// When it hung, crashed or needed a reset: the last few times, oldest first.
    pub(crate) stalls: Vec<(Timestamp, Option<Signature>)>,
    /// The latest line of each kind that the kernel logged against it.
    pub(crate) incidents: Vec<Incident>,
    /// When it was last cleared of a fault, oldest first. This alone outlasts a `clear`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) repairs: Vec<Repair>,
    /// `errors` and `burn` are for people to look at. No judgement rests on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) errors: Vec<SuiteErrors>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) burn: Option<Burn>,
    /// The host has these for its ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) port_tests: Vec<PortTest>,
    /// Its last collective across nodes went through the host's memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_staged: bool,
}

impl Evidence {
    /// Takes in a device's result, which is of `variant`. It displaces the passes that it outdates:
    /// a light pass leaves a heavier one standing, but any other outcome takes them all.
    pub(super) fn record(
        &mut self,
        result: &CaseResult,
        case: VariantIndex,
        variant: VariantIndex,
        knowledge: &Knowledge,
    ) {
        let (attempt, outcome) = (&result.attempt, result.attempt.outcome());
        let (Some(setup), Some(backend)) = (&attempt.setup, attempt.backend) else { return };
        self.errors.retain_mut(|errors| {
            if errors.backend == backend {
                errors.cases.remove(case);
            }
            !errors.cases.is_empty()
        });
        let own = knowledge.variants.get(variant);
        let displaced = knowledge
            .variants
            .select(&attempt.case, |other| outcome != Outcome::Pass || own.covers(other));
        for pass_set in self.pass_sets.iter_mut().filter(|pass_set| pass_set.backend == backend) {
            pass_set.passed.remove_all(&displaced);
            pass_set.unsupported.remove_all(&displaced);
        }
        if outcome == Outcome::Pass {
            self.pass_set(setup, backend, result).passed.insert(variant);
            self.lift_faults(case, variant, backend, knowledge);
        } else if outcome == Outcome::Unsupported {
            self.pass_set(setup, backend, result).unsupported.insert(case);
        }
        self.prune_pass_sets();
    }

    pub(crate) fn record_error(&mut self, result: &CaseResult, knowledge: &Knowledge) {
        let (attempt, cases) = (&result.attempt, &knowledge.variants);
        let (Some(backend), Some(case)) = (attempt.backend, cases.key(&attempt.case)) else {
            return;
        };
        let is_of_suite =
            |other| cases.name(other).is_some_and(|it| it.suite() == attempt.case.suite());
        let is_same =
            |it: &mut SuiteErrors| it.backend == backend && it.cases.iter().any(is_of_suite);
        let mut cases = self
            .errors
            .extract_if(.., is_same)
            .last()
            .map_or_else(IndexSet::default, |it| it.cases);
        cases.insert(case);
        self.errors.push(SuiteErrors { backend, cases, latest: result.at });
    }

    /// Takes in that a node-wide case found too few devices in a run that left some out. That will
    /// do for health, but it is filed apart, since it shows nothing for qualification.
    pub(crate) fn record_partial(&mut self, result: &CaseResult, variant: VariantIndex) {
        let attempt = &result.attempt;
        let (Some(setup), Some(backend)) = (&attempt.setup, attempt.backend) else { return };
        self.pass_sets.iter_mut().for_each(|pass_set| pass_set.unsupported.remove(variant));
        self.pass_set(setup, backend, result).unsupported.insert(variant);
        self.prune_pass_sets();
    }

    pub(super) fn lift_faults(
        &mut self,
        case: VariantIndex,
        passed: VariantIndex,
        backend: Backend,
        knowledge: &Knowledge,
    ) {
        self.faults.retain_mut(|fault| {
            if (fault.case, fault.backend) != (case, backend) {
                return true;
            }
            let is_full = knowledge.variants.covers(passed, fault.variant);
            fault.has_full_pass |= is_full;
            fault.has_lighter_pass = !fault.has_full_pass;
            !is_full || fault.is_permanent(knowledge)
        });
    }

    fn prune_pass_sets(&mut self) {
        self.pass_sets
            .retain(|pass_set| !(pass_set.passed.is_empty() && pass_set.unsupported.is_empty()));
        self.pass_sets.drain(..self.pass_sets.len().saturating_sub(PASS_SETS_KEPT));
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

    /// Notes an incident of the node's own, or of a GPU that was dead before the agent could list it.
    pub(super) fn log_on_host(&mut self, incident: Incident) {
        let key = |incident: &Incident| (incident.slot, incident.code, incident.xid);
        self.incidents.retain(|earlier| key(earlier) != key(&incident));
        self.incidents.push(incident);
        // Notices are the first to make room.
        self.incidents.sort_by_key(|incident| incident.code.state() == Health::Healthy);
        self.incidents.truncate(HOST_INCIDENTS_KEPT);
    }

    /// Replaces the device's figure of this kind. One that was confirmed as slow stays so for as
    /// long as its successors are outliers.
    pub(crate) fn measure(
        &mut self,
        series: SeriesIndex,
        value: f64,
        attempt: &Attempt,
        limits: &Limits,
        knowledge: &Knowledge,
    ) {
        let (kind, baseline) = &knowledge.baselines[series];
        let is_earlier =
            |measure: &Measure| knowledge.baselines[measure.series].0.measures_as(kind);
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
        let case = knowledge.variants.name(kind.variant);
        let may_go = |measure: &Measure| {
            let other = &knowledge.baselines[measure.series].0;
            other.metric == kind.metric
                && knowledge.variants.name(other.variant) == case
                && measure.mark != Mark::Slow
        };
        if self.measures.len() >= VARIANTS_MEASURED
            && self.measures.iter().filter(|measure| may_go(measure)).count() >= VARIANTS_MEASURED
        {
            self.measures.extract_if(.., |measure| may_go(measure)).next();
        }
        // These are most of what is kept of a device, so they get no spare room.
        self.measures.reserve_exact(1);
        self.measures.push(Measure { series, value, run: attempt.run, mark });
    }

    /// What a board takes with it to another node: its faults, and none of its passes.
    pub(crate) fn moved(&self) -> Self {
        let Self { faults, stalls, incidents, repairs, .. } = self.clone();
        Self { faults, stalls, incidents, repairs, ..Self::default() }
    }

    pub(super) fn clear(&mut self, repair: Option<Repair>) {
        let mut repairs = std::mem::take(&mut self.repairs);
        repairs.extend(repair);
        repairs.drain(..repairs.len().saturating_sub(REPAIRS_KEPT));
        *self = Self { repairs, ..Self::default() };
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
        let index = self.pass_sets.iter().position(is_current).unwrap_or_else(|| {
            let versions = Versions { driver: setup.driver.clone(), vbios: setup.vbios.clone() };
            let (passed, unsupported) = Default::default();
            self.pass_sets.reserve_exact(1);
            self.pass_sets.push(PassSet { run, backend, versions, since, passed, unsupported });
            self.pass_sets.len() - 1
        });
        &mut self.pass_sets[index]
    }

    /// Returns whether no fault of this kind stood already.
    pub(super) fn add_fault(&mut self, mut fault: Fault, knowledge: &Knowledge) -> bool {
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
            if knowledge.variants.covers(fault.variant, same.variant) {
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
        // A group's metric is no one device's.
        (_, Some(Cause::OutOfLimit))
            if attempt.scope.is_multi_node() && attempt.case.is_sites() =>
        {
            Some(FindingCode::SiteGroupTest)
        }
        (_, Some(Cause::OutOfLimit)) => Some(FindingCode::OutOfLimit),
        (_, Some(Cause::HostMemory)) => Some(FindingCode::HostMemoryError),
        (_, Some(Cause::BadLink)) => Some(FindingCode::BadLink),
        (_, Some(Cause::Overheated)) => Some(FindingCode::Overheated),
        (_, Some(Cause::SiteTest)) => Some(match attempt.scope {
            Scope::Device => FindingCode::SiteTest,
            Scope::Node => FindingCode::SiteNodeTest,
            Scope::Pair | Scope::Group => FindingCode::SiteGroupTest,
        }),
        (_, Some(Cause::Collective | Cause::NotJoined)) => Some(FindingCode::CollectiveFailed),
        (_, Some(Cause::SlowCollective)) => Some(FindingCode::Slow),
        (_, Some(Cause::SocketFallback)) => Some(FindingCode::SocketFallback),
        (_, Some(Cause::Unresolved)) => Some(FindingCode::FabricSuspect),
        // Its alarms are its faults, or its ports have them.
        (_, Some(Cause::Telemetry | Cause::BadPort)) => None,
        // A failure of no stated cause is taken for the gravest kind.
        (_, Some(Cause::WrongAnswer) | None) => Some(FindingCode::WrongAnswer),
    }
}

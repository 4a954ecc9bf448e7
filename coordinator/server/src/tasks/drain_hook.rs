//! Calls the site's command when a node's state changes.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::slice;
use std::time::{Duration, Instant};

use gpufarm_command::{Error, without_secrets};
use gpufarm_core::verdict::drain::{Action, DrainPolicy, DrainState, Probation};
use gpufarm_core::verdict::health::Detail;
use gpufarm_core::{Event, HookState, RunPlan};
use gpufarm_model::text::{clip, printable};
use gpufarm_model::{
    Actor, Audited, NodeFilter, NodeHealth, NodeName, QualifyRequest, Selection, Service,
    ServiceState, Verdict,
};
use tokio::time::sleep;
use tonic::Status;

use crate::engine::Engine;
use crate::now;
use crate::reader::Reader;

const DEADLINE: Duration = Duration::from_secs(60);
/// After a drain or a resume that failed.
const RETRY: Duration = Duration::from_secs(60);
/// The fleet is judged again after this long, so that no drain waits behind thousands of notes.
const MAX_ROUND: Duration = Duration::from_secs(10);
const MAX_REASON_BYTES: usize = 256;
/// The exit code by which the command says that it has changed nothing: `EX_TEMPFAIL`.
const DECLINED: i32 = 75;

#[derive(Debug, Clone)]
pub struct OnChange {
    /// It is given the action, the node, its state and the reason as further arguments.
    pub command: Vec<String>,
    /// Only logs what it would do.
    pub dry_run: bool,
    pub terms: DrainPolicy,
    /// What a drained node must pass to be resumed. Unset, that is the profile which it failed.
    pub return_profile: Option<Selection>,
}

/// A node, as one round sees it.
struct Judged {
    name: NodeName,
    drain_state: DrainState,
    reason: String,
    /// What keeps it drained although it is healthy.
    unpassed: Option<String>,
}

/// A call that is due. The first in this order is made first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    is_note: bool,
    /// So that calls which keep failing cannot take every round from the others.
    last_failure: Option<Instant>,
    action: Action,
    name: NodeName,
}

impl Due {
    fn new(name: NodeName, action: Action, last_failure: Option<Instant>) -> Self {
        Self { is_note: action == Action::Note, last_failure, action, name }
    }
}

struct FailedCall {
    why: String,
    may_have_acted: bool,
}

struct DrainHook {
    config: OnChange,
    engine: Engine,
    reader: Reader,
    /// What a dry run would have told. None of it is stored.
    rehearsed: HashMap<NodeName, HookState>,
    failed: HashMap<NodeName, Instant>,
    is_at_limit: bool,
}

pub async fn keep_announcing(config: OnChange, engine: Engine, reader: Reader) -> Infallible {
    let (rehearsed, failed) = Default::default();
    let mut drain_hook =
        DrainHook { config, engine, reader, rehearsed, failed, is_at_limit: false };
    loop {
        // It fails only as the term ends. Judging the fleet takes a twentieth of a core at most.
        let judging = drain_hook.round().await.unwrap_or_default();
        sleep(Duration::from_secs(1).max(judging * 20)).await;
    }
}

impl DrainHook {
    /// Returns the time that judging took.
    async fn round(&mut self) -> Result<Duration, Status> {
        let (began, terms) = (Instant::now(), self.config.terms);
        let fleet = self.look(NodeFilter::default()).await?;
        let judging = began.elapsed();
        let max = terms.most_drained(fleet.len());
        let mut drained = fleet.iter().filter(|it| it.drain_state.told.may_be_drained()).count();
        let service = |it: &Judged| Some((it.name.clone(), self.service(it, drained >= max)?));
        self.reader.set_services(fleet.iter().filter_map(service).collect());
        let is_due = |Judged { name, drain_state, .. }| {
            let (action, last_failure) =
                (terms.next(drain_state, true)?.0, self.failed.get(&name).copied());
            let due = Due::new(name, action, last_failure);
            last_failure.is_none_or(|when| when.elapsed() >= RETRY).then_some(due)
        };
        let due: BTreeSet<Due> = fleet.into_iter().filter_map(is_due).collect();

        let mut withheld = 0;
        for Due { action: wanted, name, .. } in due {
            if began.elapsed() > judging + MAX_ROUND {
                break;
            }
            // The calls before this one took time, so the node is judged afresh.
            let only = NodeFilter::named([name]);
            let Some(Judged { name, drain_state, reason, .. }) = self.look(only).await?.pop()
            else {
                continue;
            };
            let had_place = drain_state.told.may_be_drained();
            withheld += usize::from(wanted == Action::Drain && drained >= max && !had_place);
            if let Some((action, told)) = terms.next(drain_state, drained < max) {
                let after = self.tell(action, &name, (drain_state.told, told), &reason).await?;
                drained = drained + usize::from(after.may_be_drained()) - usize::from(had_place);
            }
        }
        if withheld > 0 && !self.is_at_limit {
            tracing::warn!(
                "{withheld} more should be drained, but max_drained_share allows only {max}"
            );
        }
        self.is_at_limit = withheld > 0;
        Ok(judging)
    }

    fn service(&self, node: &Judged, is_at_limit: bool) -> Option<Service> {
        let state = match (node.drain_state.told.drained, &node.unpassed) {
            (true, Some(_)) => ServiceState::AwaitsPass,
            (true, None) => ServiceState::Drained,
            _ if !self.config.terms.is_bad(node.drain_state) => return None,
            _ if is_at_limit && !node.drain_state.told.is_pending => ServiceState::DrainWithheld,
            _ => self.failed.get(&node.name).map(|_| ServiceState::DrainFailed)?,
        };
        (!self.config.dry_run).then(|| Service { state, profile: node.unpassed.clone() })
    }

    async fn look(&self, filter: NodeFilter) -> Result<Vec<Judged>, Status> {
        let (mut pages, mut nodes, mut qualifier) = (self.reader.nodes(filter)?, Vec::new(), None);
        while let Some(page) = pages.next().await? {
            let healths = self.reader.health(&*self.reader.knowledge()?, &page, Detail::Brief);
            for (facts, health) in page.iter().zip(healths) {
                let (name, mut drain_state) =
                    (health.name.clone(), DrainState::new(facts, &health, now()));
                drain_state.told = self.rehearsed.get(&name).copied().unwrap_or(drain_state.told);
                let earlier = facts.record.probation.as_ref();
                let probation = self.config.terms.probation(drain_state, earlier, &health, now());
                if probation.as_ref() != earlier {
                    self.engine
                        .request(Event::OnProbation(name.clone(), probation.clone()))
                        .await?;
                }
                let mut unpassed = None;
                if let Some(probation) = probation.filter(|_| drain_state.may_resume) {
                    let qualify = match &qualifier {
                        Some(qualify) => qualify,
                        None => qualifier.insert(self.reader.qualifier()?),
                    };
                    // A profile whose cases no node declares any longer can keep nobody out.
                    let is_unmet =
                        |request: &QualifyRequest| match qualify(request, slice::from_ref(facts)) {
                            Ok(report) => report.verdict() != Verdict::Pass,
                            Err(_) => self.config.return_profile.is_some(),
                        };
                    let requirements = self.requirements(&probation, &health).await?;
                    unpassed =
                        requirements.into_iter().find(is_unmet).map(|it| it.selection.title());
                }
                drain_state.may_resume &= unpassed.is_none();
                nodes.push(Judged { name, drain_state, reason: reason(&health), unpassed });
            }
        }
        Ok(nodes)
    }

    /// What a node must have passed since it went bad.
    async fn requirements(
        &self,
        probation: &Probation,
        health: &NodeHealth,
    ) -> Result<Vec<QualifyRequest>, Status> {
        let since = |selection| QualifyRequest {
            selection,
            since: Some(probation.since),
            ..Default::default()
        };
        if let Some(profile) = &self.config.return_profile {
            return Ok(vec![since(profile.clone())]);
        }
        let failures = probation.failures(health);
        let plans = self.reader.read(move |store| {
            let results = failures.into_iter().filter_map(|id| store.result(id).transpose());
            let runs = results.map(|result| Ok(result?.attempt.run));
            let runs = runs.collect::<gpufarm_store::Result<BTreeSet<_>>>()?;
            runs.into_iter().filter_map(|run| store.plan(run).transpose()).collect()
        });
        let plans: Vec<RunPlan> = plans.await?;
        Ok(plans.into_iter().map(|plan| since(plan.into_requirement().selection)).collect())
    }

    /// Makes one call, and returns what is then stored of the node.
    async fn tell(
        &mut self,
        action: Action,
        node: &NodeName,
        (before, told): (HookState, HookState),
        reason: &str,
    ) -> Result<HookState, Status> {
        let state = told.state.to_string();
        if self.config.dry_run {
            tracing::info!("dry run: would {action} {node} ({state}) {reason}");
            self.rehearsed.insert(node.clone(), told);
            return Ok(told);
        }
        let store = |told| self.engine.request(Event::HookCalled(node.clone(), told));
        // A drain or a resume is repeated until it is known to have succeeded. A note never is.
        let pending = HookState { is_pending: true, ..before };
        store(if action == Action::Note { told } else { pending }).await?;
        match (self.call([&action.to_string(), node.as_str(), &state, reason]).await, action) {
            (Ok(()), Action::Note) => {}
            (Ok(()), _) => {
                let done = match (node.clone(), reason.to_owned()) {
                    (node, reason) if action == Action::Drain => Audited::Drain { node, reason },
                    (node, reason) => Audited::Resume { node, reason },
                };
                self.engine.record(Actor::default(), done).await?;
                store(told).await?;
                self.failed.remove(node);
                tracing::info!("told the site to {action} {node} ({state}) {reason}");
            }
            (Err(FailedCall { why, .. }), Action::Note) => {
                tracing::warn!("could not tell that {node} is {state}: {why}")
            }
            (Err(FailedCall { why, may_have_acted }), _) => {
                let after = if may_have_acted { pending } else { before };
                store(after).await?;
                self.failed.insert(node.clone(), Instant::now());
                tracing::warn!("could not {action} {node}: {why}; trying again in a minute");
                return Ok(after);
            }
        }
        Ok(told)
    }

    async fn call(&self, arguments: [&str; 4]) -> Result<(), FailedCall> {
        let failed = |why, may_have_acted| Err(FailedCall { why, may_have_acted });
        let Some((program, own)) = self.config.command.split_first() else {
            return failed("there is no command".into(), false);
        };
        let mut command = without_secrets(program);
        match gpufarm_command::run(command.args(own).args(arguments), DEADLINE).await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => {
                failed(format!("{program} ended with {status}"), status.code() != Some(DECLINED))
            }
            Err(error) => {
                failed(format!("{program} {error}"), !matches!(error, Error::NotStarted(_)))
            }
        }
    }
}

/// The worst finding, on one line. It begins with its code, so it never looks like an option.
fn reason(health: &NodeHealth) -> String {
    let reasons = health.reasons();
    let Some((device, worst)) = reasons.iter().find(|(_, it)| it.state == health.state) else {
        return String::new();
    };
    let device = device.map(|it| gpufarm_report::alerts::board(it) + ": ").unwrap_or_default();
    let mut reason = format!("[{}] {device}{}", worst.code, printable(&worst.message));
    clip(&mut reason, MAX_REASON_BYTES);
    reason
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_keep_failing_wait_for_those_that_were_never_tried() {
        let (now, later) = (Instant::now(), Instant::now() + RETRY);
        let calls = [
            ("a", Action::Drain, Some(later)),
            ("b", Action::Drain, Some(now)),
            ("c", Action::Note, None),
            ("d", Action::Resume, None),
            ("e", Action::Drain, None),
        ];
        let due = BTreeSet::from(calls.map(|(name, action, last_failure)| {
            Due::new(name.parse().unwrap(), action, last_failure)
        }));
        assert_eq!(String::from_iter(due.iter().map(|it| it.name.as_str())), "edbac");
    }
}

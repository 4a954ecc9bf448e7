//! Calls the site's command when a node's state changes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::process::Stdio;
use std::time::{Duration, Instant};

use gpufarm_core::Event;
use gpufarm_core::HookState;
use gpufarm_core::verdict::drain::{Action, DrainPolicy, DrainState};
use gpufarm_core::verdict::health::Detail;
use gpufarm_model::text::{clip, printable};
use gpufarm_model::{
    Actor, AuditAction, AuditEvent, NodeFilter, NodeHealth, NodeName, format_duration,
};
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::engine::Engine;
use crate::now;
use crate::reader::Reader;

const DEADLINE: Duration = Duration::from_secs(60);
/// After a drain or a resume that failed.
const RETRY: Duration = Duration::from_secs(60);
/// The fleet is judged again after this long, so that no drain waits behind thousands of notes.
const MAX_ROUND: Duration = Duration::from_secs(10);
const MAX_REASON_BYTES: usize = 200;

#[derive(Debug, Clone)]
pub struct OnChange {
    /// It is given the action, the node, its state and the reason as further arguments.
    pub command: Vec<String>,
    /// Only logs what it would do.
    pub dry_run: bool,
    pub terms: DrainPolicy,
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
        let mut drained =
            fleet.iter().filter(|(_, drain_state, _)| drain_state.told.drained).count();
        self.failed.retain(|_, when| when.elapsed() < RETRY);
        // A call that a crash cut off goes first, since its node may have taken its place already.
        let is_due = |(name, drain_state, _): (_, DrainState, _)| {
            Some((terms.next(drain_state, true)?.0, !drain_state.told.is_pending, name))
        };
        let mut due: Vec<(Action, bool, NodeName)> = fleet.into_iter().filter_map(is_due).collect();
        due.retain(|(.., name)| !self.failed.contains_key(name));
        due.sort();

        let mut withheld = 0;
        for (first_thought, _, name) in due {
            if began.elapsed() > judging + MAX_ROUND {
                break;
            }
            withheld += usize::from(first_thought == Action::Drain && drained >= max);
            // The calls before this one took time, so the node is judged afresh.
            let only = NodeFilter::named([name]);
            let Some((name, drain_state, reason)) = self.look(only).await?.pop() else { continue };
            if let Some((action, told)) = terms.next(drain_state, drained < max)
                && self.drain(action, &name, (drain_state.told, told), &reason).await?
            {
                drained =
                    drained + usize::from(told.drained) - usize::from(drain_state.told.drained);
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

    async fn look(
        &self,
        filter: NodeFilter,
    ) -> Result<Vec<(NodeName, DrainState, String)>, Status> {
        let (mut pages, mut nodes) = (self.reader.nodes(filter)?, Vec::new());
        while let Some(page) = pages.next().await? {
            let knowledge = self.reader.knowledge()?;
            for (facts, health) in
                page.iter().zip(self.reader.health(&knowledge, &page, Detail::Brief))
            {
                let mut drain_state = DrainState::new(facts, &health, now());
                drain_state.told =
                    self.rehearsed.get(&health.name).copied().unwrap_or(drain_state.told);
                nodes.push((health.name.clone(), drain_state, reason(&health)));
            }
        }
        Ok(nodes)
    }

    /// Returns whether it now counts as told.
    async fn drain(
        &mut self,
        action: Action,
        node: &NodeName,
        (before, told): (HookState, HookState),
        reason: &str,
    ) -> Result<bool, Status> {
        let state = told.state.to_string();
        if self.config.dry_run {
            tracing::info!("dry run: would {action} {node} ({state}) {reason}");
            self.rehearsed.insert(node.clone(), told);
            return Ok(true);
        }
        let store = |told| self.engine.request(Event::HookCalled(node.clone(), told));
        // A drain or a resume is repeated until it is known to have succeeded. A note never is.
        store(if action == Action::Note { told } else { HookState { is_pending: true, ..before } })
            .await?;
        match (self.call([&action.to_string(), node.as_str(), &state, reason]).await, action) {
            (Ok(()), Action::Note) => {}
            (Ok(()), _) => {
                let done =
                    if action == Action::Drain { AuditAction::Drain } else { AuditAction::Resume };
                self.engine.record(Actor::default(), AuditEvent::new(done, node, reason)).await?;
                store(told).await?;
                tracing::info!("told the site to {action} {node} ({state}) {reason}");
            }
            (Err(why), Action::Note) => {
                tracing::warn!("could not tell that {node} is {state}: {why}")
            }
            (Err(why), _) => {
                self.failed.insert(node.clone(), Instant::now());
                tracing::warn!("could not {action} {node}: {why}; trying again in a minute");
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What it writes to standard error goes to the coordinator's own.
    async fn call(&self, arguments: [&str; 4]) -> Result<(), String> {
        let (program, own) = self.config.command.split_first().ok_or("there is no command")?;
        let mut command = Command::new(program);
        command.args(own).args(arguments).stdin(Stdio::null()).stdout(Stdio::null());
        for name in gpufarm_wire::SECRET_VARIABLES {
            command.env_remove(name);
        }
        match timeout(DEADLINE, command.kill_on_drop(true).status()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("{program} ended with {status}")),
            Ok(Err(error)) => Err(format!("{program} cannot be started ({error})")),
            Err(_) => Err(format!("{program} took over {}", format_duration(DEADLINE))),
        }
    }
}

/// The worst finding, on one line. It begins with its code, so it never looks like an option.
fn reason(health: &NodeHealth) -> String {
    let mut all = health.findings.iter().chain(health.devices.iter().flat_map(|d| &d.reasons));
    let Some(worst) = all.find(|finding| finding.state == health.state) else {
        return String::new();
    };
    let mut reason = format!("[{}] {}", worst.code, printable(&worst.message));
    clip(&mut reason, MAX_REASON_BYTES);
    reason
}

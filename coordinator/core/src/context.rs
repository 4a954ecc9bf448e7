//! What every part of the farm is handed: the settings, the time, and the way out for its effects.

use std::collections::VecDeque;
use std::time::Duration;

use gpufarm_model::{
    Attempt, BoardEvent, CaseName, CaseResult, Catalogue, Happening, HistoryKey, NodeName, Order,
    Outcome, Severities, Timestamp, Wording,
};

use crate::signal::Signal;
use crate::{Batch, Counters};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The coordinator's own catalogue. Requests are checked against it and the agents'.
    pub catalogue: Catalogue,
    /// The built-in profiles, as names and texts.
    pub profiles: &'static [(&'static str, &'static str)],
    /// How long a node may be away before its `once` work goes to another, and before a new run
    /// counts it as absent.
    pub lease: Duration,
    pub policy: Policy,
}

/// How nodes are judged.
#[derive(Debug, Clone)]
pub struct Policy {
    /// The cases that a healthy device has passed, unless it does not support them.
    pub required: Vec<CaseName>,
    /// How long a pass counts.
    pub freshness: Duration,
    pub severities: Severities,
    pub wording: Wording,
}

pub(crate) struct Context {
    pub settings: Settings,
    pub now: Timestamp,
    pub counters: Counters,
    pub orders: Vec<(NodeName, Order)>,
    /// What is only ever appended: results, the boards' histories and the audit log.
    pub batch: Batch,
    pub signals: VecDeque<Signal>,
}

impl Context {
    pub fn wording(&self) -> &Wording {
        &self.settings.policy.wording
    }

    pub fn emit(&mut self, signal: Signal) {
        self.signals.push_back(signal);
    }

    pub fn order(&mut self, node: &NodeName, order: Order) {
        self.orders.push((node.clone(), order));
    }

    /// Gives an attempt the next result id. The caller must add the result to the batch.
    pub fn number(&mut self, node: Option<NodeName>, attempt: Attempt) -> CaseResult {
        self.counters.result.0 += 1;
        let (id, at) = (self.counters.result, self.now);
        CaseResult { id, at, node, late: false, attempt, alarms: Vec::new() }
    }

    /// Logs the result that stands for a cell which no device judged.
    pub fn log_skipped(&mut self, node: Option<NodeName>, attempt: Attempt) {
        let result = self.number(node, attempt);
        if result.attempt.outcome() == Outcome::Error {
            self.emit(Signal::CellErred(Box::new(result.clone())));
        }
        self.batch.results.push(result);
    }

    /// Adds an event to a board's or a node's history, and returns it for its details to be filled in.
    pub fn record_event(
        &mut self,
        node: &NodeName,
        key: impl Into<HistoryKey>,
        happening: Happening<'_>,
    ) -> &mut BoardEvent {
        self.counters.event += 1;
        let (at, node) = (self.now, node.clone());
        let (kind, message) = (happening.kind(), (self.wording().happening)(happening));
        let (run, results, reading, measures) = Default::default();
        let event = BoardEvent { at, node, kind, message, run, results, reading, measures };
        &mut self.batch.events.push_mut((key.into(), self.counters.event, event)).2
    }
}

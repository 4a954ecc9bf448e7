//! The boards' histories.

use gpufarm_model::{BoardEvent, DeviceId, EventKind, NodeName};

use super::Farm;

impl Farm {
    /// Adds an event to a board's history, and returns it for its details to be filled in.
    pub(super) fn record_event(
        &mut self,
        node: &NodeName,
        device: &DeviceId,
        kind: EventKind,
        message: String,
    ) -> &mut BoardEvent {
        self.counters.event += 1;
        let event = BoardEvent {
            at: self.now,
            node: node.clone(),
            kind,
            message,
            run: None,
            results: vec![],
            reading: None,
        };
        &mut self.changes.events.push_mut((device.clone(), self.counters.event, event)).2
    }
}

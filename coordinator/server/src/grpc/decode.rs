//! Turns an agent's messages into events. An agent can only send a refused message again, so
//! whatever cannot be read either ends the agent, or is replaced by something that is no pass.

use gpufarm_model::bounds::{REPORT_BYTES, check_size};
use gpufarm_model::{
    DeviceList, Hello, NodeName, Observation, Outcome, Record, ShardEnd, Spooled, TelemetrySnapshot,
};
use gpufarm_wire::pb::agent_message;
use gpufarm_wire::pb::spooled::Record as Kind;
use gpufarm_wire::{Wire, pb};
use prost::Message;
use prost::bytes::Bytes;
use tonic::Status;

const HINT: &str = "run a coordinator that is no older than its agents";

/// An agent that is told this stops, instead of dialling again.
pub fn refusal(why: impl ToString) -> Status {
    Status::failed_precondition(why.to_string())
}

fn report<T: Wire<P>, P: Message>(what: &str, wire: P) -> Result<T, Status> {
    check_size(what, wire.encoded_len(), REPORT_BYTES).map_err(refusal)?;
    T::from_wire(wire).map_err(|why| refusal(format!("{what} cannot be read ({why}): {HINT}")))
}

pub fn hello(wire: pb::Hello) -> Result<Hello, Status> {
    let hello: Hello = report("the agent's hello", wire)?;
    hello.check_bounds().map_err(refusal)?;
    Ok(hello)
}

/// To go on with the last list would vouch for devices that may be gone.
pub fn inventory(wire: pb::Inventory) -> Result<DeviceList, Status> {
    let inventory: DeviceList = report("the node's list of devices", wire)?;
    inventory.check_bounds().map_err(refusal)?;
    Ok(inventory)
}

pub fn snapshot(wire: pb::Vitals) -> TelemetrySnapshot {
    report("the node's telemetry", wire)
        .unwrap_or_else(|why| TelemetrySnapshot::unreadable(why.message()))
}

/// Returns `None` for a kind of message that only a later version knows.
pub fn message(encoded: &Bytes) -> Result<Option<agent_message::Kind>, Status> {
    let message = pb::AgentMessage::decode(encoded.clone());
    Ok(message.map_err(|error| Status::internal(error.to_string()))?.kind)
}

/// The records of the delivery that was decoded from `encoded`.
pub fn records(node: &NodeName, delivery: pb::Delivery, encoded: &Bytes) -> Vec<Spooled> {
    // Converting uses them up, and it is rare enough to fail that they are not copied first.
    Wire::from_wire(delivery.records).unwrap_or_else(|_| match message(encoded) {
        Ok(Some(agent_message::Kind::Delivery(again))) => {
            again.records.into_iter().map(|record| salvage(node, record)).collect()
        }
        _ => Vec::new(),
    })
}

/// The record, or as much of it as keeps its run going.
fn salvage(node: &NodeName, wire: pb::Spooled) -> Spooled {
    let pb::Spooled { sequence, shard, .. } = wire;
    let outline = wire.record.as_ref().and_then(outline);
    Spooled::from_wire(wire).unwrap_or_else(|why| {
        tracing::warn!("record {sequence} of {node} cannot be read ({why}): {HINT}");
        let outline = Spooled::from_wire(pb::Spooled { sequence, shard, record: outline });
        let mut spooled = outline.unwrap_or(Spooled { sequence, record: Record::Unreadable });
        if let Record::Result(_, attempt) = &mut spooled.record {
            attempt.observation.message = format!("the result cannot be read ({why}): {HINT}");
        }
        spooled
    })
}

/// A result's cell with `error` for its outcome, or the bare end of a shard.
fn outline(kind: &Kind) -> Option<Kind> {
    match kind {
        Kind::Result(attempt) => Some(Kind::Result(pb::Attempt {
            run: attempt.run.clone(),
            setup: attempt.setup.clone(),
            case: attempt.case.clone(),
            seed: attempt.seed.clone(),
            params: attempt.params.clone(),
            group: None,
            observation: Observation::new(Outcome::Error, "").to_wire(),
            telemetry: None,
            port_errors: [].into(),
            ..*attempt
        })),
        Kind::Ended(_) => Some(Kind::Ended(ShardEnd::default().to_wire())),
        Kind::Finished(_) => {
            let why = format!("a member's outcome cannot be read: {HINT}");
            let observation = Observation::new(Outcome::Error, why).to_wire();
            Some(Kind::Finished(pb::spooled::Finished { observation }))
        }
        // Its partners then find no address, instead of waiting for one.
        Kind::Announced(_) => Some(Kind::Announced(pb::Announcement::default())),
        Kind::Started(_) | Kind::Blocked(_) | Kind::Claimed(_) | Kind::Logged(_) => None,
    }
}

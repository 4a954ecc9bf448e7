//! A shard's part in a fabric case.

use gpufarm_model::{
    Cause, LinkState, NodeName, Observation, Outcome, Port, PortName, Scope, Shard,
    TelemetrySnapshot,
};
use gpufarm_pipe::FabricWork;

/// The coordinator only names ports. All else of them comes from the node's own reading.
pub fn work(shard: &Shard, node: &NodeName, snapshot: &TelemetrySnapshot) -> FabricWork {
    let find = |name: &PortName| {
        let own = snapshot.ports.iter().find(|port| port.name == *name).cloned();
        own.unwrap_or_else(|| Port::new(name.clone(), LinkState::Absent))
    };
    let ports = match shard.scope {
        Scope::Pair => shard.ports.iter().map(find).collect(),
        _ => snapshot.ports.clone(),
    };
    FabricWork { ports, rank: shard.group.as_ref().and_then(|group| group.rank_of(node)) }
}

/// What a hang or a crash in a collective means. Every GPU waits for the one that is at fault, so
/// the one that was being called is not to blame.
pub fn lost_collective(seen: Observation) -> Observation {
    match seen.outcome {
        Outcome::Timeout => Observation::fail(Cause::Collective, "a collective did not finish"),
        Outcome::Crash => Observation::fail(Cause::Collective, "a collective killed its process"),
        _ => seen,
    }
}

/// That of a member whose case never began.
pub fn not_begun() -> Observation {
    Observation::new(Outcome::NotRun, "another node could not take part")
}

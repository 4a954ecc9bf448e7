use gpufarm_model::{
    DeviceId, Hello, Milestone, Order, Record, Safeguards, Shard, ShardEnd, ShardId, Spooled, Task,
};

use super::{Malformed, Wire, message};
use crate::pb;

message!(Hello => pb::Hello {
    node, agent_version, labels, inventory, catalogue, transient, instance, boot, spool, spool_head, running,
});
message!(ShardEnd => pb::ShardEnd { elapsed, given_up, deferred });
message!(Task => pb::Task { case, params, timeout, attempt, purpose });
message!(Safeguards => pb::Safeguards { busy_wait, force, temperature });
message!(Shard => pb::Shard { id, run, round, seed, backend, scope, group, devices, ports, tasks, safeguards, time_left });

impl Wire<pb::GivenUp> for (DeviceId, String) {
    fn to_wire(self) -> pb::GivenUp {
        pb::GivenUp { device: self.0.to_wire(), reason: self.1 }
    }

    fn from_wire(wire: pb::GivenUp) -> Result<Self, Malformed> {
        Ok((wire.device.parse()?, wire.reason))
    }
}

impl Wire<pb::Spooled> for Spooled {
    fn to_wire(self) -> pb::Spooled {
        use pb::spooled::{Claimed, Finished, Record as Kind, Started};
        let (shard, kind) = match self.record {
            Record::Started(shard) => (shard.0, Kind::Started(Started {})),
            Record::Reached(shard, Milestone::Blocked(holder)) => (shard.0, Kind::Blocked(holder)),
            Record::Reached(shard, Milestone::Claimed) => (shard.0, Kind::Claimed(Claimed {})),
            Record::Reached(shard, Milestone::Announced(own)) => {
                (shard.0, Kind::Announced(own.to_wire()))
            }
            Record::Reached(shard, Milestone::Finished(seen)) => {
                let observation = seen.map(|seen| (*seen).to_wire());
                (shard.0, Kind::Finished(Finished { observation }))
            }
            Record::Result(shard, attempt) => (shard.0, Kind::Result((*attempt).to_wire())),
            Record::Ended(shard, end) => (shard.0, Kind::Ended(end.to_wire())),
            Record::Logged(line) => (0, Kind::Logged(line.to_wire())),
            Record::Unreadable => {
                return pb::Spooled { sequence: self.sequence, shard: 0, record: None };
            }
        };
        pb::Spooled { sequence: self.sequence, shard, record: Some(kind) }
    }

    fn from_wire(wire: pb::Spooled) -> Result<Self, Malformed> {
        use pb::spooled::Record as Kind;
        let shard = ShardId(wire.shard);
        let record = match wire.record.ok_or_else(unknown_kind)? {
            Kind::Started(_) => Record::Started(shard),
            Kind::Blocked(holder) => Record::Reached(shard, Milestone::Blocked(holder)),
            Kind::Claimed(_) => Record::Reached(shard, Milestone::Claimed),
            Kind::Announced(own) => {
                Record::Reached(shard, Milestone::Announced(Wire::from_wire(own)?))
            }
            Kind::Finished(finished) => {
                let seen = finished.observation.map(Wire::from_wire).transpose()?;
                Record::Reached(shard, Milestone::Finished(seen.map(Box::new)))
            }
            Kind::Result(attempt) => Record::Result(shard, Box::new(Wire::from_wire(attempt)?)),
            Kind::Ended(end) => Record::Ended(shard, Wire::from_wire(end)?),
            Kind::Logged(line) => Record::Logged(Wire::from_wire(line)?),
        };
        Ok(Self { sequence: wire.sequence, record: record.bounded() })
    }
}

impl Wire<pb::CoordinatorMessage> for Order {
    fn to_wire(self) -> pb::CoordinatorMessage {
        use pb::coordinator_message::Kind;
        let kind = match self {
            Self::Acknowledge(sequence) => Kind::Acknowledge(sequence),
            Self::Assign(shard) => Kind::Assign(shard.to_wire()),
            Self::Finish(shard) => Kind::Finish(shard.0),
            Self::Start(shard) => Kind::Start(shard.0),
            Self::Introduce(shard, introduction) => Kind::Introduce(pb::Introduce {
                shard: shard.0,
                introduction: introduction.to_wire(),
            }),
            Self::Report(shard, seen) => {
                Kind::Report(pb::Report { shard: shard.0, observation: (*seen).to_wire() })
            }
            Self::Stop(shard) => Kind::Stop(shard.0),
        };
        pb::CoordinatorMessage { kind: Some(kind), epoch: 0 }
    }

    fn from_wire(wire: pb::CoordinatorMessage) -> Result<Self, Malformed> {
        use pb::coordinator_message::Kind;
        Ok(match wire.kind.ok_or_else(unknown_kind)? {
            Kind::Acknowledge(sequence) => Self::Acknowledge(sequence),
            Kind::Assign(shard) => Self::Assign(Wire::from_wire(shard)?),
            Kind::Finish(shard) => Self::Finish(ShardId(shard)),
            Kind::Start(shard) => Self::Start(ShardId(shard)),
            Kind::Introduce(pb::Introduce { shard, introduction }) => {
                Self::Introduce(ShardId(shard), Wire::from_wire(introduction)?)
            }
            Kind::Report(pb::Report { shard, observation }) => {
                Self::Report(ShardId(shard), Box::new(Wire::from_wire(observation)?))
            }
            Kind::Stop(shard) => Self::Stop(ShardId(shard)),
        })
    }
}

fn unknown_kind() -> Malformed {
    Malformed("the message is of a kind that this version does not know".into())
}

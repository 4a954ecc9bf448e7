//! The stream to the coordinator. Work goes on without it, and it is dialled again until it is back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{Epoch, Hello, Order, Record, ShardEnd, ShardId};
use gpufarm_wire::pb::agent_client::AgentClient;
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::{ClientError, DELIVERY_BYTES, HEARTBEAT, Link, Malformed, Wire, pb};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};
use tracing::Instrument;

use crate::admission::{Admission, keep_renewing};
use crate::shard::Control;
use crate::{Error, Node, VERSION, shard};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Well within the coordinator's lease, so that its restart costs no node its work.
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// What this process keeps from one connection to the next.
struct LinkState {
    instance: u64,
    latest: Epoch,
    /// A coordinator has taken its catalogue.
    is_introduced: bool,
}

pub async fn keep(
    node: &Arc<Node>,
    mut admission: Admission<'_>,
    connected: &watch::Sender<bool>,
) -> Error {
    let mut known =
        LinkState { instance: fastrand::u64(..), latest: Epoch::UNSHARED, is_introduced: false };
    let mut pause = FIRST_PAUSE;
    let mut last_complaint = String::new();
    loop {
        let error = match admission.connect().await {
            Ok(link) => {
                let Err(status) = session(node, &link, &mut known, connected).await;
                node.outbox.lock().await.running.values().for_each(Control::handle_lost_link);
                match status.code() {
                    Code::AlreadyExists | Code::FailedPrecondition | Code::PermissionDenied => {
                        return Error::Refused(status.message().into());
                    }
                    Code::Aborted if std::mem::take(&mut known.is_introduced) => continue,
                    _ => ClientError::new(&link.address, &status),
                }
            }
            Err(error) => error,
        };
        if connected.send_replace(false) {
            (pause, last_complaint) = (FIRST_PAUSE, String::new());
        }
        if !admission.may_retry(&error) {
            return Error::Admission(error);
        }
        let complaint = error.to_string();
        if complaint != last_complaint {
            tracing::warn!("{complaint}; this agent will keep trying");
            last_complaint = complaint;
        }
        // Jitter keeps a fleet from coming back all in one instant.
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = MAX_PAUSE.min(pause * 2);
    }
}

async fn session(
    node: &Arc<Node>,
    link: &Link,
    known: &mut LinkState,
    connected: &watch::Sender<bool>,
) -> Result<Infallible, Status> {
    let mut discoveries = node.monitor.discoveries();
    let hello = {
        let state = node.outbox.lock().await;
        Hello {
            node: node.config.name.clone(),
            agent_version: VERSION.into(),
            labels: node.config.labels.clone(),
            inventory: discoveries.borrow_and_update().inventory.clone(),
            catalogue: (!known.is_introduced).then(|| node.config.catalogue.clone()),
            transient: node.config.transient,
            boot: node.config.boot.clone(),
            instance: known.instance,
            spool: state.spool.id(),
            spool_head: state.spool.head(),
            running: state.running.keys().copied().collect(),
        }
    };
    let (sender, receiver) = mpsc::channel(2);
    let send =
        async |kind| sender.send(pb::AgentMessage { kind: Some(kind) }).await.map_err(|_| closed());
    send(Kind::Hello(hello.to_wire())).await?;
    let mut client = AgentClient::new(link.channel.clone());
    let orders = client.attach(ReceiverStream::new(receiver)).await?.into_inner();
    tracing::info!("connected to {} as {}", link.address, node.config.name);
    known.is_introduced = true;
    connected.send_replace(true);

    let report = async {
        let (mut appended, mut news) = (node.outbox.appended(), node.monitor.news());
        let (mut sent, mut occupancy, mut told) = (0, node.occupancy.reason(), None);
        send(Kind::Vitals(node.monitor.latest().snapshot.clone().to_wire())).await?;
        loop {
            let records = node.outbox.lock().await.spool.after(sent, DELIVERY_BYTES);
            // Nobody waits for a transient agent's node, so its shards are given up instead.
            let occupied = occupancy.borrow_and_update().is_some() && !node.config.transient;
            let message = match records.last() {
                // Before any record, or a shard that has made way would be sent straight back.
                _ if told.replace(occupied) != Some(occupied) => Kind::Occupied(occupied),
                Some(last) => {
                    sent = last.sequence;
                    Kind::Delivery(pb::Delivery { records })
                }
                None => tokio::select! {
                    Ok(()) = appended.changed() => continue,
                    Ok(()) = occupancy.changed() => continue,
                    Ok(()) = discoveries.changed() => Kind::Inventory(discoveries.borrow().inventory.clone().to_wire()),
                    Ok(()) = news.changed() => Kind::Vitals(news.borrow().clone().to_wire()),
                    () = sleep(HEARTBEAT) => Kind::Delivery(pb::Delivery::default()),
                },
            };
            timeout(HEARTBEAT * 12, send(message)).await.map_err(|_| closed())??;
        }
    };
    tokio::select! {
        // The coordinator's own word on why the stream ended is the better one.
        biased;
        ended = obey(node, orders, &mut known.latest) => ended,
        ended = report => ended,
        never = keep_renewing(link.clone()) => match never {},
    }
}

fn closed() -> Status {
    Status::unavailable("the connection was closed")
}

async fn obey(
    node: &Arc<Node>,
    mut orders: Streaming<pb::CoordinatorMessage>,
    latest: &mut Epoch,
) -> Result<Infallible, Status> {
    loop {
        let message = orders.message().await?.ok_or_else(closed)?;
        if !latest.move_on_to(Epoch(message.epoch)) {
            return Err(Status::unavailable("another coordinator has led since this one began to"));
        }
        if message.kind.is_none() {
            continue;
        }
        let order = match (Order::from_wire(message.clone()), message.kind) {
            (Err(why), Some(pb::coordinator_message::Kind::Assign(shard))) => {
                node.outbox.push(decline(shard, &why)).await;
                continue;
            }
            (order, _) => order?,
        };
        let mut state = node.outbox.lock().await;
        match order {
            Order::Acknowledge(sequence) => state.spool.acknowledge(sequence),
            Order::Assign(shard) => {
                state.running.entry(shard.id).or_insert_with(|| {
                    let control = Control::new(&shard);
                    let span = tracing::debug_span!("shard", job = shard.id.0, run = %shard.run);
                    tokio::spawn(shard::run(node.clone(), shard, control.clone()).instrument(span));
                    control
                });
            }
            Order::Start(id) => state.tell_group(id, |news| news.may_start = true),
            Order::Introduce(id, others) => {
                state.tell_group(id, |news| news.introduction = Some(others))
            }
            Order::Finish(id) => state.tell_group(id, |news| news.is_finishing = true),
            Order::Report(id, seen) => state.tell_group(id, |news| news.outcome = Some(*seen)),
            Order::Stop(id) => {
                if let Some(shard) = state.running.get(&id) {
                    shard.stop.cancel();
                }
            }
        }
    }
}

/// Ends a shard that only a later version could run. Left unanswered, it would come again for ever.
fn decline(shard: pb::Shard, why: &Malformed) -> Record {
    let why = format!(
        "the agent cannot read its orders ({why}): install the coordinator's version of farmctl there"
    );
    tracing::warn!("{why}");
    let devices = shard.devices.iter().filter_map(|device| device.parse().ok());
    let given_up = devices.map(|device| (device, why.clone())).collect();
    Record::Ended(ShardId(shard.id), ShardEnd { given_up, ..ShardEnd::default() })
}

#[cfg(test)]
mod tests {
    use gpufarm_model::Shard;

    use super::*;

    #[test]
    fn a_shard_on_an_unknown_back_end_is_ended_with_its_devices_given_up() {
        let (run, seed, devices) = ("1".into(), "1".into(), vec!["gpu-a".into()]);
        let shard = pb::Shard { id: 7, run, seed, devices, backend: 99, ..Default::default() };
        let why = Shard::from_wire(shard.clone()).unwrap_err();
        let Record::Ended(ShardId(7), end) = decline(shard, &why) else { panic!() };
        assert_eq!(end.given_up[0].0.as_str(), "gpu-a");
        assert!(end.given_up[0].1.contains("Backend is unset, or unknown (99)"));
    }
}

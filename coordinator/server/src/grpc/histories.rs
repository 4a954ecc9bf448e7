//! Whose histories a request means, and their events.

use std::collections::BTreeMap;

use gpufarm_core::verdict::charts::trends;
use gpufarm_model::{History, HistoryRequest, NodeFilter, NodeName, Timestamp, hostlist};
use gpufarm_wire::pb;
use tonic::Status;

use super::streams::Sink;
use crate::reader::Reader;

const EVENTS_PER_PAGE: usize = 256;
/// Of one board, where only the recent ones are asked for.
const MAX_RECENT_EVENTS: usize = 10_000;
const MAX_TREND_EVENTS: usize = 1000;

/// The histories that are meant, with no events yet.
pub async fn find(reader: &Reader, request: &HistoryRequest) -> Result<Vec<History>, Status> {
    let (name, wanted) = (&request.subject, request.subject.clone());
    if name.is_empty() {
        return of_nodes(reader, request.nodes.clone()).await;
    }
    let boards = reader.read(move |store| store.boards(|it, _| it.answers_to(&wanted))).await?;
    // The two GPUs of a GB200 module share a serial, as do a board's partitions.
    let is_serial = boards.iter().all(|(device, _)| device.serial.as_ref() == Some(name));
    let is_exact =
        !boards.is_empty() && (is_serial || boards.iter().any(|(it, _)| it.id.as_str() == name));
    // A device with no UUID has an id that starts with its node's name.
    let names = hostlist::expand(name).unwrap_or_default();
    let is_hostlist = !is_exact && {
        let known = &reader.fleet()?.nodes;
        names.iter().any(|name| known.contains_key(name))
    };
    match boards.len() {
        _ if is_hostlist => of_nodes(reader, NodeFilter { names, ..request.nodes.clone() }).await,
        count @ 2.. if !is_serial => Err(Status::invalid_argument(format!(
            "{count} devices answer to {name:?}: give a whole id"
        ))),
        1.. => Ok(boards
            .into_iter()
            .map(|(device, node)| History::empty(Some(device), node))
            .collect()),
        0 => Err(Status::not_found(format!(
            "no device has the id or serial {name:?}, and no node that name: `farmctl nodes` lists them"
        ))),
    }
}

async fn of_nodes(reader: &Reader, filter: NodeFilter) -> Result<Vec<History>, Status> {
    let (mut pages, mut all) =
        (reader.nodes(filter)?.with_retired(), BTreeMap::<NodeName, Vec<_>>::new());
    while let Some(page) = pages.next().await? {
        let names = page.into_iter().map(|node| node.record.name.clone());
        all.extend(names.map(|name| (name.clone(), vec![History::empty(None, name)])));
    }
    let add_boards = move |store: &gpufarm_store::Store| {
        for (device, node) in store.boards(|_, node| all.contains_key(node))? {
            all.entry(node.clone()).or_default().push(History::empty(Some(device), node));
        }
        Ok(all.into_values().flatten().collect())
    };
    reader.read(add_boards).await
}

pub async fn send_events(
    reader: Reader,
    histories: Vec<History>,
    since: Option<Timestamp>,
    sink: Sink<pb::History>,
) -> Result<(), Status> {
    for history in histories {
        let part = |events| History { events, ..history.clone() };
        if let Some(since) = since {
            let key = history.key();
            let events = reader
                .read(move |store| store.events_since(&key, since, MAX_RECENT_EVENTS))
                .await?;
            let pages = events.chunks(EVENTS_PER_PAGE).map(Vec::from);
            sink.send(Vec::from_iter(pages.chain(events.is_empty().then(Vec::new)).map(part)))
                .await?;
            continue;
        }
        let mut after = Some(0);
        while let Some(last) = after {
            let key = history.key();
            let page = reader.read(move |store| store.events(&key, last, EVENTS_PER_PAGE)).await?;
            after = page.get(EVENTS_PER_PAGE - 1).map(|&(number, _)| number);
            sink.send([part(page.into_iter().map(|(_, event)| event).collect())]).await?;
        }
    }
    Ok(())
}

pub async fn send_trends(
    reader: Reader,
    histories: Vec<History>,
    since: Option<Timestamp>,
    sink: Sink<pb::Trend>,
) -> Result<(), Status> {
    for device in histories.into_iter().filter_map(|history| history.device) {
        let (key, since) = ((&device.id).into(), since.unwrap_or_default());
        let events =
            reader.read(move |store| store.events_since(&key, since, MAX_TREND_EVENTS)).await?;
        sink.send(trends(&*reader.knowledge()?, &device.id, events.iter())).await?;
    }
    Ok(())
}

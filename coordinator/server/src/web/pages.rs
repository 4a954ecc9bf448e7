//! Gathers what each page shows. The work is done on blocking threads, a few at a time.

use std::cmp::Reverse;
use std::sync::{Arc, PoisonError};

use axum::Extension;
use axum::extract::{Path, RawQuery};
use axum::http::header;
use axum::response::{Html, IntoResponse};
use gpufarm_model::{Invalid, NodeFilter, NodeName};
use gpufarm_report::web::{self, FleetQuery, Page, parameter};
use gpufarm_rules::distributions;
use gpufarm_rules::health::Detail;
use gpufarm_store::Store;

use super::site::Turn;
use super::{Refusal, Site};
use crate::committer::Stats;
use crate::now;

const EVENTS_PER_DEVICE: usize = 40;

type Answer = Result<Html<String>, Refusal>;

async fn render(
    site: Arc<Site>,
    turn: Turn,
    build: impl FnOnce(&Site, &Store) -> gpufarm_store::Result<Page> + Send + 'static,
) -> Answer {
    let reader = site.reader.clone();
    turn.work(&reader, move |store| Ok(Html(build(&site, store)?.render(now())))).await
}

pub async fn fleet(Extension(site): Extension<Arc<Site>>, RawQuery(query): RawQuery) -> Answer {
    let query: FleetQuery = query.unwrap_or_default().parse()?;
    let turn = site.pages.enter().await?;
    let (nodes, knowledge) = site.nodes(NodeFilter::default()).await?;
    render(site, turn, move |site, store| {
        Ok(web::fleet::page(&site.members(&nodes, &knowledge), &store.active_runs()?, &query))
    })
    .await
}

pub async fn node(Extension(site): Extension<Arc<Site>>, Path(name): Path<String>) -> Answer {
    let name: NodeName = name.parse()?;
    let turn = site.pages.enter().await?;
    let (own, _) = site.nodes(NodeFilter::named([name.clone()])).await?;
    let (fleet, knowledge) = site.nodes(NodeFilter::default()).await?;
    let facts =
        own.into_iter().next().ok_or_else(|| Refusal::not_found("There is no such node."))?;
    render(site, turn, move |site, store| {
        let health =
            site.reader.health(&knowledge, std::slice::from_ref(&facts), Detail::Full).remove(0);
        let devices = || health.devices.iter().map(|health| &health.device.id);
        let mut events = Vec::new();
        for id in devices() {
            let latest = store.latest_events(id, EVENTS_PER_DEVICE)?;
            events.extend(latest.into_iter().map(|(number, event)| (number, (id.clone(), event))));
        }
        events.sort_by_key(|&(number, _)| Reverse(number));
        let dossier = web::node::Dossier {
            census: facts.census(),
            is_retired: facts.record.is_retired(),
            figures: distributions(&knowledge, &fleet, Some(&name)),
            burns: devices().filter_map(|id| Some((id.clone(), facts.burn(id)?.clone()))).collect(),
            events: events.into_iter().map(|(_, event)| event).collect(),
            health,
        };
        Ok(web::node::page(&dossier, now()))
    })
    .await
}

pub async fn runs(Extension(site): Extension<Arc<Site>>, RawQuery(query): RawQuery) -> Answer {
    let before = parameter(&query.unwrap_or_default(), "before")?;
    let turn = site.pages.enter().await?;
    render(site, turn, move |_, store| {
        Ok(web::run::list(&store.runs(before, web::run::RUNS_PER_PAGE)?, now()))
    })
    .await
}

pub async fn run(
    Extension(site): Extension<Arc<Site>>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let query = query.unwrap_or_default();
    let page =
        parameter(&query, "page").map_err(|_| Invalid::new("page", &query, "give a number"))?;
    let turn = site.pages.enter().await?;
    // The summary is read first, so that no verdict outruns its results.
    let run = site.reader.run(id.parse()?).await?;
    render(site, turn, move |site, store| {
        let reading = site.reading(store, run.id)?;
        let mut reading = reading.lock().unwrap_or_else(PoisonError::into_inner);
        let is_whole = reading.advance(store)?;
        Ok(web::run::page(&run, &reading.tally, is_whole, page.unwrap_or(1)))
    })
    .await
}

pub async fn result(Extension(site): Extension<Arc<Site>>, Path(id): Path<String>) -> Answer {
    let turn = site.pages.enter().await?;
    let result = site.reader.result(id.parse()?).await?;
    let run = site.reader.run(result.attempt.run).await?;
    render(site, turn, move |_, store| {
        let ids =
            web::result::diagnosis_of(&run, &result).into_iter().flat_map(|found| &found.attempts);
        let attempts = ids.filter_map(|&id| store.result(id).transpose());
        Ok(web::result::page(&run, &result, &attempts.collect::<Result<Vec<_>, _>>()?))
    })
    .await
}

pub async fn performance(
    Extension(site): Extension<Arc<Site>>,
    RawQuery(query): RawQuery,
) -> Answer {
    let query = query.unwrap_or_default();
    let [Ok(model), Ok(all)] = ["model", "all"].map(|name| parameter::<String>(&query, name));
    let turn = site.pages.enter().await?;
    let (nodes, knowledge) = site.nodes(NodeFilter::default()).await?;
    render(site, turn, move |_, _| {
        let query = web::performance::Query { model, in_full: all.is_some() };
        Ok(web::performance::page(&distributions(&knowledge, &nodes, None), &query))
    })
    .await
}

pub async fn metrics(Extension(site): Extension<Arc<Site>>) -> Result<impl IntoResponse, Refusal> {
    let turn = site.scrapes.enter().await?;
    let (nodes, knowledge) = site.nodes(NodeFilter::default()).await?;
    let Stats { results, commits, commit_time, commits_within } = site.engine.stats();
    let load = web::metrics::Load {
        results,
        queue_depth: site.engine.queue_depth(),
        commits,
        commit_time,
        commits_within: Stats::BOUNDS.into_iter().zip(commits_within).collect(),
    };
    let reader = site.reader.clone();
    let text = turn.work(&reader, move |store| {
        let fleet = site.members(&nodes, &knowledge);
        Ok(web::metrics::of_leader(&fleet, &store.active_runs()?, &load, now()))
    });
    Ok(([(header::CONTENT_TYPE, web::metrics::MEDIA_TYPE)], text.await?))
}

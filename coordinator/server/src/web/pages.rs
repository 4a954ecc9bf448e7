//! Gathers what each page shows. The work is done on blocking threads, a few at a time.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, RawQuery};
use axum::http::header;
use axum::response::{Html, IntoResponse};
use gpufarm_core::verdict::charts::{self, distributions};
use gpufarm_core::verdict::health::Detail;
use gpufarm_model::{HistoryKey, Invalid, NodeFilter, NodeName};
use gpufarm_report::web::{self, FleetQuery, Page, parameter};
use gpufarm_store::Store;

use super::dashboard::RenderPermit;
use super::{Dashboard, Refusal};
use crate::now;

const EVENTS_PER_DEVICE: usize = 100;

type Answer = Result<Html<String>, Refusal>;

async fn render(
    dashboard: Arc<Dashboard>,
    turn: RenderPermit,
    build: impl FnOnce(&Dashboard, &Store) -> gpufarm_store::Result<Page> + Send + 'static,
) -> Answer {
    let reader = dashboard.reader.clone();
    turn.work(&reader, move |store| Ok(Html(build(&dashboard, store)?.render(now())))).await
}

pub async fn fleet(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    RawQuery(query): RawQuery,
) -> Answer {
    let query: FleetQuery = query.unwrap_or_default().parse()?;
    let turn = dashboard.pages.enter().await?;
    let (nodes, knowledge) = dashboard.nodes(NodeFilter::default()).await?;
    render(dashboard, turn, move |dashboard, store| {
        Ok(web::fleet::page(&dashboard.members(&nodes, &knowledge), &store.active_runs()?, &query))
    })
    .await
}

pub async fn fabric(Extension(dashboard): Extension<Arc<Dashboard>>) -> Answer {
    let turn = dashboard.pages.enter().await?;
    let (nodes, knowledge) = dashboard.nodes(NodeFilter::default()).await?;
    render(dashboard, turn, move |dashboard, _| {
        Ok(web::fabric::page(&dashboard.members(&nodes, &knowledge)))
    })
    .await
}

pub async fn node(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    Path(name): Path<String>,
) -> Answer {
    let name: NodeName = name.parse()?;
    let turn = dashboard.pages.enter().await?;
    let (own, _) = dashboard.nodes(NodeFilter::named([name.clone()])).await?;
    let (fleet, knowledge) = dashboard.nodes(NodeFilter::default()).await?;
    let facts =
        own.into_iter().next().ok_or_else(|| Refusal::not_found("There is no such node."))?;
    render(dashboard, turn, move |dashboard, store| {
        let health = dashboard
            .reader
            .health(&knowledge, std::slice::from_ref(&facts), Detail::Full)
            .remove(0);
        let devices = || health.devices.iter().map(|health| &health.device.id);
        let (mut events, mut trends) = (Vec::new(), Vec::new());
        for key in devices().map(HistoryKey::from).chain([(&name).into()]) {
            let latest = store.latest_events(&key, EVENTS_PER_DEVICE)?;
            if let HistoryKey::Board(id) = &key {
                trends.extend(charts::trends(
                    &knowledge,
                    id,
                    latest.iter().rev().map(|(_, it)| it),
                ));
            }
            events.extend(latest.into_iter().map(|(number, event)| (number, (key.clone(), event))));
        }
        events.sort_by_key(|&(number, _)| Reverse(number));
        let dossier = web::node::NodePage {
            gpu_counts: facts.gpu_counts(),
            is_retired: facts.record.is_retired(),
            figures: distributions(&knowledge, &fleet, Some(&name)),
            burns: devices().filter_map(|id| Some((id.clone(), facts.burn(id)?.clone()))).collect(),
            events: events.into_iter().map(|(_, event)| event).collect(),
            trends,
            health,
        };
        Ok(web::node::page(&dossier, now()))
    })
    .await
}

pub async fn runs(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    RawQuery(query): RawQuery,
) -> Answer {
    let before = parameter(&query.unwrap_or_default(), "before")?;
    let turn = dashboard.pages.enter().await?;
    render(dashboard, turn, move |_, store| {
        Ok(web::run::list(&store.runs(before, web::run::RUNS_PER_PAGE)?, now()))
    })
    .await
}

pub async fn run(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let query = query.unwrap_or_default();
    let page =
        parameter(&query, "page").map_err(|_| Invalid::new("page", &query, "give a number"))?;
    let turn = dashboard.pages.enter().await?;
    // The summary is read first, so that no verdict outruns its results.
    let run = dashboard.reader.run(id.parse()?).await?;
    render(dashboard, turn, move |dashboard, store| {
        let reading = dashboard.reading(store, run.id)?;
        let mut reading = reading.lock();
        let is_whole = reading.advance(store)?;
        Ok(web::run::page(&run, &reading.tally, is_whole, page.unwrap_or(1)))
    })
    .await
}

pub async fn result(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    Path(id): Path<String>,
) -> Answer {
    let turn = dashboard.pages.enter().await?;
    let result = dashboard.reader.result(id.parse()?).await?;
    let run = dashboard.reader.run(result.attempt.run).await?;
    render(dashboard, turn, move |_, store| {
        let ids =
            web::result::diagnosis_of(&run, &result).into_iter().flat_map(|found| &found.attempts);
        let attempts = ids.filter_map(|&id| store.result(id).transpose());
        Ok(web::result::page(&run, &result, &attempts.collect::<Result<Vec<_>, _>>()?))
    })
    .await
}

pub async fn performance(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    RawQuery(query): RawQuery,
) -> Answer {
    let query = query.unwrap_or_default();
    let [Ok(model), Ok(all)] = ["model", "all"].map(|name| parameter::<String>(&query, name));
    let turn = dashboard.pages.enter().await?;
    let (nodes, knowledge) = dashboard.nodes(NodeFilter::default()).await?;
    render(dashboard, turn, move |_, _| {
        let query = web::performance::Query { model, in_full: all.is_some() };
        Ok(web::performance::page(&distributions(&knowledge, &nodes, None), &query))
    })
    .await
}

pub async fn metrics(
    Extension(dashboard): Extension<Arc<Dashboard>>,
) -> Result<impl IntoResponse, Refusal> {
    let turn = dashboard.scrapes.enter().await?;
    let (nodes, knowledge) = dashboard.nodes(NodeFilter::default()).await?;
    let queue_depth = dashboard.engine.queue_depth();
    let reader = dashboard.reader.clone();
    let text = turn.work(&reader, move |store| {
        let fleet = dashboard.members(&nodes, &knowledge);
        let (runs, commits) = (store.active_runs()?, &dashboard.engine.commits);
        Ok(web::metrics::of_leader(&fleet, &runs, commits, queue_depth, now()))
    });
    Ok(([(header::CONTENT_TYPE, web::metrics::MEDIA_TYPE)], text.await?))
}

//! The acceptance: its page, and its files.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, RawQuery};
use axum::http::header;
use axum::response::{Html, IntoResponse};
use gpufarm_core::verdict::health::Detail;
use gpufarm_model::QualifyRequest;
use gpufarm_report::acceptance::Acceptance;
use gpufarm_report::web::acceptance::{self, Query};

use super::dashboard::RenderPermit;
use super::{Dashboard, Refusal};
use crate::now;
use crate::reader::Reader;

/// A node's full health is large, so few are held at once.
const NODES_AT_ONCE: usize = 128;

pub async fn page(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    RawQuery(query): RawQuery,
) -> Result<Html<String>, Refusal> {
    let query = Query::parse(&query.unwrap_or_default())?;
    let (turn, reader) = (dashboard.exports.enter().await?, &dashboard.reader);
    let (gathered, profiles) = (gather(reader, &query, &turn).await?, reader.profiles());
    turn.work(reader, move |_| {
        Ok(Html(acceptance::page(&gathered, &query, profiles).render(now())))
    })
    .await
}

pub async fn file(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    Path(file): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, Refusal> {
    let (kind, write): (_, fn(&Acceptance) -> String) = match &*file {
        "acceptance.html" => ("text/html; charset=utf-8", Acceptance::html),
        "acceptance.csv" => ("text/csv; charset=utf-8", Acceptance::csv),
        _ => return Err(Refusal::not_found("There is no such export.")),
    };
    let query = Query::parse(&query.unwrap_or_default())?;
    let (turn, reader) = (dashboard.exports.enter().await?, &dashboard.reader);
    let gathered = gather(reader, &query, &turn).await?;
    let text = turn.work(reader, move |_| Ok(write(&gathered))).await?;
    Ok(([(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, "attachment")], text))
}

async fn gather(
    reader: &Reader,
    query: &Query,
    turn: &RenderPermit,
) -> Result<Acceptance, Refusal> {
    let of_run = match query.run {
        Some(run) => reader.plan(reader.run(run).await?.id).await?.into_requirement(),
        None => QualifyRequest::default(),
    };
    let request = query.over(of_run, now())?;
    let (mut pages, mut nodes) =
        (reader.nodes(request.nodes.clone())?.with_strangers(), Vec::new());
    while let Some(page) = pages.next().await? {
        nodes.extend(page);
    }
    let (qualify, knowledge, judge) = (reader.qualifier()?, reader.knowledge()?, reader.clone());
    let work = move || {
        let mut acceptance = Acceptance::new(qualify(&request, &nodes)?, request);
        let healths =
            nodes.chunks(NODES_AT_ONCE).flat_map(|it| judge.health(&knowledge, it, Detail::Full));
        healths.for_each(|node| acceptance.add(node));
        Ok(acceptance)
    };
    turn.work(reader, move |_| Ok(work())).await?
}

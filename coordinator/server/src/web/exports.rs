//! A run in the formats of `farmctl report`, written as it is read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use gpufarm_model::{CaseResult, ResultId, RunId, RunSummary};
use gpufarm_report::export::{Export, Format};
use gpufarm_store::Store;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Dashboard, Refusal};

/// A client that takes nothing for this long loses its turn.
const STALL: Duration = Duration::from_secs(30);

pub async fn export(
    Extension(dashboard): Extension<Arc<Dashboard>>,
    Path((id, file)): Path<(String, String)>,
) -> Result<impl IntoResponse, Refusal> {
    let (kind, format) = match &*file {
        "report.html" => ("text/html; charset=utf-8", Format::Html),
        "results.csv" => ("text/csv; charset=utf-8", Format::Csv),
        "junit.xml" => ("application/xml", Format::Junit),
        "ocp.jsonl" => ("application/jsonl", Format::Ocp),
        _ => return Err(Refusal::not_found("There is no such export.")),
    };
    let turn = dashboard.exports.enter().await?;
    let run = dashboard.reader.run(id.parse()?).await?;
    let name = format!("attachment; filename=\"run-{}-{file}\"", run.id);
    let (sender, receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        let (reader, out) = (dashboard.reader.clone(), Out(sender.clone(), Handle::current()));
        let written =
            turn.work(&reader, move |store| Ok(write(&dashboard, store, run, format, &out))).await;
        drop((turn, reader));
        // This breaks the connection, so that half a file never passes for a whole one.
        if !matches!(written, Ok(Ok(()))) {
            sender.send(Err(io::Error::other("the export was cut short"))).await.ok();
        }
    });
    let headers = [(header::CONTENT_TYPE, kind.into()), (header::CONTENT_DISPOSITION, name)];
    Ok((headers, Body::from_stream(ReceiverStream::new(receiver))))
}

/// The client, from a thread that may block.
struct Out(mpsc::Sender<io::Result<String>>, Handle);

impl Out {
    fn send(&self, text: String) -> io::Result<()> {
        self.1
            .block_on(self.0.send_timeout(Ok(text), STALL))
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn write(
    dashboard: &Dashboard,
    store: &Store,
    run: RunSummary,
    format: Format,
    out: &Out,
) -> io::Result<()> {
    let id = run.id;
    let catalogue = dashboard.reader.all_cases().map_err(io::Error::other)?;
    let mut export = Export::new(format, run, catalogue);
    if export.needs_tally() {
        for page in pages(dashboard, store, id) {
            // Nothing is sent in this pass, so nothing else would notice that the client has gone.
            if out.0.is_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            export.tally(&page?);
        }
    }
    out.send(export.head())?;
    if export.has_rows() {
        pages(dashboard, store, id).try_for_each(|page| out.send(export.rows(&page?)))?;
    }
    out.send(export.tail())
}

/// They end with the term, since the next cannot begin while this one's store is held.
fn pages(
    dashboard: &Dashboard,
    store: &Store,
    run: RunId,
) -> impl Iterator<Item = io::Result<Vec<CaseResult>>> {
    let mut after = Some(ResultId::default());
    std::iter::from_fn(move || {
        let cursor = after.take()?;
        if !dashboard.reader.is_current() {
            return Some(Err(io::ErrorKind::Interrupted.into()));
        }
        let page = store.results(run, &Export::filter(), cursor);
        Some(page.map_err(io::Error::other).map(|page| {
            after = (!page.is_last).then_some(page.cursor);
            page.results
        }))
    })
}

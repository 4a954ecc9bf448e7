//! The service that operators and their programs call.

use std::time::Duration;

use gpufarm_core::verdict::health::Detail;
use gpufarm_core::{Event, Rerun};
use gpufarm_model::{
    Audited, HistoryRequest, NodeFilter, Outcome, QualifyRequest, ResultFilter, ResultId, RunId,
    RunRequest, RunUpdate,
};
use gpufarm_wire::{Wire, pb};
use tonic::{Request, Response, Status};

use crate::access::gate::Peer;
use crate::engine::{Engine, refused, stopping};
use crate::grpc::histories;
use crate::grpc::streams::{Items, Reply, Sink, stream};
use crate::reader::Reader;
use crate::tasks::maintenance::Maintenance;

const MAX_KEY_BYTES: usize = 128;
const RUNS_PER_PAGE: usize = 256;
/// Each may hold 64 KiB of a site test's output.
const PROBLEMS_PER_UPDATE: usize = 32;
/// However often the store commits, a watcher reads it no more often than this.
const WATCH_PAUSE: Duration = Duration::from_millis(50);

fn reply<P>(answer: impl Wire<P>) -> Reply<P> {
    Ok(Response::new(answer.to_wire()))
}

fn take<T: Wire<P>, P>(request: Request<P>) -> Result<T, Status> {
    Ok(T::from_wire(request.into_inner())?)
}

pub struct Operators {
    pub engine: Engine,
    pub reader: Reader,
    pub maintenance: Maintenance,
}

impl Operators {
    /// Fills in a request that repeats an earlier run, from what is stored of that.
    async fn rerun(&self, request: &mut RunRequest) -> Result<Option<Box<Rerun>>, Status> {
        let Some(id) = request.rerun_of else { return Ok(None) };
        let run = self.reader.run(id).await?;
        let mut rerun = Box::new(Rerun::new(&run));
        let mut problems = self.reader.results(id, ResultFilter::problems(), ResultId::default());
        while let Some(page) = problems.next().await? {
            page.iter().for_each(|problem| rerun.add(problem));
        }
        rerun.complete(request, &run, self.reader.plan(id).await?).map_err(refused)?;
        Ok(Some(rerun))
    }
}

#[tonic::async_trait]
impl pb::operator_server::Operator for Operators {
    async fn submit(&self, request: Request<pb::SubmitRequest>) -> Reply<pb::Run> {
        let actor = Peer::of(&request)?.actor();
        let mut request: RunRequest = take(request)?;
        let mut run = None;
        if let Some(key) = request.key.clone() {
            if key.len() > MAX_KEY_BYTES {
                return Err(Status::invalid_argument("the key is longer than 128 bytes"));
            }
            run = self.reader.read(move |store| store.run_with_key(&key)).await?;
        }
        if run.is_none() {
            if let Some(result) = request.replay_of {
                let run = self.reader.result(result).await?.attempt.run;
                self.reader.plan(run).await?.lend_terms(&mut request.selection);
            }
            let rerun = self.rerun(&mut request).await?;
            let event =
                Event::Submit { request: Box::new(request), rerun, entropy: fastrand::u64(..) };
            run = self.engine.act(actor, event).await?.submitted;
        }
        reply(self.reader.run(run.unwrap_or_default()).await?)
    }

    async fn get_run(&self, request: Request<pb::GetRunRequest>) -> Reply<pb::Run> {
        let mut run = self.reader.run(Wire::from_wire(request.into_inner().run)?).await?;
        if !run.state.has_ended() {
            run.waits = self.engine.waits(run.id).await?;
        }
        reply(run)
    }

    async fn cancel_run(&self, request: Request<pb::CancelRunRequest>) -> Reply<pb::Run> {
        let actor = Peer::of(&request)?.actor();
        let id = Wire::from_wire(request.into_inner().run)?;
        loop {
            // A large run takes several batches to close.
            self.engine.act(actor.clone(), Event::Cancel(id)).await?;
            let run = self.reader.run(id).await?;
            if run.ending.is_none() {
                return reply(run);
            }
        }
    }

    type WatchRunStream = Items<pb::RunUpdate>;

    async fn watch_run(
        &self,
        request: Request<pb::WatchRunRequest>,
    ) -> Reply<Self::WatchRunStream> {
        let request = request.into_inner();
        let id = Wire::from_wire(request.run)?;
        let after: Option<ResultId> = Wire::from_wire(request.after)?;
        self.reader.run(id).await?;
        let (engine, reader) = (self.engine.clone(), self.reader.clone());
        stream(|sink| watch(engine, reader, id, after.unwrap_or_default(), sink))
    }

    type ListRunsStream = Items<pb::Run>;

    async fn list_runs(
        &self,
        request: Request<pb::ListRunsRequest>,
    ) -> Reply<Self::ListRunsStream> {
        let limit = request.into_inner().limit;
        let reader = self.reader.clone();
        stream(|sink| async move {
            let (mut left, mut before) =
                (if limit == 0 { usize::MAX } else { limit as usize }, None);
            loop {
                let page =
                    reader.read(move |store| store.runs(before, left.min(RUNS_PER_PAGE))).await?;
                let Some(oldest) = page.last() else { return Ok(()) };
                reader.settle().await?;
                (left, before) = (left - page.len(), Some(oldest.id));
                sink.send(page).await?;
            }
        })
    }

    type ListResultsStream = Items<pb::CaseResult>;

    async fn list_results(
        &self,
        request: Request<pb::ListResultsRequest>,
    ) -> Reply<Self::ListResultsStream> {
        let request = request.into_inner();
        let run = self.reader.run(Wire::from_wire(request.run)?).await?.id;
        let outcomes: Vec<Outcome> = Wire::from_wire(request.outcomes)?;
        let filter = ResultFilter {
            nodes: Wire::from_wire(request.nodes)?,
            outcomes: outcomes.into_iter().collect(),
            include_late: request.include_late,
            only_cells: request.only_cells,
            without_telemetry: request.without_telemetry,
        };
        let mut pages = self.reader.results(run, filter, ResultId::default());
        stream(|sink| async move {
            let mut next = pages.next().await?;
            while let Some(page) = next {
                // A page takes as long to read as to send.
                (next, ()) = tokio::try_join!(pages.next(), sink.send(page))?;
            }
            Ok(())
        })
    }

    async fn get_result(&self, request: Request<pb::GetResultRequest>) -> Reply<pb::CaseResult> {
        reply(self.reader.result(Wire::from_wire(request.into_inner().result)?).await?)
    }

    type ListCasesStream = Items<pb::CaseSpec>;

    async fn list_cases(&self, _: Request<pb::ListCasesRequest>) -> Reply<Self::ListCasesStream> {
        let cases = self.reader.all_cases()?.cases;
        stream(|sink| async move { sink.send(cases).await })
    }

    type ListNodesStream = Items<pb::Node>;

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Reply<Self::ListNodesStream> {
        let (mut pages, reader) = (
            self.reader.nodes(Wire::from_wire(request.into_inner().nodes)?)?.with_retired(),
            self.reader.clone(),
        );
        stream(|sink| async move {
            while let Some(page) = pages.next().await? {
                sink.send(page.into_iter().map(|node| reader.view(node)).collect::<Vec<_>>())
                    .await?;
            }
            Ok(())
        })
    }

    type GetHealthStream = Items<pb::NodeHealth>;

    async fn get_health(
        &self,
        request: Request<pb::GetHealthRequest>,
    ) -> Reply<Self::GetHealthStream> {
        let request = request.into_inner();
        let detail = if request.brief { Detail::Brief } else { Detail::Full };
        let mut pages = self.reader.nodes(NodeFilter::from_wire(request.nodes)?)?.with_strangers();
        let reader = self.reader.clone();
        stream(|sink| async move {
            while let Some(page) = pages.next().await? {
                sink.send(reader.health(&*reader.knowledge()?, &page, detail)).await?;
            }
            Ok(())
        })
    }

    type QualifyStream = Items<pb::Qualification>;

    async fn qualify(&self, request: Request<pb::QualifyRequest>) -> Reply<Self::QualifyStream> {
        let request: QualifyRequest = take(request)?;
        let reader = self.reader.clone();
        let mut pages = reader.nodes(request.nodes.clone())?.with_strangers();
        reader.check_labels(&request.nodes)?;
        let qualify = reader.qualifier()?;
        stream(|sink| async move {
            // Even with no node there is a part, which names the standard.
            let mut page = Some(Vec::new());
            while let Some(nodes) = page {
                sink.send([qualify(&request, &nodes)?]).await?;
                page = pages.next().await?;
            }
            Ok(())
        })
    }

    type GetHistoryStream = Items<pb::History>;

    async fn get_history(
        &self,
        request: Request<pb::GetHistoryRequest>,
    ) -> Reply<Self::GetHistoryStream> {
        let request: HistoryRequest = take(request)?;
        let found = histories::find(&self.reader, &request).await?;
        stream(|sink| histories::send_events(self.reader.clone(), found, request.since, sink))
    }

    type GetTrendsStream = Items<pb::Trend>;

    async fn get_trends(
        &self,
        request: Request<pb::GetHistoryRequest>,
    ) -> Reply<Self::GetTrendsStream> {
        let request: HistoryRequest = take(request)?;
        let found = histories::find(&self.reader, &request).await?;
        stream(|sink| histories::send_trends(self.reader.clone(), found, request.since, sink))
    }

    async fn import_inventory(
        &self,
        request: Request<pb::ImportInventoryRequest>,
    ) -> Reply<pb::Decided> {
        let actor = Peer::of(&request)?.actor();
        let pb::ImportInventoryRequest { rows, replace } = request.into_inner();
        let event = Event::Declare { rows: Wire::from_wire(rows)?, replace };
        reply(self.engine.act(actor, event).await?.decided.unwrap_or_default())
    }

    type BackupStream = Items<pb::BackupChunk>;

    async fn backup(&self, request: Request<pb::BackupRequest>) -> Reply<Self::BackupStream> {
        self.engine.record(Peer::of(&request)?.actor(), Audited::Backup).await?;
        stream(|sink| self.maintenance.clone().back_up(sink))
    }

    async fn decide(&self, request: Request<pb::Decision>) -> Reply<pb::Decided> {
        let (actor, event) = (Peer::of(&request)?.actor(), Event::Decide(take(request)?));
        reply(self.engine.act(actor, event).await?.decided.unwrap_or_default())
    }
}

async fn watch(
    engine: Engine,
    reader: Reader,
    id: RunId,
    after: ResultId,
    sink: Sink<pb::RunUpdate>,
) -> Result<(), Status> {
    let mut commits = engine.progress.clone();
    let mut problems = reader.results(id, ResultFilter::problems(), after);
    let mut told = None;
    loop {
        commits.mark_unchanged();
        // The run is read first, so the results of one that has ended are all there to be read.
        let run = reader.run(id).await?;
        while let Some(page) = problems.next().await? {
            let update = |chunk: &[_]| RunUpdate { run: run.clone(), problems: chunk.to_vec() };
            sink.send(page.chunks(PROBLEMS_PER_UPDATE).map(update).collect::<Vec<_>>()).await?;
        }
        let has_ended = run.state.has_ended();
        if told.as_ref() != Some(&run) {
            sink.send([RunUpdate { run: told.insert(run).clone(), problems: Vec::new() }]).await?;
        }
        if has_ended {
            return Ok(());
        }
        tokio::time::sleep(WATCH_PAUSE).await;
        commits.changed().await.map_err(|_| stopping())?;
    }
}

//! What the pages of one term are made from, and the bounds that keep them out of ingestion's way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpufarm_core::verdict::health::Detail;
use gpufarm_core::{Knowledge, NodeFacts};
use gpufarm_model::{NodeFilter, Outcome, ResultFilter, ResultId, RunId, StrEnum};
use gpufarm_report::web::Tally;
use gpufarm_report::web::fleet::Member;
use gpufarm_store::Store;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Refusal;
use crate::engine::Engine;
use crate::engine::term::Term;
use crate::reader::Reader;

/// How long a request waits for its turn.
const QUEUE_TIME: Duration = Duration::from_secs(20);
/// How long one look at a run reads its troubles, and then its other results.
const READ_TIME: Duration = Duration::from_millis(400);
const TALLIES_KEPT: usize = 16;

/// A number of things that may be done at once.
#[derive(Clone)]
pub struct RenderQueue(Arc<Semaphore>);

impl RenderQueue {
    fn new(width: usize) -> Self {
        Self(Arc::new(Semaphore::new(width)))
    }

    pub(super) async fn enter(&self) -> Result<RenderPermit, Refusal> {
        let permit = timeout(QUEUE_TIME, self.0.clone().acquire_owned()).await;
        let busy = || Refusal::unavailable("The dashboard is busy", "Try again in a moment.");
        permit
            .ok()
            .and_then(Result::ok)
            .map(|permit| RenderPermit(Arc::new(permit)))
            .ok_or_else(busy)
    }
}

/// A place in a lane, which lasts until its work is done, even if its client has gone.
pub(super) struct RenderPermit(Arc<OwnedSemaphorePermit>);

impl RenderPermit {
    /// Does `work` on a thread that may block.
    pub async fn work<T: Send + 'static>(
        &self,
        reader: &Reader,
        work: impl FnOnce(&Store) -> gpufarm_store::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let permit = self.0.clone();
        Ok(reader.read(move |store| (work(store), permit).0).await?)
    }
}

pub struct Dashboard {
    pub(super) engine: Engine,
    pub(super) reader: Reader,
    /// Each kind of request has its own, so that no export or page delays an alert.
    pub(super) pages: RenderQueue,
    pub(super) scrapes: RenderQueue,
    pub(super) exports: RenderQueue,
    /// The latest first.
    tallies: Mutex<VecDeque<(RunId, Arc<Mutex<TallyProgress>>)>>,
}

impl Dashboard {
    pub fn new(term: &Term) -> Self {
        let (engine, reader) = (term.engine.clone(), term.reader.clone());
        let [pages, scrapes, exports] = [2, 1, 2].map(RenderQueue::new);
        let tallies = Mutex::default();
        Self { engine, reader, pages, scrapes, exports, tallies }
    }

    /// The nodes that a filter admits, and the knowledge that their evidence refers to.
    pub(super) async fn nodes(
        &self,
        filter: NodeFilter,
    ) -> Result<(Vec<NodeFacts>, Arc<Knowledge>), Refusal> {
        let (mut pages, mut nodes) = (self.reader.nodes(filter)?, Vec::new());
        while let Some(page) = pages.next().await? {
            nodes.extend(page);
        }
        Ok((nodes, self.reader.knowledge()?))
    }

    pub(super) fn members(&self, nodes: &[NodeFacts], knowledge: &Knowledge) -> Vec<Member> {
        let health = self.reader.health(knowledge, nodes, Detail::Brief);
        health.into_iter().zip(nodes.iter().map(NodeFacts::gpu_counts)).collect()
    }

    /// How far a run has been read.
    pub(super) fn reading(
        &self,
        store: &Store,
        run: RunId,
    ) -> gpufarm_store::Result<Arc<Mutex<TallyProgress>>> {
        let mut tallies = self.tallies.lock();
        let known = tallies.iter().position(|(id, _)| *id == run).and_then(|at| tallies.remove(at));
        let reading = match known {
            Some((_, reading)) => reading,
            None => {
                let cases =
                    store.plan(run)?.map(gpufarm_core::RunPlan::into_cases).unwrap_or_default();
                let tally = Tally::new(cases.iter().map(|case| &case.name));
                let (problems, others) = Default::default();
                Arc::new(Mutex::new(TallyProgress { run, tally, problems, others }))
            }
        };
        tallies.push_front((run, reading.clone()));
        tallies.truncate(TALLIES_KEPT);
        Ok(reading)
    }
}

/// A run's tally, which each look carries on from where the last left off.
pub(super) struct TallyProgress {
    run: RunId,
    pub tally: Tally,
    problems: ResultId,
    others: ResultId,
}

impl TallyProgress {
    /// Reads on for a while, and says whether that was all. The troubles go ahead, since the store
    /// finds them without reading the rest, so no node is shown as passing for want of time.
    pub fn advance(&mut self, store: &Store) -> gpufarm_store::Result<bool> {
        let mut read = |filter, cursor: &mut ResultId| {
            let began = Instant::now();
            loop {
                let page = store.results(self.run, &filter, *cursor)?;
                page.results.iter().for_each(|result| self.tally.add(result));
                *cursor = page.cursor;
                if page.is_last || began.elapsed() > READ_TIME {
                    return gpufarm_store::Result::Ok(page.is_last);
                }
            }
        };
        let outcomes =
            Outcome::ALL.iter().copied().filter(|outcome| !outcome.is_problem()).collect();
        let others = ResultFilter { outcomes, ..ResultFilter::problems() };
        Ok(read(ResultFilter::problems(), &mut self.problems)? && read(others, &mut self.others)?)
    }
}

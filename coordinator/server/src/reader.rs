//! Answers questions beside the writer: those about nodes from memory, and the rest from the store.

use std::collections::HashMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_core::verdict::health::{Detail, Judge};
use gpufarm_core::verdict::qualify::Standard;
use gpufarm_core::{FleetSnapshot, Knowledge, NodeFacts, RunPlan, Settings};
use gpufarm_model::Refusal;
use gpufarm_model::text::nearest_hint;
use gpufarm_model::{
    CaseResult, Catalogue, NodeFilter, NodeHealth, NodeName, NodeView, Qualification,
    QualifyRequest, ResultFilter, ResultId, RunId, RunSummary, Service,
};
use gpufarm_store::Store;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tonic::Status;

use crate::engine::committer::Progress;
use crate::engine::sessions::ConnectedNodes;
use crate::engine::{Engine, refused, stopping};
use crate::now;

const NODES_PER_PAGE: usize = 128;

#[derive(Clone)]
pub struct Reader {
    store: Arc<Store>,
    fleet: Arc<RwLock<FleetSnapshot>>,
    progress: watch::Receiver<Progress>,
    settings: Arc<Settings>,
    connected: ConnectedNodes,
    /// The drain hook keeps this current.
    services: Arc<RwLock<HashMap<NodeName, Service>>>,
}

/// Goes through the nodes that a filter admits, a page at a time.
pub struct NodePages {
    reader: Reader,
    filter: NodeFilter,
    after: Option<NodeName>,
    with_retired: bool,
    with_strangers: bool,
}

impl NodePages {
    /// Otherwise a retired node comes only if it is named.
    pub fn with_retired(self) -> Self {
        Self { with_retired: true, ..self }
    }

    /// A name that the farm has never heard of comes as a node that has never connected.
    pub fn with_strangers(self) -> Self {
        Self { with_strangers: true, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<NodeFacts>>, Status> {
        // A fleet is many pages, and other tasks must not wait for them all.
        tokio::task::yield_now().await;
        let fleet = self.reader.fleet()?;
        let rest =
            (self.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let mut page: Vec<_> = if self.filter.names.is_empty() {
            fleet.nodes.range(rest).map(|(_, node)| node.clone()).take(NODES_PER_PAGE).collect()
        } else {
            let facts = |name: &NodeName| {
                let stranger = || self.with_strangers.then(|| NodeFacts::new(name.clone()));
                fleet.nodes.get(name).cloned().or_else(stranger)
            };
            self.filter.names.range(rest).filter_map(facts).take(NODES_PER_PAGE).collect()
        };
        let Some(last) = page.last() else { return Ok(None) };
        self.after = Some(last.record.name.clone());
        page.retain(|NodeFacts { record, .. }| {
            let is_listed = record.is_expected() || (self.with_retired && record.is_retired());
            (is_listed || !self.filter.names.is_empty()) && record.is_picked_by(&self.filter)
        });
        Ok(Some(page))
    }
}

/// Goes through a run's results. After the last it may be asked again, for those that came since.
pub struct ResultPages {
    reader: Reader,
    run: RunId,
    filter: Arc<ResultFilter>,
    cursor: ResultId,
}

impl ResultPages {
    pub async fn next(&mut self) -> Result<Option<Vec<CaseResult>>, Status> {
        let (run, filter, after) = (self.run, self.filter.clone(), self.cursor);
        let page = self.reader.read(move |store| store.results(run, &filter, after)).await?;
        self.cursor = page.cursor;
        Ok((!page.is_last || !page.results.is_empty()).then_some(page.results))
    }
}

impl Reader {
    pub fn new(store: Arc<Store>, settings: Settings, engine: &Engine) -> Self {
        let Engine { fleet, progress, connected, .. } = engine.clone();
        Self {
            store,
            fleet,
            progress,
            settings: Arc::new(settings),
            connected,
            services: Arc::default(),
        }
    }

    /// Refused once another coordinator may know better.
    pub fn fleet(&self) -> Result<RwLockReadGuard<'_, FleetSnapshot>, Status> {
        self.store.epoch().map_err(failed)?;
        Ok(self.fleet.read())
    }

    /// Whether its term goes on, and no other coordinator can have taken over.
    pub fn is_current(&self) -> bool {
        self.progress.has_changed().is_ok() && self.store.epoch().is_ok()
    }

    /// Waits until all that has been read is on disk, and shows in the nodes' health.
    pub async fn settle(&self) -> Result<(), Status> {
        let mut progress = self.progress.clone();
        let begun = progress.borrow().begun;
        progress
            .wait_for(|progress| progress.ended >= begun)
            .await
            .map(drop)
            .map_err(|_| stopping())
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Store) -> gpufarm_store::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let store = self.store.clone();
        match tokio::task::spawn_blocking(move || query(&store)).await {
            Ok(answer) => answer.map_err(failed),
            Err(error) => Err(Status::unavailable(error.to_string())),
        }
    }

    pub async fn run(&self, id: RunId) -> Result<RunSummary, Status> {
        let run = self.read(move |store| store.run(id)).await?;
        if run.as_ref().is_some_and(|run| run.state.has_ended()) {
            self.settle().await?;
        }
        run.ok_or_else(|| {
            Status::not_found(format!("there is no run {id}: `farmctl runs` lists them"))
        })
    }

    pub async fn result(&self, id: ResultId) -> Result<CaseResult, Status> {
        let result = self.read(move |store| store.result(id)).await?;
        result.ok_or_else(|| {
            Status::not_found(format!("there is no result {id}: `farmctl results RUN` lists them"))
        })
    }

    pub fn results(&self, run: RunId, filter: ResultFilter, after: ResultId) -> ResultPages {
        ResultPages { reader: self.clone(), run, filter: Arc::new(filter), cursor: after }
    }

    /// Naming only nodes that are unknown is taken for a mistake.
    pub fn nodes(&self, filter: NodeFilter) -> Result<NodePages, Status> {
        let known = &self.fleet()?.nodes;
        if let Some(first) = filter.names.first()
            && !filter.names.iter().any(|name| known.contains_key(name))
        {
            let hint = nearest_hint(first.as_str(), known.keys().map(NodeName::as_str));
            return Err(Status::not_found(format!(
                "there is no node {first}{hint}: `farmctl nodes` lists them"
            )));
        }
        Ok(NodePages {
            reader: self.clone(),
            filter,
            after: None,
            with_retired: false,
            with_strangers: false,
        })
    }

    /// Refuses a filter that a slip has made narrower than was meant.
    pub fn check_labels(&self, filter: &NodeFilter) -> Result<(), Status> {
        let fleet = self.fleet()?;
        match filter.labels.unused_value(fleet.nodes.values().map(|node| &node.record.labels)) {
            Some(unused) => Err(refused(Refusal::NoSuchLabels(unused.to_string()))),
            None => Ok(()),
        }
    }

    pub fn all_cases(&self) -> Result<Catalogue, Status> {
        Ok(self.fleet()?.all_cases(&self.settings.catalogue))
    }

    pub fn view(&self, node: NodeFacts) -> NodeView {
        let connected = self.connected.contains(&node.record.name);
        node.into_view(connected, now())
    }

    /// To be read after the nodes that it is applied to, whose evidence refers into it.
    pub fn knowledge(&self) -> Result<Arc<Knowledge>, Status> {
        Ok(self.fleet()?.knowledge.clone())
    }

    pub fn judge<'a>(&'a self, knowledge: &'a Knowledge) -> Judge<'a> {
        Judge::new(&self.settings.policy, knowledge, now())
    }

    pub fn health(
        &self,
        knowledge: &Knowledge,
        nodes: &[NodeFacts],
        detail: Detail,
    ) -> Vec<NodeHealth> {
        let (judge, services) = (self.judge(knowledge), self.services.read());
        let of_node = |node: &NodeFacts| NodeHealth {
            service: services.get(&node.record.name).cloned(),
            ..judge.node(node, self.connected.contains(&node.record.name), detail)
        };
        nodes.iter().map(of_node).collect()
    }

    pub fn set_services(&self, services: HashMap<NodeName, Service>) {
        *self.services.write() = services;
    }

    pub fn profiles(&self) -> &'static [(&'static str, &'static str)] {
        self.settings.profiles
    }

    pub fn lease(&self) -> Duration {
        self.settings.lease
    }

    /// Returns a function that qualifies nodes. What takes a pass over the whole fleet is done here,
    /// once.
    pub fn qualifier(
        &self,
    ) -> Result<
        impl Fn(&QualifyRequest, &[NodeFacts]) -> Result<Qualification, Status> + use<>,
        Status,
    > {
        let (fleet, reader) = (self.fleet()?, self.clone());
        let (catalogue, models) = (fleet.catalogue(&self.settings.catalogue), fleet.models());
        Ok(move |request: &QualifyRequest, nodes: &[NodeFacts]| {
            let (knowledge, profiles) = (reader.knowledge()?, reader.settings.profiles);
            let standard = Standard::new(request, profiles, &catalogue, &models, &knowledge, now());
            let standard = standard.map_err(|error| refused(error.into()))?;
            let mut qualification = standard.apply(&reader.judge(&knowledge), nodes);
            for (node, NodeFacts { record, .. }) in qualification.nodes.iter_mut().zip(nodes) {
                node.is_away =
                    record.has_lasting_agent() && !reader.connected.contains(&record.name);
            }
            Ok(qualification)
        })
    }

    pub async fn plan(&self, run: RunId) -> Result<RunPlan, Status> {
        let plan = self.read(move |store| store.plan(run)).await?;
        plan.ok_or_else(|| Status::data_loss(format!("the plan of run {run} is missing")))
    }
}

fn failed(error: gpufarm_store::Error) -> Status {
    if error.may_pass() {
        Status::unavailable(error.to_string())
    } else {
        Status::data_loss(error.to_string())
    }
}

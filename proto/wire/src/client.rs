//! The operator's client, which speaks the model's types.

use std::marker::PhantomData;

use gpufarm_model::bounds::IMPORT_BYTES;
use gpufarm_model::{
    AuditEntry, CaseResult, Catalogue, CredentialView, Decided, Decision, Declaration, History,
    HistoryRequest, MemberName, NodeFilter, NodeHealth, NodeView, Qualification, QualifyRequest,
    ResultFilter, ResultId, Revocation, RunId, RunRequest, RunSummary, RunUpdate, TokenRequest,
    Trend,
};
use gpufarm_pki::Secret;
use tonic::{Response, Status, Streaming};

use crate::leader::Leader;
use crate::pb::operator_client::OperatorClient;
use crate::pb::security_client::SecurityClient;
use crate::{ClientError, Coordinators, Wire, pb};

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// The items of a list, as they arrive.
pub struct Items<T, P> {
    stream: Streaming<P>,
    leader: Leader,
    item: PhantomData<T>,
}

impl<T: Wire<P>, P> Items<T, P> {
    pub async fn next(&mut self) -> Result<Option<T>> {
        let message = self.stream.message().await;
        Ok(Wire::from_wire(message.map_err(|status| self.leader.error(&status))?)?)
    }

    /// The next `count` items. Fewer means that the list has ended.
    pub async fn next_few(&mut self, count: usize) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while items.len() < count
            && let Some(item) = self.next().await?
        {
            items.push(item);
        }
        Ok(items)
    }

    pub async fn collect(mut self) -> Result<Vec<T>> {
        self.next_few(usize::MAX).await
    }

    /// One answer that came in parts.
    async fn joined(mut self, append: impl Fn(&mut T, T)) -> Result<T> {
        let mut whole =
            self.next().await?.ok_or_else(|| ClientError::Refused("it gave no answer".into()))?;
        while let Some(part) = self.next().await? {
            append(&mut whole, part);
        }
        Ok(whole)
    }
}

#[derive(Debug, Clone)]
pub struct Client {
    leader: Leader,
}

impl Client {
    pub fn new(coordinators: impl Into<Coordinators>) -> Self {
        Self { leader: Leader::new(coordinators.into()) }
    }

    pub async fn submit(&self, request: RunRequest) -> Result<RunSummary> {
        self.one(self.rpc().submit(Wire::<pb::SubmitRequest>::to_wire(request)).await)
    }

    pub async fn run(&self, run: RunId) -> Result<RunSummary> {
        self.one(self.rpc().get_run(pb::GetRunRequest { run: run.to_wire() }).await)
    }

    pub async fn cancel(&self, run: RunId) -> Result<RunSummary> {
        self.one(self.rpc().cancel_run(pb::CancelRunRequest { run: run.to_wire() }).await)
    }

    pub async fn watch(
        &self,
        run: RunId,
        after: Option<ResultId>,
    ) -> Result<Items<RunUpdate, pb::RunUpdate>> {
        let request = pb::WatchRunRequest { run: run.to_wire(), after: after.to_wire() };
        self.many(self.rpc().watch_run(request).await)
    }

    /// The latest runs, or all of them if `limit` is zero.
    pub async fn runs(&self, limit: u32) -> Result<Items<RunSummary, pb::Run>> {
        self.many(self.rpc().list_runs(pb::ListRunsRequest { limit }).await)
    }

    pub async fn results(
        &self,
        run: RunId,
        filter: ResultFilter,
    ) -> Result<Items<CaseResult, pb::CaseResult>> {
        let request = pb::ListResultsRequest {
            run: run.to_wire(),
            nodes: filter.nodes.to_wire(),
            outcomes: Vec::from_iter(filter.outcomes).to_wire(),
            include_late: filter.include_late,
            only_cells: filter.only_cells,
            without_telemetry: filter.without_telemetry,
        };
        self.many(self.rpc().list_results(request).await)
    }

    pub async fn result(&self, result: ResultId) -> Result<CaseResult> {
        self.one(self.rpc().get_result(pb::GetResultRequest { result: result.to_wire() }).await)
    }

    /// Every case of which the farm may hold results.
    pub async fn cases(&self) -> Result<Catalogue> {
        let cases = self.many(self.rpc().list_cases(pb::ListCasesRequest {}).await)?;
        Ok(Catalogue { cases: cases.collect().await? })
    }

    pub async fn nodes(&self, filter: NodeFilter) -> Result<Items<NodeView, pb::Node>> {
        self.many(self.rpc().list_nodes(pb::ListNodesRequest { nodes: filter.to_wire() }).await)
    }

    /// `brief` leaves out each device's suites, telemetry and figures.
    pub async fn health(
        &self,
        filter: NodeFilter,
        brief: bool,
    ) -> Result<Items<NodeHealth, pb::NodeHealth>> {
        self.many(
            self.rpc().get_health(pb::GetHealthRequest { nodes: filter.to_wire(), brief }).await,
        )
    }

    pub async fn qualify(&self, request: QualifyRequest) -> Result<Qualification> {
        let parts =
            self.many(self.rpc().qualify(Wire::<pb::QualifyRequest>::to_wire(request)).await)?;
        parts.joined(Qualification::append).await
    }

    /// One for each board that is meant, and for each node one of its own before those.
    pub async fn history(&self, request: HistoryRequest) -> Result<Vec<History>> {
        let mut parts: Items<History, _> = self
            .many(self.rpc().get_history(Wire::<pb::GetHistoryRequest>::to_wire(request)).await)?;
        let mut histories = Vec::<History>::new();
        while let Some(part) = parts.next().await? {
            match histories.last_mut().filter(|last| last.key() == part.key()) {
                Some(last) => last.events.extend(part.events),
                None => histories.push(part),
            }
        }
        Ok(histories)
    }

    pub async fn trends(&self, request: HistoryRequest) -> Result<Items<Trend, pb::Trend>> {
        self.many(self.rpc().get_trends(Wire::<pb::GetHistoryRequest>::to_wire(request)).await)
    }

    pub async fn import_inventory(&self, rows: Vec<Declaration>, replace: bool) -> Result<Decided> {
        self.one(
            self.rpc()
                .import_inventory(pb::ImportInventoryRequest { rows: rows.to_wire(), replace })
                .await,
        )
    }

    pub async fn decide(&self, decision: Decision) -> Result<Decided> {
        self.one(self.rpc().decide(Wire::<pb::Decision>::to_wire(decision)).await)
    }

    pub async fn backup(&self) -> Result<Items<Vec<u8>, pb::BackupChunk>> {
        self.many(self.rpc().backup(pb::BackupRequest {}).await)
    }

    pub async fn create_token(&self, request: TokenRequest) -> Result<Secret> {
        Ok(self.answer(self.security().create_token(request.to_wire()).await)?.text.into())
    }

    pub async fn create_password(&self, viewer: MemberName) -> Result<Secret> {
        let request = pb::CreatePasswordRequest { name: viewer.to_wire() };
        Ok(self.answer(self.security().create_password(request).await)?.text.into())
    }

    pub async fn revoke(&self, what: Revocation, reason: String) -> Result<()> {
        let request = pb::RevokeRequest { subject: what.to_wire(), reason };
        self.answer(self.security().revoke(request).await).map(drop)
    }

    pub async fn credentials(&self) -> Result<Items<CredentialView, pb::Credential>> {
        self.many(self.security().list_credentials(pb::ListCredentialsRequest {}).await)
    }

    /// Newest first.
    pub async fn audit(&self) -> Result<Items<AuditEntry, pb::AuditEntry>> {
        self.many(self.security().list_audit(pb::ListAuditRequest {}).await)
    }

    fn rpc(&self) -> OperatorClient<Leader> {
        OperatorClient::new(self.leader.clone()).max_decoding_message_size(IMPORT_BYTES)
    }

    fn security(&self) -> SecurityClient<Leader> {
        SecurityClient::new(self.leader.clone())
    }

    fn answer<A>(&self, response: Result<Response<A>, Status>) -> Result<A> {
        response.map(Response::into_inner).map_err(|status| self.leader.error(&status))
    }

    fn one<T: Wire<P>, P>(&self, response: Result<Response<P>, Status>) -> Result<T> {
        Ok(T::from_wire(self.answer(response)?)?)
    }

    fn many<T, P>(&self, response: Result<Response<Streaming<P>>, Status>) -> Result<Items<T, P>> {
        Ok(Items { stream: self.answer(response)?, leader: self.leader.clone(), item: PhantomData })
    }
}

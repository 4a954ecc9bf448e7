//! The operator's client, which speaks the model's types.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use gpufarm_model::{
    CaseResult, Decided, Decision, Declaration, History, Invalid, NodeFilter, NodeHealth, NodeView,
    Qualification, QualifyRequest, ResultFilter, ResultId, RunId, RunRequest, RunSummary,
    RunUpdate,
};
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Response, Status, Streaming};

use crate::pb::operator_client::OperatorClient;
use crate::{Malformed, Wire, pb};

/// Where a coordinator listens.
#[derive(Debug, Clone)]
pub struct Address(Uri);

impl Address {
    pub const DEFAULT_PORT: u16 = 7420;

    /// A channel that connects when it is used, and notices a peer that has stopped answering.
    pub fn channel(&self) -> Channel {
        Endpoint::from(self.0.clone())
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(60))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(15))
            .connect_lazy()
    }
}

impl FromStr for Address {
    type Err = Invalid;

    /// Reads `http://HOST:PORT`. The scheme and the port may be left out.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |cure| Invalid::new("coordinator address", text, cure);
        let malformed = || refuse("write it as in http://head:7420");
        let uri: Uri = text.trim().parse().map_err(|_| malformed())?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed)?;
        if uri.scheme_str().is_some_and(|scheme| scheme != "http") {
            return Err(refuse("only http:// is supported"));
        }
        let port = match uri.authority().and_then(|all| all.as_str().strip_prefix(host)) {
            Some("") => Self::DEFAULT_PORT,
            _ => uri.port_u16().ok_or_else(malformed)?,
        };
        format!("http://{host}:{port}").parse().map(Self).map_err(|_| malformed())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "cannot reach the coordinator at {address} ({cause}): start `farmctl coordinator`, or name another with --coordinator or FARM_COORDINATOR"
    )]
    Unreachable { address: String, cause: String },
    /// The request was at fault.
    #[error("{0}")]
    BadInput(String),
    #[error("the coordinator refused: {0}")]
    Refused(String),
    #[error(
        "the coordinator's answer makes no sense ({0}): use the same version of farmctl as it does"
    )]
    Malformed(#[from] Malformed),
}

impl ClientError {
    pub fn new(address: &Address, status: &Status) -> Self {
        let message = status.message().to_owned();
        match status.code() {
            Code::InvalidArgument | Code::NotFound => Self::BadInput(message),
            // How gRPC refuses a message that is over the bound.
            Code::OutOfRange => Self::BadInput(format!("{message}: ask for less at a time")),
            Code::Unavailable
            | Code::Unknown
            | Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Internal => {
                let causes =
                    std::iter::successors(std::error::Error::source(status), |e| e.source());
                let cause = causes.last().map_or(message, ToString::to_string);
                Self::Unreachable { address: address.to_string(), cause }
            }
            Code::Unimplemented => {
                Self::Refused("it is too old for this, or is no gpufarm coordinator".into())
            }
            _ => Self::Refused(message),
        }
    }
}

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// The items of a list, as they arrive.
pub struct Items<T, P> {
    stream: Streaming<P>,
    address: Address,
    item: PhantomData<T>,
}

impl<T: Wire<P>, P> Items<T, P> {
    pub async fn next(&mut self) -> Result<Option<T>> {
        let message = self.stream.message().await;
        Ok(Wire::from_wire(message.map_err(|status| ClientError::new(&self.address, &status))?)?)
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
    channel: Channel,
    address: Address,
}

impl Client {
    pub fn new(address: Address) -> Self {
        Self { channel: address.channel(), address }
    }

    pub async fn submit(&self, request: RunRequest) -> Result<RunSummary> {
        self.one(self.rpc().submit(Wire::<pb::SubmitRequest>::to_wire(request)).await)
    }

    pub async fn run(&self, run: RunId) -> Result<RunSummary> {
        self.one(self.rpc().get_run(pb::RunRef { run: run.to_wire() }).await)
    }

    pub async fn cancel(&self, run: RunId) -> Result<RunSummary> {
        self.one(self.rpc().cancel_run(pb::RunRef { run: run.to_wire() }).await)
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
        };
        self.many(self.rpc().list_results(request).await)
    }

    pub async fn result(&self, result: ResultId) -> Result<CaseResult> {
        self.one(self.rpc().get_result(pb::ResultRef { result: result.to_wire() }).await)
    }

    pub async fn nodes(&self, filter: NodeFilter) -> Result<Items<NodeView, pb::Node>> {
        self.many(self.rpc().list_nodes(Wire::<pb::NodeFilter>::to_wire(filter)).await)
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
        parts.joined(|whole: &mut Qualification, part| whole.nodes.extend(part.nodes)).await
    }

    pub async fn history(&self, device: String) -> Result<History> {
        let parts = self.many(self.rpc().get_history(pb::DeviceRef { device }).await)?;
        parts.joined(|whole: &mut History, part| whole.events.extend(part.events)).await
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

    fn rpc(&self) -> OperatorClient<Channel> {
        OperatorClient::new(self.channel.clone())
    }

    fn answer<A>(&self, response: Result<Response<A>, Status>) -> Result<A> {
        response
            .map(Response::into_inner)
            .map_err(|status| ClientError::new(&self.address, &status))
    }

    fn one<T: Wire<P>, P>(&self, response: Result<Response<P>, Status>) -> Result<T> {
        Ok(T::from_wire(self.answer(response)?)?)
    }

    fn many<T, P>(&self, response: Result<Response<Streaming<P>>, Status>) -> Result<Items<T, P>> {
        Ok(Items {
            stream: self.answer(response)?,
            address: self.address.clone(),
            item: PhantomData,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_neither_scheme_nor_port() {
        for (typed, full) in [
            ("head", "http://head:7420"),
            ("127.0.0.1:80", "http://127.0.0.1:80"),
            ("http://[::1]/", "http://[::1]:7420"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), full);
        }
        for bad in ["", "ftp://head", "head:port", "head:99999", "a b", ":7420"] {
            assert!(bad.parse::<Address>().is_err(), "{bad:?}");
        }
    }
}

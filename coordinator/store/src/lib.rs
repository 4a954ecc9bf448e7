//! The coordinator's store: it takes typed batches, and answers typed, paginated queries.

mod embedded;

use std::path::PathBuf;

use gpufarm_model::{
    AuditEntry, BoardEvent, CaseResult, Device, DeviceId, NodeName, ResultFilter, ResultId, RunId,
    RunSummary,
};
use gpufarm_rules::{Batch, Knowledge, NodeFacts, Records, RunPlan};

pub use self::embedded::SledStore;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the data folder {0} is in use by another farmctl: stop that one, or give another --data"
    )]
    InUse(PathBuf),
    #[error(
        "the store in {folder} has format {found:?}, and this farmctl knows format {known}: use the version that wrote it, or a later one"
    )]
    Format { folder: PathBuf, found: String, known: u32 },
    #[error(
        "cannot use the data folder {folder}: {source}; give a --data that this user can write"
    )]
    Folder { folder: PathBuf, source: std::io::Error },
    #[error("the store failed: {0}; check its disk for space and errors")]
    Disk(String),
    #[error("the store holds a record that cannot be read: {0}")]
    Corrupt(String),
}

/// A stretch of a run's results.
#[derive(Debug, Default)]
pub struct ResultPage {
    pub results: Vec<CaseResult>,
    /// The `after` of the next query.
    pub cursor: ResultId,
    /// Whether nothing more had been stored at the time.
    pub is_last: bool,
}

/// One thread commits, and any number may read meanwhile. Every call may block.
pub trait Store: Send + Sync {
    /// What the scheduler needs to start. It reads no result.
    fn load(&self) -> Result<Records>;

    /// Writes all of the batch or none of it, and returns once it would survive a loss of power.
    fn commit(&self, batch: &Batch) -> Result<()>;

    fn run(&self, id: RunId) -> Result<Option<RunSummary>>;

    fn plan(&self, id: RunId) -> Result<Option<RunPlan>>;

    /// The run that was submitted with this key.
    fn run_with_key(&self, key: &str) -> Result<Option<RunId>>;

    /// Newest first.
    fn runs(&self, before: Option<RunId>, limit: usize) -> Result<Vec<RunSummary>>;

    fn result(&self, id: ResultId) -> Result<Option<CaseResult>>;

    /// A run's results in the order in which they came. The work of one call is bounded, so a page
    /// may be empty and yet not the last.
    fn results(&self, run: RunId, filter: &ResultFilter, after: ResultId) -> Result<ResultPage>;

    fn knowledge(&self) -> Result<Knowledge>;

    /// The boards that answer to `name`, each with the node on which it was last seen.
    fn boards(&self, name: &str) -> Result<Vec<(Device, NodeName)>>;

    /// A board's events after the one numbered `after`, oldest first, each with its number.
    fn events(&self, board: &DeviceId, after: u64, limit: usize) -> Result<Vec<(u64, BoardEvent)>>;

    /// The audit log's entries before the one numbered `before`, newest first.
    fn audit(&self, before: Option<u64>, limit: usize) -> Result<Vec<AuditEntry>>;

    fn node(&self, name: &NodeName) -> Result<Option<NodeFacts>>;

    fn node_names(&self) -> Result<Vec<NodeName>>;

    /// In the order of their names.
    fn nodes(&self, after: Option<&NodeName>, limit: usize) -> Result<Vec<NodeFacts>>;
}

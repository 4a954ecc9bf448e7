//! The vocabulary that every part of gpufarm shares. It does no I/O and reads no clock.
//!
//! Types that derive `Serialize` are stored. A field added to one needs `#[serde(default)]`, and
//! none may be renamed.

mod audit;
pub mod bounds;
mod by_gauge;
mod catalogue;
mod chart;
mod credential;
mod decision;
mod declared;
mod device;
mod diagnosis;
mod expected_node;
pub mod file;
mod filter;
mod finding;
mod gauge;
mod health;
mod history;
pub mod hostlist;
mod ids;
pub mod inventory_file;
mod limits;
mod node;
mod observation;
mod outcome;
mod params;
mod pattern;
mod profile;
mod qualification;
mod result;
mod run;
mod selection;
mod severity;
mod shard;
pub mod spreadsheet;
mod str_enum;
mod telemetry;
pub mod text;
mod time;

pub use audit::{Actor, AuditEntry, AuditEvent};
pub use by_gauge::ByGauge;
pub use catalogue::{Better, CaseSpec, Catalogue, Family, MetricSpec, Scope};
pub use chart::{Burn, Distribution, GpuCounts, Likeness, Peak, PeerGroup, Point, Rank};
pub use credential::{
    Claim, Credential, CredentialView, Grant, Identity, Member, Proof, Revocation, Role,
    SecretHash, Token, TokenRequest,
};
pub use decision::{AdminAction, Decided, Decision, Note, Waiver, WaiverTerms};
pub use declared::Declared;
pub use device::{Backend, BackendAccess, Device, DeviceKind, PciAddress};
pub use diagnosis::{Class, Diagnosis};
pub use expected_node::{Declaration, ExpectedNode, Field, names_model};
pub use filter::{LabelFilter, NodeFilter};
pub use finding::{Finding, FindingCode, Remedy};
pub use gauge::{Gauge, GaugeKind, Unread};
pub use health::{DeviceHealth, Health, MetricValue, NodeHealth, SuiteStatus};
pub use history::{BoardEvent, EventKind, History};
pub use ids::{
    CaseName, DeviceId, Epoch, Invalid, MemberName, NodeName, ResultId, RunId, Seed, ShardId,
    SpoolId,
};
pub use limits::{Floor, Limits};
pub use node::{DeviceList, Label, Labels, LibraryAttempt, NodeView, Runtime, RuntimeState};
pub use observation::{Cause, Mismatch, Mismatches, Observation, Phase, Symptom};
pub use outcome::{Counts, Outcome, Verdict};
pub use params::{ParamError, ParamKind, ParamSpec, Params, format_bytes, format_number};
pub use pattern::Pattern;
pub use profile::{Profile, ProfileEntry};
pub use qualification::{
    DeviceQualification, FloorUse, NodeQualification, Qualification, QualifyRequest,
};
pub use result::{Alarm, Attempt, CaseResult, Purpose, ResultFilter, Setup};
pub use run::{Coverage, Pacing, Pruning, Quota, RunRequest, RunState, RunSummary, RunUpdate};
pub use selection::{CaseRequest, ProfileSource, SelectError, Selection};
pub use severity::{Severities, Severity};
pub use shard::{Hello, Order, Record, Safeguards, Shard, ShardEnd, Spooled, Task};
pub use str_enum::StrEnum;
pub use telemetry::{BoardReading, BoardState, Level, LogKind, LogLine, TelemetrySnapshot, Trace};
pub use time::{Timestamp, format_duration, parse_duration, parse_time};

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
mod expectation;
pub mod file;
mod filter;
mod finding;
mod gauge;
mod health;
mod history;
pub mod hostlist;
mod ids;
mod limits;
mod node;
mod observation;
mod outcome;
mod params;
mod pattern;
mod profile;
mod qualification;
mod result;
pub mod roster;
mod run;
mod selection;
mod severity;
mod shard;
pub mod spreadsheet;
mod telemetry;
pub mod text;
mod time;
mod words;

pub use audit::{Actor, AuditEntry, Deed};
pub use by_gauge::ByGauge;
pub use catalogue::{Better, CaseSpec, Catalogue, Family, MetricSpec, Scope};
pub use chart::{Burn, Census, Distribution, Likeness, Peak, PeerGroup, Point, Rank};
pub use credential::{
    Claim, Credential, CredentialView, Digest, Grant, Identity, Member, Proof, Revocation, Role,
    Token, TokenRequest,
};
pub use decision::{Act, Decided, Decision, Note, Waiver, WaiverTerms};
pub use declared::Declared;
pub use device::{Access, Backend, Device, DeviceKind, PciAddress};
pub use diagnosis::{Class, Diagnosis};
pub use expectation::{Declaration, Expectation, Field, names_model};
pub use filter::{LabelFilter, NodeFilter};
pub use finding::{Finding, FindingCode, Remedy};
pub use gauge::{Gauge, GaugeKind, Unread};
pub use health::{DeviceHealth, Figure, Health, NodeHealth, SuiteStanding};
pub use history::{BoardEvent, EventKind, History};
pub use ids::{
    CaseName, DeviceId, Epoch, Invalid, MemberName, NodeName, ResultId, RunId, Seed, ShardId,
    SpoolId,
};
pub use limits::{Floor, Limits};
pub use node::{Inventory, Label, Labels, LibraryAttempt, NodeView, Runtime, RuntimeState};
pub use observation::{Cause, Mismatch, Mismatches, Observation, Phase, Symptom};
pub use outcome::{Counts, Outcome, Verdict};
pub use params::{ParamError, ParamKind, ParamSpec, Params, format_bytes, format_figure};
pub use pattern::Pattern;
pub use profile::{Profile, ProfileEntry};
pub use qualification::{DeviceStanding, FloorUse, NodeStanding, Qualification, QualifyRequest};
pub use result::{Alarm, Attempt, CaseResult, Purpose, ResultFilter, Setup};
pub use run::{Coverage, Pacing, Pruning, Quota, RunRequest, RunState, RunSummary, RunUpdate};
pub use selection::{CaseRequest, ProfileSource, SelectError, Selection};
pub use severity::{Severities, Severity};
pub use shard::{Hello, Order, Record, Safeguards, Shard, ShardEnd, Spooled, Task};
pub use telemetry::{BoardState, Level, LogKind, LogLine, Reading, Trace, Vitals};
pub use time::{Timestamp, format_duration, parse_duration, parse_time};
pub use words::Worded;

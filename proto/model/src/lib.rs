//! The vocabulary that every part of gpufarm shares. It does no I/O and reads no clock.
//!
//! Types that derive `Serialize` are stored. A field added to one needs `#[serde(default)]`, and
//! none may be renamed.

mod auth;
pub mod bounds;
mod case;
mod component;
mod enums;
mod fabric;
pub mod file;
mod health;
mod ids;
mod reason;
mod result;
mod run;
mod telemetry;
pub mod text;
mod time;

pub use auth::audit::{Actor, AuditAction, AuditEntry, AuditEvent};
pub use auth::credential::{
    Claim, Credential, CredentialView, Grant, Identity, Member, Proof, Revocation, Role,
    SecretHash, Token, TokenRequest,
};
pub use case::catalogue::{Better, CaseSpec, Catalogue, Family, MetricSpec, Scope};
pub use case::limits::{Breach, Floor, Limits};
pub use case::params::{
    ParamError, ParamKind, ParamSpec, Params, format_bytes, format_number, format_quantity,
};
pub use case::pattern::Pattern;
pub use case::profile::{Profile, ProfileEntry};
pub use case::selection::{CaseRequest, ProfileSource, SelectError, Selection};
pub use component::declared::Declared;
pub use component::device::{Backend, BackendAccess, Device, DeviceKind, PciAddress};
pub use component::expected_node::{
    CHASSIS_SERIAL, Declaration, ExpectedNode, Field, Import, names_model,
};
pub use component::fact::{Fact, FactValue};
pub use component::filter::{DeviceFilter, LabelFilter, NodeFilter};
pub use component::host::{
    Aspect, Dimm, Drive, Hidden, Host, IommuMode, Lanes, NumaNode, PcieLink,
};
pub use component::hostlist;
pub use component::id::Component;
pub use component::node::{
    DeviceList, Label, Labels, LibraryAttempt, NodeView, Runtime, RuntimeState,
};
pub use component::port::{LinkRate, LinkState, Port, PortKind, Slot};
pub use enums::StrEnum;
pub use fabric::meeting::{Announcement, Bootstrap, Endpoint, Introduction, QueuePair, Secret};
pub use fabric::port_result::{BadPath, Culprit, PortOutcome, PortResult, format_bit_rate};
pub use fabric::topology;
pub use health::chart::{
    Burn, Distribution, GpuCounts, Likeness, Peak, PeerGroup, Point, Rank, Trend, TrendPoint,
};
pub use health::decision::{AdminAction, Decided, Decision, Note, Waiver, WaiverTerms};
pub use health::finding::{Finding, FindingCode, RawFinding, Remedy};
pub use health::history::{BoardEvent, EventKind, History, HistoryKey, HistoryRequest};
pub use health::qualification::{
    DeviceQualification, FloorUse, NodeQualification, Qualification, QualifyRequest,
};
pub use health::severity::{Severities, Severity};
pub use health::{
    AlertKind, DeviceHealth, Health, MetricValue, NodeHealth, PortHealth, Repair, Service,
    ServiceState, SuiteStatus,
};
pub use ids::{
    CaseName, DeviceId, Epoch, Invalid, MemberName, NodeName, PortName, ResultId, RunId, Seed,
    ShardId, SpoolId,
};
pub use reason::advice::Advice;
pub use reason::audited::Audited;
pub use reason::basis::evidence::{
    EvidenceBasis, Slowness, SpeedReference, StandingFailure, WhyOpen,
};
pub use reason::basis::gpu::{ExpectedBy, ExpectedValue, GpuBasis, RecoveryAction};
pub use reason::basis::node::{GpuCount, GpuProperty, NodeBasis};
pub use reason::basis::parts::{Comparison, ErrorCount, HostBasis, Likes, PortBasis, WhyWanted};
pub use reason::basis::{Basis, Locator, Subject};
pub use reason::history::{Happening, Outage, ServerVersions};
pub use reason::refusal::{Denial, Refusal, Unmatched};
pub use reason::remark::{CollectiveBlame, CollectiveFault, PairFault, PairSpeed, Remark};
pub use reason::wait::{Wait, WaitKind};
pub use reason::{Reason, Shortfall, TargetSubject, TriageReason, Wording};
pub use result::diagnosis::{Class, Diagnosis};
pub use result::observation::{Cause, Mismatch, Mismatches, Observation, Phase, Symptom};
pub use result::outcome::{Counts, Outcome, Verdict};
pub use result::{Alarm, Attempt, CaseResult, Purpose, ResultFilter, Setup};
pub use run::group::Group;
pub use run::shard::{Hello, Milestone, Order, Record, Safeguards, Shard, ShardEnd, Spooled, Task};
pub use run::{
    Coverage, LoadProgress, Pacing, Pruning, Quota, RunRequest, RunState, RunSummary, RunUpdate,
};
pub use telemetry::by_gauge::ByGauge;
pub use telemetry::counter::{Counter, Counters, rises};
pub use telemetry::gauge::{Gauge, GaugeKind, Unread};
pub use telemetry::{BoardReading, BoardState, Level, LogKind, LogLine, TelemetrySnapshot, Trace};
pub use time::{Timestamp, format_duration, parse_duration, parse_time};

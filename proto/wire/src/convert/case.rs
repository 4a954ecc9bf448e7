use gpufarm_model::{
    Alarm, Attempt, Better, CaseResult, CaseSpec, Catalogue, Cause, Family, MetricSpec, Mismatch,
    Mismatches, Observation, Outcome, ParamKind, ParamSpec, Purpose, Scope, Setup, Symptom,
};

use super::{Malformed, Wire, enumeration, message};
use crate::pb;

enumeration!(Scope => pb::Scope { Device, Node, Pair, Group });
enumeration!(Family => pb::Family { Conformance, Hardware });
enumeration!(ParamKind => pb::ParamKind { Count, Bytes, Duration, Number });
enumeration!(Better => pb::Better { Higher, Lower, Neither });
enumeration!(Outcome => pb::Outcome { Pass, Unsupported, Fail, Timeout, Crash, Error, NotRun });
enumeration!(Cause => pb::Cause {
    WrongAnswer, DeviceFault, BadLink, OutOfLimit, Overheated, Telemetry, SiteTest, HostMemory,
    BadPort, Collective, NotJoined, SlowCollective, SocketFallback, Unresolved
});
enumeration!(Purpose => pb::Purpose { Planned, Retry, Triage, Confirm, Replay, Partner, Survey });

message!(ParamSpec => pb::ParamSpec { name, kind, default, range, about });
message!(MetricSpec => pb::MetricSpec { name, unit, better });
message!(CaseSpec => pb::CaseSpec { name, about, version, scope, max_nodes, family, estimate, params, metrics });
message!(Catalogue => pb::Catalogue { cases });
message!(Mismatch => pb::Mismatch { at, expected, actual, xor });
message!(Mismatches => pb::Mismatches { count, first });
message!(Symptom => pb::Symptom { signal, call, status });
message!(Observation => pb::Observation { outcome, cause, symptom, message, mismatches, metrics, details, ports });
message!(Setup => pb::Setup { device, kind, model, pci, serial, vbios, driver, runtime, agent_version });
message!(Attempt => pb::Attempt {
    run, setup, backend, case, scope, group, case_version, round, number, purpose, seed, params,
    duration, observation, telemetry, port_errors,
});
message!(Alarm => pb::Alarm { code, message });
message!(CaseResult => pb::CaseResult { id, at, node, late, attempt, alarms });

impl Wire<pb::ParamRange> for (String, String) {
    fn to_wire(self) -> pb::ParamRange {
        pb::ParamRange { least: self.0, most: self.1 }
    }

    fn from_wire(range: pb::ParamRange) -> Result<Self, Malformed> {
        Ok((range.least, range.most))
    }
}

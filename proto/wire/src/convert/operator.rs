use gpufarm_model::{
    Class, Coverage, DeviceFilter, DeviceHealth, Diagnosis, Finding, Health, LoadProgress,
    MetricValue, NodeFilter, NodeHealth, NodeView, Pacing, PortHealth, ProfileSource, Pruning,
    Quota, Repair, RunRequest, RunState, RunSummary, RunUpdate, Selection, Service, SuiteStatus,
    Trend, TrendPoint, Verdict, Wait,
};

use super::{Malformed, Wire, enumeration, message, nested};
use crate::pb;

enumeration!(Coverage => pb::Coverage { Every, Once } else Every);
enumeration!(RunState => pb::RunState { Queued, Running, Finished, Cancelled, Expired });
enumeration!(Verdict => pb::Verdict { Pass, Incomplete, Fail });
enumeration!(Health => pb::Health { Healthy, Unknown, Degraded, Unhealthy });

enumeration!(Class => pb::Class { Hardware, Intermittent, Software, Inconclusive, Slow });

message!(Quota => pb::Quota { label, nodes });
message!(Pacing => pb::Pacing { max_parallel, canary });
message!(Diagnosis => pb::Diagnosis { triage, node, device, case, message, result, attempts });
message!(MetricValue => pb::Figure { case, backend, metric, unit, value, peers, median, relative, slow });
message!(Selection => pb::Selection {
    profile, suites, backend, devices, seed, params, duration, case_timeout, force, no_triage,
});
message!(RunRequest => pb::SubmitRequest { key, selection, nodes, coverage, deadline, replay_of, rerun_of, pacing, unreachable });
message!(RunSummary => pb::Run {
    id, state, ending, verdict, counts, cells, title, selection, coverage, seed, nodes, devices, cpu_devices,
    duration, created, deadline, ended, has_shortfall, notes, waits, open_triage_jobs = inquiries,
    diagnoses, bad_paths, fabric_nodes, load, pruning,
});
message!(Wait => pb::Wait { kind, nodes, awaited, run, quota, holder });
message!(Pruning => pb::Pruning { removed, spared });
message!(RunUpdate => pb::RunUpdate { run, problems = troubles });
message!(NodeView => pb::Node { name, connected, occupied, ports_up, last_seen, agent_version, labels, inventory, expected, hold, retired, retired_devices, waivers });
message!(Finding => pb::Finding { code, state, message, remedy, action, result, triage, ports });
message!(SuiteStatus => pb::SuiteStanding { suite, outcome, at });
message!(DeviceHealth => pb::DeviceHealth { device, state, reasons, suites, reading, figures, load, repairs });
message!(Repair => pb::Repair { at, code });
message!(Service => pb::Service { state, profile });
message!(Trend => pb::Trend { device, case, params, backend, metric, unit, better, points });
message!(TrendPoint => pb::TrendPoint { at, value, driver });
message!(LoadProgress => pb::LoadProgress { done, waiting_nodes, expected_end });
message!(NodeHealth => pb::NodeHealth {
    name, state, connected, last_seen, labels, findings, devices, ports, product, host, hold, service, notices,
});
message!(PortHealth => pb::PortHealth { port, state, is_used, tested_rate, bad_path, reasons });

impl Wire<pb::NodeFilter> for NodeFilter {
    fn to_wire(self) -> pb::NodeFilter {
        let (names, DeviceFilter { model, driver }) = (self.names.to_wire(), self.devices);
        let mut filter = pb::NodeFilter { names, model, driver, ..Default::default() };
        for (key, mut values) in self.labels.0 {
            filter.labels.extend(values.pop_first().map(|first| (key.clone(), first)));
            if !values.is_empty() {
                filter.other_values.insert(key, pb::LabelValues { values: Vec::from_iter(values) });
            }
        }
        filter
    }

    fn from_wire(filter: pb::NodeFilter) -> Result<Self, Malformed> {
        let others = filter.other_values.into_iter().flat_map(|(key, others)| {
            others.values.into_iter().map(move |value| (key.clone(), value))
        });
        let labels = filter.labels.into_iter().chain(others).collect();
        let devices = DeviceFilter { model: filter.model, driver: filter.driver };
        Ok(Self { names: Wire::from_wire(filter.names)?, labels, devices })
    }
}

nested!(NodeFilter => pb::NodeFilter);

impl Wire<pb::BackupChunk> for Vec<u8> {
    fn to_wire(self) -> pb::BackupChunk {
        pb::BackupChunk { data: self }
    }

    fn from_wire(chunk: pb::BackupChunk) -> Result<Self, Malformed> {
        Ok(chunk.data)
    }
}

impl Wire<pb::ProfileSource> for ProfileSource {
    fn to_wire(self) -> pb::ProfileSource {
        match self {
            Self::BuiltIn(name) => pb::ProfileSource { name, text: None },
            Self::File { name, text } => pb::ProfileSource { name, text: Some(text) },
        }
    }

    fn from_wire(pb::ProfileSource { name, text }: pb::ProfileSource) -> Result<Self, Malformed> {
        Ok(match text {
            Some(text) => Self::File { name, text },
            None => Self::BuiltIn(name),
        })
    }
}

//! What a simulated node says: eight sound GPUs, whose metrics scatter by a percent, and eight ports.
//!
//! The generator shares its cores with the coordinator, so what does not change is encoded once.
//! Protobuf merges messages that are laid end to end.

use std::collections::HashMap;

use anyhow::Result;
use gpufarm_model::{
    Backend, BackendAccess, Better, BoardReading, CaseName, CaseSpec, Catalogue, Device, DeviceId,
    Gauge, GaugeKind, Level, MetricSpec, Observation, Params, PciAddress, Setup, Shard, ShardId,
    Spooled, StrEnum, Task, TelemetrySnapshot, Trace,
};
use gpufarm_sim::{FakeNode, Step, StepKind};
use gpufarm_wire::{Wire, pb};
use prost::Message;

const GPUS: u8 = 8;
/// Enough that the store's compression finds no repeats.
const TRACES: usize = 4096;

/// What all nodes have in common.
pub struct Common {
    /// Each with the part of its attempts that the catalogue gives.
    cases: HashMap<CaseName, (CaseSpec, Vec<u8>)>,
    pub catalogue: Catalogue,
    traces: Vec<Vec<u8>>,
}

impl Common {
    pub fn new() -> Self {
        let catalogue = gpufarm_suites::catalogue();
        let trace = |_| pb::Attempt { telemetry: trace().to_wire(), ..pb::Attempt::default() };
        let traces = (0..TRACES).map(trace).map(|attempt| attempt.encode_to_vec()).collect();
        let prepare = |spec: CaseSpec| {
            let attempt = pb::Attempt {
                case: spec.name.to_string(),
                case_version: spec.version,
                params: spec.resolve(&Params::default()).unwrap_or_default().to_wire(),
                ..pb::Attempt::default()
            };
            (spec.name.clone(), (spec, attempt.encode_to_vec()))
        };
        let cases = catalogue.cases.iter().cloned().map(prepare).collect();
        Self { cases, catalogue, traces }
    }
}

/// Where a gauge stands, and by how much it varies.
fn usual(gauge: Gauge) -> (f64, f64) {
    match gauge {
        Gauge::Temperature | Gauge::MemoryTemperature => (45.0, 20.0),
        Gauge::SlowdownTemperature | Gauge::MemorySlowdownTemperature => (89.0, 0.0),
        Gauge::Power => (120.0, 400.0),
        Gauge::PowerLimit => (700.0, 0.0),
        Gauge::Clock => (1700.0, 280.0),
        Gauge::MemoryClock => (2619.0, 0.0),
        Gauge::PcieGeneration | Gauge::PcieBestGeneration => (5.0, 0.0),
        Gauge::PcieWidth | Gauge::PcieBestWidth => (16.0, 0.0),
        Gauge::LinksUp => (18.0, 0.0),
        _ => (0.0, 0.0),
    }
}

/// Every level and counter that NVML gives.
fn trace() -> Trace {
    // A sound board has no rates.
    let is_rate = |gauge| Gauge::ALL.iter().any(|counter| counter.rate() == Some(gauge));
    let of_kind =
        |kind| Gauge::ALL.iter().copied().filter(move |&it| it.kind() == kind && !is_rate(it));
    let level = |gauge| {
        let (min, spread) = usual(gauge);
        let mut samples = [(); 3].map(|()| (min + spread * fastrand::f64()).round());
        samples.sort_by(f64::total_cmp);
        (gauge, Level { min: samples[0], mean: samples.iter().sum::<f64>() / 3.0, max: samples[2] })
    };
    Trace {
        samples: 3,
        levels: of_kind(GaugeKind::Level).map(level).collect(),
        counters: of_kind(GaugeKind::Counter).map(|gauge| (gauge, 0)).collect(),
        ..Trace::default()
    }
}

pub fn numbered(number: usize) -> Result<FakeNode> {
    let gpu = |bus| {
        let access = |&backend| BackendAccess { backend, runtime: "simulated 13.0".into() };
        let id = format!("GPU-{number:06x}{bus:02x}-5a1e-4c7d-9b30-2f8e6d41c0a7").parse()?;
        Ok(Device {
            model: "Simulated GPU".into(),
            pci: Some(PciAddress { domain: 0, bus, device: 0, function: 0 }),
            serial: Some(format!("{number:010}{bus:03}")),
            vbios: Some("96.00.00.00.01".into()),
            driver: "580.0.0".into(),
            memory_bytes: 80 << 30,
            compute_units: 132,
            access: Backend::ALL.iter().map(access).collect(),
            ..gpufarm_sim::gpu(id)
        })
    };
    let devices = (0..GPUS).map(gpu).collect::<Result<_>>()?;
    let mut node = FakeNode::new(format!("node{number:05}").parse()?, devices, None);
    node.identity.labels.insert("rack".into(), (number / 32).to_string());
    Ok(node)
}

pub fn snapshot(node: &FakeNode) -> TelemetrySnapshot {
    let reading = |device: &Device| {
        Some(BoardReading {
            uuid: Some(device.id.to_string()),
            model: Some(device.model.clone()),
            serial: device.serial.clone(),
            vbios: device.vbios.clone(),
            driver: Some(device.driver.clone()),
            gauges: Gauge::ALL.iter().map(|&gauge| (gauge, usual(gauge).0)).collect(),
            ..BoardReading::new(device.pci?)
        })
    };
    let boards = node.identity.inventory.devices.iter().filter_map(reading).collect();
    TelemetrySnapshot {
        product: Some("Simulated server".into()),
        host: Some(gpufarm_sim::host(node.identity.node.as_str()).into()),
        ports: (0..GPUS).map(gpufarm_sim::port).collect(),
        ..TelemetrySnapshot::new(boards)
    }
}

/// For each device, what all the attempts of its latest shard begin with.
#[derive(Default)]
pub struct Preambles(Vec<(DeviceId, ShardId, Vec<u8>)>);

impl Preambles {
    fn of(&mut self, node: &FakeNode, shard: &Shard, id: &DeviceId) -> &[u8] {
        let place =
            self.0.iter().position(|it| it.1 == shard.id && it.0 == *id).unwrap_or_else(|| {
                let device = node.identity.inventory.device(id);
                let preamble = pb::Attempt {
                    run: shard.run.to_wire(),
                    setup: device.map(|it| Setup::new(it, shard.backend, "simulated").to_wire()),
                    backend: Some(shard.backend.to_wire()),
                    scope: shard.scope.to_wire(),
                    round: shard.round,
                    seed: shard.seed.to_wire(),
                    ..pb::Attempt::default()
                };
                self.0.retain(|it| it.0 != *id);
                self.0.push((id.clone(), shard.id, preamble.encode_to_vec()));
                self.0.len() - 1
            });
        &self.0[place].2
    }
}

/// `Spooled`, with its result encoded already.
#[derive(Message)]
struct SpooledResult {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(fixed64, tag = "2")]
    shard: u64,
    #[prost(bytes, optional, tag = "4")]
    result: Option<Vec<u8>>,
}

pub fn encode(
    common: &Common,
    preambles: &mut Preambles,
    node: &FakeNode,
    sequence: u64,
    step: &Step,
) -> Vec<u8> {
    let shard = &step.shard;
    if let StepKind::Result { task, device, .. } = step.kind {
        let result =
            pass(common, preambles.of(node, shard, &shard.devices[device]), &shard.tasks[task]);
        return SpooledResult { sequence, shard: shard.id.0, result }.encode_to_vec();
    }
    let record =
        node.record(step, |task, device| node.attempt(shard, task, device, Observation::pass()));
    Wire::<pb::Spooled>::to_wire(Spooled { sequence, record }).encode_to_vec()
}

/// An encoded attempt that has passed.
fn pass(common: &Common, preamble: &[u8], task: &Task) -> Option<Vec<u8>> {
    let (spec, case) = common.cases.get(&task.case)?;
    // Counts, such as a GPU's direct peers, decide which devices are compared, and do not scatter.
    let value = |metric: &MetricSpec| match metric.better {
        Better::Neither => f64::from(GPUS - 1),
        Better::Higher | Better::Lower => 1e9 * (0.99 + 0.02 * fastrand::f64()),
    };
    let metrics = spec.metrics.iter().map(|metric| (metric.name.clone(), value(metric))).collect();
    let own = pb::Attempt {
        number: task.attempt,
        purpose: task.purpose.to_wire(),
        params: task.params.clone().to_wire(),
        duration: spec.estimate.mul_f64(0.5 + fastrand::f64()).to_wire(),
        observation: Observation { metrics, ..Observation::pass() }.to_wire(),
        ..pb::Attempt::default()
    };
    Some([preamble, case, &own.encode_to_vec(), fastrand::choice(&common.traces)?].concat())
}

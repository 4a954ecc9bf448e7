//! One simulated node: what it has, what ails it, and the results that follow from that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gpufarm_model::{
    Attempt, Better, BoardReading, CaseSpec, Catalogue, Device, Family, Gauge, Hello, Labels,
    Level, LinkRate, LinkState, Mismatch, Mismatches, Observation, Outcome, PciAddress, PortName,
    PortOutcome, PortResult, Record, Setup, Shard, ShardEnd, SpoolId, Spooled, Task,
    TelemetrySnapshot, Trace,
};
use gpufarm_sim::{FakeNode, News, Script, Step};
use gpufarm_wire::{Wire, pb};
use prost::Message;
use tokio::sync::oneshot;

const BUSES: [u8; 8] = [0x18, 0x2a, 0x3a, 0x5d, 0x9a, 0xab, 0xba, 0xdb];
const NODES_PER_RACK: usize = 16;

/// All but the last are of one GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ailment {
    BadMemory,
    Slow,
    Hot,
    Hangs,
    RemapPending,
    Leaves,
}

/// The same number between 0 and 1 whenever it is given the same thing.
fn chance(of: impl Hash) -> f64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(of) as f64 / u64::MAX as f64
}

pub struct Node {
    number: usize,
    devices: Vec<Device>,
    ailment: Option<Ailment>,
    sick: usize,
    /// Of the later of the fleet's two models.
    is_new: bool,
    catalogue: Arc<Catalogue>,
    /// For each GPU, the seconds for which it has been under load.
    loaded: [f64; BUSES.len()],
    /// Dropped when the node has first connected.
    connected: Option<oneshot::Sender<()>>,
}

impl Node {
    pub fn new(
        number: usize,
        fleet: usize,
        driver: &str,
        catalogue: Arc<Catalogue>,
        connected: oneshot::Sender<()>,
    ) -> Result<Self> {
        use Ailment::*;
        let rack = number / NODES_PER_RACK;
        let is_new = rack * NODES_PER_RACK * 4 > fleet * 3;
        let gpu = |&bus: &u8| {
            let id = (chance((number, bus)) * f64::from(u32::MAX)) as u32;
            Ok(Device {
                model: if is_new { "Simulated 141GB" } else { "Simulated 80GB" }.into(),
                pci: Some(PciAddress { domain: 0, bus, device: 0, function: 0 }),
                serial: Some(format!("SIM{number:06}{bus:03}")),
                vbios: Some("96.00.74".into()),
                driver: driver.into(),
                memory_bytes: if is_new { 141 } else { 80 } << 30,
                compute_units: 132,
                ..gpufarm_sim::gpu(
                    format!("GPU-{id:08x}-0000-0000-0000-{number:010x}{bus:02x}").parse()?,
                )
            })
        };
        let rare = [BadMemory, Slow, Hangs, Slow, RemapPending, Leaves, Slow];
        let ailment = match number {
            1 => Some(BadMemory),
            2 => Some(Slow),
            // The top of one rack has lost its cooling.
            _ if rack == 21 && number % NODES_PER_RACK < 5 => Some(Hot),
            _ => rare.get((chance(number) * 350.0) as usize).copied(),
        };
        let devices = BUSES.iter().map(gpu).collect::<Result<_>>()?;
        let sick = (chance((number, "sick")) * BUSES.len() as f64) as usize;
        Ok(Self {
            number,
            devices,
            ailment,
            sick,
            is_new,
            catalogue,
            loaded: Default::default(),
            connected: Some(connected),
        })
    }

    pub fn fake(&self) -> Result<FakeNode> {
        let (name, rack) = (format!("sim{:04}", self.number + 1), self.number / NODES_PER_RACK);
        let mut node = FakeNode::new(name.parse()?, self.devices.clone(), None);
        node.identity.spool = SpoolId(fastrand::u64(..));
        node.identity.labels = Labels::from([
            ("rack".into(), format!("r{:02}", rack + 1)),
            ("leaf".into(), format!("leaf{:02}", rack / 2 + 1)),
            ("row".into(), format!("row{}", rack / 12 + 1)),
        ]);
        Ok(node)
    }

    fn ailment_of(&self, gpu: usize) -> Option<Ailment> {
        self.ailment.filter(|_| gpu == self.sick)
    }

    fn readings(&self) -> TelemetrySnapshot {
        let reading = |(gpu, device): (usize, &Device)| {
            let gauges = [
                (Gauge::Temperature, 31.0 + 6.0 * chance(&device.id)),
                (Gauge::SlowdownTemperature, 89.0),
                (Gauge::Power, 70.0 + 9.0 * chance(&device.id)),
                (Gauge::PowerLimit, 700.0),
                (Gauge::PcieGeneration, 5.0),
                (Gauge::PcieWidth, 16.0),
                (Gauge::LinksUp, 18.0),
                (
                    Gauge::RemapPending,
                    f64::from(self.ailment_of(gpu) == Some(Ailment::RemapPending)),
                ),
            ];
            let counters = [
                Gauge::CorrectedErrors,
                Gauge::UncorrectedErrors,
                Gauge::RetiredMemory,
                Gauge::PcieReplays,
                Gauge::LinkErrors,
            ];
            let gauges = gauges.into_iter().chain(counters.map(|gauge| (gauge, 0.0))).collect();
            Some(BoardReading { gauges, ..BoardReading::new(device.pci?) })
        };
        let mut ports = Vec::from_iter((0..BUSES.len() as u8).map(gpufarm_sim::port));
        match (chance((self.number, "port")) * 400.0) as usize {
            0 => ports[self.sick].state = LinkState::Down,
            1 => ports[self.sick].rate = Some(LinkRate(100_000)),
            _ => {}
        }
        TelemetrySnapshot {
            product: Some("Simulated server".into()),
            host: Some(gpufarm_sim::host(&format!("SIM{:06}", self.number)).into()),
            ports,
            ..TelemetrySnapshot::new(self.devices.iter().enumerate().filter_map(reading).collect())
        }
    }

    fn duration(&self, task: &Task) -> Option<Duration> {
        let spec = self.catalogue.get(&task.case)?;
        Some(spec.estimate + spec.dwell(&spec.resolve(&task.params).ok()?))
    }

    fn attempt(&mut self, shard: &Shard, task: &Task, device: &Device) -> Option<Attempt> {
        let gpu = self.devices.iter().position(|own| own.id == device.id)?;
        let spec = self.catalogue.get(&task.case)?;
        let (duration, is_load) = (self.duration(task)?, spec.family == Family::Hardware);
        self.loaded[gpu] += if is_load { duration.as_secs_f64() } else { 0.0 };
        let setup = Setup::new(&self.devices[gpu], shard.backend, "simulated");
        let seen = match spec.name.as_str() {
            "fabric/pair" => {
                Observation::of_ports(shard.ports.iter().map(|port| self.carry(port)).collect())
            }
            "fabric/collective/inter-node" => {
                let metrics = [("all_reduce_bytes_per_second".into(), 370e9)].into();
                Observation { metrics, ..Observation::pass() }
            }
            _ => self.observe(spec, gpu),
        };
        let attempt = shard.attempt(task, Some(spec), setup, seen);
        Some(Attempt { duration, telemetry: is_load.then(|| self.trace(spec, gpu)), ..attempt })
    }

    /// A few ports are slow although their links are sound.
    fn carry(&self, port: &PortName) -> PortResult {
        let is_slow = self.number % 200 == 16 && port.as_str() == "mlx5_3:1";
        let rate = if is_slow { 31e9 } else { 48e9 + 1e9 * chance((self.number, port)) };
        PortResult {
            bytes_per_second: Some(rate),
            latency_seconds: Some(2e-6),
            ..PortResult::new(port.clone(), PortOutcome::Pass, "")
        }
    }

    fn observe(&self, spec: &CaseSpec, gpu: usize) -> Observation {
        let speed = match (self.ailment_of(gpu), spec.name.as_str()) {
            (Some(Ailment::BadMemory), "memory/random") => {
                let mut mismatches = Mismatches::default();
                for word in 0..3_u128 {
                    let (at, value) =
                        (0x4_1c20_0340 + 0x800 * word, 0x5a5a_1234 ^ (word * 0x1357_9bdf));
                    mismatches.push(|| {
                        Mismatch::bits(format!("address {at:#x}"), value, value ^ 0x400, 4)
                    });
                }
                return Observation::wrong_answer(
                    "memory did not keep what was written",
                    mismatches,
                );
            }
            (Some(Ailment::Hangs), "compute/exact/bf16") => {
                return Observation::new(Outcome::Timeout, "the device did not finish within 2m");
            }
            (Some(Ailment::Slow), "compute/f32") if self.number.is_multiple_of(2) => {
                0.6 + 0.2 * chance(self.number)
            }
            (Some(Ailment::Slow), "transfer/host-to-device") if self.number % 2 == 1 => 0.5,
            _ => 1.0,
        };
        let figure = |metric: &gpufarm_model::MetricSpec| {
            let scatter: f64 =
                (0..4).map(|n| chance((&self.devices[gpu].id, &spec.name, n)) - 0.5).sum();
            let speed = speed * (1.0 + scatter * (0.01 + 0.025 * chance(&spec.name)));
            let speed =
                speed * (1.0 - 0.08 * chance((&self.devices[gpu].driver, &spec.name)).powi(24));
            let usual = match spec.name.suite() {
                "compute" => 55e12,
                "memory" => 2.9e12,
                _ => 52e9,
            } * if self.is_new { 1.3 } else { 1.0 };
            let value = if metric.better == Better::Lower { 5e-6 / speed } else { usual * speed };
            (metric.name.clone(), value)
        };
        let figures = spec.metrics.iter().filter(|metric| metric.better != Better::Neither);
        Observation { metrics: figures.map(figure).collect(), ..Observation::pass() }
    }

    fn trace(&self, spec: &CaseSpec, gpu: usize) -> Trace {
        let (own, is_hot) =
            (chance(&self.devices[gpu].id), self.ailment_of(gpu) == Some(Ailment::Hot));
        let effort =
            if spec.name.suite() == "compute" { 0.75 + 0.2 * chance(&spec.name) } else { 0.55 };
        let warmth = 1.0 - (-self.loaded[gpu] / 90.0).exp();
        let rise = if is_hot { 58.0 } else { 36.0 + 7.0 * own };
        let celsius = 36.0 + rise * (0.3 + 0.7 * warmth) * (0.5 + effort / 2.0) + fastrand::f64();
        let level = |max| Level { min: max, mean: max, max };
        let levels = [
            (Gauge::Temperature, level(celsius)),
            (Gauge::Power, level(700.0 * effort * (0.96 + 0.05 * own))),
            (Gauge::PowerLimit, level(700.0)),
        ];
        let slowdown = (Gauge::HardwareThermalSlowdown, Duration::from_secs(4));
        let flags = (is_hot && effort > 0.7).then_some(slowdown).into_iter().collect();
        Trace { samples: 5, levels: levels.into_iter().collect(), flags, ..Trace::default() }
    }
}

impl Script for Node {
    fn snapshot(&self, _: &FakeNode) -> TelemetrySnapshot {
        self.readings()
    }

    fn introduce(&self, hello: Hello) -> Hello {
        Hello { catalogue: Some((*self.catalogue).clone()), ..hello }
    }

    fn encode(&mut self, node: &FakeNode, sequence: u64, step: &Step) -> Vec<u8> {
        let shard = &step.shard;
        let mut record = node.record(step, |task, device| {
            let unknown =
                || node.attempt(shard, task, device, Observation::new(Outcome::NotRun, ""));
            self.attempt(shard, task, device).unwrap_or_else(unknown)
        });
        if let Record::Ended(_, ShardEnd { elapsed, .. }) = &mut record {
            *elapsed = shard.tasks.iter().filter_map(|task| self.duration(task)).sum();
        }
        Wire::<pb::Spooled>::to_wire(Spooled { sequence, record }).encode_to_vec()
    }

    fn hear(&mut self, news: News<'_>) -> bool {
        let stays = self.ailment != Some(Ailment::Leaves);
        match news {
            News::Connected => self.connected = None,
            News::Failed(why) if stays => eprintln!("node {}: {why}", self.number),
            _ => {}
        }
        stays || self.connected.is_some()
    }
}

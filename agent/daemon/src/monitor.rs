//! Keeps the agent's picture of its node current: telemetry quickly under load and slowly between
//! runs, and the list of devices whenever there is reason to doubt it.

use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{BoardState, Gauge, GaugeKind, PciAddress, Record, RuntimeState, Vitals};
use gpufarm_wire::worker::{Job, Sample};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::child::{Spawner, Worker};
use crate::discovery::{Discovery, Explorer, mask_of_usable};
use crate::outbox::Outbox;

const UNDER_LOAD: Duration = Duration::from_millis(200);
const AT_REST: Duration = Duration::from_secs(15);
/// Vitals whose condition is unchanged are sent this often, for their temperatures, and ten
/// times as often under load, where they may be the last word of a node that goes down.
const REFRESH: Duration = Duration::from_secs(300);
/// Starting NVML can take seconds for each GPU that nothing holds open.
const DEADLINE: Duration = Duration::from_secs(40);

/// Vitals, with the time at which they were asked for.
#[derive(Debug)]
pub struct Stamped {
    pub asked: Instant,
    pub vitals: Vitals,
}

#[derive(Debug)]
struct Shared {
    discovery: watch::Sender<Arc<Discovery>>,
    /// Every sample. Each of its receivers is a shard that wants them quickly.
    samples: watch::Sender<Arc<Stamped>>,
    /// The samples that are worth the coordinator's while.
    news: watch::Sender<Vitals>,
    sample_now: Notify,
    survey_now: Notify,
}

#[derive(Debug, Clone)]
pub struct Monitor(Arc<Shared>);

impl Monitor {
    /// Returns once the devices have been listed for the first time.
    pub async fn start(explorer: Explorer, outbox: Outbox) -> Self {
        let asked = Instant::now();
        let (sample, discovery, sampler) = first_look(&explorer).await;
        let shared = Arc::new(Shared {
            discovery: watch::Sender::new(Arc::new(discovery)),
            samples: watch::Sender::new(Arc::new(Stamped { asked, vitals: sample.vitals.clone() })),
            news: watch::Sender::new(sample.vitals.clone()),
            sample_now: Notify::new(),
            survey_now: Notify::new(),
        });
        tokio::spawn(keep_surveying(shared.clone(), explorer, outbox.clone(), sample.clone()));
        tokio::spawn(keep_sampling(shared.clone(), sampler, outbox, sample));
        Self(shared)
    }

    pub fn discovery(&self) -> Arc<Discovery> {
        self.0.discovery.borrow().clone()
    }

    pub fn discoveries(&self) -> watch::Receiver<Arc<Discovery>> {
        self.0.discovery.subscribe()
    }

    pub fn news(&self) -> watch::Receiver<Vitals> {
        self.0.news.subscribe()
    }

    pub fn latest(&self) -> Arc<Stamped> {
        self.0.samples.borrow().clone()
    }

    /// Samples come quickly for as long as the receiver lives.
    pub fn follow(&self) -> watch::Receiver<Arc<Stamped>> {
        let samples = self.0.samples.subscribe();
        self.hurry();
        samples
    }

    pub fn hurry(&self) {
        self.0.sample_now.notify_one();
    }

    /// Has the devices listed again, even while the node is at work.
    pub fn survey(&self) {
        self.0.survey_now.notify_one();
    }
}

pub async fn first_look(explorer: &Explorer) -> (Sample, Discovery, Sampler) {
    let mut sampler = Sampler::new(explorer.spawner.clone());
    let (sample, mut surveys) = tokio::join!(sampler.sample(), explorer.survey(None));
    if let Some(mask) = mask_of_usable(&sample.vitals) {
        surveys = explorer.survey(Some(&mask)).await;
    }
    let discovery = explorer.conclude(surveys, &sample);
    (sample, discovery, sampler)
}

/// The telemetry worker, which is started when it is needed.
pub struct Sampler {
    spawner: Spawner,
    worker: Option<Worker>,
    log_cursor: Option<u64>,
}

impl Sampler {
    pub fn new(spawner: Spawner) -> Self {
        Self { spawner, worker: None, log_cursor: None }
    }

    pub async fn sample(&mut self) -> Sample {
        let trouble = match timeout(DEADLINE, self.ask()).await {
            Ok(Ok(Some(sample))) => {
                self.log_cursor = sample.log.last().map(|line| line.sequence).or(self.log_cursor);
                return sample;
            }
            Ok(Ok(None)) => "reading telemetry crashed".into(),
            Ok(Err(error)) => format!("telemetry cannot be read: {error}"),
            Err(_) => "a telemetry call does not return".into(),
        };
        self.rest().await;
        Sample {
            vitals: Vitals { boards: Vec::new(), trouble: Some(trouble) },
            ..Sample::default()
        }
    }

    async fn ask(&mut self) -> std::io::Result<Option<Sample>> {
        let worker = match &mut self.worker {
            Some(worker) => {
                worker.send(Vec::new()).await?;
                worker
            }
            none => none.insert(
                self.spawner.spawn(&Job::Sample { log_cursor: self.log_cursor }, None).await?,
            ),
        };
        Ok(worker.next().await)
    }

    /// Ends the worker, whose open handles would keep an operator from resetting a GPU.
    async fn rest(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.end().await;
        }
    }
}

async fn keep_sampling(
    shared: Arc<Shared>,
    mut sampler: Sampler,
    outbox: Outbox,
    mut sample: Sample,
) {
    let mut told = Instant::now();
    loop {
        for line in sample.log.drain(..) {
            tracing::warn!("the kernel logged: {:?}", line.text);
            outbox.push(Record::Logged(line)).await;
        }
        let pause = if shared.samples.receiver_count() > 0 { UNDER_LOAD } else { UNDER_LOAD * 10 };
        // Shards follow each other closely, so the worker is kept for a moment after the last.
        let woken = timeout(pause, shared.sample_now.notified()).await.is_ok();
        if !woken && pause != UNDER_LOAD && !sample.is_waiting {
            sampler.rest().await;
            timeout(AT_REST, shared.sample_now.notified()).await.ok();
        }

        let asked = Instant::now();
        let before = std::mem::replace(&mut sample, sampler.sample().await).vitals;
        let vitals = &sample.vitals;
        shared.samples.send_replace(Arc::new(Stamped { asked, vitals: vitals.clone() }));
        if roster(&before) != roster(vitals) {
            shared.survey_now.notify_one();
        }
        if condition(&before) != condition(vitals)
            || before.trouble != vitals.trouble
            || told.elapsed() > if pause == UNDER_LOAD { REFRESH / 10 } else { REFRESH }
        {
            shared.news.send_replace(vitals.clone());
            told = asked;
        }
    }
}

/// What would change the list of devices.
fn roster(vitals: &Vitals) -> Vec<(PciAddress, BoardState, Option<&str>, bool)> {
    vitals
        .boards
        .iter()
        .map(|b| (b.pci, b.state, b.driver.as_deref(), b.shows(Gauge::MigOn)))
        .collect()
}

/// What would change a board's health, unlike its temperature or its clocks.
fn condition(vitals: &Vitals) -> impl PartialEq {
    let bears = |gauge: Gauge| match gauge {
        Gauge::UncorrectedErrors | Gauge::RetiredMemory | Gauge::LinksUp => true,
        Gauge::PowerCapped | Gauge::ThermalSlowdown | Gauge::HardwareSlowdown => false,
        _ => gauge.kind() == GaugeKind::Flag,
    };
    let gauges =
        vitals.boards.iter().flat_map(|board| &board.gauges).filter(|(gauge, _)| bears(**gauge));
    (roster(vitals), gauges.collect::<Vec<_>>())
}

/// Listing devices starts their runtimes, so it is repeated only where telemetry cannot vouch for
/// the last list.
async fn keep_surveying(
    shared: Arc<Shared>,
    explorer: Explorer,
    outbox: Outbox,
    mut sample: Sample,
) {
    loop {
        let asked = timeout(AT_REST * 2, shared.survey_now.notified()).await.is_ok();
        sample.vitals = shared.samples.borrow().vitals.clone();
        let known = shared.discovery.borrow().clone();
        let inventory = &known.inventory;
        let vouched = !inventory.devices.is_empty()
            && inventory
                .devices
                .iter()
                .all(|d| sample.vitals.of(d).is_some() && !d.access.is_empty())
            && inventory.runtimes.iter().all(|runtime| runtime.state != RuntimeState::Broken);
        if !asked && (vouched || outbox.is_busy().await) {
            continue;
        }
        let surveys = explorer.survey(mask_of_usable(&sample.vitals).as_deref()).await;
        let mut found = explorer.conclude(surveys, &sample);
        // A board's identity does not change because its telemetry has failed.
        for device in &mut found.inventory.devices {
            if let Some(before) =
                inventory.device(&device.id).filter(|_| sample.vitals.of(device).is_none())
                && before.vbios.is_some()
            {
                (device.serial, device.vbios) = (before.serial.clone(), before.vbios.clone());
                device.driver.clone_from(&before.driver);
            }
        }
        if found != *known {
            tracing::warn!(
                "the node's devices have changed: it now lists {}",
                found.inventory.devices.len()
            );
            shared.discovery.send_replace(Arc::new(found));
        }
    }
}

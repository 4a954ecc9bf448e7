//! Keeps the agent's picture of its node current: telemetry quickly under load and slowly between
//! runs, and the list of devices whenever there is reason to doubt it.

use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{
    LogKind, LogLine, PciAddress, PortName, Record, RuntimeState, TelemetrySnapshot,
};
use gpufarm_pipe::{Enumeration, Sample, system_root};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::condition::{board_states, condition, error_counts};
use crate::discovery::{Discoverer, Discovery, mask_of_usable};
use crate::kernel_log::KernelLog;
use crate::outbox::Outbox;
use crate::sampler::Sampler;

const UNDER_LOAD: Duration = Duration::from_millis(200);
const AT_REST: Duration = Duration::from_secs(15);
/// Vitals whose condition is unchanged are sent this often, for their temperatures, and ten
/// times as often under load, where they may be the last word of a node that goes down.
const REFRESH: Duration = Duration::from_secs(300);
/// Errors that keep coming are told of no more often than this.
const ERRORS_INTERVAL: Duration = Duration::from_secs(1);

/// Vitals, with the time at which they were asked for.
#[derive(Debug)]
pub struct Stamped {
    pub asked: Instant,
    pub snapshot: TelemetrySnapshot,
}

#[derive(Debug)]
struct Shared {
    discovery: watch::Sender<Arc<Discovery>>,
    /// Every sample. Each of its receivers is a shard that wants them quickly.
    samples: watch::Sender<Arc<Stamped>>,
    /// The samples that are worth the coordinator's while.
    news: watch::Sender<TelemetrySnapshot>,
    sample_now: Notify,
    survey_now: Notify,
    /// The latest reset or fatal error that amdgpu logged, and when it was read.
    last_upset: Mutex<Option<(Instant, LogLine)>>,
}

impl Shared {
    fn last_upset(&self) -> MutexGuard<'_, Option<(Instant, LogLine)>> {
        self.last_upset.lock()
    }
}

#[derive(Debug, Clone)]
pub struct Monitor(Arc<Shared>);

impl Monitor {
    /// Returns once the devices have been listed for the first time.
    pub async fn start(discoverer: Discoverer, ports: Vec<PortName>, outbox: Outbox) -> Self {
        let asked = Instant::now();
        let mut sampler = Sampler::new(discoverer.spawner.clone(), ports);
        let (sample, enumerations) = first_look(&discoverer, &mut sampler).await;
        let discovery = discoverer.conclude(enumerations, &sample);
        let shared = Arc::new(Shared {
            discovery: watch::Sender::new(Arc::new(discovery)),
            samples: watch::Sender::new(Arc::new(Stamped {
                asked,
                snapshot: sample.snapshot.clone(),
            })),
            news: watch::Sender::new(sample.snapshot.clone()),
            sample_now: Notify::new(),
            survey_now: Notify::new(),
            last_upset: Mutex::new(None),
        });
        tokio::spawn(keep_reading_log(shared.clone(), outbox.clone()));
        tokio::spawn(keep_surveying(shared.clone(), discoverer, outbox, sample.clone()));
        tokio::spawn(keep_sampling(shared.clone(), sampler, sample));
        Self(shared)
    }

    pub fn discovery(&self) -> Arc<Discovery> {
        self.0.discovery.borrow().clone()
    }

    pub fn discoveries(&self) -> watch::Receiver<Arc<Discovery>> {
        self.0.discovery.subscribe()
    }

    pub fn news(&self) -> watch::Receiver<TelemetrySnapshot> {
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

    /// Whether, since `began`, amdgpu has logged a fatal error of a hive or reset a board other than
    /// `own`. Either ends every process on the hive's GPUs.
    pub async fn hive_was_upset(&self, began: Instant, own: Option<PciAddress>) -> bool {
        sleep(UNDER_LOAD * 3).await;
        self.0.last_upset().as_ref().is_some_and(|(read, line)| {
            let is_own = own.zip(line.pci).is_some_and(|(own, named)| own.same_board(named));
            *read > began && (line.kind == LogKind::HiveError || !is_own)
        })
    }

    /// Has the devices listed again, even while the node is at work.
    pub fn enumerate(&self) {
        self.0.survey_now.notify_one();
    }
}

pub async fn first_look(
    discoverer: &Discoverer,
    sampler: &mut Sampler,
) -> (Sample, [Enumeration; 2]) {
    let (sample, mut enumerations) = tokio::join!(sampler.sample(), discoverer.enumerate(None));
    if let Some(mask) = mask_of_usable(&sample.snapshot) {
        enumerations = discoverer.enumerate(Some(&mask)).await;
    }
    (sample, enumerations)
}

async fn keep_reading_log(shared: Arc<Shared>, outbox: Outbox) {
    let mut log = loop {
        match KernelLog::open(&system_root()) {
            Ok(log) => break log,
            Err(_) => sleep(AT_REST).await,
        }
    };
    loop {
        for line in log.read() {
            tracing::warn!("the kernel logged: {:?}", line.text);
            if matches!(line.kind, LogKind::HiveError | LogKind::Reset) {
                let mut last = shared.last_upset();
                // The reset that follows a hive's error adds nothing to it.
                let is_sequel = |(read, earlier): &(Instant, LogLine)| {
                    (earlier.kind, line.kind) == (LogKind::HiveError, LogKind::Reset)
                        && read.elapsed() < AT_REST
                };
                if !last.as_ref().is_some_and(is_sequel) {
                    *last = Some((Instant::now(), line.clone()));
                }
            }
            outbox.push(Record::Logged(line)).await;
            shared.sample_now.notify_one();
        }
        sleep(UNDER_LOAD).await;
    }
}

async fn keep_sampling(shared: Arc<Shared>, mut sampler: Sampler, mut sample: Sample) {
    let mut told = Instant::now();
    loop {
        let pause = if shared.samples.receiver_count() > 0 { UNDER_LOAD } else { UNDER_LOAD * 10 };
        // Shards follow each other closely, so the worker is kept for a moment after the last.
        let woken = timeout(pause, shared.sample_now.notified()).await.is_ok();
        if !woken && pause != UNDER_LOAD && !sample.is_waiting {
            sampler.rest().await;
            timeout(AT_REST, shared.sample_now.notified()).await.ok();
        }

        let asked = Instant::now();
        let before = std::mem::replace(&mut sample, sampler.sample().await).snapshot;
        let snapshot = &sample.snapshot;
        shared.samples.send_replace(Arc::new(Stamped { asked, snapshot: snapshot.clone() }));
        if board_states(&before) != board_states(snapshot) || before.unnamed != snapshot.unnamed {
            shared.survey_now.notify_one();
        }
        let has_counted = error_counts(&shared.news.borrow()) != error_counts(snapshot);
        if condition(&before) != condition(snapshot)
            || (has_counted && told.elapsed() > ERRORS_INTERVAL)
            || told.elapsed() > if pause == UNDER_LOAD { REFRESH / 10 } else { REFRESH }
        {
            shared.news.send_replace(snapshot.clone());
            told = asked;
        }
    }
}

/// Listing devices starts their runtimes, so it is repeated only where telemetry cannot vouch for
/// the last list.
async fn keep_surveying(
    shared: Arc<Shared>,
    discoverer: Discoverer,
    outbox: Outbox,
    mut sample: Sample,
) {
    loop {
        let asked = timeout(AT_REST * 2, shared.survey_now.notified()).await.is_ok();
        sample.snapshot = shared.samples.borrow().snapshot.clone();
        let known = shared.discovery.borrow().clone();
        let inventory = &known.inventory;
        let vouched = !inventory.devices.is_empty()
            && inventory
                .devices
                .iter()
                .all(|d| sample.snapshot.of(d).is_some() && !d.access.is_empty())
            && inventory.runtimes.iter().all(|runtime| runtime.state != RuntimeState::Broken);
        if !asked && (vouched || outbox.is_busy().await) {
            continue;
        }
        let enumerations = discoverer.enumerate(mask_of_usable(&sample.snapshot).as_deref()).await;
        let mut found = discoverer.conclude(enumerations, &sample);
        // A board's identity does not change because its telemetry has failed.
        for device in &mut found.inventory.devices {
            if let Some(before) =
                inventory.device(&device.id).filter(|_| sample.snapshot.of(device).is_none())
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

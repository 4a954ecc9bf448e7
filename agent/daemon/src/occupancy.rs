//! Whether the node has other work. The site's command says so, as do the kubelet and being told
//! to vacate.

use std::sync::Arc;
use std::time::Duration;

use gpufarm_command::without_secrets;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::kubelet;

/// The kubelet calls no prolog, so only asking it often gets a test out of a pod's way.
const KUBELET_INTERVAL: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(30);
const VACATED: &str = "the tests have made way for a job";

#[derive(Debug, Clone)]
pub struct IdleCheck {
    /// Exits with 0 if the node is idle, and with 1 if not. Empty, the node always is.
    pub command: Vec<String>,
    /// How often it is asked between tests, and how long tests stay off after vacating.
    pub interval: Duration,
}

#[derive(Debug)]
pub struct Occupancy {
    check: IdleCheck,
    /// Why the node is not idle.
    reason: watch::Sender<Option<String>>,
    keep_off_until: Mutex<Instant>,
}

impl Occupancy {
    pub async fn start(check: IdleCheck) -> Arc<Self> {
        let (reason, keep_off_until) = (watch::Sender::new(None), Instant::now().into());
        let occupancy = Arc::new(Self { check, reason, keep_off_until });
        occupancy.ask().await;
        let asker = occupancy.clone();
        tokio::spawn(async move {
            loop {
                sleep(asker.check.interval).await;
                asker.ask().await;
            }
        });
        let watcher = occupancy.clone();
        tokio::spawn(async move {
            loop {
                sleep(if kubelet::socket().is_some() { KUBELET_INTERVAL } else { DEADLINE }).await;
                // Only the full question finds the node idle again.
                let is_idle = watcher.reason.borrow().is_none();
                if is_idle && let Some(why) = kubelet::occupant().await {
                    watcher.note(Some(why));
                }
            }
        });
        occupancy
    }

    pub fn reason(&self) -> watch::Receiver<Option<String>> {
        self.reason.subscribe()
    }

    /// Why the node is not idle, as of now. No answer counts as not idle.
    pub async fn ask(&self) -> Option<String> {
        let (by_command, by_kubelet) = tokio::join!(self.run_command(), kubelet::occupant());
        let answer = by_command.or(by_kubelet);
        let is_keeping_off = Instant::now() < self.keep_off_until();
        let reason = answer.or_else(|| is_keeping_off.then(|| VACATED.into()));
        self.note(reason.clone());
        reason
    }

    /// Notes that a worker was told to vacate, and returns that as a reason.
    pub fn vacated(&self) -> String {
        *self.keep_off_until.lock() = Instant::now() + self.check.interval;
        self.note(Some(VACATED.into()));
        VACATED.into()
    }

    /// Even a forced test waits for this, or the job's prolog would never see the GPUs free.
    pub async fn respite(&self) {
        sleep_until(self.keep_off_until()).await;
    }

    fn keep_off_until(&self) -> Instant {
        *self.keep_off_until.lock()
    }

    fn note(&self, reason: Option<String>) {
        self.reason.send_if_modified(|known| {
            let is_news = *known != reason;
            if is_news {
                tracing::info!("{}", reason.as_deref().unwrap_or("the node is idle again"));
                *known = reason;
            }
            is_news
        });
    }

    async fn run_command(&self) -> Option<String> {
        let (program, arguments) = self.check.command.split_first()?;
        let why =
            match gpufarm_command::run(without_secrets(program).args(arguments), DEADLINE).await {
                Ok(status) if status.success() => return None,
                Ok(status) if status.code() == Some(1) => {
                    return Some("the node is not idle; --force tests it anyway".into());
                }
                Ok(status) => status.to_string(),
                Err(error) => format!("it {error}"),
            };
        Some(format!(
            "the node counts as not idle, since {program} failed ({why}): fix that command"
        ))
    }
}

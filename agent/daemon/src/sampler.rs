//! The agent's end of the telemetry worker.

use std::time::Duration;

use gpufarm_model::{LibraryAttempt, PortName, TelemetrySnapshot, Unread, format_duration};
use gpufarm_pipe::{PortChoice, Sample, WorkerRequest, system_root};
use tokio::time::{Instant, timeout};

use crate::child::{Spawner, Worker};
use crate::kernel_log::KernelLog;
use crate::look::TELEMETRY_DEADLINE;
use crate::rates::Rates;

/// A port that has refused its counters is asked for them again after this long.
const RETRY_COUNTERS: Duration = Duration::from_secs(3600);

/// The telemetry worker, which is started when it is needed.
pub struct Sampler {
    spawner: Spawner,
    worker: Option<Worker>,
    log: LibraryAttempt,
    rates: Rates,
    ports: PortChoice,
    counters_retried: Instant,
    pub deadline: Duration,
    pub capture: bool,
}

impl Sampler {
    pub fn new(spawner: Spawner, named: Vec<PortName>) -> Self {
        Self {
            spawner,
            worker: None,
            log: KernelLog::attempt(&system_root()),
            rates: Rates::default(),
            ports: PortChoice { named, ..PortChoice::default() },
            counters_retried: Instant::now(),
            deadline: TELEMETRY_DEADLINE,
            capture: false,
        }
    }

    pub async fn sample(&mut self) -> Sample {
        let asked = Instant::now();
        let mut sample = match self.try_sample().await {
            Ok(sample) => sample,
            Err(read_error) => {
                self.rest().await;
                Sample { snapshot: TelemetrySnapshot::unreadable(read_error), ..Sample::default() }
            }
        };
        self.rates.add_to(&mut sample.snapshot, asked.into_std());
        let refusing =
            sample.snapshot.ports.iter().filter(|it| it.unread == Some(Unread::HostOnly));
        self.ports.uncounted = refusing.map(|port| port.name.clone()).collect();
        if self.counters_retried.elapsed() > RETRY_COUNTERS {
            (self.ports.uncounted, self.counters_retried) = ([].into(), asked);
        }
        if self.log.hint.is_some() && !sample.snapshot.boards.is_empty() {
            let why = format!("the kernel's log cannot be read: {}", self.log.answer);
            sample.snapshot.not_checked.push(why);
        }
        sample.sources.push(self.log.clone());
        sample
    }

    async fn try_sample(&mut self) -> Result<Sample, String> {
        let deadline = self.deadline;
        let overdue = |_| format!("telemetry did not answer within {}", format_duration(deadline));
        let answer = timeout(deadline, self.ask()).await.map_err(overdue)?;
        let answer = answer.map_err(|error| format!("telemetry cannot be read: {error}"))?;
        answer.ok_or_else(|| "reading telemetry crashed".into())
    }

    async fn ask(&mut self) -> std::io::Result<Option<Sample>> {
        let worker = match &mut self.worker {
            Some(worker) => {
                worker.send(Vec::new()).await?;
                worker
            }
            none => {
                let request =
                    WorkerRequest::Sample { capture: self.capture, ports: self.ports.clone() };
                none.insert(self.spawner.spawn(&request, None).await?)
            }
        };
        Ok(worker.next().await)
    }

    /// Ends the worker, whose open handles would keep an operator from resetting a GPU.
    pub async fn rest(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.end().await;
        }
    }
}

//! Samples each board on a thread of its own, so that a dead one does not stop the others.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use gpufarm_model::{BoardReading, BoardState, Gauge, LibraryAttempt, StrEnum};
use gpufarm_pipe::{PortChoice, Sample};
use parking_lot::Mutex;

use super::node::NodeSampler;
use super::{Board, Unnamed, capture, root, sources};

/// How long a sample waits for a board, before it goes out with the board's last reading.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A healthy driver can be slow while another process starts up, but not this slow.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);

enum Answer {
    /// Comes first, so that a board whose gauges block can still be named.
    Identity(BoardReading),
    BoardReading(Result<BoardReading, Unnamed>),
}

/// When a board was last identified. Without persistence mode the driver starts its GPUs one after
/// another, and the wait for those is no silence of the last.
#[derive(Clone)]
struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    fn latest(&self) -> parking_lot::MutexGuard<'_, Instant> {
        self.0.lock()
    }
}

/// A board's thread, and the last that was heard from it.
struct BoardThread {
    label: String,
    ask: SyncSender<()>,
    answers: Receiver<Answer>,
    progress: Progress,
    asked: Option<Instant>,
    latest: Option<Result<BoardReading, Unnamed>>,
}

impl BoardThread {
    fn start(board: Box<dyn Board>, progress: &Progress) -> Self {
        let (ask, asks) = mpsc::sync_channel(1);
        let (answer, answers) = mpsc::sync_channel(2);
        let (label, shared) = (board.label(), progress.clone());
        thread::spawn(move || {
            let mut identity = board.identify();
            *shared.latest() = Instant::now();
            identity.iter().for_each(|named| _ = answer.send(Answer::Identity(named.clone())));
            for () in asks {
                identity = identity.or_else(|_| board.identify());
                let mut reading = identity.clone();
                reading.iter_mut().for_each(|reading| board.read(reading));
                answer.send(Answer::BoardReading(reading)).ok();
            }
        });
        Self { label, ask, answers, progress: progress.clone(), asked: None, latest: None }
    }

    /// A board that owes an answer is not asked again, so calls never pile up.
    fn ask(&mut self, now: Instant) {
        if self.asked.is_none() && self.ask.try_send(()).is_ok() {
            self.asked = Some(now);
        }
    }

    /// For how long the board has owed an answer.
    fn waited(&self, now: Instant) -> Option<Duration> {
        Some(now.duration_since(self.asked?.max(*self.progress.latest())))
    }

    fn listen(&mut self, patience: Duration) {
        while let Some(waited) = self.waited(Instant::now()) {
            match self.answers.recv_timeout(patience.saturating_sub(waited)) {
                Ok(Answer::Identity(identity)) => self.latest = Some(Ok(identity)),
                Ok(Answer::BoardReading(reading)) => {
                    (self.latest, self.asked) = (Some(reading), None)
                }
                Err(mpsc::RecvTimeoutError::Timeout) if waited < patience => {}
                Err(_) => break,
            }
        }
    }

    fn report(&self, now: Instant) -> Option<Result<BoardReading, Unnamed>> {
        let Some(waited) = self.waited(now) else { return self.latest.clone() };
        if waited < SILENCE_TIMEOUT {
            // Slowdowns and rates are judged by time, which an old reading cannot tell.
            let is_timed = |gauge: Gauge| {
                matches!(gauge, Gauge::ThermalSlowdown | Gauge::HardwareSlowdown)
                    || gauge.rate().is_some()
            };
            let mut last = self.latest.clone()?;
            if let Ok(last) = last.as_mut() {
                Gauge::ALL
                    .iter()
                    .filter(|&&gauge| is_timed(gauge))
                    .for_each(|it| last.gauges.remove(it));
            }
            return Some(last);
        }
        Some(match self.latest.clone() {
            Some(Ok(last)) => {
                Ok(BoardReading { state: BoardState::Silent, gauges: [].into(), ..last })
            }
            _ => Err(Unnamed::State(BoardState::Silent)),
        })
    }
}

#[derive(Default)]
pub struct Sampler {
    probes: Vec<BoardThread>,
    sources: Vec<LibraryAttempt>,
    read_error: Option<String>,
    product: Option<String>,
    node: Option<NodeSampler>,
}

impl Sampler {
    pub fn start(is_capture: bool, ports: PortChoice) -> Self {
        if is_capture {
            capture::start();
        }
        let product = root().join("sys/class/dmi/id/product_name").word();
        let node = Some(NodeSampler::start(&root(), ports));
        let (mut sampler, progress) = (Self { product, node, ..Self::default() }, Progress::new());
        for source in sources() {
            sampler
                .probes
                .extend(source.boards.into_iter().map(|it| BoardThread::start(it, &progress)));
            sampler.sources.push(source.attempt);
            sampler.read_error = sampler.read_error.or(source.read_error);
        }
        sampler
    }

    pub fn sample(&mut self) -> Sample {
        // With no last reading to fall back on, a slow board would seem to have gone.
        let is_first = self.probes.iter().all(|probe| probe.latest.is_none());
        self.gather(if is_first { SILENCE_TIMEOUT } else { TIMEOUT });
        self.report(Instant::now())
    }

    fn gather(&mut self, patience: Duration) {
        self.probes.iter_mut().for_each(|probe| probe.ask(Instant::now()));
        self.node.iter_mut().for_each(|node| node.ask(Instant::now()));
        self.probes.iter_mut().for_each(|probe| probe.listen(patience));
        self.node.iter_mut().for_each(|node| node.listen(TIMEOUT));
    }

    fn report(&self, now: Instant) -> Sample {
        let mut sample = Sample {
            sources: self.sources.clone(),
            is_waiting: self.probes.iter().any(|probe| probe.asked.is_some())
                || self.node.as_ref().is_some_and(NodeSampler::is_waiting),
            raw: capture::so_far(),
            ..Sample::default()
        };
        let snapshot = &mut sample.snapshot;
        (snapshot.read_error, snapshot.product) = (self.read_error.clone(), self.product.clone());
        self.node.iter().for_each(|node| node.report(now, snapshot));
        let reports = self.probes.iter().filter_map(|it| Some((it.label.clone(), it.report(now)?)));
        let reports = Vec::from_iter(reports);
        let any_answers = reports.iter().any(|(_, report)| report.is_ok());
        for (label, report) in reports {
            match report {
                Ok(reading) => snapshot.boards.push(reading),
                Err(Unnamed::State(state)) => _ = snapshot.unnamed.insert(label, state),
                Err(Unnamed::Failed(_)) if any_answers => {
                    _ = snapshot.unnamed.insert(label, BoardState::Lost)
                }
                Err(Unnamed::Failed(why) | Unnamed::SetUp(why)) => snapshot.read_error = Some(why),
            }
        }
        sample
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;

    struct Fake {
        blocks: bool,
        calls: Arc<AtomicU32>,
    }

    impl Board for Fake {
        fn label(&self) -> String {
            String::new()
        }

        fn identify(&self) -> Result<BoardReading, Unnamed> {
            Ok(BoardReading::new(format!("{}:00.0", u8::from(self.blocks)).parse().unwrap()))
        }

        fn read(&self, reading: &mut BoardReading) {
            let calls = self.calls.fetch_add(1, SeqCst) + 1;
            if self.blocks {
                loop {
                    thread::park();
                }
            }
            reading.gauges.insert(Gauge::Temperature, calls.into());
        }

        fn user(&self) -> Option<String> {
            None
        }
    }

    #[test]
    fn a_late_boards_last_reading_does_not_prolong_a_slowdown() {
        let now = Instant::now();
        let mut probe = BoardThread::start(
            Box::new(Fake { blocks: true, calls: Arc::default() }),
            &Progress::new(),
        );
        let gauges = [(Gauge::HardwareSlowdown, 1.0), (Gauge::RemapFailed, 1.0)].into();
        probe.latest =
            Some(Ok(BoardReading { gauges, ..BoardReading::new("1:00.0".parse().unwrap()) }));
        probe.ask(now);
        assert_eq!(probe.report(now).unwrap().unwrap().gauges, [(Gauge::RemapFailed, 1.0)].into());
    }

    #[test]
    fn a_board_that_blocks_is_reported_asked_once_and_stops_no_other() {
        let stuck_calls = Arc::new(AtomicU32::new(0));
        let stuck = Fake { blocks: true, calls: stuck_calls.clone() };
        let sound = Fake { blocks: false, calls: Arc::default() };
        let probes =
            [stuck, sound].map(|board| BoardThread::start(Box::new(board), &Progress::new()));
        let mut sampler = Sampler { probes: probes.into(), ..Sampler::default() };

        let mut samples = std::iter::repeat_with(|| {
            sampler.gather(Duration::from_millis(20));
            sampler.report(Instant::now() + SILENCE_TIMEOUT * 2)
        });
        let read_thrice = |sample: &Sample| {
            sample
                .snapshot
                .boards
                .get(1)
                .is_some_and(|board| board.get(Gauge::Temperature) >= Some(3.0))
                && stuck_calls.load(SeqCst) > 0
        };
        let sample = samples.by_ref().take(100_000).find(read_thrice).unwrap();
        assert_eq!(sample.snapshot.boards[0].state, BoardState::Silent);
        assert!(sample.is_waiting);
        assert_eq!(stuck_calls.load(SeqCst), 1);
    }
}

//! A read that may block for ever, on a thread of its own.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use crate::telemetry::sampler::SILENCE_TIMEOUT;

pub enum Heard<'a, T> {
    Answer(&'a T),
    /// With the last answer, if there ever was one.
    Silence(Option<&'a T>),
}

pub struct Probe<T> {
    ask: SyncSender<()>,
    answers: Receiver<T>,
    /// For how long an answer is good.
    interval: Duration,
    asked: Option<Instant>,
    latest: Option<(Instant, T)>,
}

impl<T: Send + 'static> Probe<T> {
    pub fn start(interval: Duration, mut read: impl FnMut() -> T + Send + 'static) -> Self {
        let (ask, asks) = mpsc::sync_channel(1);
        let (answer, answers) = mpsc::sync_channel(1);
        thread::spawn(move || asks.iter().try_for_each(|()| answer.send(read())));
        Self { ask, answers, interval, asked: None, latest: None }
    }

    /// One that owes an answer is not asked again, so reads never pile up.
    pub fn ask(&mut self, now: Instant) {
        let is_fresh = self.latest.as_ref().is_some_and(|(at, _)| now < *at + self.interval);
        if !is_fresh && self.asked.is_none() && self.ask.try_send(()).is_ok() {
            self.asked = Some(now);
        }
    }

    /// With no last answer to fall back on, it waits until the silence means something.
    pub fn listen(&mut self, patience: Duration) {
        let Some(asked) = self.asked else { return };
        let patience = if self.latest.is_some() { patience } else { SILENCE_TIMEOUT };
        if let Ok(answer) = self.answers.recv_timeout(patience.saturating_sub(asked.elapsed())) {
            (self.latest, self.asked) = (Some((asked, answer)), None);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.asked.is_some()
    }

    pub fn heard(&self, now: Instant) -> Heard<'_, T> {
        let is_overdue = self.asked.is_some_and(|asked| now >= asked + SILENCE_TIMEOUT);
        match self.latest.as_ref().map(|(_, answer)| answer) {
            Some(answer) if !is_overdue => Heard::Answer(answer),
            last => Heard::Silence(last),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_blocks_gives_its_last_answer_and_then_silence() {
        let mut reads = 0;
        let mut probe = Probe::start(Duration::ZERO, move || {
            reads += 1;
            while reads > 1 {
                thread::park();
                reads += 1;
            }
            reads
        });
        for _ in 0..3 {
            probe.ask(Instant::now());
            probe.listen(Duration::from_millis(10));
        }
        assert!(probe.is_waiting());
        assert!(matches!(probe.heard(Instant::now()), Heard::Answer(1)));
        assert!(matches!(probe.heard(Instant::now() + SILENCE_TIMEOUT), Heard::Silence(Some(1))));
    }
}

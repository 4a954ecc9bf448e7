//! What the two ends of a connection do, in step: first one sends, and then the other.
//!
//! Each transfer carries data that no earlier one did. It is made before the clock starts, and
//! checked after the clock has stopped.

use std::time::{Duration, Instant};

use gpufarm_network::{Connection, Error, Result};

use crate::framework::{Check, mix};

const FIRST_WORDS: usize = 1 << 13;
/// Transfers grow until they take this long, so that a slow link takes no longer than a fast one.
const LONG_ENOUGH: Duration = Duration::from_millis(100);
const MAX_PINGS: u64 = 1000;
/// Ends the pings, and the transfers.
const END: u64 = 0;
const GO_ON: u64 = 1;

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub max_words: usize,
    pub samples: usize,
    pub timeout: Duration,
    /// Both ends have the same.
    pub key: u64,
}

/// Of the direction in which this end sends.
#[derive(Debug, Clone, Copy)]
pub struct Figures {
    pub bytes_per_second: f64,
    pub latency: Duration,
}

struct End<'a> {
    connection: &'a mut dyn Connection,
    plan: Plan,
    /// Counts the transfers of both directions.
    transfers: u64,
}

/// What arrives wrong goes to `check`.
pub fn run(
    connection: &mut dyn Connection,
    plan: Plan,
    sends_first: bool,
    check: &mut Check,
) -> Result<Figures> {
    let mut end = End { connection, plan, transfers: 0 };
    // The partner may still be waiting out a dead port before this one.
    end.tell(GO_ON)?;
    end.hear_within(plan.timeout * 4)?;
    end.connection.allocate(plan.max_words)?;
    if !sends_first {
        end.receive(check)?;
    }
    let figures = end.send()?;
    if sends_first {
        end.receive(check)?;
    }
    Ok(figures)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

impl End<'_> {
    fn tell(&mut self, word: u64) -> Result {
        self.connection.send(bytemuck::cast([word, mix(word ^ self.plan.key)]))
    }

    fn hear_within(&mut self, timeout: Duration) -> Result<u64> {
        let [word, seal]: [u64; 2] = bytemuck::cast(self.connection.receive(timeout)?);
        if seal == mix(word ^ self.plan.key) { Ok(word) } else { Err(Error::Garbled) }
    }

    fn hear(&mut self) -> Result<u64> {
        self.hear_within(self.plan.timeout)
    }

    /// The words of the next transfer.
    fn next_data(&mut self) -> impl Iterator<Item = u64> + use<> {
        self.transfers += 1;
        let key = mix(self.plan.key.wrapping_add(self.transfers));
        (0..).map(move |index: u64| mix(key.wrapping_add(index)))
    }

    fn send(&mut self) -> Result<Figures> {
        let latency = self.ping()?;
        let (mut words, mut times) = (FIRST_WORDS.min(self.plan.max_words), Vec::new());
        while times.len() < self.plan.samples {
            let time = self.transfer(words)?;
            if times.is_empty() && time < LONG_ENOUGH && words < self.plan.max_words {
                words = self.plan.max_words.min(words * 2);
            } else {
                times.push(time);
            }
        }
        self.tell(END)?;
        let bytes = (words * size_of::<u64>()) as f64;
        Ok(Figures { bytes_per_second: bytes / median(times).as_secs_f64(), latency })
    }

    fn ping(&mut self) -> Result<Duration> {
        let (began, mut times) = (Instant::now(), Vec::new());
        for ping in (1..=MAX_PINGS).take_while(|&ping| ping <= 5 || began.elapsed() < LONG_ENOUGH) {
            let sent = Instant::now();
            self.tell(ping)?;
            self.hear()?;
            times.push(sent.elapsed() / 2);
        }
        self.tell(END)?;
        Ok(median(times))
    }

    fn transfer(&mut self, words: usize) -> Result<Duration> {
        let data = self.next_data();
        self.connection.memory()[..words]
            .iter_mut()
            .zip(data)
            .for_each(|(word, made)| *word = made);
        self.tell(words as u64)?;
        self.hear()?;
        let began = Instant::now();
        self.connection.write(words)?;
        let time = began.elapsed();
        self.tell(GO_ON).map(|()| time)
    }

    fn receive(&mut self, check: &mut Check) -> Result {
        while let ping @ 1.. = self.hear()? {
            self.tell(ping)?;
        }
        while let words @ 1.. = self.hear()? as usize {
            if words > self.plan.max_words {
                return Err(Error::Garbled);
            }
            self.tell(GO_ON)?;
            self.connection.accept_write(words)?;
            self.hear()?;
            let data = self.next_data();
            for (index, (&word, made)) in
                self.connection.memory()[..words].iter().zip(data).enumerate()
            {
                check.equal(format_args!("word {index}"), made, word);
            }
        }
        Ok(())
    }
}

//! Runs the same rounds of work on every compute unit, and compares the units. See `vote.cl`.
//!
//! A [`Workload`] says what the work is. A [`Session`] launches it and judges each launch, and
//! replays a wrong one to find the operation that went wrong.

mod ballot;
mod digest;
mod replay;
mod session;

use std::time::{Duration, Instant};

pub use digest::{GOLDEN_RATIO, derive_key, fold, scramble};
use gpufarm_kernels::Program;
pub use session::Session;

use super::{
    expected::Expected,
    load::{self, Pace, Rate},
};
use crate::framework::{Case, Result, Trial};

/// How long a load goes on after a unit was first outvoted, to find any other bad unit.
const SEARCH_TIME: Duration = Duration::from_secs(10);
/// A shorter load ends before the clocks settle, so its rate is unfit to compare with a peer's.
const MIN_TIMED_LOAD: Duration = Duration::from_millis(100);

/// The sizes that a kernel and the host agree on.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub group: usize,
    pub channels: usize,
    /// How many work-items trace the last round of a launch. It divides `group`.
    pub traced_items: usize,
    /// The words of one work-item's trace.
    pub trace_words: usize,
}

impl Layout {
    pub fn define(self, program: Program) -> Program {
        program
            .define("GROUP", self.group)
            .define("CHANNELS", self.channels)
            .define("TRACED_ITEMS", self.traced_items)
            .define("TRACE_WORDS", self.trace_words)
    }
}

/// What consecutive work-items recorded of one round.
#[derive(Clone, Copy)]
pub struct Trace<'a> {
    pub key: u64,
    pub round: u64,
    pub first_item: usize,
    pub words: &'a [u32],
}

impl<'a> Trace<'a> {
    /// Each work-item, with its own words.
    pub fn items(self, layout: Layout) -> impl Iterator<Item = (usize, &'a [u32])> {
        (self.first_item..).zip(self.words.chunks(layout.trace_words))
    }
}

/// A value that a trace holds as one word, or as two with the low one first.
pub fn join_words(words: &[u32]) -> u64 {
    words.iter().rfold(0, |high, &word| high << 32 | u64::from(word))
}

/// One value of a trace.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub item: usize,
    /// Its place among the work-item's values.
    pub index: usize,
    /// The channel that it was folded into. An operand has none.
    pub channel: Option<usize>,
    pub expected: Expected,
    pub actual: u64,
    pub bytes: usize,
}

/// A step in words, for a failure's report.
pub struct Description {
    pub operation: String,
    /// Operands that are too long to stand beside the operation, as details of the result.
    pub details: Vec<(&'static str, String)>,
}

pub trait Workload {
    fn layout(&self) -> Layout;
    /// The operations of one group in one round.
    fn operations(&self) -> usize;
    /// Every value of a trace in the order of its making, with what the host expects of it.
    fn steps(&self, trace: Trace<'_>) -> Vec<Step>;
    fn describe(&self, trace: Trace<'_>, step: &Step) -> Description;
    fn channel_name(&self, channel: usize) -> String;
}

/// A case whose body calls [`sustain`].
pub fn case(
    name: &str,
    about: &str,
    time: &str,
    body: impl Fn(&mut Trial<'_>) -> Result + Send + Sync + 'static,
) -> Case {
    load::load_case(&format!("compute/{name}"), about, time, Rate::Operations, body)
}

/// Keeps the device busy for the case's `time`, and concludes the session.
pub fn sustain(trial: &mut Trial<'_>, session: &mut Session) -> Result {
    let ended = keep_busy(trial, session);
    session.conclude(trial, ended)
}

/// The host judges each launch while the device runs the next.
fn keep_busy(trial: &mut Trial<'_>, session: &mut Session) -> Result {
    let time = trial.params.duration("time")?;
    let mut pace = Pace::new(time);
    let mut running = Some(session.start(trial, 1)?);
    let mut first_done = None;
    for launches in 1.. {
        let Some(launch) = running.take() else { break };
        let finished = session.wait(trial, launch)?;
        let elapsed = first_done.get_or_insert_with(Instant::now).elapsed();
        if launches > 1 {
            pace.record(finished.operations, finished.took);
        }
        let is_done = elapsed >= time && launches >= load::fewest_launches(trial, session.units());
        if !is_done && !session.has_failed_for(trial, SEARCH_TIME) {
            let rounds =
                load::next_repetitions(finished.rounds(), finished.took, load::launch_time(time));
            running = Some(session.start(trial, rounds)?);
        }
        session.judge(trial, &finished)?;
    }
    if time >= MIN_TIMED_LOAD && !pace.spent.is_zero() {
        pace.report(trial, Rate::Operations);
    }
    Ok(())
}

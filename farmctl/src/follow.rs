//! Follows a run to its end: a live bar on a terminal, and plain lines in a pipe.

use std::io::{IsTerminal, stderr};
use std::pin::pin;
use std::time::{Duration, Instant};

use gpufarm_model::{ResultId, RunState, RunSummary, RunUpdate};
use gpufarm_report::problems::Problems;
use gpufarm_report::{results, runs};
use gpufarm_wire::{Client, ClientError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::exit::{Exit, Result};
use crate::output::{Output, note};
use crate::signals::Interrupt;

/// How long a coordinator may be gone, as for a restart, before following gives up.
const TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(500);
const LINE_INTERVAL: Duration = Duration::from_secs(2);
const QUIET_START: Duration = Duration::from_secs(10);
/// Longer than a case of a burn-in.
const QUIET_CASE: Duration = Duration::from_secs(120);
/// The report at the end has them all.
const TROUBLES_SHOWN_LIVE: u32 = 20;

pub struct Follower {
    pub run: RunSummary,
    pub problems: Problems,
    last_result: Option<ResultId>,
    troubles_shown: u32,
    bar: Option<ProgressBar>,
    last_line: (Instant, String),
}

impl Follower {
    pub fn new(run: RunSummary) -> Self {
        note(runs::heading(&run));
        let bar = stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{spinner} [{bar:28}] {elapsed} {wide_msg}");
            let style =
                style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
            let bar =
                ProgressBar::new(run.cells).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        let (problems, last_line) = (Problems::default(), (Instant::now(), String::new()));
        Self { run, problems, last_result: None, troubles_shown: 0, bar, last_line }
    }

    /// Returns once the run has ended. It may be dropped and called again.
    pub async fn until_end(&mut self, client: &Client) -> Result<()> {
        let mut lost = None;
        loop {
            match self.watch(client, &mut lost).await {
                Ok(()) if self.run.state.has_ended() => return Ok(()),
                Ok(()) => {}
                Err(error @ ClientError::Unreachable { .. }) => match lost {
                    None => {
                        lost = Some(Instant::now());
                        self.say("lost the coordinator; the run goes on, and this waits for it to return");
                    }
                    Some(since) if since.elapsed() > TIMEOUT => return Err(error.into()),
                    Some(_) => {}
                },
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn watch(
        &mut self,
        client: &Client,
        lost: &mut Option<Instant>,
    ) -> std::result::Result<(), ClientError> {
        let mut updates = client.watch(self.run.id, self.last_result).await?;
        while let Some(update) = self.await_news(updates.next()).await? {
            *lost = None;
            self.take(update);
        }
        Ok(())
    }

    /// Says now and then that it is still waiting, and ever more seldom.
    async fn await_news<T>(&self, news: impl Future<Output = T>) -> T {
        let mut quiet = if self.run.counts.total() == 0 { QUIET_START } else { QUIET_CASE };
        let (mut news, began) = (pin!(news), Instant::now());
        loop {
            match tokio::time::timeout_at((began + quiet).into(), &mut news).await {
                Ok(news) => return news,
                // A bar shows by itself that time passes.
                Err(_) if self.bar.is_some() && self.run.counts.total() > 0 => {}
                Err(_) => self.say(&runs::waiting(&self.run, quiet)),
            }
            quiet *= 3;
        }
    }

    fn take(&mut self, RunUpdate { run, problems }: RunUpdate) {
        self.run = run;
        for result in problems {
            self.last_result = Some(result.id);
            let is_news = self.problems.add(&result) && !self.run.state.has_ended();
            if is_news && self.troubles_shown < TROUBLES_SHOWN_LIVE {
                self.troubles_shown += 1;
                self.say(&results::line(&result));
            }
        }
        let progress = runs::progress(&self.run);
        match &self.bar {
            Some(bar) => {
                let (done, all) = runs::extent(&self.run);
                bar.set_length(all);
                bar.set_position(done);
                bar.set_message(anstream::adapter::strip_str(&progress).to_string());
            }
            None => {
                let (since, last) = &self.last_line;
                let is_due = since.elapsed() >= LINE_INTERVAL || self.run.state == RunState::Queued;
                if is_due && *last != progress && !self.run.state.has_ended() {
                    note(&progress);
                    self.last_line = (Instant::now(), progress);
                }
            }
        }
    }

    fn say(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| note(line)),
            None => note(line),
        }
    }

    /// Takes the bar off the screen, and shows the run as it stands.
    pub fn conclude(mut self, output: Output) -> Result {
        self.bar = None;
        output.show(
            || runs::full_json(&self.run, &self.problems),
            || runs::report(&self.run, &self.problems),
        )?;
        Ok(self.run.verdict.into())
    }
}

/// Follows a run and exits with its verdict. Ctrl-C leaves the run going.
pub async fn to_verdict(client: &Client, run: RunSummary, output: Output) -> Result {
    let mut interrupt = Interrupt::catch()?;
    let mut follower = Follower::new(run);
    tokio::select! {
        ended = follower.until_end(client) => ended.and_then(|()| follower.conclude(output)),
        () = interrupt.wait() => {
            let run = follower.run.clone();
            drop(follower);
            detach(&run, output).map(|()| Exit::Incomplete)
        }
    }
}

/// Leaves a run to itself, and says how to get back to it.
pub fn detach(run: &RunSummary, output: Output) -> Result<()> {
    let id = run.id;
    runs::notes(run).for_each(note);
    note(format!(
        "Run {id} goes on. `farmctl watch {id}` follows it, and `farmctl cancel {id}` ends it."
    ));
    output.show(|| runs::json(run), || format!("{id}\n"))
}

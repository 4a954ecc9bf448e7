use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use gpufarm_daemon::Agent;
use gpufarm_model::{
    LogLine, NodeHealth, PciAddress, ProfileSource, RunRequest, RunSummary, Selection, Verdict,
    Vitals, parse_duration,
};
use gpufarm_report::check::Check as Report;
use gpufarm_rules::check;
use gpufarm_wire::Client;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::follow::Follower;
use crate::local::Local;
use crate::output::{Output, note};
use crate::select;

/// Judge this node from its telemetry, with no coordinator and without touching a GPU
///
/// It exits with 1 for a fault of the hardware, so a scheduler may drain the node on that. With
/// --active, a failed test counts as one unless triage finds that two more of the node's GPUs fail
/// alike, and none passes.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl check --gpus 8\n  farmctl check --active --boards 2,3"
)]
pub struct Check {
    /// How many GPUs the node should have
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Fails on a warning too, such as a pending remap or ECC that is off
    #[arg(long)]
    strict: bool,
    /// Keeps its place in the kernel's log in this file, so that each line counts only once
    /// [default: every line since boot counts]
    #[arg(long, value_name = "FILE")]
    log_cursor: Option<PathBuf>,
    /// Runs tests as well, unless the telemetry has failed already
    #[arg(long)]
    active: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    tests: Tests,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "With --active")]
struct Tests {
    /// What to run
    #[arg(long, value_name = "NAME|FILE", default_value = "quick", requires = "active")]
    profile: String,
    /// Tests only these GPUs, counted from 0 in the order of their PCI addresses. If that leaves
    /// any out there is no triage, so a fault of the driver also gives 1
    #[arg(long, value_name = "N", value_delimiter = ',', requires = "active")]
    boards: Vec<usize>,
    /// Does not ask the site's idle command, as in an epilog. A GPU in use is still left alone
    #[arg(long, requires = "active")]
    assume_idle: bool,
    /// Gives up on the tests after this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration, requires = "active")]
    deadline: Duration,
    #[command(flatten)]
    local: Local,
}

impl Check {
    pub async fn run(self, context: &Context) -> Result {
        let mut sample = gpufarm_daemon::sample().await;
        self.log_cursor.iter().for_each(|file| keep_news(&mut sample.log, file));
        let mut findings =
            check::findings(&sample.vitals, &sample.log, self.gpus.or(context.agent.gpus));
        let mut run = None;
        if self.active && check::verdict(&findings, self.strict) != Verdict::Fail {
            let (summary, health) = self.tests.run(context, &sample.vitals).await?;
            check::add_tests(&mut findings, &summary, health);
            run = Some(summary);
        }
        let verdict = check::verdict(&findings, self.strict);
        let report = Report { verdict, gpus: sample.vitals.boards.len(), findings, run };
        self.output.show(|| report.json(), || report.text())?;
        Ok(Some(verdict).into())
    }
}

impl Tests {
    async fn run(
        self,
        context: &Context,
        vitals: &Vitals,
    ) -> Result<(RunSummary, Vec<NodeHealth>)> {
        let slots = slots(&self.boards, vitals)?;
        let profile = if self.profile == "quick" {
            impatient_quick()?
        } else {
            select::profile(&self.profile)?
        };
        // Triage tries a failed case on the other GPUs, which may be another job's.
        let leaves_some_out =
            !slots.is_empty() && vitals.boards.iter().any(|board| !slots.contains(&board.pci));
        let selection = Selection {
            profile: Some(profile),
            no_triage: leaves_some_out,
            ..Selection::default()
        };
        let mut idle = context.agent.idle_check();
        idle.command.retain(|_| !self.assume_idle);
        // Its own, since the epilogs of several jobs may run at once.
        let data =
            tempfile::tempdir().map_err(|e| Failure::unwritable(&std::env::temp_dir(), e))?;
        let operate = async |client: &Client, agent: &Agent, mut request: RunRequest| {
            for slot in &slots {
                let listed = agent.discovery().inventory.devices.clone().into_iter();
                let own =
                    listed.filter(|device| device.pci.is_some_and(|pci| pci.same_board(*slot)));
                let own: Vec<_> = own.map(|device| device.id.to_string()).collect();
                if own.is_empty() {
                    return Err(Failure::new(Exit::Incomplete, format!("no runtime lists {slot}")));
                }
                request.selection.devices.extend(own);
            }
            request.deadline = Some(self.deadline);
            let nodes = request.nodes.clone();
            let mut follower = Follower::new(client.submit(request).await?);
            follower.until_end(client).await?;
            if follower.run.verdict != Some(Verdict::Pass) {
                note(follower.troubles.text(follower.run.id));
            }
            Ok((follower.run, client.health(nodes, true).await?.collect().await?))
        };
        self.local.serve(context, (data.path().into(), idle), selection, operate).await
    }
}

/// A scheduler is waiting, so a GPU that is in use is hardly waited for.
fn impatient_quick() -> Result<ProfileSource> {
    let quick = ProfileSource::BuiltIn("quick".into());
    let text = format!("limits.busy_wait = '5s'\n{}", quick.text(gpufarm_suites::PROFILES)?);
    Ok(ProfileSource::File { name: "quick".into(), text })
}

fn slots(boards: &[usize], vitals: &Vitals) -> Result<Vec<PciAddress>> {
    let mut all: Vec<_> = vitals.boards.iter().map(|board| board.pci).collect();
    all.sort();
    // A board that cannot be named would shift the numbers of the others.
    let slot = |&board: &usize| {
        all.get(board).copied().filter(|_| vitals.trouble.is_none()).ok_or_else(|| {
            Failure::input(format!("telemetry has no board {board}: see `farmctl devices`"))
        })
    };
    boards.iter().map(slot).collect()
}

/// Drops the lines up to the one that `file` names, and moves that on.
fn keep_news(log: &mut Vec<LogLine>, file: &Path) {
    let cursor = std::fs::read_to_string(file).unwrap_or_default();
    let (boot, last) = cursor.trim().split_once(' ').unwrap_or_default();
    log.retain(|line| line.boot != boot || last.parse().ok() < Some(line.sequence));
    let Some(line) = log.last() else { return };
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        writeln!(draft, "{} {}", line.boot, line.sequence)?;
        draft.persist(file).map(drop).map_err(std::io::Error::from)
    };
    write().unwrap_or_else(|error| note(format!("cannot write {}: {error}", file.display())));
}

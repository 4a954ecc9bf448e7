use std::time::Duration;

use clap::{Args, ValueEnum};
use gpufarm_model::{
    Backend, Label, Params, Pattern, QualifyRequest, Selection, Timestamp, parse_duration,
};
use gpufarm_report::acceptance::Acceptance;
use gpufarm_report::qualification;

use crate::config::Context;
use crate::exit::Result;
use crate::output::{self, Output, print};
use crate::select::{self, Where};

/// Say which nodes have passed all that a profile requires, and write the sign-off
///
/// It runs no test. It counts the passes of all runs so far, and exits with the verdict.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl qualify --profile burn-in --duration 12h --since 14d\n  \
    farmctl qualify --profile burn-in --format html > acceptance.html"
)]
pub struct Qualify {
    /// The profile whose cases are required [default: quick]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Narrows --profile, or alone picks from all cases
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',')]
    suite: Vec<Pattern>,
    /// Requires only this back end
    #[arg(long, value_name = "hip|opencl")]
    backend: Option<Backend>,
    /// Requires passes with at least this value of a parameter
    #[arg(long, value_name = "K=V", num_args = 1..)]
    param: Vec<Label>,
    /// The time under load that is required [default: the profile's]
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Counts only passes since a date, a time, or a duration ago
    #[arg(long, value_name = "WHEN", value_parser = select::time_past)]
    since: Option<Timestamp>,
    /// How to write the answer
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    nodes: Where,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    /// One self-contained page, to print and sign
    Html,
    /// A row for each server, GPU and port
    Csv,
}

impl Qualify {
    pub async fn run(self, context: &Context) -> Result {
        let selection = Selection {
            profile: self.profile.as_deref().map(select::profile).transpose()?,
            suites: self.suite,
            backend: self.backend,
            params: Params(select::distinct("--param", self.param)?),
            duration: self.duration,
            ..Selection::default()
        };
        let request = QualifyRequest { selection, nodes: self.nodes.into(), since: self.since };
        let client = context.client();
        let report = client.qualify(request.clone()).await?;
        let exit = Some(report.verdict()).into();
        let plain = |format| {
            let json = || qualification::json(&report, &request);
            Output { format }.show(json, || qualification::text(&report, &request)).map(|()| exit)
        };
        let write = match self.format {
            Format::Text => return plain(output::Format::Text),
            Format::Json => return plain(output::Format::Json),
            Format::Html => Acceptance::html,
            Format::Csv => Acceptance::csv,
        };
        let mut nodes = client.health(request.nodes.clone(), false).await?;
        let mut acceptance = Acceptance::new(report, request);
        while let Some(node) = nodes.next().await? {
            acceptance.add(node);
        }
        print(&write(&acceptance)).map(|_| exit)
    }
}

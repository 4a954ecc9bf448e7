use std::time::Duration;

use clap::Args;
use gpufarm_model::{
    Backend, Label, Params, Pattern, QualifyRequest, Selection, Timestamp, parse_duration,
    parse_time,
};
use gpufarm_report::qualification;

use super::now;
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;
use crate::select::{self, Where};

/// Judge every expected device against every required case, and exit with the verdict
///
/// It runs nothing: it goes by the passes of all runs so far.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl qualify --profile burn-in --duration 12h --since 14d")]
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
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| parse_time(text, |time| now() - time))]
    since: Option<Timestamp>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nodes: Where,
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
        let report = context.client().qualify(request.clone()).await?;
        self.output.show(
            || qualification::json(&report, &request),
            || qualification::text(&report, &request),
        )?;
        Ok(Some(report.verdict()).into())
    }
}

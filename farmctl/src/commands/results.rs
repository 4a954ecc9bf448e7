use std::io::{self, Write};

use clap::{Args, ValueEnum};
use gpufarm_model::{CaseResult, Outcome, ResultFilter, RunId};
use gpufarm_report::results;
use gpufarm_wire::{Items, pb};
use serde::Serializer;
use serde::ser::SerializeSeq;

use super::{RESULTS_PER_WRITE, run_or_latest, run_to_read};
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::{is_read, plain_stdout, print};
use crate::select::Hosts;

type Stream = Items<CaseResult, pb::CaseResult>;

/// List a run's results, including the retries of triage
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl results 12 --troubles\n  farmctl results 12 --format jsonl > 12.jsonl"
)]
pub struct Results {
    /// The run's id [default: the latest]
    run: Option<RunId>,
    /// Only those from these nodes
    #[arg(long, value_name = "HOSTLIST")]
    nodes: Vec<Hosts>,
    /// Only those with this outcome: pass, unsupported, fail, timeout, crash, error or not_run
    #[arg(long, value_delimiter = ',')]
    outcome: Vec<Outcome>,
    /// Only those that are neither pass nor unsupported
    #[arg(long, conflicts_with = "outcome")]
    troubles: bool,
    /// Also those that arrived after the run had ended
    #[arg(long)]
    include_late: bool,
    /// How to write them
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    /// One array
    Json,
    /// One object a line
    Jsonl,
}

impl Results {
    pub async fn run(self, context: &Context) -> Result {
        let filter = ResultFilter {
            nodes: self.nodes.into_iter().flat_map(|hosts| hosts.0).collect(),
            outcomes: if self.troubles {
                ResultFilter::problems().outcomes
            } else {
                self.outcome.into_iter().collect()
            },
            include_late: self.include_late,
            only_cells: self.troubles,
            without_telemetry: self.format == Format::Text,
        };
        let client = context.client();
        let id = run_or_latest(&client, self.run).await?;
        run_to_read(&client, id).await?;
        let stream = client.results(id, filter).await?;
        match self.format {
            Format::Text => print_table(stream).await,
            Format::Json => print_array(stream).await,
            Format::Jsonl => print_lines(stream).await,
        }
        .map(|_| Exit::Pass)
    }
}

async fn print_table(mut stream: Stream) -> Result<bool> {
    let first = stream.next_few(RESULTS_PER_WRITE).await?;
    if first.is_empty() {
        return print("The run has no such result.\n");
    }
    let mut has_reader = print(&results::table(&first, true))?;
    while has_reader && let chunk @ [_, ..] = &stream.next_few(RESULTS_PER_WRITE).await?[..] {
        has_reader = print(&results::table(chunk, false))?;
    }
    Ok(has_reader)
}

async fn print_array(mut stream: Stream) -> Result<bool> {
    let mut stdout = plain_stdout();
    let mut serializer = serde_json::Serializer::pretty(&mut stdout);
    let mut array = match serializer.serialize_seq(None) {
        Ok(array) => array,
        Err(error) => return is_read(Err(error.into())),
    };
    while let Some(result) = stream.next().await? {
        if let Err(error) = array.serialize_element(&results::json(&result)) {
            return is_read(Err(error.into()));
        }
    }
    let ended = array.end().map_err(io::Error::from);
    is_read(ended.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()))
}

async fn print_lines(mut stream: Stream) -> Result<bool> {
    let mut stdout = plain_stdout();
    while let Some(result) = stream.next().await? {
        let written = serde_json::to_writer(&mut stdout, &results::json(&result));
        if !is_read(written.map_err(io::Error::from).and_then(|()| writeln!(stdout)))? {
            return Ok(false);
        }
    }
    is_read(stdout.flush())
}

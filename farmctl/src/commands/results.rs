use clap::{Args, ValueEnum};
use gpufarm_model::{CaseResult, Outcome, ResultFilter, RunId};
use gpufarm_report::results;

use super::{run_or_latest, run_to_read};
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;
use crate::select::Hosts;

/// Results are written this many at a time, so a million cost no more memory than a thousand.
const CHUNK: usize = 1000;

/// List a run's results, with the attempts of triage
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

impl Format {
    fn write(
        self,
        chunk: &[CaseResult],
        is_first: bool,
        is_last: bool,
    ) -> serde_json::Result<String> {
        let (mut text, is_array) = (String::new(), self == Self::Json);
        match self {
            Self::Text if is_first && chunk.is_empty() => text += "The run has no such result.\n",
            Self::Text => text = results::table(chunk, is_first),
            Self::Json | Self::Jsonl => {
                text.extend((is_array && is_first).then_some("["));
                for (index, result) in chunk.iter().enumerate() {
                    let before = if is_first && index == 0 { "\n" } else { ",\n" };
                    text.extend(is_array.then_some(before));
                    text += &serde_json::to_string(&results::json(result))?;
                    text.extend((!is_array).then_some("\n"));
                }
                text.extend((is_array && is_last).then_some("\n]\n"));
            }
        }
        Ok(text)
    }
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
        };
        let client = context.client();
        let id = run_or_latest(&client, self.run).await?;
        run_to_read(&client, id).await?;
        let mut results = client.results(id, filter).await?;
        let mut is_first = true;
        loop {
            let chunk = results.next_few(CHUNK).await?;
            let is_last = chunk.len() < CHUNK;
            let text = self.format.write(&chunk, is_first, is_last).map_err(Failure::input)?;
            if !print(&text)? || is_last {
                return Ok(Exit::Pass);
            }
            is_first = false;
        }
    }
}

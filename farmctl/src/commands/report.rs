use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use gpufarm_model::RunId;
use gpufarm_report::export::{self, Export};

use super::{RESULTS_PER_WRITE, run_or_latest, run_to_read};
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print_plain;

/// Export a run, for a vendor, a spreadsheet or a CI server
///
/// Exits 0 whatever the verdict, which the report states.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl report 12 --output run-12.html")]
pub struct Report {
    /// The run's id [default: the latest]
    run: Option<RunId>,
    /// How to write it [default: by the ending of --output: .xml, .csv, .jsonl or .html]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Where to write it [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// JUnit XML
    Junit,
    /// A row for each result
    Csv,
    /// OCP Test & Validation 2.0
    Ocp,
    /// One self-contained page
    Html,
}

impl Format {
    fn of(file: &Path) -> Option<Self> {
        Some(match &*file.extension()?.to_str()?.to_lowercase() {
            "xml" => Self::Junit,
            "csv" => Self::Csv,
            "jsonl" => Self::Ocp,
            "html" | "htm" => Self::Html,
            _ => return None,
        })
    }
}

impl Report {
    pub async fn run(self, context: &Context) -> Result {
        let format = self.format.or_else(|| Format::of(self.output.as_ref()?));
        let format =
            format.ok_or_else(|| Failure::input("give a --format: junit, csv, ocp or html"))?;
        let client = context.client();
        let id = run_or_latest(&client, self.run).await?;
        let format = match format {
            Format::Junit => export::Format::Junit,
            Format::Csv => export::Format::Csv,
            Format::Ocp => export::Format::Ocp,
            Format::Html => export::Format::Html,
        };
        let mut export =
            Export::new(format, run_to_read(&client, id).await?, client.cases().await?);
        if export.needs_tally() {
            let mut results = client.results(id, Export::filter()).await?;
            while let Some(result) = results.next().await? {
                export.tally(&[result]);
            }
        }

        let path = self.output.as_deref();
        let refuse = |error| Failure::unwritable(path.unwrap_or("-".as_ref()), error);
        let mut file = path.map(File::create).transpose().map_err(refuse)?;
        let mut write = |text: String| match &mut file {
            Some(file) => file.write_all(text.as_bytes()).map(|()| true).map_err(refuse),
            None => print_plain(text.as_bytes()),
        };
        write(export.head())?;
        if export.has_rows() {
            let mut results = client.results(id, Export::filter()).await?;
            while let chunk @ [_, ..] = &results.next_few(RESULTS_PER_WRITE).await?[..]
                && write(export.rows(chunk))?
            {}
        }
        write(export.tail()).map(|_| Exit::Pass)
    }
}

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use gpufarm_model::{ResultFilter, RunId};
use gpufarm_report::export::{Csv, Depth, Export, Junit, Ocp, RunTotals, html};

use super::{run_or_latest, run_to_read};
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;

const CHUNK: usize = 1000;

/// Write a run out, for a vendor, a spreadsheet or a CI server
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
        let export: Option<&mut dyn Export> = match format {
            Format::Junit => Some(&mut Junit),
            Format::Csv => Some(&mut Csv),
            Format::Ocp => Some(&mut Ocp::default()),
            Format::Html => None,
        };
        let depth = export.as_ref().map_or(Depth::Everything, |export| export.depth());
        let run = run_to_read(&client, id).await?;
        let mut digest = RunTotals::new(run, client.cases().await?).limited_to(depth);
        let mut results = client.results(id, ResultFilter::default()).await?;
        while let Some(result) = results.next().await? {
            digest.add(&result);
        }

        let path = self.output.as_deref();
        let refuse = |error| Failure::unwritable(path.unwrap_or("-".as_ref()), error);
        let mut file = path.map(File::create).transpose().map_err(refuse)?;
        let mut write = |text: String| match &mut file {
            Some(file) => file.write_all(text.as_bytes()).map(|()| true).map_err(refuse),
            None => print(&text),
        };
        let Some(export) = export else {
            return write(html::document(&digest)).map(|_| Exit::Pass);
        };
        write(export.head(&digest))?;
        let mut results = client.results(id, ResultFilter::default()).await?;
        loop {
            let chunk = results.next_few(CHUNK).await?;
            let cells = chunk.iter().filter(|result| digest.covers(result));
            let text = cells.map(|result| export.cell(&digest, result)).collect();
            if !write(text)? || chunk.len() < CHUNK {
                return write(export.tail(&digest)).map(|_| Exit::Pass);
            }
        }
    }
}

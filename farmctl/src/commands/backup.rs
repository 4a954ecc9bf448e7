use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use gpufarm_model::text::counted;
use gpufarm_report::text::safe;
use gpufarm_store::backup::{self, Contents};
use gpufarm_store::{Error, Location, Store};
use serde_json::json;
use tokio::task::block_in_place;

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::Output;

/// Copy all that a coordinator has stored into one file, while it goes on working
///
/// The file is read back and checked before it takes its name, so an earlier one is never lost.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl backup /srv/backups/gpufarm-$(date +%F).backup")]
pub struct Backup {
    /// Where to write it
    file: PathBuf,
    /// Reads this data folder, on which no coordinator is running, instead of asking one
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Backup {
    pub async fn run(self, context: &Context) -> Result {
        let unwritable = |error| Failure::unwritable(&self.file, error);
        let path = std::path::absolute(&self.file).map_err(unwritable)?;
        let Some(folder) = path.parent().filter(|_| !path.exists() || path.is_file()) else {
            return Err(Failure::input(format!(
                "{} is no file: give a file's name",
                path.display()
            )));
        };
        check_replaceable(&path)?;
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".gpufarm-draft-", folder)
            .map_err(unwritable)?;
        match self.data {
            Some(data) => block_in_place(|| copy_folder(data, draft.as_file()))?,
            None => {
                let mut chunks = context.client().backup().await?;
                while let Some(chunk) = chunks.next().await? {
                    draft.write_all(&chunk).map_err(unwritable)?;
                }
            }
        }
        draft.as_file().sync_all().map_err(unwritable)?;
        let written = BufReader::new(draft.reopen().map_err(unwritable)?);
        let contents = backup::Backup::open(written)?.verify()?;
        let placed = draft.persist(&path).map_err(io::Error::from);
        placed.and_then(|_| File::open(folder)?.sync_all()).map_err(unwritable)?;
        tell(self.output, "Wrote", &self.file, contents)
    }
}

/// Only a backup, of whatever format, may make way for another.
fn check_replaceable(path: &Path) -> Result<()> {
    let why = match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => format!("cannot be read ({error})"),
        Ok((size, file)) => match backup::Backup::open(BufReader::new(file)) {
            Err(Error::BadBackup(_)) if size > 0 => "is no backup".into(),
            _ => return Ok(()),
        },
    };
    Err(Failure::input(format!("{} is there, and {why}: give another name", path.display())))
}

fn copy_folder(data: PathBuf, file: &File) -> Result<()> {
    if !gpufarm_store::exists_in(&data) {
        let data = data.display();
        return Err(Failure::input(format!(
            "there is no store in {data}: give a coordinator's --data"
        )));
    }
    let write = |store: &Store| backup::write(store, BufWriter::new(file), now());
    Store::visit(&Location::Folder(data), write)?;
    Ok(())
}

pub fn tell(output: Output, did: &str, file: &Path, contents: Contents) -> Result {
    let (file, Contents { taken, nodes, runs, results }) = (file.to_string_lossy(), contents);
    output.show(
        || json!({"file": file, "taken": taken.to_string(), "node_count": nodes, "run_count": runs, "result_count": results}),
        || {
            let [nodes, runs, results] = [(nodes, "node"), (runs, "run"), (results, "result")].map(|(n, noun)| counted(n, noun));
            format!("{did} {}: {nodes}, {runs} and {results}, as of {taken}.\n", safe(&file))
        },
    )?;
    Ok(Exit::Pass)
}

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use clap::Args;
use gpufarm_model::text::counted;
use gpufarm_report::text::safe;
use gpufarm_store::backup::{self, Contents};
use gpufarm_store::{Error, Location, Losses, Store};
use serde::Serialize;
use tokio::task::spawn_blocking;

use super::now;
use crate::config::{Context, check_data_folder};
use crate::exit::{Exit, Failure, Result};
use crate::output::Output;
use crate::signals::Interrupt;

#[derive(Serialize)]
struct BackupJson<'a> {
    file: &'a str,
    taken: String,
    node_count: u64,
    run_count: u64,
    result_count: u64,
    lost: Option<&'a Losses>,
}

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
    /// Saves what is still readable of a damaged store, and counts what is lost
    #[arg(long, requires = "data")]
    salvage: bool,
    #[command(flatten)]
    output: Output,
}

impl Backup {
    pub async fn run(self, context: &Context) -> Result {
        let unwritable = |error| Failure::unwritable(&self.file, error);
        let refuse = |why| Failure::input(format!("{} {why}", self.file.display()));
        if self.file.exists() && !self.file.is_file() {
            return Err(refuse("is no file: give a file's name"));
        }
        if self.file.exists() && self.salvage {
            return Err(refuse(
                "is there, and may hold what this store has lost: give another name",
            ));
        }
        check_replaceable(&self.file)?;

        let mut interrupt = Interrupt::catch()?;
        // It has no name until it is committed, where the file system allows, and is removed if it
        // is dropped.
        let mut options = AtomicWriteFile::options();
        let draft = options.read(true).mode(0o600).preserve_mode(false).open(&self.file);
        let draft = draft.map_err(unwritable)?;
        let file = draft.as_file().try_clone().map_err(unwritable)?;
        let (contents, losses) = tokio::select! {
            written = self.write(context, file) => written?,
            () = interrupt.wait() => {
                return Err(Failure::new(Exit::Incomplete, "interrupted: no backup was written"));
            }
        };
        draft.commit().map_err(unwritable)?;
        tell(self.output, "Wrote", &self.file, contents, losses)
    }

    /// Writes the backup, and reads it back.
    async fn write(&self, context: &Context, mut file: File) -> Result<(Contents, Option<Losses>)> {
        let unwritable = |error| Failure::unwritable(&self.file, error);
        let (data, salvage) = (self.data.clone(), self.salvage);
        if data.is_none() {
            let mut chunks = context.client().backup().await?;
            while let Some(chunk) = chunks.next().await? {
                file.write_all(&chunk).map_err(unwritable)?;
            }
        }
        let finish = move || {
            let losses = data.map(|data| copy_folder(data, salvage, &file)).transpose()?.flatten();
            file.sync_all().and_then(|()| file.rewind()).map_err(Error::Backup)?;
            Ok((backup::Backup::open(BufReader::new(file))?.verify()?, losses))
        };
        spawn_blocking(finish).await.map_err(Failure::input)?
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

fn copy_folder(data: PathBuf, salvage: bool, file: &File) -> Result<Option<Losses>> {
    check_data_folder(&data)?;
    if !gpufarm_store::exists_in(&data) {
        let data = data.display();
        return Err(Failure::input(format!(
            "there is no store in {data}: give a coordinator's --data"
        )));
    }
    if salvage {
        return Ok(Some(
            gpufarm_store::salvage(
                &data,
                BufWriter::new(file),
                now(),
                &gpufarm_report::wording::ENGLISH,
            )?
            .1,
        ));
    }
    let write = |store: &Store| backup::write(store, BufWriter::new(file), now());
    Store::visit(&Location::Folder(data), write)?;
    Ok(None)
}

pub fn tell(
    output: Output,
    did: &str,
    file: &Path,
    contents: Contents,
    losses: Option<Losses>,
) -> Result {
    let (file, Contents { taken, nodes, runs, results }) = (file.to_string_lossy(), contents);
    output.show(
        || BackupJson {
            file: &file,
            taken: taken.to_string(),
            node_count: nodes,
            run_count: runs,
            result_count: results,
            lost: losses.as_ref(),
        },
        || {
            let [nodes, runs, results] = [(nodes, "node"), (runs, "run"), (results, "result")]
                .map(|(n, noun)| counted(n, noun));
            let lost = losses.as_ref().map(describe).unwrap_or_default();
            format!("{did} {}: {nodes}, {runs} and {results}, as of {taken}.\n{lost}", safe(&file))
        },
    )?;
    Ok(Exit::Pass)
}

fn describe(losses: &Losses) -> String {
    let [runs, results, events, audit] = [
        (losses.runs, "run"),
        (losses.results, "result"),
        (losses.events, "history event"),
        (losses.audit_entries, "audit event"),
    ]
    .map(|(count, noun)| counted(count, noun));
    let mut text = format!("Lost: {runs}, {results}, {events} and {audit}.\n");
    if !losses.damaged_runs.is_empty() {
        let runs: Vec<_> = losses.damaged_runs.iter().map(ToString::to_string).collect();
        text += &format!("These runs lack some of their results: {}.\n", runs.join(", "));
    }
    if losses.credentials {
        text += "Revocations may be lost: after the restore, check `farmctl pki list`, and repeat them.\n";
    }
    if losses.node_state {
        text += "Findings, holds and waivers may be lost: after the restore, check them, and test the fleet again.\n";
    }
    text
}

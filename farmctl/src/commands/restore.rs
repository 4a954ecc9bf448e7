use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use clap::Args;
use gpufarm_store::backup::Backup;
use gpufarm_store::{Error, Store};
use tokio::task::block_in_place;

use super::backup::tell;
use super::now;
use crate::config::Context;
use crate::exit::{Failure, Result};
use crate::location::StoreArgs;
use crate::output::{Output, note};

/// Fill an empty store from a backup
///
/// A backup from either kind of store restores into either. Start the coordinator afterwards.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl restore monday.backup --data /var/lib/gpufarm\n  \
    farmctl restore monday.backup --store postgres://gpufarm@db/gpufarm")]
pub struct Restore {
    /// What `farmctl backup` wrote
    file: PathBuf,
    /// Only checks that the file is whole
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    place: StoreArgs,
    #[command(flatten)]
    output: Output,
}

impl Restore {
    pub async fn run(self, context: &Context) -> Result {
        let file = File::open(&self.file).map_err(|error| {
            Failure::input(format!("cannot read the backup {}: {error}", self.file.display()))
        })?;
        let backup = Backup::open(BufReader::new(file))?;
        if self.dry_run {
            return tell(self.output, "Checked", &self.file, backup.verify()?, None);
        }
        let location = self.place.location(&context.server)?;
        note(format!("Restoring into {location}."));
        match block_in_place(|| Store::visit(&location, |store| backup.restore(store, now()))) {
            Ok(contents) => tell(self.output, "Restored", &self.file, contents, None),
            Err(Error::Led) => {
                Err(Failure::input("a coordinator is using this database: stop them all first"))
            }
            Err(error) => Err(error.into()),
        }
    }
}

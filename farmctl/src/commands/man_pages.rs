use std::fs;
use std::path::PathBuf;

use clap::{Args, CommandFactory};

use crate::Cli;
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};

/// Write a man page for each command
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl man-pages ~/.local/share/man/man1")]
pub struct ManPages {
    /// The folder to write them to, which is made if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl ManPages {
    pub async fn run(self, _: &Context) -> Result {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder))
            .map_err(|error| Failure::unwritable(&self.folder, error))?;
        Ok(Exit::Pass)
    }
}

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::print;

/// Print the script that completes farmctl's commands and flags in a shell
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  \
    farmctl completions bash > ~/.local/share/bash-completion/completions/farmctl")]
pub struct Completions {
    /// The shell that is to read the script
    shell: Shell,
}

impl Completions {
    pub async fn run(self, _: &Context) -> Result {
        // Into memory, since the generator panics if its reader goes away.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "farmctl", &mut script);
        print(&String::from_utf8_lossy(&script))?;
        Ok(Exit::Pass)
    }
}

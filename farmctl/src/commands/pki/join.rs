use std::path::PathBuf;

use clap::Args;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::input::read_token;
use crate::output::print;

/// Get your credentials as a viewer or an operator, with a join token
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl pki join --coordinator head token.txt")]
pub struct Join {
    /// What `farmctl pki token` printed, or a file that holds it
    #[arg(value_name = "TOKEN|FILE")]
    token: PathBuf,
    /// Overwrites the credentials that are in the folder
    #[arg(long)]
    replace: bool,
}

impl Join {
    pub async fn run(self, context: &Context) -> Result {
        let (token, folder) = (read_token(&self.token)?, context.credentials()?);
        let place = folder.0.display().to_string();
        if folder.is_in_use() && !self.replace {
            return Err(Failure::input(format!(
                "{place} holds credentials already: give another --credentials, or --replace"
            )));
        }
        let claim = context.coordinators(Some(folder)).enrol(&token, None).await?;
        print(&format!("{place} holds your credentials as {}.\n", claim.identity))?;
        Ok(Exit::Pass)
    }
}

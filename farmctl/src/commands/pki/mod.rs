mod hosts;
mod init;
mod issue;
mod join;
mod list;
mod password;
mod revoke;
mod token;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use gpufarm_model::Invalid;
use gpufarm_pki::{Authority, Folder, LIFETIME, Validity};

use super::{commands, now};
use crate::config::Context;
use crate::exit::{Failure, Result};

/// Set up TLS, and say who may use the farm
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  \
    farmctl pki init                                     # on the coordinator's host\n  \
    farmctl coordinator --listen 0.0.0.0:7420 &\n  \
    farmctl pki token > token.txt\n  \
    farmctl agent --coordinator head --join token.txt    # on each node")]
pub struct Pki {
    #[command(subcommand)]
    command: Command,
}

commands! {
    Init => init,
    Token => token,
    Join => join,
    Password => password,
    List => list,
    Revoke => revoke,
    Hosts => hosts,
    Issue => issue,
}

impl Pki {
    pub async fn run(self, context: &Context) -> Result {
        self.command.run(context).await
    }
}

/// The flag of the commands that work on the coordinator's own files.
#[derive(Debug, Args)]
struct Files {
    /// The folder of the CA and the coordinator's certificate [default: ~/.config/gpufarm/pki]
    #[arg(long, value_name = "DIR", env = "FARM_PKI")]
    pki: Option<PathBuf>,
}

impl Files {
    fn folder(&self, context: &Context) -> Result<Folder> {
        let folder = context.pki(self.pki.clone())?;
        if folder.is_in_use() { Ok(folder) } else { Err(lacks(&folder, "certificate")) }
    }

    fn authority(&self, context: &Context) -> Result<(Folder, Authority)> {
        let folder = context.pki(self.pki.clone())?;
        let authority = folder.authority()?.ok_or_else(|| lacks(&folder, "ca.key"))?;
        Ok((folder, authority))
    }
}

fn lacks(folder: &Folder, what: &str) -> Failure {
    Failure::input(format!(
        "{} has no {what}: give the --pki of `farmctl pki init`, which for the packaged service is \
         /var/lib/gpufarm/pki",
        folder.0.display()
    ))
}

fn validity(context: &Context) -> Validity {
    Validity::starting(now(), context.server.certificate_lifetime.unwrap_or(LIFETIME))
}

fn host(text: &str) -> std::result::Result<String, Invalid> {
    let text = text.trim();
    match rustls::pki_types::ServerName::try_from(text) {
        Ok(name) => Ok(name.to_str().to_lowercase()),
        Err(_) => Err(Invalid::new("host", text, "give a name or an IP address, with no port")),
    }
}

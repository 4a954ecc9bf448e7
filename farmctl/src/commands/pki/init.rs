use std::path::PathBuf;

use clap::Args;
use gpufarm_model::{Identity, MemberName, Role};
use gpufarm_pki::{Authority, CertificateSubject};
use gpufarm_report::text::quoted;

use super::{Files, host, now, validity};
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;

/// Make the farm's CA, the coordinator's certificate, and your own credentials as its operator
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl pki init\n  \
    farmctl pki init --host head1,head2,10.0.0.5\n  \
    farmctl pki init --host head.example.org --ca-cert gpufarm-ca.crt --ca-key gpufarm-ca.key")]
pub struct Init {
    /// The names and addresses by which coordinators will be reached [default: this host's name]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_parser = host)]
    host: Vec<String>,
    /// Your name in the audit log [default: your user name]
    #[arg(long, value_name = "NAME")]
    operator: Option<MemberName>,
    /// Signs with this intermediate CA of the site's, instead of a new CA
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    ca_cert: Option<PathBuf>,
    /// The key of --ca-cert. It is copied into --pki
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
}

impl Init {
    pub async fn run(self, context: &Context) -> Result {
        let flag = self.files.pki.as_ref().map(|pki| quoted(&pki.to_string_lossy()));
        let flag = flag.map(|pki| format!(" --pki {pki}")).unwrap_or_default();
        let (pki, own) = (context.pki(self.files.pki)?, context.credentials()?);
        if std::path::absolute(&pki.0).ok() == std::path::absolute(&own.0).ok() {
            return Err(Failure::input("give --pki and --credentials different folders"));
        }
        if let Some(folder) = [&pki, &own].into_iter().find(|folder| folder.is_in_use()) {
            return Err(Failure::input(format!(
                "{} is in use, and nothing is overwritten: for a new farm give another --pki and \
                 --credentials, and for another name of the coordinator use `farmctl pki hosts`",
                folder.0.display()
            )));
        }
        let mut hosts = if self.host.is_empty() { names_of_this_host()? } else { self.host };
        let reached_at = hosts[0].clone();
        let authority = match self.ca_cert.zip(self.ca_key) {
            Some((certificate, key)) => Authority::read(&certificate, &key)?,
            None => {
                // A site's CA should not be made to vouch for these.
                hosts.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
                Authority::generate(now())?
            }
        };
        hosts.sort();
        hosts.dedup();
        let user = || std::env::var("USER").ok()?.parse().ok();
        let name = self.operator.or_else(user).map_or_else(|| "admin".parse(), Ok);
        let operator = Identity { role: Role::Operator, name: name.map_err(Failure::input)? };

        pki.found(&authority, &hosts, validity(context))?;
        own.issue(&authority, CertificateSubject::Member(&operator), validity(context)).map_err(
            |error| {
                Failure::input(format!(
                    "the CA is made, but {error}; go on with `farmctl pki issue`"
                ))
            },
        )?;
        print(&format!(
            "{} holds the CA, and the coordinator's certificate for {}. Keep a copy of it.\n\
             {} holds your credentials as {operator}.\n\n\
             Next:\n  farmctl coordinator --listen 0.0.0.0:7420{flag}    # or start its service\n  \
             farmctl pki token > token.txt\n  \
             farmctl agent --coordinator {reached_at} --join token.txt    # on each node\n",
            pki.0.display(),
            hosts.join(", "),
            own.0.display(),
        ))?;
        Ok(Exit::Pass)
    }
}

/// With its domain, and without.
fn names_of_this_host() -> Result<Vec<String>> {
    let name = host(&rustix::system::uname().nodename().to_string_lossy())
        .map_err(|error| Failure::input(format!("{error}: give --host")))?;
    let short = name.split_once('.').and_then(|(short, _)| host(short).ok());
    Ok([name].into_iter().chain(short).collect())
}

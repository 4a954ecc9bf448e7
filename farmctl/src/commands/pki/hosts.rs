use clap::Args;
use gpufarm_pki::CertificateSubject;

use super::{Files, host, validity};
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::print;

/// Show or change the names in the coordinator's certificate
///
/// Run it on the coordinator's host. A running coordinator takes the change up by itself.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl pki hosts --add head2,10.0.0.6")]
pub struct Hosts {
    /// Names or addresses to add
    #[arg(long, value_name = "HOST", num_args = 1.., value_delimiter = ',', value_parser = host)]
    add: Vec<String>,
    /// Names or addresses to take out
    #[arg(long, value_name = "HOST", num_args = 1.., value_delimiter = ',', value_parser = host)]
    remove: Vec<String>,
    #[command(flatten)]
    files: Files,
}

impl Hosts {
    pub async fn run(self, context: &Context) -> Result {
        let before = self.files.folder(context)?.credentials()?.certificate.hosts;
        let mut hosts = before.clone();
        hosts.retain(|host| !self.remove.contains(host));
        hosts.extend(self.add.into_iter().filter(|host| !before.contains(host)));
        if hosts != before {
            let (folder, authority) = self.files.authority(context)?;
            folder.issue(&authority, CertificateSubject::Coordinator(&hosts), validity(context))?;
        }
        print(
            &hosts.iter().map(|host| gpufarm_report::text::safe(host) + "\n").collect::<String>(),
        )?;
        Ok(Exit::Pass)
    }
}

use clap::Args;
use gpufarm_model::{Identity, MemberName, Role};
use gpufarm_pki::CertificateSubject;

use super::{Files, validity};
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;

/// Make credentials straight from the CA's key, with no coordinator
///
/// This is the way back in when no operator can get in. It writes to --credentials, and keeps the
/// key that is there, so it revives an expired certificate. With a new key, use a new name.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl pki issue operator rescue --credentials ./rescue")]
pub struct Issue {
    /// What the holder may do
    #[arg(value_name = "agent|viewer|operator")]
    role: Role,
    /// The holder's name
    name: MemberName,
    #[command(flatten)]
    files: Files,
}

impl Issue {
    pub async fn run(self, context: &Context) -> Result {
        let (_, authority) = self.files.authority(context)?;
        let (folder, identity) =
            (context.credentials()?, Identity { role: self.role, name: self.name });
        let holder = folder.credentials().and_then(|held| held.certificate.claim());
        if folder.is_in_use() && !holder.is_ok_and(|holder| holder.identity == identity) {
            return Err(Failure::input(format!(
                "{} holds somebody else's credentials: give another --credentials",
                folder.0.display()
            )));
        }
        folder.issue(&authority, CertificateSubject::Member(&identity), validity(context))?;
        print(&format!("{} holds the credentials of {identity}.\n", folder.0.display()))?;
        Ok(Exit::Pass)
    }
}

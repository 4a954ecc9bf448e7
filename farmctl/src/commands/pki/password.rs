use clap::Args;
use gpufarm_model::MemberName;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::{note, print};

/// Make a viewer's password for HTTP, in place of any that the name had
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl pki password prometheus > password.txt")]
pub struct Password {
    /// The viewer's name, which is the user name that goes with the password
    name: MemberName,
}

impl Password {
    pub async fn run(self, context: &Context) -> Result {
        let password = context.client().create_password(self.name.clone()).await?;
        print(&format!("{}\n", password.reveal()))?;
        note(format!("It is shown only now. `farmctl pki revoke --viewer {}` ends it.", self.name));
        Ok(Exit::Pass)
    }
}

use clap::{ArgGroup, Args};
use gpufarm_model::{Revocation, Role};
use gpufarm_pki::JoinToken;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::print;

/// Revoke nodes, a person or a token, at once and with their open connections
///
/// A revoked name can enrol again with a new token, or with a new certificate from the site's CA.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").required(true))]
#[command(after_help = "Example:\n  farmctl pki revoke --nodes gpu017 --reason 'sent back'")]
pub struct Revoke {
    /// These nodes
    #[arg(long, value_name = "HOSTLIST", group = "subject")]
    nodes: Option<String>,
    /// This viewer's certificate or password
    #[arg(long, value_name = "NAME", group = "subject")]
    viewer: Option<String>,
    /// This operator. The tokens that they made stay until they are revoked too
    #[arg(long, value_name = "NAME", group = "subject")]
    operator: Option<String>,
    /// A token, or its id from `farmctl pki list`. Those who have enrolled with it stay
    #[arg(long = "token", value_name = "ID", group = "subject")]
    token_id: Option<String>,
    /// Also names that have never connected, for certificates that the site issued
    #[arg(long, conflicts_with = "token_id")]
    unseen: bool,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Revoke {
    pub async fn run(self, context: &Context) -> Result {
        let named = [
            (Role::Agent, self.nodes),
            (Role::Viewer, self.viewer),
            (Role::Operator, self.operator),
        ];
        let (subject, what) = match named.into_iter().find_map(|(role, names)| Some((role, names?)))
        {
            Some((role, names)) => (
                format!("{role} {names}"),
                Revocation::Members { role, names, unseen: self.unseen },
            ),
            None => {
                let given = self.token_id.unwrap_or_default();
                let id = given.parse::<JoinToken>().map_or(given, |token| token.id);
                if id.contains(JoinToken::PREFIX) {
                    return Err(Failure::input(
                        "the token is cut short or mistyped: give it whole, or its id from `farmctl pki list`",
                    ));
                }
                (format!("token {id}"), Revocation::Token(id))
            }
        };
        context.client().revoke(what, self.reason.unwrap_or_default()).await?;
        print(&format!("Revoked {subject}.\n"))?;
        Ok(Exit::Pass)
    }
}

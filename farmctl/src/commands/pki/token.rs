use std::time::Duration;

use clap::Args;
use gpufarm_model::{
    Grant, Identity, Invalid, MemberName, Role, TokenRequest, format_duration, parse_time,
};

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::{note, print};
use crate::select::Hosts;

/// Make a join token, for nodes or for one person
///
/// Any number of nodes can share a token. It cannot take a name that is enrolled already.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl pki token --nodes 'gpu[001-064]' > token.txt\n  \
    farmctl pki token --nodes gpu017 --replace    # after reimaging it\n  \
    farmctl pki token --viewer finance")]
pub struct Token {
    /// For these nodes only [default: any node]
    #[arg(long, value_name = "HOSTLIST", group = "holder")]
    nodes: Option<Hosts>,
    /// For a person or a program that may read
    #[arg(long, value_name = "NAME", group = "holder")]
    viewer: Option<MemberName>,
    /// For a person or a program that may read and change
    #[arg(long, value_name = "NAME", group = "holder")]
    operator: Option<MemberName>,
    /// Lets each of these names be enrolled once more, which revokes its earlier key
    #[arg(long, requires = "holder")]
    replace: bool,
    /// When it ends: a date, a time, or a duration from now
    #[arg(long, value_name = "WHEN", default_value = "24h", value_parser = time_left)]
    expires: Duration,
}

fn time_left(when: &str) -> std::result::Result<Duration, Invalid> {
    let now = now();
    Ok(parse_time(when, |left| now + left)?.since(now))
}

impl Token {
    pub async fn run(self, context: &Context) -> Result {
        let viewer = self.viewer.map(|name| Identity { role: Role::Viewer, name });
        let person = viewer.or(self.operator.map(|name| Identity { role: Role::Operator, name }));
        let command = if person.is_some() { "pki join" } else { "agent --join" };
        let grant = person.map_or(Grant::Nodes(self.nodes.unwrap_or_default().0), Grant::Person);
        let about = format!(
            "For {} this token enrols {grant}, with `farmctl {command}`. Keep it secret.",
            format_duration(self.expires)
        );
        let request = TokenRequest { grant, replace: self.replace, lifetime: self.expires };
        print(&format!("{}\n", context.client().create_token(request).await?.reveal()))?;
        note(about);
        Ok(Exit::Pass)
    }
}

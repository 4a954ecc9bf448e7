use clap::Args;
use gpufarm_model::{
    AdminAction, Decision, FindingCode, Pattern, Timestamp, WaiverTerms, parse_time,
};

use super::{decide, now};
use crate::config::Context;
use crate::exit::Result;
use crate::output::Output;

/// Let a node or a GPU qualify despite a case or a finding, until a date
///
/// With no --suite and no --code it excuses everything about that node or GPU. Health is unchanged.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  farmctl waive gpu017 --suite transfer/peer --owner ops --reason 'no bridge' --expires 14d\n  farmctl waive --revoke 3"
)]
pub struct Waive {
    /// A hostlist, or a device by its id, the start of its id or its serial
    #[arg(value_name = "HOSTLIST|DEVICE", required_unless_present = "revoke", requires_all = ["owner", "reason", "expires"])]
    subject: Option<String>,
    /// Excuses these cases, whether they failed or did not run
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    suite: Vec<Pattern>,
    /// Excuses the findings with this code
    #[arg(long, value_delimiter = ',')]
    code: Vec<FindingCode>,
    /// Who is responsible for the waiver
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Why, for the report of `qualify` and the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// When it ends: a date, a time, or a duration from now
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| parse_time(text, |time| now() + time))]
    expires: Option<Timestamp>,
    /// Ends the waiver with this number
    #[arg(long, value_name = "NUMBER", conflicts_with = "subject")]
    revoke: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl Waive {
    pub async fn run(self, context: &Context) -> Result {
        let (act, subject) = match self.revoke {
            Some(number) => (AdminAction::RevokeWaiver, number.to_string()),
            None => (AdminAction::Waive, self.subject.unwrap_or_default()),
        };
        let terms =
            |(owner, expires)| WaiverTerms { owner, expires, suites: self.suite, codes: self.code };
        let (terms, reason) =
            (self.owner.zip(self.expires).map(terms), self.reason.unwrap_or_default());
        decide(context, Decision { act, subject, reason, terms }, self.output).await
    }
}

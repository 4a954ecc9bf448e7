use clap::Args;
use clap::builder::PossibleValuesParser;
use gpufarm_model::{AuditAction, AuditEntry, MemberName, StrEnum};
use gpufarm_report::access;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select::Since;

/// Show who changed what, and when, newest first
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl audit --since 7d --act clear,waive")]
pub struct Audit {
    #[command(flatten)]
    since: Since,
    /// Only what this person or node did
    #[arg(long, value_name = "NAME")]
    who: Option<MemberName>,
    /// Only these actions
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(AuditAction::ALL.iter().map(|act| act.word())))]
    act: Vec<String>,
    /// How many to list. 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

impl Audit {
    pub async fn run(self, context: &Context) -> Result {
        let (mut log, mut entries) = (context.client().audit().await?, Vec::new());
        while (self.limit == 0 || entries.len() < self.limit)
            && let Some(entry) = log.next().await?
        {
            entries.extend(Some(entry).filter(|entry| self.wants(entry)));
        }
        self.output.show(|| access::audit_json(&entries), || access::audit(&entries))?;
        Ok(Exit::Pass)
    }

    fn wants(&self, AuditEntry { at, actor, audit_event, .. }: &AuditEntry) -> bool {
        let name = actor.identity.as_ref().map(|who| &who.name);
        self.since.since.is_none_or(|since| *at >= since)
            && (self.who.is_none() || self.who.as_ref() == name)
            && (self.act.is_empty() || self.act.contains(&audit_event.act))
    }
}

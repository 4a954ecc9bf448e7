use std::time::Duration;

use clap::Args;
use gpufarm_model::{EventKind, HistoryRequest};
use gpufarm_report::history::{self, Timeline};

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select::{Since, Where};

const USUAL_SPAN: Duration = Duration::from_secs(7 * 86_400);

/// Show what has happened to a board, on some nodes, or in the whole fleet
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl history 1653724027006\n  \
    farmctl history 'gpu[001-064]' --since 7d")]
pub struct History {
    /// A device's id, the start of its id or its serial, or a hostlist [default: the whole fleet, in
    /// the last 7 days]
    #[arg(value_name = "DEVICE|HOSTLIST")]
    subject: Option<String>,
    #[command(flatten)]
    since: Since,
    /// Only these events: arrived, vanished, changed, tested, failed, diagnosed, logged, alarmed or
    /// decided [default for nodes: all but tested]
    #[arg(long, value_delimiter = ',')]
    kind: Vec<EventKind>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    nodes: Where,
}

impl History {
    pub async fn run(self, context: &Context) -> Result {
        let since = self.since.since.or(self.subject.is_none().then(|| now() - USUAL_SPAN));
        let request = HistoryRequest {
            subject: self.subject.unwrap_or_default(),
            nodes: self.nodes.into(),
            since,
        };
        let mut histories = context.client().history(request).await?;
        let is_of_nodes = histories.first().is_none_or(|first| first.device.is_none());
        let is_wanted = |kind| match &self.kind[..] {
            [] => !is_of_nodes || kind != EventKind::Tested,
            kinds => kinds.contains(&kind),
        };
        histories.iter_mut().for_each(|it| it.events.retain(|event| is_wanted(event.kind)));
        if is_of_nodes {
            let timeline = Timeline::new(&histories);
            self.output.show(|| timeline.json(), || timeline.text())?;
        } else {
            let text = || Vec::from_iter(histories.iter().map(history::text)).join("\n");
            self.output.show(|| history::json_of_all(&histories), text)?;
        }
        Ok(Exit::Pass)
    }
}

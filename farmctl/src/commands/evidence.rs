use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use gpufarm_model::text::counted;
use gpufarm_model::{History, HistoryRequest, NodeFilter, Outcome, ResultFilter};
use gpufarm_report::evidence;
use gpufarm_report::text::safe;
use gpufarm_wire::{Client, ClientError};
use serde::Serialize;

use super::now;
use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::output::Output;

#[derive(Serialize)]
struct ArchiveJson<'a> {
    file: &'a str,
    device: String,
    failures: usize,
}

/// The first failure of each kind is kept even beyond this.
const RESULTS_KEPT: usize = 2000;

/// Write an archive about a GPU or a node, to send to the vendor for an RMA
///
/// The board may have vanished, or have been replaced. A node's archive holds its boards' too.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl evidence 1653724027006 --output rma-4711.tar.gz")]
pub struct Evidence {
    /// The device's id, the start of its id, or its serial; or a node's name
    device: String,
    /// Where to write it [default: evidence-DEVICE.tar.gz]
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Evidence {
    pub async fn run(self, context: &Context) -> Result {
        let (client, mut all) = (context.client(), Vec::new());
        for history in
            client.history(HistoryRequest { subject: self.device, ..Default::default() }).await?
        {
            all.push(gather(&client, history).await?);
        }
        let Some(first) = all.first() else {
            return Err(Failure::new(Exit::Incomplete, "the coordinator sent no history"));
        };
        let device = first.subject();
        let failures = all.iter().flat_map(|evidence| evidence.failures()).map(|result| result.id);
        let failures = BTreeSet::from_iter(failures).len();
        let path = self.file.unwrap_or_else(|| format!("evidence-{device}.tar.gz").into());
        archive(&all)
            .and_then(|bytes| std::fs::write(&path, bytes))
            .map_err(|error| Failure::unwritable(&path, error))?;
        let path = path.to_string_lossy();
        self.output.show(
            || ArchiveJson { file: &path, device: device.to_string(), failures },
            || format!("Wrote {}, with {}.\n", safe(&path), counted(failures, "failure")),
        )?;
        Ok(Exit::Pass)
    }
}

async fn gather(client: &Client, history: History) -> Result<evidence::Evidence> {
    let (mut results, mut left_out) = (BTreeMap::new(), 0);
    for &id in history.events.iter().flat_map(|event| &event.results) {
        match client.result(id).await {
            Ok(result) => _ = results.insert(id, result),
            // A store that was salvaged may lack it.
            Err(ClientError::BadInput(_)) => left_out += 1,
            Err(error) => return Err(error.into()),
        }
    }
    let filter = ResultFilter {
        nodes: history.events.iter().map(|event| event.node.clone()).collect(),
        outcomes: [Outcome::Fail, Outcome::Timeout, Outcome::Crash].into(),
        include_late: true,
        only_cells: true,
        without_telemetry: false,
    };
    for run in history.events.iter().filter_map(|event| event.run).collect::<BTreeSet<_>>() {
        let mut failures = client.results(run, filter.clone()).await?;
        while let Some(failure) = failures.next().await? {
            let is_own = evidence::is_of(&history, &failure);
            match is_own && !results.contains_key(&failure.id) {
                true if results.len() < RESULTS_KEPT => _ = results.insert(failure.id, failure),
                true => left_out += 1,
                false => {}
            }
        }
    }
    let filter = NodeFilter::named([history.node.clone()]);
    let node = match client.health(filter, false).await {
        // The node has been retired.
        Err(ClientError::BadInput(_)) => None,
        nodes => nodes?.next().await?,
    };
    Ok(evidence::Evidence { made: now(), history, node, results, left_out })
}

/// A folder for each GPU, after one for the node if that was named.
fn archive(all: &[evidence::Evidence]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for evidence in all {
        let folder = format!("evidence-{}", evidence.subject());
        for (name, text) in evidence.files() {
            let text = anstream::adapter::strip_str(&text).to_string();
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(evidence.made.0 / 1000);
            archive.append_data(&mut header, format!("{folder}/{name}"), text.as_bytes())?;
        }
    }
    archive.into_inner()?.finish()
}

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use gpufarm_inventory::Format;
use gpufarm_model::{Declaration, ExpectedNode, Import, NodeFilter, NodeName, NodeView, hostlist};
use gpufarm_report::text::safe;
use gpufarm_report::{inventory, wording};
use gpufarm_wire::ClientError;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::input::{decode_sheet, read_bytes, read_sheet};
use crate::output::{Output, note, print};
use crate::select::Where;

const MAX_FILE_BYTES: u64 = 3 << 20;

/// Declare which nodes and GPUs should exist, or write out those that were declared or seen
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl inventory export > fleet.csv\n  \
    farmctl inventory import fleet.csv")]
pub struct Inventory {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Declare the nodes of a packing list or an inventory. With one bad row, nothing is imported
    ///
    /// The file is .xlsx, CSV or TOML. The columns are node (a name or a hostlist) and gpus. ports,
    /// model, driver, vbios and serials are checked where given, and any other column is a label.
    /// Headings such as Hostname, GPU Qty and GPU0 SN will do too. A column that the file lacks is
    /// left unchanged. An empty cell erases the stored value.
    #[command(after_help = "Example:\n  farmctl inventory import delivery.xlsx --dry-run")]
    Import {
        /// The inventory
        file: PathBuf,
        /// Also removes from the inventory the nodes that the file leaves out
        #[arg(long)]
        replace: bool,
        /// Checks the file and says what it would declare, but changes nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Label the farm's nodes with their switches, from Slurm's topology.conf
    ///
    /// The labels are leaf, spine and core. Nodes that the farm does not know are left out.
    #[command(after_help = "Example:\n  farmctl inventory topology /etc/slurm/topology.conf")]
    Topology {
        /// The file, of switches or of blocks
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Write what has been declared
    #[command(after_help = "Example:\n  farmctl inventory show --nodes gpu017")]
    Show {
        /// csv or toml
        #[arg(long, default_value = "csv")]
        format: Format,
        #[command(flatten)]
        nodes: Where,
    },
    /// Write the nodes as they were last seen, as a start for an inventory
    #[command(after_help = "Example:\n  farmctl inventory export --format toml > fleet.toml")]
    Export {
        /// csv or toml
        #[arg(long, default_value = "csv")]
        format: Format,
        #[command(flatten)]
        nodes: Where,
    },
}

impl Inventory {
    /// A packing list may be declared before the first run.
    pub fn founds_store(&self) -> bool {
        matches!(self.action, Action::Import { .. })
    }

    pub async fn run(self, context: &Context) -> Result {
        match self.action {
            Action::Import { file, replace, dry_run, output } => {
                let rows = read(&file)?;
                let withdrawn = match dry_run {
                    true => rehearse(context, &rows, replace).await?,
                    false => {
                        context.client().import_inventory(rows.clone(), replace).await?.withdrawn
                    }
                };
                output.show(
                    || inventory::json(&rows, &withdrawn, dry_run),
                    || inventory::text(&rows, &withdrawn, dry_run),
                )?;
                Ok(Exit::Pass)
            }
            Action::Show { format, nodes } => show(context, format, nodes).await,
            Action::Topology { file, output } => topology(context, &file, output).await,
            Action::Export { format, nodes } => export(context, format, nodes).await,
        }
    }
}

fn read(file: &Path) -> Result<Vec<Declaration>> {
    let (name, bytes) = (file.to_string_lossy(), read_bytes(file, "inventory", MAX_FILE_BYTES)?);
    let rows = if gpufarm_inventory::is_workbook(&bytes) {
        gpufarm_inventory::read_workbook(&bytes)
    } else {
        let text = decode_sheet(file, "inventory", &bytes)?;
        Format::of(&name, &text).read(&text)
    };
    rows.map_err(|problems| match &problems[..] {
        [only] => Failure::input(format!("nothing was imported from {name}: {only}")),
        all => {
            all.iter().for_each(|problem| note(safe(&problem.0)));
            Failure::input(format!(
                "nothing was imported from {name}: correct the {} problems above",
                all.len()
            ))
        }
    })
}

/// Returns the nodes whose declarations the import would withdraw.
async fn rehearse(
    context: &Context,
    rows: &[Declaration],
    replace: bool,
) -> Result<BTreeSet<NodeName>> {
    let nodes = match context.client().nodes(NodeFilter::default()).await {
        Err(ClientError::Unreachable { .. }) => {
            note("No coordinator answers, so the file was not held against earlier imports.");
            Vec::new()
        }
        nodes => nodes?.collect().await?,
    };
    let earlier = nodes.iter().filter_map(|it| Some((&it.name, it.expected.as_ref()?))).collect();
    let import = Import::plan(rows, &earlier, replace);
    Ok(import.map_err(|refusal| Failure::input(wording::refusal(&refusal)))?.withdrawn)
}

async fn show(context: &Context, format: Format, nodes: Where) -> Result {
    let nodes = context.client().nodes(nodes.into()).await?.collect().await?;
    let row = |NodeView { name, expected, .. }| {
        let expectation = expected.filter(|it| *it != ExpectedNode::default())?;
        Some(Declaration { nodes: [name].into(), expectation, blank: Vec::new() })
    };
    print(&format.write(&Vec::from_iter(nodes.into_iter().filter_map(row))))?;
    Ok(Exit::Pass)
}

async fn topology(context: &Context, file: &Path, output: Output) -> Result {
    let refuse = |why: &dyn Display| {
        Failure::input(format!("nothing was imported from {}: {why}", file.display()))
    };
    let text = read_sheet(file, "topology", MAX_FILE_BYTES)?;
    let mut rows = gpufarm_inventory::topology::read(&text).map_err(|why| refuse(&why))?;
    let nodes = context.client().nodes(NodeFilter::default()).await?.collect().await?;
    let known =
        BTreeSet::from_iter(nodes.iter().filter(|it| it.retired.is_none()).map(|it| &it.name));
    let mut unknown = Vec::new();
    rows.retain_mut(|row| {
        unknown.extend(row.nodes.extract_if(.., |node| !known.contains(node)));
        !row.nodes.is_empty()
    });
    if rows.is_empty() {
        return Err(refuse(
            &"the farm has none of its nodes: start their agents, or import an inventory first",
        ));
    }
    let decided = context.client().import_inventory(rows.clone(), false).await?;
    output
        .show(|| inventory::json(&rows, &decided.withdrawn, false), || inventory::placed(&rows))?;
    if !unknown.is_empty() {
        note(format!("Left out, since the farm has no such node: {}", hostlist::fold(&unknown)));
    }
    Ok(Exit::Pass)
}

async fn export(context: &Context, format: Format, nodes: Where) -> Result {
    let nodes = context.client().nodes(nodes.into()).await?.collect().await?;
    let (mut rows, mut empty) = (Vec::new(), Vec::new());
    for node in nodes.iter().filter(|node| node.retired.is_none()) {
        match gpufarm_inventory::as_seen(node) {
            Some(row) => rows.push(row),
            None => empty.push(&node.name),
        }
    }
    print(&format.write(&rows))?;
    if !empty.is_empty() {
        note(format!("Left out, since no device was seen there: {}", hostlist::fold(empty)));
    }
    Ok(Exit::Pass)
}

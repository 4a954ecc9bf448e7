use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use gpufarm_inventory::Format;
use gpufarm_model::{NodeFilter, hostlist};
use gpufarm_report::inventory;

use crate::config::Context;
use crate::exit::{Exit, Failure, Result};
use crate::input::read_sheet;
use crate::output::{Output, note, print};
use crate::select::Where;

const MAX_FILE_BYTES: u64 = 3 << 20;

/// Declare which nodes and GPUs should exist, or write out those that were seen
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  farmctl inventory export > fleet.csv\n  \
    farmctl inventory import fleet.csv")]
pub struct Inventory {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Declare the nodes of a CSV or TOML file. With one bad row, nothing is imported
    ///
    /// The columns are node (a name or a hostlist) and gpus. ports, model, driver, vbios and serials
    /// are checked where given, and any other column is a label. A column that the file lacks stays
    /// as it was, and an empty cell withdraws its value.
    #[command(after_help = "Example:\n  farmctl inventory import fleet.csv")]
    Import {
        /// The inventory
        file: PathBuf,
        /// Withdraws the declarations of the nodes that the file leaves out
        #[arg(long)]
        replace: bool,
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
    pub async fn run(self, context: &Context) -> Result {
        match self.action {
            Action::Import { file, replace, output } => {
                import(context, &file, replace, output).await
            }
            Action::Topology { file, output } => topology(context, &file, output).await,
            Action::Export { format, nodes } => export(context, format, nodes).await,
        }
    }
}

async fn import(context: &Context, file: &Path, replace: bool, output: Output) -> Result {
    let (name, text) = (file.to_string_lossy(), read_sheet(file, "inventory", MAX_FILE_BYTES)?);
    let rows = Format::of(&name, &text)
        .read(&text)
        .map_err(|why| Failure::input(format!("nothing was imported from {name}: {why}")))?;
    let decided = context.client().import_inventory(rows.clone(), replace).await?;
    output.show(|| inventory::json(&rows, &decided), || inventory::text(&rows, &decided))?;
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
    output.show(|| inventory::json(&rows, &decided), || inventory::placed(&rows))?;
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

//! The tables of the config that make a coordinator act by itself.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use gpufarm_core::Sweep;
use gpufarm_core::verdict::drain::DrainPolicy;
use gpufarm_model::file::{optional_duration, scalar_table};
use gpufarm_model::{Labels, Selection};
use gpufarm_server::{Automation, OnChange, Webhook};
use serde::Deserialize;

use crate::config::Context;
use crate::exit::{Failure, Result};
use crate::input::read_text;
use crate::select;

const MAX_DRAINED_SHARE: f64 = 0.05;
const MAX_PARALLEL: usize = 16;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OnChangeTable {
    /// A program and its arguments, called whenever a node's state changes.
    command: Vec<String>,
    /// Only logs what it would do.
    dry_run: bool,
    /// Drains `degraded` nodes too.
    drain_degraded: bool,
    /// The share of the fleet that it may have drained at once, and one node at least. By default,
    /// 0.05.
    max_drained_share: Option<f64>,
    /// What a drained node must pass before it is resumed: a built-in profile, or a file. By default,
    /// the profile that it failed.
    return_profile: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SweepTable {
    /// A built-in profile, or a file that is read when the coordinator starts. Required.
    profile: String,
    /// A node is due when its passes of the profile are this old. Required.
    #[serde(deserialize_with = "optional_duration")]
    every: Option<Duration>,
    /// Only the nodes with these labels.
    #[serde(default, rename = "where", deserialize_with = "scalar_table")]
    labels: Labels,
    /// The most nodes that it tests at once. By default, 16.
    max_parallel: Option<usize>,
}

pub fn read(context: &Context) -> Result<Automation> {
    let config = &context.server;
    if let Some(on_change) = &config.on_change {
        context.check_trusted("on_change", &on_change.command)?;
    }
    let sweeps: Vec<_> = config.sweeps.iter().map(SweepTable::read).collect::<Result<_>>()?;
    if sweeps.iter().map(Sweep::title).collect::<BTreeSet<_>>().len() < sweeps.len() {
        return Err(Failure::input("two sweeps have the same profile and `where`: keep one"));
    }
    Ok(Automation {
        on_change: config.on_change.as_ref().map(OnChangeTable::read).transpose()?,
        webhook: config.webhook_file.as_deref().map(read_webhook).transpose()?,
        sweeps,
    })
}

fn read_webhook(file: &Path) -> Result<Webhook> {
    let url = read_text(file, "webhook's URL", 4096)?;
    url.parse().map_err(|hint| Failure::input(format!("{} holds no URL: {hint}", file.display())))
}

/// Its cases cannot be checked yet, since only the agents know the site's.
fn read_profile(name: &str) -> Result<Selection> {
    let selection = Selection { profile: Some(select::profile(name)?), ..Selection::default() };
    selection.read_profile(gpufarm_suites::PROFILES)?;
    Ok(selection)
}

impl OnChangeTable {
    fn read(&self) -> Result<OnChange> {
        let max_drained_share = self.max_drained_share.unwrap_or(MAX_DRAINED_SHARE);
        if !(max_drained_share > 0.0 && max_drained_share <= 1.0) {
            return Err(Failure::input(
                "max_drained_share is a share of the fleet: write 5% as 0.05",
            ));
        }
        if self.command.is_empty() && !self.dry_run {
            return Err(Failure::input("on_change has no `command`: give one, or dry_run = true"));
        }
        let terms = DrainPolicy { drain_degraded: self.drain_degraded, max_drained_share };
        let return_profile = self.return_profile.as_deref().map(read_profile).transpose()?;
        Ok(OnChange { command: self.command.clone(), dry_run: self.dry_run, terms, return_profile })
    }
}

impl SweepTable {
    fn read(&self) -> Result<Sweep> {
        let selection = read_profile(&self.profile)?;
        let (every, at_once) =
            (self.every.unwrap_or_default(), self.max_parallel.unwrap_or(MAX_PARALLEL));
        if every.is_zero() || at_once == 0 {
            return Err(Failure::input("a sweep's `every` and `max_parallel` must be above zero"));
        }
        Ok(Sweep { selection, labels: self.labels.clone(), every, at_once })
    }
}

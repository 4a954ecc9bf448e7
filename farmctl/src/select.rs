//! The flags that say what to test, and where.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use clap::Args;
use gpufarm_model::{
    Backend, DeviceFilter, Label, Labels, NodeFilter, NodeName, Params, Pattern, ProfileSource,
    Seed, Selection, Timestamp, bounds, hostlist, parse_duration, parse_time,
};

use crate::exit::{Failure, Result};
use crate::input::read_text;

#[derive(Debug, Args)]
#[command(next_help_heading = "What to test")]
pub struct Select {
    /// A built-in profile (quick, conformance, standard, burn-in, diagnose) or a TOML file [default: quick]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// A suite, the start of a case's name, or a glob. Narrows --profile, or alone picks from all cases
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',')]
    suite: Vec<Pattern>,
    /// Only this back end
    #[arg(long, value_name = "hip|opencl")]
    backend: Option<Backend>,
    /// Only this device: its id, the start of its id, its serial or its PCI address
    #[arg(long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    device: Vec<String>,
    /// The source of the cases' inputs [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<Seed>,
    /// Sets a parameter of the selected cases that take it
    #[arg(long, value_name = "K=V", num_args = 1..)]
    param: Vec<Label>,
    /// Repeats the cases in rounds until each device has been under load for this long, as in 12h
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// The time that a device may take over one case before it counts as hung [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    case_timeout: Option<Duration>,
    /// Tests a GPU even while another process uses it
    #[arg(long)]
    force: bool,
    /// Does not run a failed or slow case again to find out why
    #[arg(long)]
    no_triage: bool,
}

impl Select {
    pub fn resolve(self) -> Result<Selection> {
        Ok(Selection {
            profile: self.profile.as_deref().map(profile).transpose()?,
            suites: self.suite,
            backend: self.backend,
            devices: self.device,
            seed: self.seed,
            params: Params(distinct("--param", self.param)?),
            duration: self.duration,
            case_timeout: self.case_timeout,
            force: self.force,
            no_triage: self.no_triage,
        })
    }
}

/// A built-in name wins over a file of that name, which `./` reaches.
pub fn profile(given: &str) -> Result<ProfileSource> {
    let path = Path::new(given);
    let is_built_in = gpufarm_suites::PROFILES.iter().any(|(name, _)| *name == given);
    if is_built_in || !(given.contains(['/', '.']) || path.exists()) {
        return Ok(ProfileSource::BuiltIn(given.into()));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(ProfileSource::File {
        name,
        text: read_text(path, "profile", bounds::PROFILE_BYTES as u64)?,
    })
}

/// The pairs of a flag that takes one value for each key.
pub fn distinct(flag: &str, pairs: Vec<Label>) -> Result<Labels> {
    let mut all = Labels::new();
    for Label { key, value } in pairs {
        if let Some(other) = all.insert(key.clone(), value.clone()).filter(|other| *other != value)
        {
            return Err(Failure::input(format!(
                "{flag} gives {key} both {other} and {value}: keep one"
            )));
        }
    }
    Ok(all)
}

/// Reads a date, a time, or a duration ago.
pub fn time_past(text: &str) -> std::result::Result<Timestamp, gpufarm_model::Invalid> {
    parse_time(text, |ago| Timestamp::from(SystemTime::now()) - ago)
}

#[derive(Debug, Args)]
pub struct Since {
    /// Only since a date, a time, or a duration ago
    #[arg(long, value_name = "WHEN", value_parser = time_past)]
    pub since: Option<Timestamp>,
}

/// The names of a hostlist.
#[derive(Debug, Clone, Default)]
pub struct Hosts(pub BTreeSet<NodeName>);

impl std::str::FromStr for Hosts {
    type Err = gpufarm_model::Invalid;

    fn from_str(list: &str) -> std::result::Result<Self, Self::Err> {
        hostlist::expand(list).map(Self)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Which nodes")]
pub struct Where {
    /// Only these nodes, as a Slurm hostlist such as 'gpu[001-064,100]'
    #[arg(long, value_name = "HOSTLIST")]
    nodes: Vec<Hosts>,
    /// Only the nodes with this label. Several values of one key mean any of them
    #[arg(long = "where", value_name = "K=V")]
    labels: Vec<Label>,
    /// Only the nodes with a GPU of this model, by whole words of its name, as in MI300X
    #[arg(long, value_name = "WORDS")]
    model: Option<String>,
    /// Only the nodes with this driver: a version, or its first numbers
    #[arg(long, value_name = "VERSION")]
    driver: Option<String>,
}

impl From<Where> for NodeFilter {
    fn from(flags: Where) -> Self {
        Self {
            names: flags.nodes.into_iter().flat_map(|hosts| hosts.0).collect(),
            labels: flags.labels.into_iter().map(|Label { key, value }| (key, value)).collect(),
            devices: DeviceFilter { model: flags.model, driver: flags.driver },
        }
    }
}

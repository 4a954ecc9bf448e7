//! The most that the farm takes of anything. Each is far above real use, and `docs/reference/reliability.md`
//! states them all.

use std::collections::BTreeMap;

use crate::text::clip;
use crate::{
    DeviceList, Hello, Labels, Milestone, ProfileSource, Record, RunRequest, Selection, Setup,
};

/// One gRPC message, in either direction.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// An agent's hello, its list of devices, or its vitals.
pub const REPORT_BYTES: usize = 1 << 20;
pub const PROFILE_BYTES: usize = 256 << 10;
/// All that is declared of a fleet, once hostlists and columns are spelt out for each node.
pub const INVENTORY_BYTES: usize = 128 << 20;
/// An import, which has its nodes' names too, or the answer that lists them.
pub const IMPORT_BYTES: usize = INVENTORY_BYTES + (32 << 20);
/// The labels of a node, or the parameters of a run.
pub const PAIRS: usize = 64;
/// A label or a parameter as `KEY=VALUE`, or any other short text.
pub const TEXT_BYTES: usize = 512;
/// What a result or an agent says of a failure.
pub const MESSAGE_TEXT_BYTES: usize = 2048;
pub const DEVICES_PER_NODE: usize = 256;
pub const PORTS_PER_NODE: usize = 256;
/// The patterns, devices or quotas of a request.
pub const SELECTORS: usize = 1000;
/// Runs that have not ended.
pub const QUEUED_RUNS: usize = 1000;

/// Something that is larger than its bound, with the cure.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LimitExceeded(String);

pub fn check_count(what: &str, count: usize, max: usize) -> Result<(), LimitExceeded> {
    if count <= max {
        return Ok(());
    }
    Err(LimitExceeded(format!("there are {count} {what}, and {max} is the most: give fewer")))
}

pub fn check_size(what: &str, bytes: usize, max: usize) -> Result<(), LimitExceeded> {
    if bytes <= max {
        return Ok(());
    }
    Err(LimitExceeded(format!("{what} has {bytes} bytes, and {max} is the most: shorten it")))
}

fn check_pairs(noun: &str, pairs: &BTreeMap<String, String>) -> Result<(), LimitExceeded> {
    check_count(&format!("{noun}s"), pairs.len(), PAIRS)?;
    pairs.iter().try_for_each(|(key, value)| check_pair(noun, key, value))
}

fn check_pair(noun: &str, key: &str, value: &str) -> Result<(), LimitExceeded> {
    let what = format!("the {noun} {:?}", &key[..key.floor_char_boundary(40)]);
    check_size(&what, key.len() + "=".len() + value.len(), TEXT_BYTES)
}

pub fn check_labels(labels: &Labels) -> Result<(), LimitExceeded> {
    check_pairs("label", labels)?;
    crate::Declared::of(labels).map(drop).map_err(|invalid| LimitExceeded(invalid.to_string()))
}

pub fn check_inventory_size(bytes: usize) -> Result<(), LimitExceeded> {
    let why =
        "the nodes' labels and versions come to over 128 MiB in all: give fewer or shorter ones";
    if bytes <= INVENTORY_BYTES { Ok(()) } else { Err(LimitExceeded(why.into())) }
}

impl DeviceList {
    pub fn check_bounds(&self) -> Result<(), LimitExceeded> {
        check_count("devices on the node", self.devices.len(), DEVICES_PER_NODE)
    }
}

impl Hello {
    pub fn check_bounds(&self) -> Result<(), LimitExceeded> {
        check_labels(&self.labels)?;
        check_size("the agent's version", self.agent_version.len(), TEXT_BYTES)?;
        self.inventory.check_bounds()
    }
}

impl Selection {
    pub fn check_bounds(&self) -> Result<(), LimitExceeded> {
        if let Some(profile) = &self.profile {
            check_size("the profile's name", profile.name().len(), TEXT_BYTES)?;
        }
        if let Some(ProfileSource::File { text, .. }) = &self.profile {
            check_size("the profile", text.len(), PROFILE_BYTES)?;
        }
        check_count("case patterns", self.suites.len(), SELECTORS)?;
        check_count("devices named", self.devices.len(), SELECTORS)?;
        self.devices.iter().try_for_each(|name| check_size("a device", name.len(), TEXT_BYTES))?;
        check_pairs("parameter", &self.params.0)
    }
}

impl RunRequest {
    /// Its selection is checked when that is read.
    pub fn check_bounds(&self) -> Result<(), LimitExceeded> {
        let labels = &self.nodes.labels;
        check_count("labels to select by", labels.pairs().count(), SELECTORS)?;
        labels.pairs().try_for_each(|(key, value)| check_pair("label", key, value))?;
        let texts = [&self.nodes.devices.model, &self.nodes.devices.driver].into_iter().flatten();
        check_size("a model or a driver", texts.map(String::len).max().unwrap_or(0), TEXT_BYTES)?;
        check_count("quotas", self.pacing.max_parallel.len(), SELECTORS)
    }
}

impl Record {
    /// Cuts the record to a size that every message can hold, and marks each cut. It is never
    /// refused, since its agent could only send it again.
    pub fn bounded(self) -> Self {
        let short = |text: &mut String| clip(text, TEXT_BYTES);
        match self {
            Self::Result(shard, mut attempt) => {
                if let Some(Setup {
                    model, serial, vbios, driver, runtime, agent_version, ..
                }) = &mut attempt.setup
                {
                    let texts = [model, driver, runtime, agent_version].into_iter();
                    texts.chain(serial).chain(vbios).for_each(short);
                }
                let params = std::mem::take(&mut attempt.params.0).into_iter().take(PAIRS);
                for (mut name, mut value) in params {
                    [&mut name, &mut value].into_iter().for_each(short);
                    attempt.params.0.insert(name, value);
                }
                attempt.observation = attempt.observation.bounded();
                Self::Result(shard, attempt)
            }
            Self::Ended(shard, mut end) => {
                end.given_up.truncate(DEVICES_PER_NODE);
                end.given_up.iter_mut().for_each(|(_, why)| clip(why, MESSAGE_TEXT_BYTES));
                Self::Ended(shard, end)
            }
            Self::Logged(mut line) => {
                [&mut line.boot, &mut line.text].into_iter().for_each(short);
                Self::Logged(line)
            }
            Self::Reached(shard, Milestone::Blocked(mut holder)) => {
                short(&mut holder);
                Self::Reached(shard, Milestone::Blocked(holder))
            }
            Self::Reached(shard, Milestone::Finished(Some(seen))) => {
                Self::Reached(shard, Milestone::Finished(Some(seen.bounded().into())))
            }
            Self::Reached(shard, Milestone::Announced(mut announcement)) => {
                announcement.endpoints.truncate(PORTS_PER_NODE);
                announcement.bootstrap.0.truncate(TEXT_BYTES);
                Self::Reached(shard, Milestone::Announced(announcement))
            }
            Self::Started(_) | Self::Reached(..) | Self::Unreadable => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Params;

    fn pairs(count: usize, bytes: usize) -> Labels {
        (0..count).map(|n| (format!("{n:03}"), "v".repeat(bytes - 4))).collect()
    }

    #[test]
    fn labels_are_taken_up_to_their_bounds_and_no_further() {
        assert_eq!(check_labels(&pairs(PAIRS, TEXT_BYTES)), Ok(()));
        let told = |labels| check_labels(&labels).unwrap_err().to_string();
        assert_eq!(told(pairs(65, 9)), "there are 65 labels, and 64 is the most: give fewer");
        assert_eq!(
            told(pairs(1, 513)),
            "the label \"000\" has 513 bytes, and 512 is the most: shorten it"
        );
    }

    #[test]
    fn each_part_of_a_selection_has_a_bound() {
        let file = |bytes| Some(ProfileSource::File { name: "p".into(), text: "#".repeat(bytes) });
        let suites = vec!["sort".parse().unwrap(); SELECTORS + 1];
        let any = Selection::default;
        assert_eq!(Selection { profile: file(PROFILE_BYTES), ..any() }.check_bounds(), Ok(()));
        for (selection, told) in [
            (Selection { profile: file(PROFILE_BYTES + 1), ..any() }, "the profile has"),
            (Selection { suites, ..any() }, "1001 case patterns"),
            (Selection { devices: vec!["a".into(); 1001], ..any() }, "1001 devices"),
            (Selection { devices: vec!["a".repeat(513)], ..any() }, "a device has"),
            (Selection { params: Params(pairs(65, 9)), ..any() }, "65 parameters"),
        ] {
            let error = selection.read_profile(&[]).unwrap_err().to_string();
            assert!(error.contains(told), "{error}");
        }
    }
}

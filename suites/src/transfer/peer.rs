//! Copies between the devices of a node.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
    time::Duration,
};

use gpufarm_kernels::{Buffer, Device, Stream};
use gpufarm_model::Cause;

use super::{copy_size, samples, timed};
use crate::{
    framework::{Check, Random, Result, Stop, Trial, median},
    memory::{GRANULE, MemoryPass, PassRunner, Pattern},
};

/// Bounds one copy over every link, so that a large node with slow links is not taken for hung.
const MAX_IN_ALL: usize = 8 << 30;

/// One direction between two ends, by their places among the ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    from: usize,
    to: usize,
}

impl Link {
    fn other_than(self, end: usize) -> Option<usize> {
        [(self.from, self.to), (self.to, self.from)]
            .into_iter()
            .find(|pair| pair.0 == end)
            .map(|pair| pair.1)
    }
}

/// One device's buffers and streams.
struct End {
    device: Device,
    /// What a neighbour's result calls it.
    name: String,
    sweeper: PassRunner,
    /// One for each end. It sends from its own, and receives in the sender's.
    boxes: Vec<(Buffer, Stream)>,
}

impl End {
    /// Also tests the device alone, so that its own faults are not laid at a link's door.
    fn open(
        trial: &mut Trial<'_>,
        index: usize,
        devices: usize,
        size: usize,
    ) -> Result<Option<Self>> {
        let (device, mut sweeper) = (trial.device.clone(), PassRunner::new(trial)?);
        let mut boxes = Vec::new();
        for _ in 0..devices {
            let (buffer, pattern) = (device.allocate(size)?, Pattern::random(&mut trial.random));
            // A stuck bit agrees with one of the two.
            let passes =
                [pattern, !pattern].map(|it| [MemoryPass::leaving(it), MemoryPass::expecting(it)]);
            for sweep in passes.into_iter().flatten() {
                trial.check.absorb(sweeper.sweep(slice::from_ref(&buffer), sweep)?);
            }
            boxes.push((buffer, device.new_stream()?));
        }
        let name = device.info().pci_address.clone().unwrap_or_else(|| format!("device {index}"));
        Ok(trial.check.mismatches.is_empty().then_some(Self { device, name, sweeper, boxes }))
    }

    fn sweep(&mut self, sender: usize, sweep: MemoryPass) -> Result<Check> {
        self.sweeper.sweep(slice::from_ref(&self.boxes[sender].0), sweep)
    }
}

struct Fabric {
    ends: Vec<End>,
    random: Random,
    checks: BTreeMap<Link, Check>,
}

impl Fabric {
    /// Sends fresh data over the links at once, checks it, and gives the time that the copies took.
    fn exchange(&mut self, links: &[Link]) -> Result<Duration> {
        let senders: BTreeSet<_> = links.iter().map(|link| link.from).collect();
        let mut patterns = BTreeMap::new();
        for sender in senders {
            let pattern = *patterns.entry(sender).or_insert(Pattern::random(&mut self.random));
            self.ends[sender].sweep(sender, MemoryPass::leaving(pattern))?;
        }
        let time = timed(|| {
            for &Link { from, to } in links {
                let ((outbox, sending), (inbox, receiving)) =
                    (&self.ends[from].boxes[from], &self.ends[to].boxes[from]);
                receiving.copy_from_peer(inbox.into(), outbox.into(), sending)?;
            }
            Ok(links.iter().try_for_each(|link| self.ends[link.to].boxes[link.from].1.finish())?)
        })?;
        for &link in links {
            let check =
                self.ends[link.to].sweep(link.from, MemoryPass::expecting(patterns[&link.from]))?;
            self.checks.entry(link).or_default().absorb(check);
        }
        Ok(time)
    }
}

pub fn run(trials: &mut [Trial<'_>]) -> Result {
    let devices = trials.len();
    if devices < 2 {
        return Err(Stop::Unsupported("the node has no second device".into()));
    }
    let max = (MAX_IN_ALL / (devices * (devices - 1))).next_multiple_of(GRANULE);
    let size = trials
        .iter()
        .try_fold(max, |size, trial| copy_size(trial, devices).map(|own| own.min(size)))?;
    let (samples, random) = (samples(&trials[0])?, trials[0].random.split());
    let all: Vec<_> = trials.iter().map(|trial| trial.device).collect();
    let opened = trials.iter_mut().enumerate().filter_map(|(index, trial)| {
        let end = trial.attempt(|trial| End::open(trial, index, devices, size))??;
        Some((trial, end))
    });
    let (mut trials, ends): (Vec<_>, Vec<_>) = opened.unzip();
    if ends.len() < 2 || all.into_iter().any(Device::is_broken) {
        return Err(Stop::NotRun("no other device was fit to copy with".into()));
    }

    let mut fabric = Fabric { ends, random, checks: BTreeMap::new() };
    // An error here is shared, so that a sender's fault is not taken for the receiver's.
    let measured = measure(&mut trials, &mut fabric, size, samples);
    for (end, trial) in trials.into_iter().enumerate() {
        trial.attempt(|trial| blame(trial, end, &fabric));
    }
    measured
}

/// Tries each link alone and then all together.
fn measure(
    trials: &mut [&mut Trial<'_>],
    fabric: &mut Fabric,
    size: usize,
    samples: usize,
) -> Result {
    let (ends, peers) = (trials.len(), trials.len() - 1);
    let pairs = (0..ends).flat_map(|from| (0..ends).map(move |to| Link { from, to }));
    let links: Vec<_> = pairs.filter(|link| link.from != link.to).collect();
    let (mut slowest, mut direct) = (vec![Duration::ZERO; ends], vec![0; ends]);
    for &Link { from, to } in &links {
        direct[to] += usize::from(fabric.ends[to].device.connect(&fabric.ends[from].device)?);
    }
    for &link in &links {
        slowest[link.to] = slowest[link.to].max(median(samples, |_| fabric.exchange(&[link]))?);
    }
    let together = median(samples, |_| fabric.exchange(&links))?;

    for (end, trial) in trials.iter_mut().enumerate() {
        trial.metric("peers", peers as f64);
        trial.metric("direct_peers", direct[end] as f64);
        trial.metric("bytes_per_second", size as f64 / slowest[end].as_secs_f64());
        trial.metric("together_bytes_per_second", (peers * size) as f64 / together.as_secs_f64());
        trial.detail(
            "path",
            format_args!("{} of {peers} direct, any others through the host", direct[end]),
        );
    }
    Ok(())
}

/// Gives one end its share of the failures.
fn blame(trial: &mut Trial<'_>, end: usize, Fabric { ends, checks, .. }: &Fabric) -> Result {
    let failures = checks.iter().filter(|(_, check)| !check.mismatches.is_empty());
    let culprit = common_end(&failures.clone().map(|(&link, _)| link).collect::<Vec<_>>());
    if culprit.is_some_and(|culprit| culprit != end) {
        return Ok(());
    }
    let mut partners = BTreeSet::new();
    for (link, check) in failures {
        let Some(partner) = link.other_than(end) else { continue };
        partners.insert(ends[partner].name.as_str());
        let mut mismatches = check.mismatches.clone();
        for mismatch in &mut mismatches.first {
            mismatch.at =
                format!("{} to {}, {}", ends[link.from].name, ends[link.to].name, mismatch.at);
        }
        trial.check.mismatches.merge(mismatches);
    }
    if partners.is_empty() {
        return Ok(());
    }
    trial.detail("peers", Vec::from_iter(partners).join(", "));
    let (cause, message) = match culprit {
        Some(_) => {
            (Cause::WrongAnswer, "copies between this device and several others were corrupted")
        }
        None => (Cause::BadLink, "copies over a link between two devices were corrupted"),
    };
    Err(Stop::Fail(cause, message.into()))
}

/// The one end that every failed link has, if they are not all between the same two.
fn common_end(failed: &[Link]) -> Option<usize> {
    let Link { from, to } = *failed.first()?;
    match [from, to].map(|end| failed.iter().all(|link| link.other_than(end).is_some())) {
        [true, false] => Some(from),
        [false, true] => Some(to),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_blamed_only_if_it_alone_is_common_to_the_failures() {
        let common = |pairs: &[(usize, usize)]| {
            common_end(&Vec::from_iter(pairs.iter().map(|&(from, to)| Link { from, to })))
        };
        assert_eq!(common(&[]), None);
        assert_eq!(common(&[(0, 1)]), None);
        assert_eq!(common(&[(0, 1), (1, 0)]), None);
        assert_eq!(common(&[(0, 1), (2, 3)]), None);
        assert_eq!(common(&[(0, 1), (1, 2), (2, 0)]), None);
        assert_eq!(common(&[(0, 1), (1, 2)]), Some(1));
        assert_eq!(common(&[(2, 0), (2, 1), (0, 2)]), Some(2));
    }
}

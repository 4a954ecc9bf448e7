//! Copies between the device and pinned host memory.

use std::time::Duration;

use gpufarm_kernels::{Buffer, Pinned, Stream};
use rayon::prelude::*;

use super::{copy_size, samples, slot::Slot, timed};
use crate::{
    framework::{Check, Random, Result, Trial, median},
    memory::{MemoryPass, PassRunner, Pattern, Vector},
};

/// The vectors that one host thread fills or checks at a time.
const BATCH: usize = 4096;

#[derive(Clone, Copy)]
pub enum Direction {
    Up,
    Down,
}

/// Both ends of the copies in one direction.
struct Lane {
    direction: Direction,
    /// What the next copy carries.
    pattern: Pattern,
    host: Pinned,
    device: [Buffer; 1],
    stream: Stream,
}

pub fn run(trial: &mut Trial<'_>, directions: &[Direction]) -> Result {
    let (device, size) = (trial.device, copy_size(trial, directions.len())?);
    let slot = device.info().pci_address.as_deref().map(Slot::at);
    let mut sweeper = PassRunner::new(trial)?;
    let open = |&direction| -> Result<Lane> {
        let pin = || device.allocate_pinned(size);
        let host = slot.as_ref().map_or_else(pin, |slot| slot.on_nearest_cpus(pin))?;
        let (stream, device) = (device.new_stream()?, [device.allocate(size)?]);
        let pattern = Pattern::random(&mut trial.random);
        Ok(Lane { direction, pattern, host, device, stream })
    };
    let mut lanes = directions.iter().map(open).collect::<Result<Vec<_>>>()?;

    let samples = samples(trial)?;
    let time = median(samples, |sample| {
        // Twice shows a stuck bit of either value. Each time would keep the data in the CPUs' caches.
        if sample == 0 || sample == samples / 2 {
            lanes.iter_mut().try_for_each(Lane::invert_upload)?;
        }
        exchange(trial, &mut sweeper, &mut lanes, || ())
    })?;
    trial.metric("bytes_per_second", (directions.len() * size) as f64 / time.as_secs_f64());

    let Some(slot) = slot else { return Ok(()) };
    if let Some(node) = slot.numa_node() {
        trial.detail("numa_node", node);
    }
    // An idle link may slow down to save power, so it is read in the middle of one more copy.
    let mut link = None;
    exchange(trial, &mut sweeper, &mut lanes, || link = slot.link())?;
    if let Some(link) = link {
        trial.metric("pcie_generation", link.generation.into());
        trial.metric("pcie_width", link.width.into());
    }
    Ok(())
}

/// Sends data along all the lanes at once, checks it, and gives the time that the copies took.
fn exchange(
    trial: &mut Trial<'_>,
    sweeper: &mut PassRunner,
    lanes: &mut [Lane],
    meanwhile: impl FnOnce(),
) -> Result<Duration> {
    for lane in lanes.iter_mut() {
        let rehearsal = lane.prepare(sweeper, &mut trial.random)?;
        trial.check.absorb(rehearsal);
    }
    let time = timed(|| {
        lanes.iter().try_for_each(Lane::start)?;
        meanwhile();
        Ok(lanes.iter().try_for_each(|lane| lane.stream.finish())?)
    })?;
    for lane in lanes {
        trial.check.absorb(lane.verify(sweeper)?);
    }
    Ok(time)
}

impl Lane {
    fn invert_upload(&mut self) -> Result {
        if let Direction::Up = self.direction {
            self.pattern = !self.pattern;
            let pattern = self.pattern;
            let batches = self.host.contents()?.par_chunks_mut(BATCH).enumerate();
            batches.for_each(|(batch, vectors)| fill(vectors, pattern, batch));
        }
        Ok(())
    }

    /// Leaves the pattern at the source, and its complement at the destination.
    ///
    /// Memory that lies in the CPUs' caches is up to a third slower to copy, and erratically so,
    /// which would be held against the GPU. An untimed copy takes it out of them. Only an upload's
    /// can be checked without putting it back.
    fn prepare(&mut self, sweeper: &mut PassRunner, random: &mut Random) -> Result<Check> {
        if let Direction::Down = self.direction {
            self.pattern = Pattern::random(random);
        }
        sweeper.sweep(&self.device, MemoryPass::leaving(!self.pattern))?;
        self.start()?;
        self.stream.finish()?;
        let (check, on_device) = match self.direction {
            Direction::Up => (self.verify(sweeper)?, !self.pattern),
            Direction::Down => (Check::default(), self.pattern),
        };
        sweeper.sweep(&self.device, MemoryPass::leaving(on_device)).map(|_| check)
    }

    fn start(&self) -> Result {
        match self.direction {
            Direction::Up => self.stream.upload(&self.device[0], &self.host, 0)?,
            Direction::Down => self.stream.download(&self.host, 0, &self.device[0])?,
        }
        // OpenCL may otherwise hold the copy back until it is waited for.
        Ok(self.stream.record().map(drop)?)
    }

    fn verify(&mut self, sweeper: &mut PassRunner) -> Result<Check> {
        let pattern = self.pattern;
        if let Direction::Up = self.direction {
            return sweeper.sweep(&self.device, MemoryPass::expecting(pattern));
        }
        let compare = |(batch, actual): (usize, &[Vector])| {
            let (mut check, mut expected) = (Check::default(), [Vector::default(); BATCH]);
            fill(&mut expected, pattern, batch);
            let at = |word| {
                format!(
                    "host address {:#x}",
                    batch * size_of_val(&expected) + word * size_of::<u32>()
                )
            };
            check.bytes_equal(
                at,
                size_of::<u32>(),
                bytemuck::cast_slice(&expected),
                bytemuck::cast_slice(actual),
            );
            check
        };
        Ok(self
            .host
            .contents()?
            .par_chunks(BATCH)
            .enumerate()
            .map(compare)
            .reduce(Check::default, Check::and))
    }
}

fn fill(vectors: &mut [Vector], pattern: Pattern, batch: usize) {
    for (index, vector) in ((batch * BATCH) as u32..).zip(vectors) {
        *vector = pattern.vector(0, index);
    }
}

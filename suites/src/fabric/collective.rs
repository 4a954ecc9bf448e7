//! All-reduce and all-to-all, with every word of every output checked on the host.
//!
//! A rank's input is `a + weight * b`, where `a` and `b` vary by word and the weight by rank. So the
//! sum over thousands of ranks costs no more to predict than that over two.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gpufarm_kernels::hip::{Collectives, Ranks, UniqueId};
use gpufarm_kernels::{Backend, Buffer, Error};
use gpufarm_model::{Announcement, Bootstrap, Cause, Introduction, Observation, PortKind};
use rayon::prelude::*;

use crate::framework::{Check, Result, Stop, Trial, mix};

/// For all the ranks to find each other. More ranks get longer.
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
const JOIN_TIME_PER_RANK: Duration = Duration::from_millis(30);
/// Each rank holds buffers for each of its peers, which beyond this would fill the GPU.
const MAX_ALL_TO_ALL_RANKS: u32 = 256;
const CHECKED_TOGETHER: usize = 1 << 16;

pub fn within_node(trials: &mut [Trial<'_>]) -> Result {
    if trials.len() < 2 {
        return Err(Stop::Unsupported("the case needs two GPUs".into()));
    }
    let library = library(trials)?;
    let bootstrap = Bootstrap(library.unique_id()?.0.into());
    let alone = Introduction { bootstrap, ranks: trials.len() as u32, ..Introduction::default() };
    let ranks = join(library, trials, &alone)?;
    run(trials, &ranks, &alone).map_err(as_failure(Cause::Collective))
}

fn as_failure(cause: Cause) -> impl Fn(Stop) -> Stop {
    move |stop| match stop {
        Stop::Transport(message) => Stop::Fail(cause, message),
        other => other,
    }
}

pub fn across_nodes(trials: &mut [Trial<'_>]) -> Result {
    let (library, network) = (library(trials)?, trials[0].network);
    let id = network.is_first.then(|| library.unique_id()).transpose()?;
    let bootstrap = Bootstrap(id.map(|id| id.0.into()).unwrap_or_default());
    let place = network.meet(Announcement { bootstrap, ..Announcement::default() })?;
    let joined = join(library, trials, &place);

    let mut log = trials[0].stdout.take()?;
    let has_rdma =
        network.ports.iter().any(|it| it.is_active() && it.kind != Some(PortKind::Ethernet));
    let transport = transport(&log).map(String::from);
    if has_rdma && transport.as_deref() == Some("Socket") {
        let lacks_devices =
            log.contains("No device found") && !Path::new("/dev/infiniband").exists();
        if lacks_devices || log.contains("Failed to open libibverbs") {
            let message = "the library cannot reach the RDMA ports: install libibverbs, and let the \
                           agent open /dev/infiniband";
            return Err(Stop::Error(message.into()));
        }
        let message = "the library uses sockets, although the node has RDMA ports";
        return Err(Stop::Fail(Cause::SocketFallback, message.into()));
    }
    let ranks = joined.map_err(as_failure(Cause::NotJoined))?;
    run(trials, &ranks, &place).map_err(as_failure(Cause::Collective))?;

    log += &trials[0].stdout.take()?;
    if has_rdma && transport.is_none() {
        return Err(Stop::Error("the library's log does not say which network it used".into()));
    }
    for trial in trials {
        transport.iter().for_each(|name| trial.detail("network", name));
        if let Some(is_direct) = is_direct(&log).filter(|_| has_rdma) {
            trial.detail(Observation::GPUDIRECT, is_direct);
        }
    }
    Ok(())
}

/// The network that the library's log names.
fn transport(log: &str) -> Option<&str> {
    log.lines().find_map(|line| Some(line.split_once("Using network ")?.1.trim()))
}

/// Whether every channel over the network reaches a GPU's memory without the host's.
fn is_direct(log: &str) -> Option<bool> {
    let channels = log.lines().filter(|line| line.contains(" via NET/"));
    channels.map(|line| line.contains("/GDRDMA")).reduce(|all, this| all && this)
}

fn library(trials: &mut [Trial<'_>]) -> Result<Collectives> {
    if trials[0].target().backend != Backend::Hip {
        return Err(Stop::Unsupported("NCCL and RCCL need the HIP back end".into()));
    }
    let library = Collectives::load(trials[0].target().vendor);
    let library = library.map_err(|problem| Stop::Error(problem.to_string()))?;
    let version = library.version()?;
    trials.iter_mut().for_each(|trial| trial.detail("library_version", &version));
    Ok(library)
}

/// Joins on a thread that can be left behind, since the library would wait for many minutes.
fn join(library: Collectives, trials: &[Trial<'_>], place: &Introduction) -> Result<Ranks> {
    let &Introduction { first_rank, ranks, .. } = place;
    let has_room = first_rank.checked_add(trials.len() as u32).is_some_and(|end| end <= ranks);
    let id = place.bootstrap.0.clone().try_into().ok().filter(|_| has_room).map(UniqueId);
    let id = id.ok_or_else(|| Stop::NotRun("the first node gave no address".into()))?;
    let devices = trials.iter().map(|trial| trial.device.clone()).collect();
    let (done, joined) = mpsc::sync_channel(1);
    thread::spawn(move || done.send(library.join(devices, id, first_rank, ranks)).ok());
    let joined = joined.recv_timeout(JOIN_TIMEOUT + JOIN_TIME_PER_RANK * ranks);
    let overdue = || Error::Transport { call: "ncclCommInitRank", answer: "no answer".into() };
    Ok(joined.unwrap_or_else(|_| Err(overdue()))?)
}

#[derive(Clone, Copy)]
struct Inputs {
    key: u64,
}

impl Inputs {
    fn weight(self, rank: u32) -> u32 {
        mix(!self.key ^ u64::from(rank)) as u32
    }

    /// The sum of one word over `ranks` ranks, whose weights add up to `weight`.
    fn word(self, index: usize, ranks: u32, weight: u32) -> u32 {
        let bits = mix(self.key.wrapping_add(index as u64));
        ranks.wrapping_mul(bits as u32).wrapping_add(weight.wrapping_mul((bits >> 32) as u32 | 1))
    }
}

/// The memory of this node's ranks.
struct Buffers {
    inputs: Vec<Buffer>,
    /// For each operation of a burst, an output for each rank. The first operation is not timed: it
    /// makes the connections, and waits for the last rank to arrive.
    outputs: Vec<Vec<Buffer>>,
    on_host: Vec<u32>,
}

fn run(trials: &mut [Trial<'_>], ranks: &Ranks, place: &Introduction) -> Result {
    let (params, count) = (trials[0].params, place.ranks);
    let part = (params.bytes("size")? as usize / size_of::<u32>()).div_ceil(count as usize);
    let (words, inputs) = (part * count as usize, Inputs { key: trials[0].random.u64() });
    let allocate = || -> Result<Vec<_>, Error> {
        trials.iter().map(|it| it.device.allocate(words * size_of::<u32>())).collect()
    };
    let mut buffers = Buffers {
        inputs: allocate()?,
        outputs: (0..=params.count("samples")?).map(|_| allocate()).collect::<Result<_, _>>()?,
        on_host: vec![0; words],
    };
    for ((trial, input), rank) in trials.iter().zip(&buffers.inputs).zip(place.first_rank..) {
        let weight = inputs.weight(rank);
        buffers
            .on_host
            .par_iter_mut()
            .enumerate()
            .for_each(|(index, word)| *word = inputs.word(index, 1, weight));
        trial.device.stream().write(input, &buffers.on_host)?;
    }
    // Bus bandwidth counts what crosses each rank's link, so that it compares across numbers of ranks.
    let crossing = (words * size_of::<u32>()) as f64 * f64::from(count - 1) / f64::from(count);
    let weights = Vec::from_iter((0..count).map(|rank| inputs.weight(rank)));
    let total = weights.iter().fold(0, |sum: u32, &weight| sum.wrapping_add(weight));

    let time = buffers.burst(trials, |pairs| ranks.all_reduce(pairs))?;
    buffers.check(trials, "all-reduce", |_, index| inputs.word(index, count, total))?;
    let mut metrics =
        vec![("ranks", count.into()), ("all_reduce_bytes_per_second", 2.0 * crossing / time)];
    if count <= MAX_ALL_TO_ALL_RANKS {
        let time = buffers.burst(trials, |pairs| ranks.all_to_all(pairs))?;
        buffers.check(trials, "all-to-all", |own, index| {
            let start = (place.first_rank as usize + own) * part;
            inputs.word(start + index % part, 1, weights[index / part])
        })?;
        metrics.push(("all_to_all_bytes_per_second", crossing / time));
    }
    // Only now, since the other ranks would wait for one that left early.
    if trials.iter().any(|trial| !trial.check.mismatches.is_empty()) {
        return Err(Stop::Fail(Cause::BadLink, "a collective gave wrong data".into()));
    }
    for trial in trials {
        metrics.iter().for_each(|&(name, value)| trial.metric(name, value));
    }
    Ok(())
}

impl Buffers {
    /// Runs an operation into each output, and returns the seconds that one took on the slowest rank.
    fn burst(
        &self,
        trials: &[Trial<'_>],
        operation: impl Fn(&[[&Buffer; 2]]) -> Result<(), Error>,
    ) -> Result<f64> {
        let streams = || trials.iter().map(|trial| trial.device.stream());
        let mark = || streams().map(|stream| stream.record()).collect::<Result<Vec<_>, _>>();
        for (output, stream) in
            self.outputs.iter().flat_map(|outputs| outputs.iter().zip(streams()))
        {
            stream.fill(output, trials[0].poison())?;
        }
        let into = |outputs: &Vec<Buffer>| {
            operation(&Vec::from_iter(self.inputs.iter().zip(outputs).map(<[_; 2]>::from)))
        };
        into(&self.outputs[0])?;
        let starts = mark()?;
        self.outputs[1..].iter().try_for_each(into)?;
        let mut longest = Duration::ZERO;
        for (end, start) in mark()?.iter().zip(&starts) {
            longest = longest.max(end.since(start)?);
        }
        Ok(longest.as_secs_f64() / (self.outputs.len() - 1) as f64)
    }

    /// `expected` is given the device's place in the node, and the word's in the output.
    fn check(
        &mut self,
        trials: &mut [Trial<'_>],
        name: &str,
        expected: impl Fn(usize, usize) -> u32 + Sync,
    ) -> Result {
        for (own, trial) in trials.iter_mut().enumerate() {
            for outputs in &self.outputs {
                trial.device.stream().read(&mut self.on_host, &outputs[own])?;
                let check = |(chunk, words): (usize, &[u32])| {
                    let mut check = Check::default();
                    for (index, &word) in (chunk * CHECKED_TOGETHER..).zip(words) {
                        check.equal(format_args!("{name}[{index}]"), expected(own, index), word);
                    }
                    check
                };
                let chunks = self.on_host.par_chunks(CHECKED_TOGETHER).enumerate();
                trial.check.absorb(chunks.map(check).reduce(Check::default, Check::and));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_tells_the_network_and_whether_every_channel_is_direct() {
        let log = "n1:7:7 [0] NCCL INFO Using network AWS Libfabric\n\
                   n1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n";
        assert_eq!((transport(log), is_direct(log)), (Some("AWS Libfabric"), None));
        let log = log.to_owned() + "Channel 00/0 : 7[7] -> 8[0] [send] via NET/IB/0(0)/GDRDMA\n";
        assert_eq!(is_direct(&log), Some(true));
        assert_eq!(
            is_direct(&(log + "Channel 01/0 : 8[0] -> 7[7] [receive] via NET/IB/1")),
            Some(false)
        );
    }
}

//! Tests ports against another node's, or against themselves.
//!
//! All connect at once, so that dead ones cost one timeout together. They then take turns, so that
//! none has to share the host's memory.

use std::thread;

use gpufarm_model::{
    Announcement, Culprit, Endpoint, Observation, Outcome, Port, PortKind, PortOutcome, PortResult,
};
use gpufarm_network::{self as network, Connection, Error, Listener, Options};

use super::exchange::{self, Figures, Plan};
use crate::framework::{Check, Result, Stop, Trial};
use crate::transfer::slot::Slot;

/// A port whose loopback has less than this share of its likes' rate is slow.
const LOOPBACK_SHARE: f64 = 0.7;

fn settings(trial: &mut Trial<'_>) -> Result<(Plan, Options)> {
    let timeout = trial.params.duration("silence")?;
    let plan = Plan {
        max_words: trial.params.bytes("size")? as usize / size_of::<u64>(),
        samples: trial.params.count("samples")? as usize,
        timeout,
        key: trial.random.u64(),
    };
    Ok((plan, Options { timeout, tcp_port: trial.params.count("tcp-port").unwrap_or(0) as u16 }))
}

/// Does `work` for each item, on a thread of its own.
fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// Runs one end on the CPUs of its adapter, where its memory then is too.
fn run_end(
    port: &Port,
    connection: network::Result<Box<dyn Connection>>,
    plan: Plan,
    sends_first: bool,
) -> (network::Result<Figures>, Check) {
    let mut check = Check::default();
    let work = || exchange::run(&mut *connection?, plan, sends_first, &mut check);
    let figures = match port.pci {
        Some(pci) => Slot::at(&pci.to_string()).on_nearest_cpus(work),
        None => work(),
    };
    (figures, check)
}

fn judge(port: &Port, figures: network::Result<Figures>, check: &Check) -> PortResult {
    let result = |outcome, message: String| PortResult::new(port.name.clone(), outcome, message);
    match figures {
        _ if !check.mismatches.is_empty() => {
            let (wrong, all) = (check.mismatches.count, check.compared);
            result(PortOutcome::Corrupt, format!("{wrong} of {all} words arrived wrong"))
        }
        Ok(figures) => PortResult {
            bytes_per_second: Some(figures.bytes_per_second),
            latency_seconds: Some(figures.latency.as_secs_f64()),
            ..result(PortOutcome::Pass, String::new())
        },
        Err(error) => {
            let outcome = match error {
                Error::Setup(_) => PortOutcome::Error,
                Error::Untested(_) => PortOutcome::Untested,
                Error::Blocked(_) => PortOutcome::Blocked,
                Error::Dead(_) => PortOutcome::Dead,
                Error::Garbled => PortOutcome::Corrupt,
            };
            result(outcome, error.to_string())
        }
    }
}

pub fn pair(trials: &mut [Trial<'_>]) -> Result {
    let ((plan, options), network) = (settings(&mut trials[0])?, trials[0].network);
    let listeners = Vec::from_iter(network.ports.iter().map(|port| network::listen(port, options)));
    let endpoint = |it: &network::Result<Box<dyn Listener>>| {
        it.as_ref().map(|it| it.endpoint()).unwrap_or_default()
    };
    let endpoints = listeners.iter().map(endpoint).collect();
    let partners = network.meet(Announcement { endpoints, ..Announcement::default() })?.endpoints;
    let partners = partners.into_iter().chain(std::iter::repeat(Endpoint::default()));
    let connections =
        at_once(listeners.into_iter().zip(partners), |(own, partner)| own?.connect(&partner));
    let test = |(port, connection)| {
        let (figures, check) = run_end(port, connection, plan, network.is_first);
        (judge(port, figures, &check), check)
    };
    report(trials, network.ports.iter().zip(connections).map(test).collect())
}

pub fn loopback(trials: &mut [Trial<'_>]) -> Result {
    let (plan, options) = settings(&mut trials[0])?;
    let is_rdma = |port: &&Port| port.is_active() && port.kind != Some(PortKind::Ethernet);
    let ports = Vec::from_iter(trials[0].network.ports.iter().filter(is_rdma));
    let mut tested = Vec::from_iter(ports.iter().map(|port| against_itself(port, plan, options)));
    for (index, port) in ports.iter().enumerate() {
        let likes = ports
            .iter()
            .zip(&tested)
            .filter(|(it, _)| (&it.model, it.rate) == (&port.model, port.rate));
        let mut rates =
            Vec::from_iter(likes.filter_map(|(_, (result, _))| result.bytes_per_second));
        rates.sort_by(f64::total_cmp);
        // The CPU sets the pace of a port that is only software.
        let Some(&usual) =
            rates.get(rates.len() / 2).filter(|_| rates.len() >= 3 && port.pci.is_some())
        else {
            continue;
        };
        let share = |result: &PortResult| {
            result.bytes_per_second.map(|rate| rate / usual).filter(|&it| it < LOOPBACK_SHARE)
        };
        if share(&tested[index].0).is_some() {
            tested[index] = against_itself(port, plan, options);
        }
        if let Some(share) = share(&tested[index].0) {
            let result = &mut tested[index].0;
            result.outcome = PortOutcome::Slow;
            result.message =
                format!("against itself it twice had {:.0}% of its likes' rate", share * 100.0);
        }
    }
    if tested.len() > 1 && tested.iter().all(|(it, _)| it.outcome == PortOutcome::Dead) {
        for (result, _) in &mut tested {
            result.outcome = PortOutcome::Blocked;
            result.message =
                "no port of the node reaches itself: look at its partition or its GID".into();
        }
    }
    // No cable and no switch has a part in it.
    for (result, _) in tested.iter_mut().filter(|(it, _)| it.outcome.outcome().is_failure()) {
        result.culprit = Some(Culprit::Adapter);
    }
    report(trials, tested)
}

fn against_itself(port: &Port, plan: Plan, options: Options) -> (PortResult, Check) {
    let listen = || network::listen(port, options);
    let (first, second) = match listen().and_then(|first| Ok((first, listen()?))) {
        Ok(both) => both,
        Err(error) => return (judge(port, Err(error), &Check::default()), Check::default()),
    };
    let (of_first, of_second) = (first.endpoint(), second.endpoint());
    let ends = at_once(
        [(first, of_second, true), (second, of_first, false)],
        |(own, other, sends_first)| run_end(port, own.connect(&other), plan, sends_first),
    );
    let (figures, checks): (Vec<_>, Vec<_>) = ends.into_iter().unzip();
    // One end that lacks something leaves the other in silence.
    let rank = |it: &network::Result<Figures>| match it {
        Err(Error::Dead(_)) => (1, 0),
        Err(_) => (0, 0),
        Ok(figures) => (2, figures.bytes_per_second as u64),
    };
    let worse = figures.into_iter().min_by_key(rank).unwrap_or(Err(Error::Garbled));
    let check = checks.into_iter().fold(Check::default(), Check::and);
    (judge(port, worse, &check), check)
}

/// Gives every device the outcome of the ports.
fn report(trials: &mut [Trial<'_>], tested: Vec<(PortResult, Check)>) -> Result {
    let (ports, checks): (Vec<_>, Vec<_>) = tested.into_iter().unzip();
    let (seen, check) =
        (Observation::of_ports(ports), checks.into_iter().fold(Check::default(), Check::and));
    for trial in &mut *trials {
        trial.check.absorb(check.clone());
        seen.metrics.iter().for_each(|(name, &value)| trial.metric(name, value));
    }
    trials[0].ports = seen.ports;
    match (seen.outcome, seen.cause) {
        (_, Some(cause)) => Err(Stop::Fail(cause, seen.message)),
        (Outcome::Pass, _) => Ok(()),
        (Outcome::Unsupported, _) => Err(Stop::Unsupported(seen.message)),
        _ => Err(Stop::Error(seen.message)),
    }
}

//! The sentence for each reason that the core gives. Commands and flags are named here, and not there.

mod action;
mod audit;
mod evidence;
mod finding;
mod gpu;
mod history;
mod host;
mod node;
mod port;
mod refusal;
mod remark;

use std::fmt::Display;

use gpufarm_model::text::counted;
use gpufarm_model::{
    LibraryAttempt, Reason, Shortfall, Slowness, TargetSubject, TriageReason, Wording, hostlist,
};

pub(crate) use self::action::remedy;
pub use self::refusal::{denial, refusal, selection};

pub const ENGLISH: Wording = Wording {
    reason,
    shortfall,
    triage,
    basis: finding::basis,
    finding: finding::message,
    subject: finding::subject,
    action: action::action,
    remark: remark::remark,
    happening: history::happening,
    outage: history::outage,
    audit: audit::event,
    credential: audit::credential,
};

fn listed(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

fn nearest(name: Option<&String>) -> String {
    name.map(|name| format!(" (the nearest is {name:?})")).unwrap_or_default()
}

pub fn reason(reason: &Reason) -> String {
    use Reason::*;
    const SEE_DEVICES: &str = "run `farmctl devices` on the node to see what to add";
    let text: &str = match reason {
        NeverConnected => {
            "no agent has connected under this name: check it, or start `farmctl agent` there"
        }
        NotConnected => "the node is not connected: start its agent, or leave it out with --nodes",
        Unreachable(why) => &format!("no agent could be started on the node: {why}"),
        AgentLost => "the node's agent was lost during the run: see whether the node is still up",
        NodeHeld => "the node is on hold: `farmctl release` ends that",
        NodeRetired => "the node is retired: `farmctl reinstate` brings it back",
        DeviceRetired => "the device was retired",
        NoDevice { cpus_left_out: 0 } => {
            "the node has no device: run `farmctl devices` there to see what is missing"
        }
        NoDevice { .. } => {
            "the node has no GPU, only a CPU device: add --include-cpu to test that, or \
             `include_cpu` in the config file"
        }
        Masked(mask) => &format!(
            "the node shows no GPU while {mask} is set: unset it, or run `farmctl devices` there"
        ),
        NotListed(backend) => {
            &format!("the node no longer lists the device on {backend}: see `farmctl health`")
        }
        NoBackend(Some(backend)) => {
            &format!("the device has no {backend} back end: leave out --backend, or {SEE_DEVICES}")
        }
        NoBackend(None) => &format!("no runtime can use the device: {SEE_DEVICES}"),
        RuntimeBroken(LibraryAttempt { library, answer, hint }) => {
            &format!("{library}: {answer}; {}", hint.as_deref().unwrap_or("see `farmctl devices`"))
        }
        Unusable(text) | GivenUp(text) => text,
        GpuMissing(count) => &node::gpu_count(*count),
        GpuHidden(count) => &node::hidden_gpus(*count),
        AgentLacksCase => {
            "the agent lacks this case: install the coordinator's version of farmctl there"
        }
        TestNotDeclared => {
            "the node does not declare this test: add its file, and restart the agent"
        }
        OutOfAttempts => {
            "the agent stopped during each of three attempts: see its log, and the node's"
        }
        CanariesFailed { failed, canaries } => &format!(
            "{} of {} failed alike ({}): fix that, and use --rerun",
            failed.len(),
            counted(*canaries, "canary node"),
            hostlist::fold(failed)
        ),
        NoPartner => {
            "the test needs a second node: select another that declares it, and let \
             --max-parallel admit both"
        }
        NoPort => "the node has no RDMA port: name an Ethernet interface with the agent's --port",
        NoFabricPartner => {
            "no like node is selected with it, or --max-parallel admits none beside it"
        }
        NeedsHip => "NCCL and RCCL need the HIP back end",
        PartnersFailed => "no partner could take part: fix the other nodes, and use --rerun",
        FailedEarlier => "it was left out, since it has failed another fabric case",
        Cancelled => "the run was cancelled",
        Expired => "the run's deadline passed before the case had run",
        ExpiredWhileOccupied => "the node was not idle when the run's deadline passed",
    };
    text.into()
}

fn shortfall(shortfall: &Shortfall) -> String {
    use Shortfall::*;
    let name = |subject: &TargetSubject| match subject {
        TargetSubject::Device { node, device } => format!("{device} on {node}"),
        TargetSubject::Model { model, .. } => model.clone(),
    };
    match shortfall {
        UnknownNode { name, nearest: known } => {
            format!("the farm has no node {name}{}", nearest(known.as_ref()))
        }
        NoNode => "the farm has no node: start `farmctl agent` on each GPU node".into(),
        NoDevice => "no selected node has a usable device: see `farmctl nodes`".into(),
        RequiredCaseUnsupported(case) => {
            format!("the profile requires {case}, which a device does not support")
        }
        NothingSupported(subject) => {
            format!("{} supports none of the selected cases", name(subject))
        }
        NothingToRepeat(subject) => {
            format!("{} had nothing left to repeat before the duration was over", name(subject))
        }
        StoreDamaged => "damage in the store cut it short".into(),
    }
}

fn triage(reason: TriageReason, slowness: Option<&Slowness>) -> String {
    use TriageReason::*;
    let text: &str = match reason {
        SlowThreeTimes => "in three measurements",
        PeersFailAlike(peers) => &format!("{peers} peers fail alike, and none passes"),
        DidNotRepeat => "it did not repeat with the same seed",
        PeersPass(peers) => &format!("it repeats here, and passes on {}", counted(peers, "peer")),
        NoPeer => "it repeats here, but no peer was free to compare",
        NoPeerPasses => "it repeats here, and no peer passes, but fewer than two fail alike",
        CouldNotRepeat => "the case could not be run again on the device",
        AnotherPeerPassed => "these peers fail alike, but another has passed",
    };
    slowness.map_or(text.into(), |it| format!("{} {text}", evidence::slowness(it)))
}

//! What is wrong with a network port.

use gpufarm_model::text::counted;
use gpufarm_model::{LinkState, PciAddress, PortBasis, Unread, WhyWanted, format_duration};

use super::finding::{self, ago, case_name};

pub(super) fn basis(basis: &PortBasis) -> String {
    use PortBasis::*;
    match basis {
        NoneSeen { expected } => {
            format!("it should have {}, and none can be seen", counted(*expected, "port"))
        }
        NoneUp => "no network port is up, and nothing says that one should be".into(),
        Count { up, expected } => {
            format!("the node has {} up, and should have {expected}", counted(*up, "port"))
        }
        Down { state, pci, wanted } => format!("{}; {}", down(*state, *pci), why_wanted(wanted)),
        Slowed { now, best } => format!("it runs at {now}, and has run at {best}"),
        NarrowPcie { now, best } => format!("its PCIe link is {now}, and is capable of {best}"),
        Flapping { times, window } => {
            let (times, window) = (counted(*times, "time"), format_duration(*window));
            format!("it lost its link {times} within {window}")
        }
        Rose { counter, rise, window } => {
            format!("{counter} rose by {rise} within {}", format_duration(*window))
        }
        Total { counter, total } => format!("{counter} stands at {total}"),
        Saturated { counter, total } => {
            format!("{counter} has stopped at {total}, so more go unseen until it is reset")
        }
        Uncounted(why) => {
            let why = match why {
                Unread::HostOnly => "its adapter refuses to tell them",
                _ => "its driver offers none",
            };
            format!("its error counters are not checked: {why}")
        }
        BadPath(path) => path.to_string(),
        Failed { case, ago: time, message } => {
            format!("{} failed {}: {message}", case_name(case.as_ref()), ago(*time))
        }
    }
}

fn down(state: LinkState, pci: Option<PciAddress>) -> String {
    match (state, pci) {
        (LinkState::Absent, Some(pci)) => format!("its adapter at {pci} is gone"),
        (LinkState::Absent, None) => "the node has no such port".into(),
        (LinkState::Silent, _) => "its adapter does not answer".into(),
        (LinkState::Initializing, _) => "it waits for a subnet manager".into(),
        (state, _) => format!("it is {state}"),
    }
}

fn why_wanted(why: &WhyWanted) -> String {
    match why {
        WhyWanted::Named => "the agent is set to use it".into(),
        WhyWanted::Shortage(basis) => finding::basis(basis),
        WhyWanted::WasUp => "it was up before".into(),
        WhyWanted::MayBeInUse => "it may be in use".into(),
        WhyWanted::HadCable => "it has had a cable since the boot".into(),
        WhyWanted::LikesAreUp { up, all } => format!("{up} of {all} like ports of the node are up"),
    }
}

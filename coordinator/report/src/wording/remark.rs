//! The messages of results that the coordinator has judged, or put together from several.

use gpufarm_model::text::counted;
use gpufarm_model::{
    CollectiveBlame, CollectiveFault, PairFault, PairSpeed, Remark, format_bit_rate,
    format_quantity,
};

const SEE_SET_UP: &str = "look at the firewall, and at the library's settings";

pub(super) fn remark(remark: Remark<'_>) -> String {
    use Remark::*;
    match remark {
        OutOfLimit(breach) => super::evidence::breach(breach),
        AlarmAndError { alarm, error } => format!("{alarm}; the case itself had an error: {error}"),
        OfMember { node, message } => format!("on {node}: {message}"),
        NoPortTested => "its agent tested no port".into(),
        PortIsEfa => "only the collectives cover EFA".into(),
        PortHadNoPartner => "it had no partner on its rail".into(),
        PortOnBadPath(path) => format!("it cannot be judged, since {path}"),
        RailCutOff => "no two ports of its rail connect: open the firewall, or look at the routes \
                       and the switches"
            .into(),
        BadPort { tests, partners, gravest, is_either_end } => {
            let doubt = if is_either_end { "; either end may be at fault" } else { "" };
            format!("in {} with {partners}, {}{doubt}", counted(tests, "test"), pair(gravest))
        }
        BadCollective { nodes, fault, blame } => {
            let seen = format!("on {nodes}, {}", collective(fault));
            match blame {
                CollectiveBlame::ThisNode => format!("{seen}, as it did beside other good nodes"),
                CollectiveBlame::AnyMember => format!("{seen}; any of them may be at fault"),
                CollectiveBlame::SetUp => format!("{seen}; {SEE_SET_UP}"),
            }
        }
        NoCollectiveCompletes(fault) => {
            format!("no two nodes complete a collective: {}; {SEE_SET_UP}", collective(fault))
        }
    }
}

fn pair(fault: PairFault<'_>) -> String {
    let speed = |PairSpeed { bytes_per_second, latency_seconds }| {
        format!("{} at {:.1} µs", format_bit_rate(bytes_per_second), latency_seconds * 1e6)
    };
    match fault {
        PairFault::Blocked(why) => format!("{why}: open the firewall, or add a route"),
        PairFault::Failed(why) => why.into(),
        PairFault::Slow { own, usual } => {
            format!("it carried {}, and like ports {}", speed(own), speed(usual))
        }
    }
}

fn collective(fault: CollectiveFault<'_>) -> String {
    match fault {
        CollectiveFault::Failed(why) => why.into(),
        CollectiveFault::Slow { bytes_per_second } => {
            format!("all-reduce fell far behind, at {}", format_quantity(bytes_per_second, "B/s"))
        }
    }
}

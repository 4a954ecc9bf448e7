//! The network between GPUs and between nodes: adapters, cables and switches, NVLink and xGMI.
//!
//! A case between nodes only measures. The coordinator runs it with one partner after another, and
//! concludes which port or path is at fault.

mod collective;
mod exchange;
mod ports;

use std::time::Duration;

use gpufarm_model::{Better, ParamKind, ParamSpec, Scope};

use crate::framework::Case;

pub fn cases() -> Vec<Case> {
    let tcp_port =
        "Where an Ethernet interface listens, if a firewall needs to know. 0 is any port";
    vec![
        of_ports(
            Case::node_wide(
                "fabric/loopback",
                "Each RDMA port writes to itself, and every byte is checked",
                ports::loopback,
            ),
            Better::Higher,
        ),
        of_collectives(
            Case::node_wide(
                "fabric/collective/intra-node",
                "Checked all-reduce and all-to-all among the node's GPUs, through NCCL or RCCL",
                collective::within_node,
            ),
            Better::Higher,
        ),
        of_ports(
            Case::node_wide(
                "fabric/pair",
                "Each port exchanges checked data with like ports of other nodes, each way alone",
                ports::pair,
            ),
            Better::Neither,
        )
        .param(ParamSpec::new("tcp-port", ParamKind::Count, "0", tcp_port).between("0", "65535"))
        .estimate(Duration::from_secs(120))
        .across_nodes(Scope::Pair),
        of_collectives(
            Case::node_wide(
                "fabric/collective/inter-node",
                "Checked all-reduce and all-to-all in groups of nodes, and then over all of them",
                collective::across_nodes,
            ),
            Better::Neither,
        )
        .estimate(Duration::from_secs(120))
        .across_nodes(Scope::Group),
    ]
}

fn with_sizes(case: Case, size: &str, samples: &str) -> Case {
    let about = "The most that one transfer carries";
    case.hardware()
        .estimate(Duration::from_secs(10))
        .param(ParamSpec::new("size", ParamKind::Bytes, size, about).between("64KiB", "4GiB"))
        .param(
            ParamSpec::new("samples", ParamKind::Count, samples, "The transfers that are timed")
                .between("1", "1000"),
        )
}

/// `better` is `Neither` where the coordinator compares the figures as it goes.
fn of_ports(case: Case, better: Better) -> Case {
    let about = "After this silence a port counts as dead";
    with_sizes(case, "128MiB", "5")
        .param(ParamSpec::new("silence", ParamKind::Duration, "5s", about).between("1s", "1m"))
        .metric("bytes_per_second", "B/s", better)
        .metric("latency_seconds", "s", Better::Neither)
}

fn of_collectives(case: Case, better: Better) -> Case {
    with_sizes(case, "256MiB", "4")
        .metric("all_reduce_bytes_per_second", "B/s", better)
        .metric("all_to_all_bytes_per_second", "B/s", better)
        .metric("ranks", "devices", Better::Neither)
}

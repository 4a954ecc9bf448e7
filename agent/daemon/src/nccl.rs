//! The variables from which NCCL and RCCL take their settings. A worker is started with them, since
//! a process with threads cannot safely set its own.

use gpufarm_model::{Port, PortKind};
use gpufarm_pipe::FabricWork;

/// `is_set` tells the variables that the site has given the agent. Its choice of ports stands.
pub fn environment(
    work: &FabricWork,
    is_set: impl Fn(&str) -> bool,
) -> Vec<(&'static str, String)> {
    let fixed = [
        // The case reads from the log which network was used.
        ("NCCL_DEBUG", "INFO"),
        ("NCCL_DEBUG_SUBSYS", "INIT"),
        ("NCCL_DEBUG_FILE", "/proc/self/fd/1"),
        // It would open a port of its own.
        ("NCCL_RAS_ENABLE", "0"),
    ];
    let within_node = [("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_NET", "Socket")];
    let within_node = within_node.into_iter().filter(|_| work.rank.is_none());
    let mut all = Vec::from_iter(
        fixed.into_iter().chain(within_node).map(|(name, value)| (name, value.into())),
    );

    let is_ethernet = |port: &&Port| port.kind == Some(PortKind::Ethernet);
    let named = work.ports.iter().filter(|port| port.is_named && work.rank.is_some());
    let (interfaces, adapters): (Vec<_>, Vec<_>) = named.partition(is_ethernet);
    for (name, ports) in [("NCCL_SOCKET_IFNAME", interfaces), ("NCCL_IB_HCA", adapters)] {
        if !ports.is_empty() && !is_set(name) {
            // Without the `=`, mlx5_1 would match mlx5_10 too.
            let names = Vec::from_iter(ports.iter().map(|port| port.name.as_str()));
            all.push((name, format!("={}", names.join(","))));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use gpufarm_model::LinkState;

    use super::*;

    #[test]
    fn one_node_stays_on_loopback_and_several_use_the_named_ports_unless_the_site_chose() {
        let port = |(name, kind): (&str, _)| Port {
            kind: Some(kind),
            is_named: true,
            ..Port::new(name.parse().unwrap(), LinkState::Active)
        };
        let ports = [
            ("mlx5_1:1", PortKind::Roce),
            ("mlx5_2:1", PortKind::Roce),
            ("eth1", PortKind::Ethernet),
        ];
        let chosen = |rank, of_site: &str| {
            let all = environment(&FabricWork { ports: ports.map(port).into(), rank }, |name| {
                name == of_site
            });
            Vec::from_iter(all[4..].iter().map(|(name, value)| format!("{name} {value}")))
        };
        assert_eq!(
            chosen(None, "NCCL_SOCKET_IFNAME"),
            ["NCCL_SOCKET_IFNAME lo", "NCCL_NET Socket"]
        );
        assert_eq!(
            chosen(Some(1), ""),
            ["NCCL_SOCKET_IFNAME =eth1", "NCCL_IB_HCA =mlx5_1:1,mlx5_2:1"]
        );
        assert_eq!(chosen(Some(1), "NCCL_IB_HCA"), ["NCCL_SOCKET_IFNAME =eth1"]);
    }
}

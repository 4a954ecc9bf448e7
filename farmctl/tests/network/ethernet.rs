//! Nodes in network namespaces, each with the interfaces `rail0` and `rail1` on a bridge of that name.

use super::*;

const PAIR: &str = "submit --suite fabric/pair --param silence=2s";

struct Cluster {
    farm: Farm,
    nodes: usize,
}

fn cap(node: usize, rail: usize, rate: &str) {
    shell(&format!(
        "tc -n n{node} qdisc replace dev rail{rail} root tbf rate {rate} burst 64kb latency 50ms"
    ));
}

/// Adds a rule for all that leaves the node on `rail1`, or arrives there.
fn filter(node: usize, hook: &str, rule: &str) {
    let interface = if hook == "input" { "iifname" } else { "oifname" };
    let chain =
        format!("chain {hook} {{ type filter hook {hook} priority 0; {interface} rail1 {rule}; }}");
    shell(&format!("ip netns exec n{node} nft 'table ip faults {{ {chain}; }}'"));
}

impl Cluster {
    fn new(nodes: usize) -> Self {
        shell(
            "mkdir -p /run/netns; mount -t tmpfs none /run/netns
             for bridge in admin rail0 rail1; do ip link add $bridge up type bridge; done
             ip address add 10.9.0.100/24 dev admin",
        );
        let mut farm = Farm::idle(FARMCTL);
        farm.set_address("10.9.0.100:0");
        farm.ctl("pki init --host 10.9.0.100").exits(0);
        farm.start_coordinator();
        for node in 1..=nodes {
            shell(&format!(
                "ip netns add n{node}; ip -n n{node} link set lo up
                 for net in admin:9 rail0:0 rail1:1; do
                     name=${{net%:*}}
                     ip link add $name-{node} up master $name type veth peer name $name netns n{node}
                     ip -n n{node} address add 10.${{net#*:}}.0.{node}/24 dev $name
                     ip -n n{node} link set $name up
                 done"
            ));
            (0..2).for_each(|rail| cap(node, rail, "200mbit"));
            farm.write("token", &farm.ctl("pki token").exits(0).stdout);
            let wrapper = format!("FARM_PKI=pki-{node} ip netns exec n{node}");
            add_node(
                &mut farm,
                &format!("@{node}"),
                &wrapper,
                "--join token --port rail0 --port rail1",
            );
        }
        Self { farm, nodes }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in 1..=self.nodes {
            shell(&format!("for name in admin rail0 rail1; do ip link delete $name-{node}; done"));
        }
        shell(
            "for bridge in admin rail0 rail1; do ip link delete $bridge; done; umount -l /run/netns",
        );
    }
}

#[test]
fn a_slow_a_cut_and_a_corrupting_port_are_named_and_no_other() {
    let Cluster { farm, .. } = &Cluster::new(6);
    cap(2, 0, "100mbit");
    filter(3, "input", "drop");
    filter(3, "output", "drop");
    filter(5, "output", "meta length gt 1000 @th,800,8 set 0x55");
    println!("{}", farm.ctl(PAIR).exits(1).stdout);
    assert_eq!(blamed(farm), ["2 rail0 port_slow", "3 rail1 port_dead", "5 rail1 port_corrupt"]);
    println!("{}", farm.ctl("health @2").stdout);
    let sign_off = farm.ctl("qualify --suite fabric/pair --format html").exits(1);
    assert!(sign_off.stdout.contains("<td>rail0<") && !sign_off.stdout.contains("<td>the node<"));

    cap(2, 0, "200mbit");
    shell("for node in 3 5; do ip netns exec n$node nft flush ruleset; done");
    farm.ctl("submit --rerun 1").exits(0);
    assert_eq!(blamed(farm), ["5 rail1 port_corrupt"]);
}

#[test]
fn a_firewall_is_an_error_of_the_set_up_until_its_port_is_opened() {
    let Cluster { farm, .. } = &Cluster::new(3);
    let closed = "tcp dport != 7430 tcp flags == syn drop";
    filter(1, "input", closed);
    farm.ctl(PAIR).exits(3).says("open the firewall");
    [2, 3].into_iter().for_each(|node| filter(node, "input", closed));
    let run = farm.ctl(&format!("{PAIR} --format json")).exits(3).json();
    assert_eq!((run["troubles"].as_array().unwrap().len(), blamed(farm).len()), (1, 0), "{run}");
    farm.ctl(&format!("{PAIR} --param tcp-port=7430")).exits(0);
    assert_eq!(shell("ip netns exec n1 ss --no-header --listening --tcp --udp"), "");
}

#[test]
fn an_agent_that_is_killed_frees_its_partner() {
    let mut cluster = Cluster::new(4);
    let run = cluster.farm.spawn(&format!("{PAIR} --deadline 40s --format json"));
    gpufarm_testkit::eventually("a transfer", || {
        shell("ip netns exec n4 ss --tcp").contains("10.0.0.4").then_some(())
    });
    cluster.farm.kill_agent("@4");
    let run = run.wait().exits(3).json();
    assert_eq!(
        (&run["counts"]["pass"], &run["counts"]["not_run"], blamed(&cluster.farm).len()),
        (&3.into(), &1.into(), 0)
    );
}

#[test]
fn sound_ports_pass_and_their_rate_is_shown_beside_iperf3s() {
    let Cluster { farm, .. } = &Cluster::new(2);
    for rate in ["200mbit", "1gbit"] {
        [1, 2].into_iter().for_each(|node| (0..2).for_each(|rail| cap(node, rail, rate)));
        farm.ctl(PAIR).exits(0);
        let report = shell(
            "ip netns exec n2 iperf3 --server --one-off >/dev/null &
             until ip netns exec n2 ss --listening --tcp --numeric | grep -q 5201; do sleep 0.1; done
             ip netns exec n1 iperf3 --client 10.0.0.2 --time 5 --json",
        );
        let report: Value = serde_json::from_str(&report).unwrap();
        compare(
            farm,
            "iperf3",
            report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e9,
        );
    }
}

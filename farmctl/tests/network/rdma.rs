//! Three nodes in one virtual machine, each with a Soft-RoCE adapter on one bridge.

use gpufarm_testkit::eventually;

use super::*;

/// An emulated CPU's speed varies too much to be compared.
const PROFILE: &str = "limits.peer_gap = 0.9\n[[cases]]\nmatch = ['fabric/loopback', 'fabric/pair']\n\
                       params = { size = '8MiB', samples = 9, silence = '10s' }";

/// This kernel's Soft-RoCE knows no namespaces, so rules send each adapter's packets out through
/// its own interface, although every address is local.
fn add_adapters() {
    shell(
        "ip link add rail up mtu 9000 type bridge
         sysctl -qw net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1
         ip rule add preference 100 lookup local; ip rule delete preference 0
         for n in 1 2 3; do
             ip link add switch$n up mtu 9000 master rail type veth peer name eth$n mtu 9000
             ip address add 10.0.0.$n/24 dev eth$n; ip link set eth$n up
             ip route add 10.0.0.0/24 dev eth$n table $n; ip route add throw 10.0.0.$n table $n
             ip rule add preference $n oif eth$n lookup $n
             rdma link add rxe$n type rxe netdev eth$n
         done",
    );
}

fn ib_write_bw() -> f64 {
    let report = shell(
        "flags='--gid-index 1 --size 1048576 --duration 6 --report_gbits --CPU-freq --tx-depth 8'
         ib_write_bw --ib-dev rxe2 $flags >/dev/null &
         until ss --listening --tcp --numeric | grep -q 18515; do sleep 0.2; done
         ib_write_bw --ib-dev rxe1 $flags --output bandwidth 127.0.0.1",
    );
    report.split_whitespace().last().unwrap().parse().unwrap()
}

#[test]
fn real_verbs_pass_name_a_cut_port_and_see_one_go_down() {
    add_adapters();
    let mut farm = Farm::start(FARMCTL, "");
    (1..=3).for_each(|node| {
        add_node(&mut farm, &format!("@{node}"), "", &format!("--port rxe{node}"))
    });
    farm.write("fabric.toml", PROFILE);
    let submit = || farm.ctl("submit --profile fabric.toml");
    println!("{}", submit().exits(0).says("6 pass").stdout);
    assert_eq!(nodes(&farm)[0]["ports"][0]["kind"], "roce");
    compare(&farm, "ib_write_bw", ib_write_bw());

    shell("ip link set switch2 nomaster");
    println!("{}", submit().exits(1).stdout);
    assert_eq!(blamed(&farm), ["2 rxe2:1 port_dead"]);

    shell("ip link set switch3 down");
    eventually("the port to be missed", || {
        blamed(&farm).contains(&"3 rxe3:1 port_down".into()).then_some(())
    });
    println!("{}", farm.ctl("health @3").says("it is d").stdout);
    shell("ip link set switch3 up");
    eventually("the port to be back", || (blamed(&farm).len() == 1).then_some(()));
}

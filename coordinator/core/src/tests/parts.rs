//! Ports and hosts, against the inventory, their history and their peers.

use std::time::Duration;

use super::sim::*;
use crate::Event;

const MINUTE: Duration = Duration::from_secs(60);

type Change = fn(&mut TelemetrySnapshot);

impl Sim {
    /// Connects a node with one GPU and eight ports, whose first sample has this change.
    pub fn add_server(&mut self, node: &str, change: impl FnOnce(&mut TelemetrySnapshot)) {
        self.connect(hello(node, 1));
        self.resample(node, |snapshot| {
            snapshot.host = Some(gpufarm_sim::host(node).into());
            snapshot.ports = (0..8).map(gpufarm_sim::port).collect();
            change(snapshot);
        });
    }

    pub fn resample(&mut self, node: &str, change: impl FnOnce(&mut TelemetrySnapshot)) {
        let mut snapshot = self.stored.nodes[&name(node)].record.snapshot.clone();
        change(&mut snapshot);
        self.step(Event::Sampled(name(node), snapshot));
    }

    /// The codes of what stands against the node's host and ports, and then its notices in brackets.
    pub fn parts(&self, node: &str) -> String {
        let health = self.health(node);
        let of_host = health.findings.iter().map(|it| it.code.to_string());
        let of_port = |it: &PortHealth| {
            Vec::from_iter(it.reasons.iter().map(|why| format!("{} {}", it.port.name, why.code)))
        };
        let notices = health.notices.iter().map(|it| format!("({})", it.code));
        Vec::from_iter(of_host.chain(health.ports.iter().flat_map(of_port)).chain(notices))
            .join(", ")
    }
}

/// The node `odd`, which has this change from the start, among so many sound peers.
fn among(peers: usize, change: impl FnOnce(&mut TelemetrySnapshot)) -> Sim {
    let mut sim = Sim::new(&[]);
    (0..peers).for_each(|peer| sim.add_server(&format!("n{peer}"), |_| {}));
    sim.add_server("odd", change);
    sim.wait(MINUTE);
    sim
}

fn host(snapshot: &mut TelemetrySnapshot) -> &mut Host {
    snapshot.host.as_mut().unwrap()
}

fn unplug(port: &mut Port) {
    (port.state, port.rate, port.has_received) = (LinkState::Down, None, false);
}

fn count(counter: Counter, total: u64) -> impl Fn(&mut TelemetrySnapshot) {
    move |snapshot| _ = snapshot.ports[2].counters.insert(counter, total)
}

fn narrow(link: &mut Option<PcieLink>) {
    link.as_mut().unwrap().now.width /= 2;
}

#[test]
fn a_node_is_held_against_its_peers_and_without_them_its_parts_against_each_other() {
    let changes: &[(Change, &str, &str)] = &[
        (|_| {}, "", ""),
        (|it| unplug(&mut it.ports[3]), "mlx5_3:1 fewer_parts", "mlx5_3:1 fewer_parts"),
        (|it| it.ports.truncate(7), "fewer_parts", ""),
        (
            |it| it.ports[5].rate = Some(LinkRate(100_000)),
            "mlx5_5:1 slow_part",
            "mlx5_5:1 slow_part",
        ),
        (|it| narrow(&mut it.ports[0].pcie), "mlx5_0:1 slow_part", "mlx5_0:1 slow_part"),
        (
            |it| it.ports[1].firmware = Some("28.9.1".into()),
            "mlx5_1:1 old_firmware",
            "mlx5_1:1 old_firmware",
        ),
        (
            |it| it.ports.iter_mut().for_each(|it| it.firmware = Some("28.43.1".into())),
            "(unlike_peers)",
            "",
        ),
        (|it| host(it).bios = Some("2.0.9".into()), "old_firmware", ""),
        (|it| host(it).kernel = Some("6.5.0".into()), "(unlike_peers)", ""),
        (|it| host(it).cores = Some(56), "fewer_parts", ""),
        (|it| host(it).dimms.truncate(31), "fewer_parts", ""),
        (|it| host(it).dimms[7].speed = Some(3200), "slow_part", ""),
        (|it| host(it).drives.truncate(3), "fewer_parts", ""),
        (|it| narrow(&mut host(it).drives[1].pcie), "slow_part", "slow_part"),
        (|it| host(it).drives[1].state = "dead".into(), "drive_failed", "drive_failed"),
        (|it| host(it).acs_bridges.push("0000:16:00.0".parse().unwrap()), "acs_on", "acs_on"),
        (|it| host(it).locked_bytes = Some(8 << 20), "(host_setting)", "(host_setting)"),
        (|it| host(it).has_gpudirect = Some(false), "(host_setting)", "(host_setting)"),
        (|it| it.product = Some("another".into()), "", ""),
    ];
    for (number, &(change, with_peers, alone)) in changes.iter().enumerate() {
        let fleet = among(4, change);
        assert_eq!(
            (&*fleet.parts("odd"), &*fleet.parts("n0")),
            (with_peers, ""),
            "change {number}"
        );
        assert_eq!(among(3, change).parts("odd"), alone, "change {number}, with too few peers");
    }
}

#[test]
fn ports_that_differ_alike_share_one_notice() {
    let slow = |port: &mut Port| port.rate = Some(LinkRate(200_000));
    let notices = among(0, |it| it.ports[4..].iter_mut().for_each(slow)).health("odd").notices;
    assert_eq!(Vec::from_iter(notices.iter().map(|it| it.ports.len())), [4]);
}

#[test]
fn the_reason_counts_the_peers() {
    let health = among(31, |it| it.ports.truncate(7)).health("odd");
    assert_eq!(health.state, Health::Degraded);
    assert_eq!(health.findings[0].message, "31 of 32 such nodes have 8 ports, and this one has 7");
}

#[test]
fn a_large_fleet_is_still_counted_after_the_clock_steps_back() {
    let mut sim = among(1000, |_| {});
    let before = sim.stored.knowledge.census.clone();
    sim.now = Timestamp(sim.now.0 - 30_000);
    sim.resample("odd", |it| host(it).bios = Some("9.0".into()));
    sim.step(Event::Tick);
    assert!(sim.stored.knowledge.census != before);
}

#[test]
fn a_rolling_upgrade_degrades_no_node_until_four_fifths_have_had_it() {
    let mut sim = among(9, |_| {});
    for upgraded in 0..8 {
        assert!(["", "(unlike_peers)"].contains(&&*sim.parts("odd")), "after {upgraded}");
        sim.resample(&format!("n{upgraded}"), |it| host(it).bios = Some("2.10.0".into()));
        sim.wait(MINUTE);
    }
    assert_eq!(sim.parts("odd"), "old_firmware");
}

#[test]
fn a_spare_port_raises_no_alarm_but_one_that_was_up_is_missed_until_the_node_is_cleared() {
    let mut sim = Sim::new(&[]);
    sim.add_server("a", |it| unplug(it.ports.push_mut(gpufarm_sim::port(8))));
    assert_eq!((&*sim.parts("a"), sim.health("a").ports[8].is_used), ("", false));
    sim.resample("a", |it| unplug(&mut it.ports[1]));
    sim.restart();
    assert_eq!(sim.parts("a"), "mlx5_1:1 port_down");
    assert_eq!(sim.health("a").state, Health::Unhealthy);
    assert_eq!(sim.states("a"), ["unknown untested"], "no GPU is blamed");
    assert_eq!(sim.history(":a"), ["a arrived", "a alarmed"]);
    sim.decide(AdminAction::Clear, "a");
    assert_eq!(sim.parts("a"), "");
}

#[test]
fn an_adapter_that_is_gone_is_named_although_the_others_names_have_shifted() {
    let mut sim = among(0, |_| {});
    sim.resample("odd", |it| {
        let names = Vec::from_iter(it.ports.iter().map(|port| port.name.clone()));
        it.ports.remove(2);
        it.ports.iter_mut().zip(names).for_each(|(port, name)| port.name = name);
    });
    let health = sim.health("odd");
    let reasons =
        Vec::from_iter(health.ports.iter().flat_map(|it| &it.reasons).map(|it| &it.message));
    assert_eq!(reasons, ["port mlx5_2:1: its adapter at 0001:02:00.0 is gone; it was up before"]);
}

#[test]
fn the_inventory_outranks_history_and_peers() {
    let ports = |ports| ExpectedNode { gpus: 1, ports: Some(ports), ..ExpectedNode::default() };
    let mut sim = among(4, |it| unplug(&mut it.ports[3]));
    sim.declare("odd", ports(8));
    assert_eq!(sim.parts("odd"), "mlx5_3:1 port_down");
    let qualified = sim.qualify(suite("sort/a").selection, None);
    assert_eq!(qualified.nodes.last().unwrap().verdict, Verdict::Fail);
    sim.declare("odd", ports(7));
    assert_eq!(sim.parts("odd"), "");
    sim.declare("n0", ports(9));
    assert_eq!(sim.parts("n0"), "part_missing");
}

#[test]
fn a_management_port_neither_adds_to_the_declared_count_nor_hides_a_dead_port() {
    let mut sim =
        among(0, |it| it.ports.push(Port { kind: Some(PortKind::Roce), ..gpufarm_sim::port(8) }));
    sim.declare("odd", ExpectedNode { gpus: 1, ports: Some(8), ..ExpectedNode::default() });
    assert_eq!(sim.parts("odd"), "");
    sim.resample("odd", |it| unplug(&mut it.ports[3]));
    assert_eq!(sim.parts("odd"), "mlx5_3:1 port_down");
}

#[test]
fn clearing_forgives_the_uncorrected_errors_so_far_and_no_later_one() {
    let count = |sim: &mut Sim, total| {
        sim.resample("odd", |it| {
            host(it).memory_errors.insert("A01".into(), [(Counter::Uncorrected, total)].into());
        });
        sim.parts("odd")
    };
    let mut sim = among(0, |_| {});
    assert_eq!(count(&mut sim, 1), "host_memory_error");
    sim.decide(AdminAction::Clear, "odd");
    assert_eq!([count(&mut sim, 1), count(&mut sim, 2)], ["", "host_memory_error"]);
}

#[test]
fn a_server_that_is_not_the_one_on_the_packing_list_does_not_pass() {
    for (declared, found) in [("c-1", ""), ("C-2", "inventory_mismatch")] {
        let mut sim = among(0, |it| host(it).serial = Some("C-1".into()));
        let labels = [(CHASSIS_SERIAL.into(), declared.into())].into();
        sim.declare("odd", ExpectedNode { gpus: 1, labels, ..ExpectedNode::default() });
        assert_eq!(sim.parts("odd"), found);
    }
}

#[test]
fn a_part_that_the_host_has_had_is_missed_by_its_place_but_not_in_another_server() {
    let mut sim = among(0, |_| {});
    sim.resample("odd", |it| _ = host(it).dimms.remove(5));
    let message = "the node had 32 DIMMs, and now has 31: there is none at A05";
    assert_eq!(sim.health("odd").findings[0].message, message);
    sim.resample("odd", |it| host(it).serial = Some("another".into()));
    assert_eq!(sim.parts("odd"), "");
}

#[test]
fn counters_are_judged_by_their_rise_and_a_full_one_is_not_checked() {
    let mut sim = among(0, count(Counter::SymbolError, 5000));
    assert_eq!(sim.parts("odd"), "(past_errors)");
    sim.resample("odd", count(Counter::SymbolError, 3));
    sim.resample("odd", count(Counter::AckTimeout, 1 << 20));
    assert_eq!(sim.parts("odd"), "");
    sim.resample("odd", count(Counter::SymbolError, 0xffff));
    assert_eq!(sim.parts("odd"), "mlx5_2:1 port_errors, (not_checked)");
    sim.wait(DAY);
    assert_eq!(sim.parts("odd"), "(not_checked)");
}

#[test]
fn a_link_flaps_at_its_third_loss_in_a_day_or_its_first_in_a_test() {
    let mut sim = among(1, |_| {});
    for losses in 1..=3 {
        assert_eq!(sim.parts("odd"), "");
        sim.wait(60 * MINUTE);
        sim.resample("odd", count(Counter::LinkDowned, losses));
    }
    assert_eq!(sim.parts("odd"), "mlx5_2:1 port_flapping, (past_errors)");

    sim.submit(named("n0", suite("sort/a")));
    let (node, shard) = sim.take("n0-0");
    let mut records = records(&shard, all_pass);
    let Record::Result(_, attempt) = &mut records[1] else { panic!() };
    attempt.port_errors.insert("mlx5_6:1".parse().unwrap(), [(Counter::LinkDowned, 1)].into());
    sim.deliver(&node, records);
    assert_eq!(sim.parts("n0"), "mlx5_6:1 port_flapping");
}

#[test]
fn an_uncorrected_error_marks_the_part_that_it_names_and_outlasts_a_reboot() {
    let gpu_slot: PciAddress = "0000:18:00.0".parse().unwrap();
    let slots = [gpu_slot, gpufarm_sim::port(4).pci.unwrap(), "0000:00:01.0".parse().unwrap()];
    for (slot, parts, gpu_state) in [
        (slots[0], "", "unhealthy pcie_error"),
        (slots[1], "mlx5_4:1 pcie_error", "unknown untested"),
        (slots[2], "pcie_error", "unknown untested"),
    ] {
        let mut sim = among(0, |it| it.boards[0].pci = gpu_slot);
        let device = Device { pci: Some(gpu_slot), ..gpu("odd-0") };
        sim.step(Event::Enumerated(name("odd"), inventory(vec![device])));
        sim.resample("odd", |it| {
            _ = host(it).pcie_errors.insert(slot, [(Counter::Uncorrected, 1)].into())
        });
        sim.resample("odd", |it| (host(it).boot, host(it).pcie_errors) = Default::default());
        sim.wait(2 * DAY);
        assert_eq!((&*sim.parts("odd"), &*sim.states("odd")[0]), (parts, gpu_state));
    }
}

#[test]
fn ports_that_a_container_hides_fail_nothing() {
    let hide: Change = |it| {
        it.ports.clear();
        host(it).hidden.insert(Aspect::Ports, Hidden::NotOffered);
    };
    let mut sim = among(4, hide);
    assert_eq!(sim.parts("odd"), "(not_checked)");
    sim.resample("n0", hide);
    assert_eq!(sim.parts("n0"), "ports_unseen, (not_checked)");
    assert_eq!(sim.health("n0").state, Health::Unknown);
}

#[test]
fn wrong_data_from_the_hosts_memory_marks_the_host_for_good_and_no_gpu() {
    let mut sim = Sim::new(&[]);
    let mut catalogue = catalogue();
    let case = CaseSpec::new("host/bandwidth".parse().unwrap(), Scope::Node, Family::Hardware);
    catalogue.cases.push(case);
    sim.connect(Hello { catalogue: Some(catalogue), ..hello("a", 2) });
    sim.run(profile("quick"), all_pass);
    let run = sim.run(with_triage(suite("host")), |_, _| Outcome::Fail);
    assert_eq!((run.verdict, run.diagnoses.len()), (Some(Verdict::Fail), 0));
    sim.run(suite("host"), all_pass);
    assert_eq!(
        (&*sim.parts("a"), sim.states("a")),
        ("host_memory_error", vec!["healthy".into(); 2])
    );
}

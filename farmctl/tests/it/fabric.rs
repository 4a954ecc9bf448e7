//! The fabric suite: pairs over TCP on loopback, and collectives on the stand-in for RCCL.
//! `make test-fabric` and `make test-rdma` have real faults, and real verbs.

use gpufarm_testkit::{AmdSystem, Server, StandInFault, System, fetch};

use super::*;

/// Speeds on a busy machine's loopback are not to be compared.
const SMALL: &str = "limits.peer_gap = 0.9999\nlimits.peer_group = 1000\n\
                     [[cases]]\nmatch = 'fabric'\nparams = { size = '64KiB', samples = 1 }";

fn give_loopback(system: &System) {
    system.write("sys/class/net/lo/carrier", "1");
}

/// The nodes `@1`, `@2` and so on, with two stand-in GPUs each and these faults.
fn cluster(faults: &[&[StandInFault]], equip: fn(&System), flags: &str) -> Farm {
    let mut farm = farm_with("--http 127.0.0.1:0", 0, 0);
    farm.write("small.toml", SMALL);
    for (number, faults) in (1..).zip(faults) {
        let name = format!("@{number}");
        equip(&AmdSystem::new(&farm, &name, 2));
        farm.add(&name, Runtimes::faulty_hip_stand_in(2, faults.iter().copied()), flags);
    }
    farm
}

/// For each node, the codes of its own reasons and its ports'.
fn blamed(farm: &Farm) -> Vec<String> {
    let codes = |node: &Value| {
        let own = items(&node["reasons"]).iter().filter(|reason| reason["device"].is_null());
        Vec::from_iter(distinct(own, &["code"])).join(" ")
    };
    items(&farm.json("health")["nodes"]).iter().map(codes).collect()
}

#[test]
fn a_sound_cluster_passes_the_whole_suite_and_qualifies() {
    let mut farm = cluster(&[&[], &[], &[]], give_loopback, "--port lo");
    farm.write(
        "topology.conf",
        "SwitchName=l1 Nodes=@[1-2],login\nSwitchName=l2 Nodes=@3\nSwitchName=s Switches=l[1-2]",
    );
    farm.ctl("inventory topology topology.conf").exits(0).says("no such node: login");

    let run = submit(&farm, "--profile small.toml", 0);
    assert_eq!((&*counts(&run), &run["fabric_node_count"]), ("pass 18, unsupported 6", &3.into()));
    let all = results(&farm, &run);
    let across = all.iter().filter(|it| it["case"] == "fabric/collective/inter-node");
    assert_eq!(distinct(across.map(|it| &it["metrics"]), &["ranks"]), ["6.0".to_owned()].into());
    farm.ctl("qualify --profile small.toml").exits(0).says("checked on every node");
    assert!(farm.json("health @3")["nodes"][0]["ports"][0]["tested_gbps"].as_f64() > Some(0.0));

    let site = farm.coordinator().await_log("the dashboard is at ");
    let page = fetch(&format!("{site}/fabric"), &[]).body;
    assert!(page.contains("l2") && page.contains("3 ports, 3 of them tested"), "{page}");
}

#[test]
fn a_node_with_no_partner_or_no_port_passes_and_the_report_says_what_was_not_checked() {
    let farm = cluster(&[&[], &[]], |_| {}, "");
    let says = "fabric between nodes was not checked";
    farm.ctl("submit --profile small.toml").exits(0).says(says);
    farm.ctl("qualify --profile small.toml").exits(0).says(says);

    let farm = cluster(&[&[], &[]], give_loopback, "--port lo");
    farm.ctl("submit --profile small.toml --nodes @1").exits(0).says(says);
    farm.ctl("submit --profile small.toml --max-parallel 1").exits(0).says(says);
}

#[test]
fn a_node_that_spoils_a_collective_is_found_by_bisection_and_no_other() {
    let farm =
        cluster(&[&[], &[], &[StandInFault::CollectivesCorrupt], &[]], give_loopback, "--port lo");
    let run = submit(&farm, "--profile small.toml --suite fabric/collective/inter-node", 1);
    assert_eq!(counts(&run), "pass 6, fail 2");
    assert_eq!(blamed(&farm), ["", "", "bad_link", ""]);
}

#[test]
fn a_collective_that_hangs_within_a_node_marks_the_node_and_no_gpu() {
    let farm = cluster(&[&[StandInFault::CollectivesHang]], |_| {}, "");
    farm.ctl("submit --profile small.toml --case-timeout 2s").exits(1).says("did not finish");
    assert_eq!(
        (blamed(&farm), states(&farm)),
        (vec!["collective_failed".into()], vec!["unknown untested".into(); 2])
    );
}

#[test]
fn sockets_on_a_node_with_rdma_are_a_finding_and_staging_is_reported() {
    let farm = cluster(
        &[&[], &[StandInFault::CollectivesUseSockets], &[]],
        |system| _ = Server::new(system, 1),
        "",
    );
    // Its partners wait for it in vain.
    submit(
        &farm,
        "--profile small.toml --suite fabric/collective/inter-node --case-timeout 10s",
        1,
    );
    assert_eq!(blamed(&farm), ["", "socket_fallback", ""]);
    farm.ctl("health @1").says("without GPUDirect");
}

#[test]
fn rdma_ports_that_cannot_be_opened_are_one_error_of_the_set_up() {
    let farm = cluster(&[&[], &[]], |system| _ = Server::new(system, 2), "");
    let run = submit(&farm, "--profile small.toml --suite fabric/pair", 3);
    assert_eq!((&*counts(&run), items(&run["troubles"]).len()), ("error 4", 1));
    assert_eq!(blamed(&farm), ["", ""]);
}

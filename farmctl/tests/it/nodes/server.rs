//! Ports and hosts, from their files to an operator's screen.

use gpufarm_testkit::{NvidiaNode, NvidiaSystem, Server, eventually};

use super::*;

fn own_node() -> (Farm, NvidiaSystem) {
    let farm = Farm::idle(FARMCTL);
    let system = NvidiaSystem::new(&farm, ".", NvidiaNode::HgxH100);
    (farm, system)
}

#[test]
fn each_bad_file_of_an_adapter_has_its_verdict() {
    for (file, text, expected) in [
        ("fw_ver", "28.41.1000", "0"),
        ("fw_ver", "28.39.1002", "1 old_firmware"),
        ("ports/1/state", "1: DOWN", "1 fewer_parts"),
        ("ports/1/state", "2: INIT", "1 fewer_parts"),
        ("ports/1/rate", "100 Gb/sec (1X NDR)", "1 slow_part"),
        ("ports/1/rate", "2.5 Gb/sec (1X SDR)", "1 slow_part"),
        ("ports/1/counters/symbol_error", "900", "0 (past_errors)"),
        ("ports/1/counters/link_downed", "255", "0 (not_checked)"),
        ("ports/1/counters/symbol_error", "N/A (no PMA)", "0"),
        ("device/current_link_width", "8", "1 slow_part"),
        ("device/../current_link_speed", "8.0 GT/s PCIe", "1 slow_part"),
        ("device/aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1", "1 pcie_error"),
    ] {
        let (farm, system) = own_node();
        Server::new(&system, 8).set(3, file, text);
        assert_eq!(verdict(&farm, "--strict"), expected, "{file}: {text}");
    }
}

#[test]
fn each_bad_file_of_the_host_has_its_verdict() {
    for (file, text, expected) in [
        ("sys/devices/system/edac/mc/mc0/dimm0/dimm_ue_count", "1", "1 host_memory_error"),
        ("sys/devices/system/edac/mc/mc0/ue_count", "1", "1 host_memory_error"),
        ("sys/devices/system/edac/mc/mc0/dimm0/dimm_ce_count", "4", "0 (past_errors)"),
        ("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal: 64819200 kB", "1 fewer_parts"),
        ("proc/meminfo", "MemTotal: 263856128 kB\nHardwareCorrupted: 8 kB", "1 host_errors"),
        ("sys/class/nvme/nvme0/state", "dead", "1 drive_failed"),
        ("proc/self/limits", "Max locked memory  8388608  8388608  bytes", "0 (host_setting)"),
        ("proc/cpuinfo", "flags : fpu hypervisor", "0 (not_checked)"),
    ] {
        let (farm, system) = own_node();
        Server::new(&system, 8);
        system.write(file, text);
        assert_eq!(verdict(&farm, "--strict"), expected, "{file}: {text}");
    }
}

#[test]
fn the_count_and_the_names_say_which_ports_should_be_up() {
    let (farm, system) = own_node();
    let server = Server::new(&system, 9);
    server.set_cable(8, false);
    server.set(8, "ports/1/counters/port_rcv_data", "0");
    check(&farm, "--strict --ports 8").exits(0).says("8 GPUs, 8 ports");
    check(&farm, "--ports 9").exits(1).says("port mlx5_8:1: it is down");
    assert_eq!(verdict(&farm, "--port mlx5_0 --port mlx5_8:1"), "1 port_down");
    check(&farm, "--port mlx5_77").exits(3).says("the node has no such port");
    farm.write("config.toml", "[agent]\nports = 2\nport_names = ['mlx5_1', 'mlx5_2']");
    check(&farm, "--strict --config config.toml").exits(0).says("2 ports");
}

#[test]
fn an_adapter_that_hangs_is_named_and_hides_no_other_part() {
    let (farm, system) = own_node();
    Server::new(&system, 4).block(2, "fw_ver");
    check(&farm, "--ports 4")
        .exits(1)
        .says("port mlx5_2:1: its adapter does not answer")
        .says("8 GPUs, 3 ports");
}

#[test]
fn the_kernels_log_blames_the_port_or_the_host() {
    let (farm, system) = own_node();
    Server::new(&system, 8);
    let slot = Server::adapter_slot(1);
    system.log(&format!(
        "mlx5_core {slot}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible"
    ));
    system.log("EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0 (channel:0)");
    assert_eq!(verdict(&farm, ""), "1 host_memory_error pcie_error");
    check(&farm, "").says("[pcie_error] port mlx5_1:1: ");
}

#[test]
fn a_port_that_goes_down_under_an_agent_shows_wherever_devices_do() {
    let mut farm = farm(0, 0);
    let system = System::new(&farm, "@1");
    let server = Server::new(&system, 2);
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    submit(&farm, "--suite host --param size=4MiB", 0);
    farm.ctl("qualify --suite host --param size=4MiB").exits(0);
    farm.ctl("inventory export").says("node,gpus,ports,").says(&farm.named("@1,1,2,"));

    server.set_cable(1, false);
    let ports = || farm.ctl("health @1 --format json").json()["nodes"][0]["ports"].clone();
    eventually("the port to be missed", || (ports()[1]["state"] == "unhealthy").then_some(()));
    assert_eq!(
        distinct(items(&ports()), &["name", "state"]),
        ["mlx5_0:1 healthy", "mlx5_1:1 unhealthy"].map(String::from).into()
    );
    assert_eq!(ports()[1]["reasons"][0]["code"], "port_down");
    assert_eq!(states(&farm), ["unknown untested"]);
    farm.ctl("health @1").says("check its cable").says("4 DIMMs, 2 NUMA nodes");
    farm.ctl("qualify --suite host --param size=4MiB").exits(1).says("port mlx5_1:1: it is down");
    farm.ctl("history @1")
        .exits(0)
        .says("serial S1234567, BIOS 2.1.3")
        .says("port mlx5_1:1: it is down");

    let device = devices(&farm, "@1").remove(0);
    for subject in [farm.named("@1"), device] {
        farm.ctl(&format!("evidence {subject} --output rma.tar.gz")).exits(0);
        let mut tar = std::process::Command::new("tar");
        tar.args(["-xzOf", "rma.tar.gz", &format!("evidence-{subject}/summary.txt")]);
        let summary = gpufarm_testkit::Process::spawn(tar.current_dir(farm.folder())).wait();
        summary.says("S1234567").says("6.8.0-51-generic").says("Ubuntu 24.04.1 LTS");
    }
}

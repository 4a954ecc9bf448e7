//! Faults of a host, a network port or the fabric, on one of five like nodes.

use gpufarm_testkit::{AmdSystem, Farm, Runtimes, Server, StandInFault};
use serde_json::Value;

use super::{FARMCTL, Wanted, is_blamed, items, list, text};

const NODES: [&str; 5] = ["@1", "@2", "@3", "@4", "@5"];
const VICTIM: usize = 1;
const ADAPTERS: usize = 4;
const BAD_ADAPTER: usize = 2;
/// The stand-in's speed is the CPU's, which is not to be compared.
const COLLECTIVES: &str = "limits.peer_gap = 0.9999\nlimits.peer_group = 1000\n[[cases]]\n\
                           match = 'fabric/collective'\nparams = { size = '64KiB', samples = 1 }";

#[derive(Clone, Copy)]
enum Fault {
    None,
    /// A file of the host, and its text.
    Host(&'static str, &'static str),
    /// A file of one adapter, and its text.
    Adapter(&'static str, &'static str),
    CablePulled,
    Collectives(StandInFault),
}

/// Each with the finding that its node must get, and the part that must be named.
fn faults() -> [(&'static str, Fault, [&'static str; 2]); 12] {
    use Fault::{Adapter, CablePulled, Collectives, Host};
    let on_port = |code| [code, "mlx5_2:1"];
    let on_node = |code| [code, "the node"];
    let dimm = "sys/devices/system/edac/mc/mc0/dimm0/dimm_ue_count";
    let numa = Host("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal: 64819200 kB");
    let aer = Adapter("device/aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1");
    [
        ("none", Fault::None, ["-", "-"]),
        ("uncorrected DIMM error", Host(dimm, "1"), on_node("host_memory_error")),
        ("NUMA node with half its memory", numa, on_node("fewer_parts")),
        ("dead drive", Host("sys/class/nvme/nvme0/state", "dead"), on_node("drive_failed")),
        ("port down", CablePulled, on_port("fewer_parts")),
        (
            "port at a quarter of its rate",
            Adapter("ports/1/rate", "100 Gb/sec (1X NDR)"),
            on_port("slow_part"),
        ),
        (
            "port on half its PCIe lanes",
            Adapter("device/current_link_width", "8"),
            on_port("slow_part"),
        ),
        ("port with old firmware", Adapter("fw_ver", "28.39.1002"), on_port("old_firmware")),
        ("port with a fatal PCIe error", aer, on_port("pcie_error")),
        (
            "collective with wrong data",
            Collectives(StandInFault::CollectivesCorrupt),
            on_node("bad_link"),
        ),
        (
            "collective that hangs",
            Collectives(StandInFault::CollectivesHang),
            on_node("collective_failed"),
        ),
        (
            "collective over sockets",
            Collectives(StandInFault::CollectivesUseSockets),
            on_node("socket_fallback"),
        ),
    ]
}

fn add_node(farm: &mut Farm, name: &str, fault: Fault) {
    let system = AmdSystem::new(farm, name, 2);
    let (server, mut of_library) = (Server::new(&system, ADAPTERS), None);
    match fault {
        Fault::None => {}
        Fault::Host(file, text) => system.write(file, text),
        Fault::Adapter(file, text) => server.set(BAD_ADAPTER, file, text),
        Fault::CablePulled => server.set_cable(BAD_ADAPTER, false),
        Fault::Collectives(fault) => of_library = Some(fault),
    }
    farm.add(name, Runtimes::faulty_hip_stand_in(2, of_library), "");
}

/// The node's parts that are blamed, or else the node itself if it is.
fn blamed_parts(node: &Value) -> String {
    let ports = items(&node["ports"]).filter(|it| is_blamed(it)).map(|it| text(&it["name"]));
    let devices = items(&node["devices"]).filter(|it| is_blamed(it)).map(|it| text(&it["id"]));
    let parts = ports.chain(devices);
    if is_blamed(node) && parts.clone().next().is_none() { "the node".into() } else { list(parts) }
}

/// The cells of a row, and whether the blame was as expected and fell on nothing else.
fn trial(fault: Fault, expected: [&str; 2]) -> ([String; 4], bool) {
    let mut farm = Farm::start(FARMCTL, "");
    farm.write("collectives.toml", COLLECTIVES);
    for (index, name) in NODES.into_iter().enumerate() {
        add_node(&mut farm, name, if index == VICTIM { fault } else { Fault::None });
    }
    farm.ctl("submit --profile collectives.toml --case-timeout 5s");

    let health = farm.json("health");
    let mut nodes = Vec::from_iter(items(&health["nodes"]));
    let victim = nodes.remove(VICTIM);
    let reasons = items(&victim["reasons"]).filter(|reason| is_blamed(reason));
    let (codes, parts) = (list(reasons.map(|reason| text(&reason["code"]))), blamed_parts(victim));
    let others = nodes.into_iter().filter(|node| is_blamed(node)).count();
    let is_exact = [&codes, &parts] == expected && others == 0;
    if !is_exact {
        eprintln!("{}{}", farm.ctl("status 1").stdout, farm.ctl("health").stdout);
    }
    let state = if is_blamed(victim) { text(&victim["state"]) } else { "-" };
    ([state.into(), codes, parts, others.to_string()], is_exact)
}

/// Prints the table, and says of each row whether its blame was exact.
pub fn tabulate(wanted: &Wanted) -> Vec<bool> {
    let faults = Vec::from_iter(faults().into_iter().filter(|(name, ..)| wanted.has(name)));
    if !faults.is_empty() {
        println!("\n| Fault | The node | Finding | Blamed | Other nodes blamed |");
        println!("{}|", "| --- ".repeat(5));
    }
    let row = |(name, fault, expected)| {
        let (cells, is_exact) = trial(fault, expected);
        println!("| {name} | {} |", cells.join(" | "));
        is_exact
    };
    faults.into_iter().map(row).collect()
}

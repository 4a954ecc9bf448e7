//! Faults of one device, each under one run of `quick`.

use std::time::Duration;

use gpufarm_testkit::{Cell, Farm, Fault, Runtimes};

use super::{FARMCTL, Wanted, is_blamed, items, list, text};

const NODES: [&str; 3] = ["@1", "@2", "@3"];
/// The second device of the second node.
const VICTIM: (&str, usize) = (NODES[1], 1);
/// The nodes share this machine's cores, so they take turns, and their speeds stay comparable.
const SUBMIT: &str = "submit --profile quick --max-parallel 1 --format json";

/// Each with the run's verdict, and the state and the finding that its device must get.
fn faults() -> [(&'static str, Option<Fault>, [&'static str; 3]); 10] {
    let wrong = ["fail", "unhealthy", "wrong_answer"];
    let cell = |offset| Cell { allocation: 0, offset };
    let bad_unit = Fault::Patch {
        find: "#define fma_f32 fma".into(),
        replace: "#define fma_f32(a, b, c) (fma(a, b, c) + (get_group_id(0) == 1 ? 0.001f : 0.0f))"
            .into(),
    };
    [
        ("none", None, ["pass", "healthy", "-"]),
        ("wrong bit", Some(Fault::WrongBit), wrong),
        ("stuck bit", Some(Fault::StuckBit { cell: cell(0x12_3454), bit: 9, value: true }), wrong),
        ("aliased address", Some(Fault::Alias(cell(0x40), cell(0x20_0040))), wrong),
        ("bad compute unit", Some(bad_unit), wrong),
        ("dropped launch", Some(Fault::IdleLaunch), wrong),
        ("hang", Some(Fault::Hang), ["fail", "unhealthy", "hang"]),
        ("crash", Some(Fault::Crash), ["fail", "unhealthy", "crash"]),
        (
            "slow device",
            Some(Fault::Slow(Duration::from_millis(100))),
            ["pass", "degraded", "slow"],
        ),
        ("vanished device", Some(Fault::Hidden), ["incomplete", "unhealthy", "device_missing"]),
    ]
}

fn farm() -> Farm {
    let mut farm = Farm::start(FARMCTL, "");
    NODES.iter().for_each(|node| farm.add(node, Runtimes::pocl(2), "--include-cpu"));
    farm
}

/// The cells of a row, and whether the blame was as expected and fell on nothing else.
fn trial(fault: Option<Fault>, expected: [&str; 3]) -> ([String; 6], bool) {
    let (mut farm, (node, index)) = (farm(), VICTIM);
    let victim = &farm.json(&format!("nodes --nodes {node}"))["nodes"][0]["devices"][index]["id"];
    let timeout = if fault == Some(Fault::Hang) { "--case-timeout 15s" } else { "" };
    fault.iter().for_each(|fault| farm.faults(node).plant(index, fault.clone()));
    let run = farm.ctl(&format!("{SUBMIT} {timeout}")).json();
    fault.iter().for_each(|_| farm.faults(node).assert_struck(index));
    if fault == Some(Fault::Hidden) {
        farm.await_agent_log(node, "devices have changed");
    }

    let (failures, health) =
        (farm.json("results 1 --outcome fail,timeout,crash"), farm.json("health"));
    let failures = items(&failures).filter(|result| result["purpose"] == "planned");
    let diagnoses = items(&run["diagnoses"]).filter(|found| found["device"] == *victim);
    let slow = diagnoses.clone().filter(|found| found["triage"] == "slow");
    let caught = failures.filter(|result| result["device"] == *victim).chain(slow);
    let suites = caught.map(|found| text(&found["case"]).split('/').next().unwrap());

    let devices = items(&health["nodes"]).flat_map(|node| items(&node["devices"]));
    let (own, others): (Vec<_>, Vec<_>) = devices.partition(|device| device["id"] == *victim);
    let codes = items(&own[0]["reasons"]).map(|reason| text(&reason["code"]));
    let tally = ["healthy", "unknown", "degraded", "unhealthy"].map(|state| {
        let count = others.iter().filter(|device| device["state"] == state).count();
        (count > 0).then(|| format!("{count} {state}"))
    });
    let reasons = items(&health["nodes"]).flat_map(|node| items(&node["reasons"]));
    let is_node_blamed = reasons.filter(|reason| reason["device"].is_null()).any(is_blamed);
    let (verdict, state, codes) = (text(&run["verdict"]), text(&own[0]["state"]), list(codes));
    let is_exact = [verdict, state, &codes] == expected
        && !is_node_blamed
        && !others.into_iter().any(is_blamed);
    if !is_exact {
        eprintln!("{}{}", farm.ctl("status 1").stdout, farm.ctl("health").stdout);
    }
    let cells = [
        list(suites),
        verdict.into(),
        list(diagnoses.map(|found| text(&found["triage"]))),
        state.into(),
        codes,
        Vec::from_iter(tally.into_iter().flatten()).join(", "),
    ];
    (cells, is_exact)
}

/// Prints the table, and says of each row whether its blame was exact.
pub fn tabulate(wanted: &Wanted) -> Vec<bool> {
    let faults = Vec::from_iter(faults().into_iter().filter(|(name, ..)| wanted.has(name)));
    if faults.is_empty() {
        return Vec::new();
    }
    // PoCL finishes compiling a kernel in its first launch, which would pass for slowness.
    eprintln!("Compiling the kernels.");
    farm().ctl(&format!("{SUBMIT} --nodes {}", VICTIM.0)).exits(0);

    println!("| Fault | Caught by | Verdict | Class | The device | Finding | The other five |");
    println!("{}|", "| --- ".repeat(7));
    let row = |(name, fault, expected)| {
        let (cells, is_exact) = trial(fault, expected);
        println!("| {name} | {} |", cells.join(" | "));
        is_exact
    };
    faults.into_iter().map(row).collect()
}

//! A link that breaks in mid-shard. The agent finishes its work, and delivers it later.

use gpufarm_testkit::{Fault, Relay, eventually};

use super::*;

/// Breaks the link while a case is held, and returns once the coordinator has noticed and the
/// shard has ended.
fn run_through(break_link: fn(&Relay)) -> (Farm, Relay, String) {
    let mut farm = farm(0, 0);
    let relay = Relay::to(farm.address());
    farm.add("@1", Runtimes::pocl(1), &format!("--include-cpu --coordinator {}", relay.address()));
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(&farm, RNG);
    farm.await_fault("@1", 0);
    break_link(&relay);
    farm.faults("@1").clear(0);
    eventually("the coordinator to notice", || (connected(&farm) == [false]).then_some(()));
    eventually("the shard to end", || farm.agent("@1").children().is_empty().then_some(()));
    (farm, relay, run)
}

fn assert_delivered_once_mended(farm: &Farm, relay: &Relay, run: &str) {
    relay.mend();
    let results = assert_counted_once(farm, &farm.json(&format!("watch {run}")));
    assert_eq!(
        (results.len(), distinct(&results, &["outcome", "purpose"])),
        (3, ["pass planned".into()].into())
    );
    assert_eq!(farm.json("health @1")["nodes"][0]["state"], "unknown");
}

#[test]
fn a_cut_link_loses_nothing() {
    let (farm, relay, run) = run_through(Relay::cut);
    assert_delivered_once_mended(&farm, &relay, &run);
}

#[test]
fn a_half_open_link_is_noticed_by_both_ends_and_loses_nothing() {
    let (farm, relay, run) = run_through(Relay::go_silent);
    assert_delivered_once_mended(&farm, &relay, &run);
}

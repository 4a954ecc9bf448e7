//! kill -9 of the coordinator, an agent or a worker at random moments of a long run.
//! `SOAK_KILLS` and `SOAK_SEED` change how many, and which.

use std::time::Duration;

use super::*;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn random_kills_lose_nothing_double_nothing_and_blame_nobody() {
    let mut random = fastrand::Rng::with_seed(setting("SOAK_SEED", 1));
    let mut farm = farm(2, 2);
    submit(&farm, RNG, 0);
    let run = detach(&farm, &format!("{RNG} --duration 10h"));
    let stored = |farm: &Farm| items(&farm.json(&format!("results {run}"))).to_vec();
    let (mut seen, mut passes) = (Vec::new(), Some(0));
    for kill in 0..setting("SOAK_KILLS", 15) {
        std::thread::sleep(Duration::from_millis(random.u64(..600)));
        let node = format!("@{}", random.u8(1..=2));
        match random.u8(..3) {
            0 => {
                farm.kill_coordinator();
                farm.start_coordinator();
            }
            1 => {
                farm.kill_agent(&node);
                farm.start_agent(&node);
            }
            _ => farm.agent(&node).children().into_iter().for_each(gpufarm_testkit::kill),
        }
        let before = passes;
        passes = farm.json(&format!("status {run}"))["counts"]["pass"].as_u64();
        assert!(passes >= before, "a pass that was counted is gone");
        if kill.is_power_of_two() {
            let before = std::mem::replace(&mut seen, stored(&farm));
            assert!(seen.starts_with(&before), "a result that was shown is gone, or has changed");
        }
        // A request through the engine makes sure that all that was read has been synced.
        farm.ctl("release @1").exits(0);
    }

    let ended = farm.json(&format!("cancel {run}"));
    let results = stored(&farm);
    assert!(results.starts_with(&seen));
    assert_eq!(assert_counted_once(&farm, &ended).len(), results.len());
    assert!(ended["counts"]["pass"].as_u64() > Some(0));
    assert!(states(&farm).iter().all(|state| state.starts_with("unknown")), "{:?}", states(&farm));
    println!("{}", counts(&ended));
}

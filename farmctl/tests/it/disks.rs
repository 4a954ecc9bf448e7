//! Disks that fill up, and files that a crash has torn.

use std::fs;
use std::path::{Path, PathBuf};

use gpufarm_testkit::{Disk, Fault, eventually};

use super::*;

/// Starts a run on `@1`, and returns once its first case is held.
fn held_run(farm: &Farm) -> String {
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(farm, RNG);
    farm.await_fault("@1", 0);
    run
}

fn spool(farm: &Farm) -> PathBuf {
    farm.folder().join(farm.named("@1/data/spool/records"))
}

/// Whether the spool's file names the case. The last one's record is the last result.
fn has_spooled(farm: &Farm, case: &str) -> bool {
    String::from_utf8_lossy(&fs::read(spool(farm)).unwrap()).contains(case)
}

fn finish_held_shard(farm: &Farm) {
    farm.faults("@1").clear(0);
    eventually("the worker to end", || farm.agent("@1").children().is_empty().then_some(()));
}

/// The purposes of the run's three passes.
#[track_caller]
fn assert_passes(farm: &Farm, run: &str) -> BTreeSet<String> {
    let run = farm.json(&format!("watch {run}"));
    assert_eq!(counts(&run), "pass 3");
    assert_eq!(states(farm), ["unknown untested"]);
    distinct(&assert_counted_once(farm, &run), &["purpose"])
}

#[test]
fn an_agent_with_a_full_disk_starts_and_delivers_and_catches_up_once_there_is_room() {
    let mut farm = farm(0, 0);
    let disk = Disk::under(&farm.folder().join(farm.named("@1/data")));
    disk.fill();
    farm.set_environment(disk.environment());
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    let first = detach(&farm, RNG);
    assert_passes(&farm, &first);
    farm.await_agent_log("@1", "cannot write the spool (No space left on device");

    // These results have nowhere to go, until there is room for them to outlast their agent.
    let second = held_run(&farm);
    farm.kill_coordinator();
    finish_held_shard(&farm);
    disk.make_room();
    farm.await_agent_log("@1", "the spool is on disk again");
    eventually("the last result", || has_spooled(&farm, "rng/uniform").then_some(()));
    farm.kill_agent("@1");
    farm.start_coordinator();
    farm.start_agent("@1");
    assert_eq!(assert_passes(&farm, &second), ["planned".into()].into());
    assert_passes(&farm, &first);
}

#[test]
fn a_coordinator_with_a_full_disk_stops_having_acknowledged_nothing_that_it_lacks() {
    let mut farm = Farm::idle(FARMCTL);
    let disk = Disk::under(&farm.folder().join("coordinator"));
    farm.set_environment(disk.environment());
    farm.start_coordinator();
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    let first = detach(&farm, RNG);
    let before = assert_counted_once(&farm, &farm.json(&format!("watch {first}")));

    let second = held_run(&farm);
    disk.fill();
    finish_held_shard(&farm);
    farm.await_coordinator().exits(4).says("check its disk for space");
    disk.make_room();
    farm.start_coordinator();
    assert_eq!(assert_passes(&farm, &second), ["planned".into()].into());
    assert_eq!(results(&farm, &farm.json(&format!("status {first}"))), before);
}

#[test]
fn a_torn_spool_gives_its_whole_records_and_the_rest_is_run_again() {
    let mut farm = farm(1, 1);
    let run = held_run(&farm);
    farm.kill_coordinator();
    finish_held_shard(&farm);
    eventually("the last result", || has_spooled(&farm, "rng/uniform").then_some(()));
    farm.kill_agent("@1");

    // A loss of power leaves zeros where the last blocks were to go.
    let mut bytes = fs::read(spool(&farm)).unwrap();
    let tear = bytes.windows(11).position(|window| window == b"rng/uniform").unwrap();
    bytes[tear..].fill(0);
    fs::write(spool(&farm), bytes).unwrap();
    farm.start_coordinator();
    farm.start_agent("@1");
    assert_eq!(assert_passes(&farm, &run), ["planned".into(), "retry".into()].into());
}

fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_torn_kernel_cache_or_a_full_one_costs_a_compilation_and_blames_nobody() {
    let mut farm = farm(0, 0);
    let home = farm.folder().join("cache");
    let (cache, disk) = (home.join("gpufarm/kernels"), Disk::under(&home.join("gpufarm")));
    let mut environment = disk.environment();
    environment.push(("XDG_CACHE_HOME", home.into()));
    environment
        .push(("POCL_CACHE_DIR", gpufarm_testkit::shared_cache().join("pocl/kcache").into()));
    farm.set_environment(environment);
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");
    assert_passes(&farm, &detach(&farm, RNG));

    let torn: Vec<_> = files(&cache)
        .into_iter()
        .map(|(path, mut bytes)| {
            bytes.truncate(bytes.len() / 2);
            fs::write(&path, &bytes).unwrap();
            (path, bytes)
        })
        .collect();
    assert!(!torn.is_empty());
    disk.fill();
    assert_passes(&farm, &detach(&farm, RNG));
    assert_eq!(files(&cache), torn);

    disk.make_room();
    assert_passes(&farm, &detach(&farm, RNG));
    assert!(torn.iter().all(|(path, half)| fs::read(path).unwrap().len() > half.len()));
}

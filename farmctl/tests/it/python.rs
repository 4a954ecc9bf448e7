//! The client in `proto/python`, against real coordinators.

use std::process::Command;

use gpufarm_testkit::{Fault, Process, eventually, tools};

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/python");

fn generate(farm: &Farm) {
    let path = format!("{}:/usr/bin:/bin", tools::python().display());
    let mut command = Command::new(format!("{FOLDER}/generate.sh"));
    Process::spawn(command.arg(farm.folder()).env("PATH", path)).wait().exits(0);
}

fn example(farm: &Farm, flags: &str) -> Process {
    let mut command = Command::new(tools::python().join("python3"));
    command.args(["-B", &format!("{FOLDER}/example.py"), "--coordinator", farm.address()]);
    command.args(flags.split_whitespace()).current_dir(farm.folder());
    Process::spawn(command.env("PYTHONPATH", farm.folder()))
}

#[test]
fn the_example_follows_a_failing_run_through_a_restart() {
    let mut farm = farm(2, 1);
    example(&farm, "").wait().exits(2).says("run generate.sh");
    generate(&farm);
    farm.faults("@1").plant(0, Fault::Hang);
    farm.faults("@2").plant(0, Fault::WrongBit);
    let mut client = example(&farm, "--suite rng/raw");
    client.await_log("run 1");
    eventually("the failure", || (farm.json("status 1")["counts"]["fail"] == 1).then_some(()));
    farm.kill_coordinator();
    farm.start_coordinator();
    farm.faults("@1").clear(0);

    let ended = client.wait().exits(1).says("run 1: VERDICT_FAIL");
    assert_eq!(ended.stdout.matches(&farm.named("@2 rng/raw: ")).count(), 1, "{}", ended.stdout);
    ended.says(&farm.named("@1: HEALTH_UNKNOWN untested\n@2: HEALTH_UNHEALTHY wrong_answer"));
    example(&farm, "--suite nonesuch").wait().exits(2).says("nonesuch");
    example(&farm, "--nodes stranger").wait().exits(3).says("VERDICT_INCOMPLETE");
}

#[test]
fn the_example_gets_in_by_mutual_tls_and_not_without() {
    let mut farm = access::secure_farm();
    generate(&farm);
    let token = access::token(&farm, "");
    farm.add("@1", Runtimes::pocl(1), &format!("--include-cpu --join {token}"));
    let flags = "--suite rng/raw --credentials gpufarm/credentials";
    example(&farm, flags).wait().exits(0).says("run 1: VERDICT_PASS");
    example(&farm, "--suite rng/raw").wait().exits(4);
}

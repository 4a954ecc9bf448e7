//! Agents and commands that are given several addresses.

use std::net::TcpListener;
use std::process::Command;

use gpufarm_testkit::{Fault, Process, Signal};
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::{Server, TcpIncoming};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_one_that_serves_is_found_among_the_dead_the_mute_and_the_standing_by() {
    let farm = farm(0, 0);
    let mute = TcpListener::bind(closed_port(&farm)).unwrap();
    let standby = TcpIncoming::bind(closed_port(&farm).parse().unwrap()).unwrap();
    let others = [
        mute.local_addr().unwrap().to_string(),
        standby.local_addr().unwrap().to_string(),
        closed_port(&farm),
    ];
    let health = tonic_health::server::health_reporter().1;
    let refusing = InterceptedService::new(health, |_| Err(Status::unavailable("standing by")));
    tokio::spawn(Server::builder().serve_with_incoming(refusing, standby));

    farm.write(
        "farm.toml",
        &format!("coordinator = {:?}", [&others[..], &[farm.address().into()]].concat()),
    );
    let mut command = farm.command(&Runtimes::none(), "runs --config farm.toml");
    Process::spawn(command.env_remove("FARM_COORDINATOR")).wait().exits(0);
    let mut agent = farm.spawn(&format!("agent --name @1 --coordinator {}", others.join(",")));
    let complaint = agent.await_log("cannot reach the coordinator");
    assert!(
        ["standing by", "no answer", "refused"].iter().all(|why| complaint.contains(why)),
        "{complaint}"
    );
}

#[test]
fn a_run_and_its_follower_move_on_from_a_frozen_coordinator() {
    let mut farm = farm(0, 0);
    let next = closed_port(&farm);
    let both = format!("--coordinator {},{next}", farm.address());
    farm.add("@1", Runtimes::pocl(1), &format!("--include-cpu {both}"));
    farm.faults("@1").plant(0, Fault::Hang);
    let follower = farm.spawn(&format!("submit {RNG} {both} --format json"));
    farm.await_fault("@1", 0);
    farm.ctl("status 1").exits(0);

    farm.coordinator().signal(Signal::STOP);
    let mut copy = Command::new("cp");
    Process::spawn(copy.args(["-r", "coordinator", "next"]).current_dir(farm.folder()))
        .wait()
        .exits(0);
    let _next = farm.spawn(&format!("coordinator --listen {next} --data next"));
    farm.faults("@1").clear(0);
    assert_eq!(counts(&follower.wait().exits(0).json()), "pass 3");
}

#[test]
fn a_command_tries_again_where_a_coordinator_may_just_be_starting() {
    let farm = Farm::idle(FARMCTL);
    // With TLS, a port that hangs up counts as one that is closed, and the attempts can be seen.
    farm.ctl("pki init").exits(0);
    let listener = TcpListener::bind(farm.address()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let command = farm.spawn(&format!("runs --coordinator {}", listener.local_addr().unwrap()));
    for attempt in ["the first attempt", "another"] {
        gpufarm_testkit::eventually(attempt, || listener.accept().ok());
    }
    drop(listener);
    command.wait().exits(4);
}

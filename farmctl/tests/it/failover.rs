//! Two coordinators on one PostgreSQL.

use gpufarm_testkit::{Fault, Postgres, Process, Signal, eventually};

use super::*;

/// A run that is held in mid-shard on one node, and has ended on the other.
struct Pair {
    follower: Process,
    leader: Process,
    standby: Process,
    addresses: [String; 2],
    farm: Farm,
    postgres: Postgres,
}

impl Pair {
    fn in_mid_run() -> Self {
        let (postgres, mut farm) = (Postgres::start(), Farm::idle(FARMCTL));
        let addresses = [closed_port(&farm), closed_port(&Farm::idle(FARMCTL))];
        farm.set_environment(vec![
            ("FARM_STORE", postgres.url("postgres").into()),
            ("FARM_COORDINATOR", addresses.join(",").into()),
        ]);
        let [leader, standby] =
            [(0, "leading"), (1, "another coordinator leads")].map(|(index, state)| {
                let mut coordinator =
                    farm.spawn(&format!("coordinator --listen {}", addresses[index]));
                coordinator.await_log(state);
                coordinator
            });
        ["@1", "@2"]
            .into_iter()
            .for_each(|node| farm.add(node, Runtimes::pocl(1), "--include-cpu"));
        farm.faults("@1").plant(0, Fault::Hang);
        let follower = farm.spawn(&format!("submit {RNG} --format json"));
        farm.await_fault("@1", 0);
        eventually("one node's results", || {
            (counts(&farm.ctl("status 1 --format json").json()) == "pass 3").then_some(())
        });
        Self { follower, leader, standby, addresses, farm, postgres }
    }
}

/// The follower has carried on, each cell has one result, and new work is taken.
fn assert_whole(follower: Process, farm: &Farm, postgres: &Postgres) {
    assert_eq!(counts(&follower.wait().exits(0).json()), "pass 6");
    let rows = "SELECT count(*), count(DISTINCT (device, case_name)) FROM gpufarm.results";
    assert_eq!(postgres.sql("postgres", rows), "6|6");
    assert_eq!(counts(&submit(farm, RNG, 0)), "pass 6");
}

#[test]
fn the_standby_finishes_the_run_of_a_leader_that_is_killed() {
    let Pair { follower, leader, standby: _standby, addresses, farm, postgres } =
        Pair::in_mid_run();
    farm.ctl(&format!("runs --coordinator {}", addresses[1])).exits(4);
    drop(leader);
    farm.faults("@1").clear(0);
    assert_whole(follower, &farm, &postgres);
}

#[test]
fn a_leader_that_is_frozen_and_thawed_writes_nothing_and_stands_by() {
    let Pair { follower, mut leader, mut standby, addresses, farm, postgres } = Pair::in_mid_run();
    leader.signal(Signal::STOP);
    // The results that are left, and a request, now wait in its sockets.
    farm.faults("@1").clear(0);
    let stale = farm.spawn(&format!("hold @2 --coordinator {}", addresses[0]));
    standby.await_log("leading");
    assert_whole(follower, &farm, &postgres);

    let written = "SELECT (SELECT epoch FROM gpufarm.leader), (SELECT count(*) FROM gpufarm.audit), count(*) FROM gpufarm.results";
    let before = postgres.sql("postgres", written);
    leader.signal(Signal::CONT);
    leader.await_log("another coordinator leads");
    stale.wait().exits(4);
    assert_eq!(postgres.sql("postgres", written), before);
    assert_eq!(connected(&farm), [true, true]);

    // It leads again with what it has loaded, and not with what it knew.
    drop(standby);
    eventually("a leader", || (farm.ctl("runs").code == Some(0)).then_some(()));
    assert_eq!(submit(&farm, RNG, 0)["run"], "3");
}

#[test]
fn a_run_outlasts_a_crash_of_the_database() {
    let Pair { follower, mut leader, standby: _standby, farm, mut postgres, .. } =
        Pair::in_mid_run();
    postgres.crash();
    farm.faults("@1").clear(0);
    leader.await_log("standing by: cannot reach the database");
    farm.ctl("runs").exits(4);
    postgres.resume();
    assert_whole(follower, &farm, &postgres);
}

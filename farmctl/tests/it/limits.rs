//! Too much, too fast and too slow: each is refused, cut or left to wait, and nobody else notices.

use std::time::Instant;

use gpufarm_model::{Cause, Observation, Outcome, ProfileSource, RunRequest, Selection};
use gpufarm_wire::pb::agent_message::Kind;
use gpufarm_wire::pb::spooled::Record;
use gpufarm_wire::{Client, ClientError, pb};
use tokio::task::block_in_place;

use super::scripted::{self, Scripted};
use super::*;

#[test]
fn too_many_labels_and_too_large_a_file_are_refused_before_anything_starts() {
    let farm = Farm::idle(FARMCTL);
    let labels: String = (0..65).map(|n| format!(" k{n}=v")).collect();
    farm.write("long.toml", &format!("[agent.labels]\nrack = '{}'", "x".repeat(600)));
    farm.write("large.toml", &"#".repeat(257 << 10));
    farm.write("large.csv", &"#".repeat(4 << 20));
    for (words, told) in [
        (&*format!("agent --name @1 --label{labels}"), "65 labels, and 64 is the most"),
        ("agent --name @1 --config long.toml", "the label \"rack\" has 605 bytes"),
        ("submit --profile large.toml", "larger than 256 KiB"),
        ("inventory import large.csv", "larger than 3 MiB"),
    ] {
        farm.ctl(words).exits(2).says(told);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_coordinator_keeps_its_bounds_whatever_the_client() {
    let farm = farm(0, 0);
    let client = Client::new(scripted::address(&farm));
    let with_profile = |bytes| {
        let profile = Some(ProfileSource::File { name: "p".into(), text: "#".repeat(bytes) });
        RunRequest { selection: Selection { profile, ..Default::default() }, ..Default::default() }
    };
    for (request, told) in [
        (with_profile(1 << 20), "the profile has 1048576 bytes"),
        (with_profile(5 << 20), "the limit is: 4194304 bytes"),
        (RunRequest { key: Some("k".repeat(129)), ..Default::default() }, "128 bytes"),
    ] {
        let error = client.submit(request).await.unwrap_err();
        assert!(matches!(&error, ClientError::BadInput(why) if why.contains(told)), "{error}");
    }

    let changed = |change: fn(&mut pb::Hello)| {
        let mut hello = scripted::hello();
        change(&mut hello);
        hello
    };
    fn devices(hello: &mut pb::Hello) -> &mut Vec<pb::Device> {
        &mut hello.inventory.as_mut().unwrap().devices
    }
    for (hello, told) in [
        (changed(|h| h.boot = "x".repeat(2 << 20)), "the agent's hello has"),
        (changed(|h| h.boot = "x".repeat(5 << 20)), "4194304 is the most"),
        (changed(|h| h.labels.extend((0..65).map(|n| (n.to_string(), "v".into())))), "65 labels"),
        (changed(|h| *devices(h) = vec![devices(h).remove(0); 257]), "257 devices"),
        (changed(|h| devices(h)[0].kind = 99), "no older than its agents"),
    ] {
        let status = Scripted::attach(&farm, hello).await.err().unwrap();
        // A real agent exits on this code, instead of dialling again.
        assert_eq!(status.code(), tonic::Code::FailedPrecondition, "{status}");
        assert!(status.message().contains(told), "{status}");
    }
    assert_eq!(connected(&farm), [false; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_result_is_cut_and_an_unreadable_one_is_an_error_and_both_are_acknowledged() {
    let farm = farm(0, 0);
    let mut agent = Scripted::attach(&farm, scripted::hello()).await.unwrap();
    let run = detach(&farm, &format!("{RNG} --no-triage"));
    let shard = agent.shard().await;

    let oversized = Observation::fail(Cause::WrongAnswer, "x".repeat(2 << 20));
    let mut of_a_later_version = scripted::result(&shard, 1, Observation::pass());
    if let Some(Record::Result(attempt)) = &mut of_a_later_version.record {
        attempt.observation.as_mut().unwrap().outcome = 99;
    }
    let boards = vec![pb::Reading { pci: "nowhere".into(), ..Default::default() }];
    agent.send(Kind::Vitals(pb::Vitals { boards, ..pb::Vitals::default() })).await;
    agent
        .deliver(vec![
            scripted::result(&shard, 0, oversized),
            of_a_later_version,
            scripted::result(&shard, 2, Observation::pass()),
            scripted::end(&shard),
            pb::Spooled::default(),
        ])
        .await;

    let run = farm.ctl(&format!("watch {run} --format json")).exits(1).json();
    assert_eq!(counts(&run), "pass 1, fail 1, error 1");
    let results = assert_counted_once(&farm, &run);
    let [cut, unread] = [0, 1].map(|index| text(&results[index]["message"]));
    assert!(cut.len() <= 2048 && cut.ends_with("x [cut]"));
    assert!(unread.contains("cannot be read (Outcome is unset, or unknown (99))"), "{unread}");
    farm.ctl("health scripted").says("the node's telemetry cannot be read");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_that_reads_nothing_holds_up_nobody_and_misses_nothing() {
    const TROUBLES: usize = 4000;
    let farm = farm(1, 1);
    let mut agent = Scripted::attach(&farm, scripted::hello()).await.unwrap();
    let run = detach(&farm, "--suite rng/raw --nodes scripted");
    let client = Client::new(scripted::address(&farm));
    let mut stalled = client.watch(run.parse().unwrap(), None).await.unwrap();

    // Together they are several times what the watcher's connection and queue hold.
    let shard = agent.shard().await;
    let read_error =
        scripted::result(&shard, 0, Observation::new(Outcome::Error, "x".repeat(2000)));
    for _ in 0..TROUBLES / 500 {
        agent.deliver(vec![read_error.clone(); 500]).await;
    }
    agent.deliver(vec![scripted::end(&shard)]).await;
    block_in_place(|| submit(&farm, &format!("{RNG} --nodes @1"), 0));

    let mut seen = 0;
    while let Some(update) = stalled.next().await.unwrap() {
        seen += update.problems.len();
    }
    assert_eq!(seen, TROUBLES);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flooding_agent_gets_its_share_and_holds_up_nobody() {
    let farm = farm(1, 1);
    let began = Instant::now();
    let mut agent = Scripted::attach(&farm, scripted::hello()).await.unwrap();
    let (progress, mut taken) = tokio::sync::watch::channel(0);
    let flood = tokio::spawn(async move {
        let started =
            pb::Spooled { record: Some(Record::Started(Default::default())), ..Default::default() };
        loop {
            agent.deliver(vec![started.clone(); 2000]).await;
            progress.send_replace(agent.sent);
        }
    });
    taken.wait_for(|&records| records > 20_000).await.unwrap();
    let run = block_in_place(|| submit(&farm, &format!("{RNG} --nodes @1"), 0));
    assert_counted_once(&farm, &run);

    // A slow machine only makes this easier to meet.
    let taken = *taken.borrow();
    assert!(!flood.is_finished());
    assert!(taken as f64 <= 20_000.0 + 4000.0 * began.elapsed().as_secs_f64(), "{taken}");
}

#[test]
fn more_idle_connections_than_the_coordinator_has_files_keep_no_member_out() {
    let mut farm = Farm::idle(FARMCTL);
    farm.write("limited", &format!("#!/bin/sh\nulimit -n 256\nexec {FARMCTL} \"$@@\""));
    let mut install = std::process::Command::new("install");
    gpufarm_testkit::Process::spawn(
        install.args(["limited", "few-files"]).current_dir(farm.folder()),
    )
    .wait()
    .exits(0);
    farm.install(farm.folder().join("few-files"));
    farm.start_coordinator();
    farm.install(FARMCTL);
    farm.add("@1", Runtimes::pocl(1), "--include-cpu");

    let idle = |_| std::net::TcpStream::connect(farm.address()).unwrap();
    let _flood: Vec<_> = (0..400).map(idle).collect();
    farm.coordinator().await_log("no room for more connections");
    farm.add("@2", Runtimes::pocl(1), "--include-cpu");
    assert_eq!(counts(&submit(&farm, "--suite rng/raw", 0)), "pass 2");
}

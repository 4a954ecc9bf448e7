//! The audit log.

use super::*;

#[test]
fn every_change_is_logged_once_with_who_and_when_and_nothing_else_is() {
    let (began, mut farm) = (now().to_string(), secure_farm());
    join(&farm, Role::Operator, "bob");
    farm.add("@1", Runtimes::none(), &format!("--join {}", token(&farm, "")));
    farm.write("fleet.csv", "node,gpus\n@[1-2],8\n");
    let mut expected = Vec::new();
    for (words, exit, audit_event) in [
        ("inventory import fleet.csv", 0, "import @[1-2]"),
        ("clear @1 --reason reseated", 0, "clear @1"),
        ("clear @9 --reason reseated", 2, ""),
        ("hold @1 --reason repair", 0, "hold @1"),
        ("release @1", 0, "release @1"),
        ("retire @2", 0, "retire @2"),
        ("reinstate @2", 0, "reinstate @2"),
        ("waive @1 --owner ops --reason \u{1b}[2Jbridge --expires 1d", 0, "waive waiver 1 for @1"),
        ("waive --revoke 1", 0, "revoke_waiver waiver 1 for @1"),
        ("submit --suite srot", 2, ""),
        ("pki password grafana", 0, "password viewer grafana"),
        ("pki revoke --viewer grafana", 0, "revoke viewer grafana"),
        ("backup farm.bak", 0, "backup the store"),
        ("health", 0, ""),
    ] {
        farm.ctl(&format!("{words} --credentials bob")).exits(exit);
        expected
            .extend((!audit_event.is_empty()).then(|| farm.named(&format!("bob {audit_event}"))));
    }
    farm.kill_coordinator();
    farm.start_coordinator();
    assert_eq!(
        deeds(&farm, "--who bob").split_first().unwrap(),
        (&"bob enrol operator bob".into(), &expected[..])
    );

    let log = farm.json("audit --limit 0");
    for (entry, number) in items(&log["entries"]).iter().rev().zip(1..) {
        assert_eq!(entry["number"], format!("{number}"));
        assert!((&*began..=&*now().to_string()).contains(&text(&entry["at"])), "{entry}");
        assert!(
            entry["act"].as_str().unwrap().parse::<gpufarm_model::AuditAction>().is_ok(),
            "{entry}"
        );
    }
    farm.ctl("audit --act waive").says("operator bob").says("\\u{1b}[2Jbridge").says("owner ops");
    assert_eq!(deeds(&farm, "--since 2999-01-01"), [""; 0]);
}

#[test]
fn a_run_is_logged_when_it_is_submitted_and_cancelled_on_plain_loopback_too() {
    let farm = farm(1, 1);
    farm.faults("@1").plant(0, gpufarm_testkit::Fault::Hang);
    let run = detach(&farm, "--suite rng/raw --nodes @1 --force");
    for _ in 0..2 {
        farm.ctl(&format!("cancel {run}")).exits(0);
    }
    assert_eq!(deeds(&farm, ""), ["null submit run 1", "null cancel run 1"]);
    farm.ctl("audit").says("(no TLS)").says(&farm.named("rng/raw, on @1, forced"));
}

//! From `pki init` to revocation, as an operator goes through it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gpufarm_pki::JoinToken;
use gpufarm_testkit::{Fault, Signal, clock_set_off};

use super::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn a_rack_joins_with_one_token_and_needs_it_no_more() {
    let mut farm = secure_farm();
    farm.write("token.txt", &format!("\u{feff}{}\r\n", token(&farm, "--nodes @[1-2]")));
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --join token.txt");
    farm.set_environment(clock_set_off("-5h"));
    farm.add("@2", Runtimes::pocl(1), "--include-cpu --join token.txt");
    farm.set_environment(vec![("FARM_PKI", "pki".into())]);

    fs::remove_file(farm.folder().join("token.txt")).unwrap();
    farm.kill_coordinator();
    farm.kill_agent("@1");
    farm.start_coordinator();
    farm.start_agent("@1");
    assert_eq!(counts(&submit(&farm, "--suite rng/raw", 0)), "pass 2");
    let listed = farm.json("pki list");
    let kinds = distinct(items(&listed["credentials"]), &["kind", "state"]);
    assert_eq!(Vec::from_iter(kinds), ["agent valid", "operator valid", "token valid"]);
}

#[test]
fn a_token_takes_no_enrolled_name_until_an_operator_makes_one_that_may() {
    let mut farm = secure_farm();
    let rack = token(&farm, "--nodes @[1-2]");
    let mut first = farm.spawn(&format!("agent --name @1 --data first --join {rack}"));
    first.await_log("connected to");
    refused_agent(&farm, &format!("--name @1 --data other --join {rack}")).says("--replace");
    refused_agent(&farm, &format!("--name @3 --data other --join {rack}")).says("is for agent");
    refused_agent(&farm, "--name @2 --data other --credentials first/credentials")
        .says("cannot speak for");
    farm.ctl(&format!("pki join {rack} --credentials thief")).exits(4).says("is for agent");

    farm.add("@1", Runtimes::none(), &format!("--join {}", token(&farm, "--nodes @1 --replace")));
    first.wait().exits(4).says("enrolled with another key");
    assert_eq!(connected(&farm), [true]);
}

#[test]
fn revocation_ends_open_streams_and_outlives_a_restart() {
    let mut farm = secure_farm();
    let rack = token(&farm, "");
    join(&farm, Role::Viewer, "vera");
    farm.add("@1", Runtimes::pocl(1), &format!("--include-cpu --join {rack}"));
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(&farm, "--suite rng/raw --nodes @1");
    let mut watcher = farm.spawn(&format!("watch {run} --credentials vera"));
    let mut agent = farm.spawn(&format!("agent --name @2 --data second --join {rack}"));
    watcher.await_log("run 1");
    agent.await_log("connected to");
    farm.ctl(&format!("cancel {run} --credentials vera")).exits(4).says("vera may not do this");

    farm.ctl("pki revoke --viewer vear").exits(2).says("nearest is \"vera\"");
    farm.ctl("pki revoke --viewer vera").exits(0);
    farm.ctl("pki revoke --nodes @2 --reason stolen").exits(0);
    watcher.wait().exits(4).says("viewer vera was revoked");
    agent.wait().exits(4).says("was revoked");
    assert_eq!(connected(&farm), [true, false]);

    farm.kill_coordinator();
    farm.start_coordinator();
    farm.ctl("runs --credentials vera").exits(4).says("was revoked");
    refused_agent(&farm, &format!("--data second --join {rack}")).says("revoked after this join");
    farm.spawn(&format!("agent --data second --join {}", token(&farm, "")))
        .await_log("connected to");
}

#[test]
fn a_token_that_is_stale_torn_or_another_farms_enrols_nobody() {
    let (farm, other) = (secure_farm(), secure_farm());
    let (expired, revoked) = (token(&farm, "--expires 1ms"), token(&farm, ""));
    farm.ctl(&format!("pki revoke --token {revoked}")).exits(0);
    let sound: JoinToken = token(&farm, "").parse().unwrap();
    let guessed = JoinToken { secret: "0".repeat(32).into(), ..sound.clone() }.reveal();
    let mispinned =
        JoinToken { pin: token(&other, "").parse::<JoinToken>().unwrap().pin, ..sound.clone() };
    for (token, exit, why) in [
        (expired, 4, "unknown, revoked or expired"),
        (revoked, 4, "unknown, revoked or expired"),
        (guessed, 4, "unknown, revoked or expired"),
        (mispinned.reveal(), 4, "not from the CA of this token"),
        (sound.reveal()[..100].into(), 2, "cut short"),
        (sound.reveal()[3..].into(), 2, "neither a join token nor a file"),
        (format!("{} --coordinator http://{}", sound.reveal(), farm.address()), 2, "only over TLS"),
    ] {
        let ended = farm.ctl(&format!("agent --name @1 --join {token}")).exits(exit).says(why);
        assert!(!ended.stderr.contains(sound.secret.reveal()));
    }
    assert_eq!(deeds(&farm, "--act enrol"), [""; 0]);
}

#[test]
fn keys_are_private_and_no_secret_is_logged_or_stored() {
    let mut farm = secure_farm();
    let token: JoinToken = token(&farm, "").parse().unwrap();
    let password = farm.ctl("pki password grafana").exits(0).stdout.trim().to_owned();
    let mut agent = farm.spawn(&format!("agent --name @1 --data node --join {}", token.reveal()));
    agent.await_log("connected to");
    let refused = refused_agent(&farm, &format!("--name @1 --join {}", token.reveal())).stderr;
    let shown = [farm.ctl("audit").exits(0).stdout, farm.ctl("pki list").exits(0).stdout].concat();
    agent.signal(Signal::TERM);
    farm.coordinator().signal(Signal::TERM);
    let told = [agent.wait().stderr, farm.await_coordinator().stderr, refused, shown].concat();
    assert!(told.contains(&token.id) && told.contains("enrolled as"), "{told}");

    let (mut secrets, mut keys) = (vec![token.secret.reveal().to_owned(), password], 0);
    for path in files(farm.folder()) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!(!secrets.iter().any(|secret| text.contains(secret)), "{path:?}");
        if text.contains("PRIVATE KEY") {
            assert_eq!(
                fs::metadata(&path).unwrap().permissions().mode() & 0o777,
                0o600,
                "{path:?}"
            );
            secrets.push(text.lines().nth(2).unwrap().into());
            keys += 1;
        }
    }
    assert_eq!(keys, 5, "the CA, the coordinator, the operator, the node, and the refused one");
    assert!(!secrets.iter().any(|secret| told.contains(secret)));
}

#[test]
fn mistakes_in_setting_up_name_their_cure() {
    let (farm, plain) = (secure_farm(), farm(0, 0));
    farm.write("torn/tls.crt", "-----BEGIN CERTIFICATE-----\nMIIB");
    let to_plain = format!("nodes --coordinator {}", plain.address());
    for (words, exit, hint) in [
        ("pki init", 2, "nothing is overwritten"),
        ("pki init --pki new --credentials new", 2, "different folders"),
        ("pki init --host head:7420", 2, "with no port"),
        ("pki token --replace", 2, "--nodes"),
        ("pki token --operator alice", 4, "--replace"),
        ("pki token --expires 2y", 2, "within a year"),
        ("pki issue operator bob", 2, "somebody else's"),
        ("nodes --credentials nowhere", 2, "cannot read nowhere/tls.crt"),
        ("nodes --credentials torn", 2, "no whole certificate"),
        ("agent --name @1", 4, "--join"),
        (&to_plain, 4, "name it http://"),
    ] {
        farm.ctl(words).exits(exit).says(hint);
    }
    plain.ctl("pki token").exits(4).says("farmctl pki init");

    farm.ctl(&format!("pki hosts --remove {}", host(&farm))).exits(0);
    let refusal = || Some(farm.ctl("nodes")).filter(|ended| ended.code != Some(0));
    eventually("the certificate to be read again", refusal).exits(4).says("farmctl pki hosts");
}

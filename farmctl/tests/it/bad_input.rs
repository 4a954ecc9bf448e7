//! Each mistake gets a message that names its cause and its cure, and a non-zero exit.

use super::*;

#[test]
fn a_bad_selection_is_refused_alike_by_submit_and_by_run() {
    let farm = farm(1, 1);
    farm.write("typo.toml", "[[cases]]\nmatch = 'sort'\nparms = { seeds = 1 }");
    farm.write("limit.toml", "limits.temprature = 80\n[[cases]]\nmatch = 'sort'");
    for (flags, cause, hint) in [
        ("--suite srot", "no suite or case matches \"srot\"", "nearest is \"sort\""),
        ("--suite rng/raw sort/z*", "matches \"sort/z*\"", "farmctl suites"),
        ("--profile quik", "no profile \"quik\"", "nearest is \"quick\""),
        ("--profile gone.toml", "cannot read the profile gone.toml", "No such file"),
        ("--profile typo.toml", "line 3: unknown field `parms`", "`params`"),
        ("--profile limit.toml", "unknown field `temprature`", "`temperature`"),
        ("--profile quick --suite sort/throughput", "holds none", "leave out --profile"),
        ("--suite sort --param seed=1", "parameter \"seed\"", "nearest is \"seeds\""),
        ("--suite sort --param seeds=many", "seeds must be", "a whole number"),
        ("--duration 30", "not a valid duration", "give a unit"),
        ("--backend cuda", "not a valid back end", "hip, opencl"),
        ("--device GPU-1234", "has a device \"GPU-1234\"", "farmctl nodes"),
    ] {
        for command in ["submit", "run"] {
            farm.ctl(&format!("{command} {flags}")).exits(2).says(cause).says(hint);
        }
    }
    assert_eq!(farm.json("runs")["runs"], Value::Array(vec![]));
}

#[test]
fn other_mistakes_name_their_cause_and_cure() {
    let farm = farm(1, 1);
    farm.write("config.toml", "[agent]\ninclude_cpus = true");
    farm.write("stray.toml", "[agent]\nlisten = '127.0.0.1:1'");
    let taken = format!("coordinator --listen {} --data fresh", farm.address());
    let down = format!("submit --coordinator {}", closed_port(&farm));
    for (words, exit, cause, hint) in [
        ("submit --nodes gpu[1-", 2, "brackets do not pair up", "gpu[001-064,100]"),
        ("submit --nodes gpu[0-100000]", 2, "over 100,000 names", "narrow"),
        ("submit --where rack=r9", 2, "rack=r9", "farmctl nodes"),
        ("submit --duration 2h --deadline 1h", 2, "deadline is shorter", "lengthen"),
        ("status 99", 2, "no run 99", "farmctl runs"),
        ("cancel 99", 2, "no run 99", "farmctl runs"),
        ("replay res-99", 2, "no result res-99", "farmctl results"),
        ("health @2", 2, "there is no node", "nearest is"),
        ("nodes --config config.toml", 2, "unknown field `include_cpus`", "`include_cpu`"),
        (
            "coordinator --listen 127.0.0.1:0 --data coordinator",
            2,
            "is in use by another",
            "--data",
        ),
        ("nodes --config stray.toml", 2, "line 2: unknown field `listen`", "expected one of"),
        ("history @77", 2, "no node that name", "farmctl nodes"),
        ("report 1 --output run.pdf", 2, "give a --format", "html"),
        ("backup config.toml", 2, "is no backup", "another name"),
        ("pki join /no/token.txt", 2, "join token /no/token.txt", "No such file"),
        ("pki hosts", 2, "has no certificate", "give the --pki"),
        ("coordinator --pki keys --data fresh", 2, "no certificate", "pki init --pki keys"),
        ("submit --nodes @11", 3, "the farm has no node", "nearest is"),
        ("run --data coordinator", 2, "is in use by another", "--data"),
        ("agent --name @9 --data @1/data", 2, "is in use by another", "--data"),
        ("agent --name @9 --data config.toml", 2, "cannot use the data folder", "--data"),
        (&taken, 2, "is in use: stop what listens", "--listen"),
        ("coordinator --listen 0.0.0.0:0 --data fresh", 2, "takes TLS", "farmctl pki init"),
        ("coordinator --listen 7420", 2, "is no address", "127.0.0.1:7420"),
        (&down, 4, "cannot reach the coordinator", "farmctl coordinator"),
    ] {
        farm.ctl(words).exits(exit).says(cause).says(hint);
    }
}

#[test]
fn a_node_with_no_device_says_what_to_add_and_never_passes() {
    let mut farm = farm(0, 0);
    farm.ctl("submit").exits(3).says("the farm has no node").says("farmctl agent");
    farm.ctl("devices")
        .exits(3)
        .says("libOpenCL.so.1")
        .says("libcuda.so.1")
        .says("libamdhip64")
        .says("install");
    farm.ctl("run").exits(3).says("the node has no device").says("install");
    farm.ctl_with(&Runtimes::pocl(1), "run").exits(3).says("add --include-cpu");

    farm.add("@1", Runtimes::none(), "");
    farm.ctl("submit").exits(3).says("the node has no device").says("farmctl devices");
    farm.ctl("health @1").exits(0).says("unknown").says("no_devices");
}

#[test]
fn a_secret_in_the_wrong_place_is_refused_and_not_repeated() {
    let mut farm = Farm::idle(FARMCTL);
    farm.write("data.toml", "server.data = 'postgres://u:hunter2@@db/farm'");
    farm.write("address.toml", "coordinator = 'u:hunter2,hunter2@@head'");
    let assert_hidden = |farm: &Farm, words: &str| {
        let ended = farm.ctl(words).exits(2);
        assert!(!(ended.stdout + &ended.stderr).contains("hunter2"), "{words}: {}", ended.stderr);
    };
    for words in [
        "coordinator --data postgres://u:hunter2@@db/farm",
        "coordinator --data postgres://u:hunter2/x@@db/farm",
        "backup x --data postgres://u:hunter2/x@@db/farm",
        "coordinator --config data.toml",
        "nodes --coordinator https://u:hunter2@@head",
        "nodes --coordinator u:hunter2@@head",
        "nodes --config address.toml",
        "agent gpufarm1-hunter2",
        "pki join a gpufarm1-hunter2",
        "pki revoke --token gpufarm1-hunter2",
        "health gpufarm1-hunter2",
        "gpufarm1-hunter2",
    ] {
        assert_hidden(&farm, words);
    }
    farm.set_environment(vec![("FARM_COORDINATOR", "u:hunter2@head".into())]);
    ["nodes", "nodes --help"].into_iter().for_each(|words| assert_hidden(&farm, words));
}

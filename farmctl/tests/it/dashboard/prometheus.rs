//! The metrics and the files in `deploy/prometheus`, with the real Prometheus.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpufarm_testkit::{Process, tools};

use super::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");

fn shipped(file: &str) -> String {
    fs::read_to_string(Path::new(DEPLOY).join(file)).unwrap()
}

#[test]
fn the_alerts_pass_their_tests_and_each_has_one() {
    let mut promtool = Command::new(tools::prometheus("promtool"));
    Process::spawn(promtool.args(["test", "rules", "alerts_test.yml"]).current_dir(DEPLOY))
        .wait()
        .exits(0);
    let (alerts, tests) = (shipped("alerts.yml"), shipped("alerts_test.yml"));
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {name}\n        exp_alerts:\n")), "{name}");
    }
}

#[test]
fn prometheus_scrapes_a_farm_with_the_shipped_config_and_answers_every_grafana_panel() {
    let (mut farm, site, _) = secure_farm();
    let token = farm.ctl("pki token --nodes @1").exits(0).stdout;
    farm.add("@1", Runtimes::pocl(2), &format!("--include-cpu --join {token}"));
    farm.write("fleet.csv", "node,gpus\n@1,3\n@2,8\n");
    submit(&farm, "--suite rng/raw", 0);
    farm.faults("@1").plant(1, Fault::WrongBit);
    submit(&farm, "--suite rng/init --no-triage", 1);
    farm.ctl("inventory import fleet.csv").exits(0);

    let password = farm.ctl("pki password prometheus").exits(0).stdout;
    farm.write("password.txt", &password);
    farm.write("alerts.yml", &shipped("alerts.yml"));
    let config = shipped("prometheus.yml").replace("head:7421", &site["https://".len()..]);
    let config = config.replace("30s", "2s").replace("25s", "2s").replace("ca.crt", "pki/ca.crt");
    farm.write("prometheus.yml", &format!("global: {{ evaluation_interval: 1s }}\n{config}"));
    let address = closed_port(&farm);
    let mut command = Command::new(tools::prometheus("prometheus"));
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        "--web.listen-address",
        &address,
    ]);
    let _prometheus = Process::spawn(command.current_dir(farm.folder()));

    let ca = farm.folder().join("pki/ca.crt");
    let flags =
        ["--cacert", ca.to_str().unwrap(), "--user", &format!("prometheus:{}", password.trim())];
    fs::write(
        farm.folder().join("metrics"),
        fetch(&format!("{site}/metrics"), &flags).is(200).body,
    )
    .unwrap();
    let mut lint = Command::new("sh");
    lint.args(["-c", r#"exec "$0" check metrics <metrics"#]).arg(tools::prometheus("promtool"));
    Process::spawn(lint.current_dir(farm.folder())).wait().exits(0);

    // The values of an expression, once it has any.
    let ask = |expression: &str| {
        let query = format!("query={}", farm.named(expression));
        eventually(expression, || {
            let answer =
                fetch(&format!("http://{address}/api/v1/query"), &["--data-urlencode", &query]);
            assert_ne!(answer.status, 400, "{}", answer.body);
            let all = (answer.status == 200).then(|| answer.json()["data"]["result"].take())?;
            let values: Vec<_> =
                items(&all).iter().map(|series| text(&series["value"][1])).collect();
            (!values.is_empty()).then(|| values.join(" "))
        })
    };
    for (expression, values) in [
        ("gpufarm_node_state{node='@1', state='unhealthy'}", "1"),
        ("gpufarm_node_state{node='@2', state='unknown'}", "1"),
        ("sum(gpufarm_node_state)", "2"),
        ("sort(gpufarm_node_gpus_expected)", "3 8"),
        ("sort(gpufarm_node_gpus_seen)", "0 2"),
        ("count(gpufarm_node_last_pass_age_seconds < 3600)", "1"),
        ("gpufarm_node_last_contact_age_seconds", "0"),
        ("sort(gpufarm_results_total > 0)", "1 3"),
        ("gpufarm_nodes_with_finding{code='wrong_answer'}", "1"),
        ("gpufarm_commit_duration_seconds_count > bool 0", "1"),
        ("gpufarm_node_finding{node='@1', code='wrong_answer'}", "1"),
        ("count({node='@1', __name__=~'gpufarm_.*'})", "14"),
        ("ALERTS{alertname='GpuNodeUnhealthy', node='@1'}", "1"),
        ("ALERTS{alertname='GpuMissing'}", "1"),
    ] {
        assert_eq!(ask(expression), values, "{expression}");
    }

    let grafana: Value = serde_json::from_str(&shipped("grafana.json")).unwrap();
    for target in items(&grafana["panels"]).iter().flat_map(|panel| items(&panel["targets"])) {
        ask(&text(&target["expr"]).replace("$job", "gpufarm").replace("$__rate_interval", "1m"));
    }
}

//! The dashboard and the metrics of a real coordinator, through curl, Chromium and Prometheus.

mod browser;
mod prometheus;

use gpufarm_testkit::{Answer, Fault, Postgres, eventually, fetch};

use super::*;

const HTTP: &str = "--http 127.0.0.1:0";

/// As in `http://127.0.0.1:7421`.
fn dashboard(farm: &mut Farm) -> String {
    farm.coordinator().await_log("the dashboard is at ")
}

/// A farm with TLS, its dashboard, and the password of the viewer `wall`.
fn secure_farm() -> (Farm, String, String) {
    let mut farm = Farm::idle(FARMCTL);
    let host = farm.address().split(':').next().unwrap().to_owned();
    farm.set_environment(vec![
        ("FARM_PKI", "pki".into()),
        ("FARM_HTTP", format!("{host}:0").into()),
    ]);
    farm.ctl(&format!("pki init --host {host} --operator alice")).exits(0);
    farm.start_coordinator();
    let password = farm.ctl("pki password wall").exits(0).stdout.trim().to_owned();
    let site = dashboard(&mut farm);
    (farm, site, password)
}

const ABOUT_THE_FARM: [&str; 10] = [
    "/",
    "/fabric",
    "/nodes/gpu1",
    "/runs",
    "/runs/1",
    "/runs/1/results.csv",
    "/results/res-1",
    "/performance",
    "/metrics",
    "/nowhere",
];

#[test]
fn on_loopback_it_answers_to_no_foreign_name_and_to_nothing_but_reads() {
    let mut farm = farm_with(HTTP, 0, 0);
    let site = dashboard(&mut farm);
    eventually("readiness", || (fetch(&format!("{site}/readyz"), &[]).status == 200).then_some(()));
    for path in ABOUT_THE_FARM.into_iter().chain(["/healthz", "/assets/style.css"]) {
        let get = |flags: &[&str]| fetch(&format!("{site}{path}"), flags);
        get(&["-H", "Host: rebound.example"]).is(403);
        get(&["-H", "Host:"]).is(403);
        let answer = get(&["-H", "Host: localhost:8080"]);
        assert!(matches!(answer.status, 200 | 404), "{path}: {answer:?}");
        assert!(answer.headers.contains("content-security-policy: default-src 'none';"), "{path}");
        assert!(matches!(get(&["--data-raw", "x"]).status, 404 | 405), "{path}");
    }

    let get = |path: &str| fetch(&format!("{site}{path}"), &[]);
    get("/").is(200).says("The farm has no node yet").says("farmctl agent --coordinator");
    get("/?state=sick").is(400).says("use one of healthy");
    get("/runs/1?page=last").is(400).says("give a number");
    get("/runs/7").is(404).says("there is no run 7");
    get("/nodes/%3Cscript%3E").is(400).says("&lt;script&gt;");
    let taken = format!(
        "coordinator --listen 127.0.0.1:0 --data other --http {}",
        &site["http://".len()..]
    );
    farm.ctl(&taken).exits(2).says("is in use").says("another --http");
    farm.ctl("coordinator --data other --http 0.0.0.0:0").exits(2).says("farmctl pki init");
}

#[test]
fn with_tls_all_that_tells_of_the_farm_takes_a_password_until_that_is_revoked() {
    let (farm, site, password) = secure_farm();
    let ca = farm.folder().join("pki/ca.crt");
    let get = |path: &str, user: Option<&str>| -> Answer {
        let user = user.into_iter().flat_map(|user| ["--user", user]);
        let flags: Vec<_> = ["--cacert", ca.to_str().unwrap()].into_iter().chain(user).collect();
        fetch(&format!("{site}{path}"), &flags)
    };
    let (viewer, other) = (format!("wall:{password}"), format!("alice:{password}"));
    for path in ABOUT_THE_FARM {
        for stranger in [None, Some("wall:guess"), Some("wall:"), Some(&*other)] {
            assert!(get(path, stranger).is(401).headers.contains("www-authenticate: basic"));
        }
        assert!(matches!(get(path, Some(&viewer)).status, 200 | 404), "{path}");
    }
    get("/healthz", None).is(200);
    get("/readyz", None).is(200);
    fetch(&site.replace("https", "http"), &["--user", &viewer]).is(0);

    farm.ctl("pki revoke --viewer wall --reason left").exits(0);
    get("/", Some(&viewer)).is(401);
}

#[test]
fn a_standby_is_alive_but_not_ready_and_serves_the_farm_once_it_leads() {
    let postgres = Postgres::start();
    let mut farm = Farm::idle(FARMCTL);
    farm.set_environment(vec![("FARM_STORE", postgres.create("farm").into())]);
    let start = || {
        let mut coordinator = farm.spawn(&format!("coordinator --listen 127.0.0.1:0 {HTTP}"));
        (coordinator.await_log("the dashboard is at "), coordinator)
    };
    let (_, mut leader) = start();
    leader.await_log("leading");
    let (site, _standby) = start();
    let get = |path: &str| fetch(&format!("{site}{path}"), &[]);
    get("/healthz").is(200);
    get("/readyz").is(503);
    get("/").is(503).says("This coordinator is standing by");
    assert!(!get("/metrics").is(200).says("gpufarm_leader 0").body.contains("gpufarm_nodes"));

    drop(leader);
    eventually("the standby to lead", || (get("/readyz").status == 200).then_some(()));
    get("/").is(200);
    get("/metrics").says("gpufarm_leader 1");
}

#[test]
fn each_export_is_what_the_command_line_writes() {
    let mut farm = farm_with(HTTP, 1, 2);
    let site = dashboard(&mut farm);
    farm.faults("@1").plant(1, Fault::WrongBit);
    submit(&farm, "--suite rng/raw", 1);
    let page = fetch(&format!("{site}/runs/1"), &[]).is(200);
    for (file, format) in [
        ("report.html", "html"),
        ("results.csv", "csv"),
        ("junit.xml", "junit"),
        ("ocp.jsonl", "ocp"),
    ] {
        assert!(page.body.contains(&format!("href=\"/runs/1/{file}\"")));
        let export = fetch(&format!("{site}/runs/1/{file}"), &[]).is(200);
        assert!(export.headers.contains(&format!("attachment; filename=\"run-1-{file}\"")));
        assert_eq!(export.body, farm.ctl(&format!("report 1 --format {format}")).exits(0).stdout);
    }
}

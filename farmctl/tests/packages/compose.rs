//! The Dockerfile and the compose file, on a base from debootstrap.

use std::collections::BTreeSet;

use gpufarm_testkit::eventually;
use serde_json::Value;

use super::container::base;
use super::*;

const PROJECT: &str = "gpufarm-test";

/// Its containers, network and volumes go with it.
struct Project {
    tool: &'static str,
}

impl Project {
    fn up() -> Self {
        let has_plugin = sh("docker compose version").code == Some(0);
        let project = Self { tool: if has_plugin { "docker compose" } else { "docker-compose" } };
        for words in ["down --volumes", "up --build --detach"] {
            build(&project.line(words));
        }
        project
    }

    fn line(&self, words: &str) -> String {
        let settings = format!("BASE={} IMAGE={PROJECT}", base());
        format!("{settings} {} -p {PROJECT} -f deploy/container/compose.yml {words}", self.tool)
    }

    fn container(&self, service: &str) -> String {
        sh(&self.line(&format!("ps -q {service}"))).exits(0).stdout.trim().into()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", sh(&self.line("logs")).stdout);
        }
        sh(&self.line("down --volumes"));
    }
}

#[test]
fn a_run_outlasts_a_node_that_is_cut_off_and_counts_each_cell_once() {
    let project = Project::up();
    let (coordinator, node3) = (project.container("coordinator"), project.container("node3"));
    let ctl = |words: &str| sh(&format!("docker exec {coordinator} farmctl {words}"));
    let json = |words: &str| ctl(&format!("{words} --format json")).exits(0).json();
    let await_connected = |expected: [bool; 3]| {
        eventually("the nodes", || {
            let nodes = Some(ctl("nodes --format json")).filter(|ended| ended.code == Some(0))?;
            let nodes = nodes.json();
            (0..3).all(|at| nodes["nodes"][at]["connected"] == expected[at]).then_some(())
        });
    };
    let results = || json("results 1").as_array().unwrap().clone();
    let count = |node: &str| results().iter().filter(|result| result["node"] == node).count();
    await_connected([true; 3]);
    // A node's credentials are not an operator's, and without any there is no way in.
    let stranger = format!("docker exec {node3} farmctl runs --coordinator coordinator");
    sh(&stranger).exits(4);
    sh(&format!("{stranger} --credentials /var/lib/gpufarm/credentials")).exits(4).says("agent");

    ctl("submit --detach").exits(0);
    eventually("node3's first result", || (count("node3") > 0).then_some(()));
    sh(&format!("docker network disconnect {PROJECT}_default {node3}")).exits(0);
    await_connected([true, true, false]);
    let cells = usize::try_from(json("status 1")["cells"].as_u64().unwrap()).unwrap();
    eventually("the others", || (count("node1") + count("node2") == cells / 3 * 2).then_some(()));
    assert!(count("node3") < cells / 3);
    assert_eq!(json("status 1")["state"], "running");

    sh(&format!("docker network connect {PROJECT}_default {node3}")).exits(0);
    ctl("watch 1").exits(0);
    let cell = |result: &Value| ["node", "backend", "case"].map(|key| result[key].to_string());
    assert_eq!(results().iter().map(cell).collect::<BTreeSet<_>>().len(), cells);
    assert_eq!(results().len(), cells);
    // Nothing was run again: what node3 did meanwhile came from its spool.
    assert!(results().iter().all(|result| result["purpose"] == "planned"));
    ctl("qualify --profile quick").exits(0);
}

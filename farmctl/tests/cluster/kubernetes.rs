//! A real API server and etcd, with a node object and no kubelet.

use std::process::Command;

use gpufarm_testkit::{Farm, Process, eventually, tools};

use super::*;

const KUBECONFIG: &str = "
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: 'https://127.0.0.1:6443', certificate-authority: tls/apiserver.crt}}]
users: [{name: test, user: {token: test}}]";

const API_SERVER: &str = "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir tls
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
    --token-auth-file tokens.csv --service-cluster-ip-range 10.0.0.0/24
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
    --service-account-issuer https://127.0.0.1";

#[test]
fn a_cordon_is_lifted_only_if_it_is_ours() {
    assert_own_namespaces();
    let farm = Farm::idle(FARMCTL);
    let start = |words: &str| {
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.env("PATH", format!("{}:/usr/bin:/bin", tools::kubernetes().display()));
        command.env("HOME", farm.folder()).env("KUBECONFIG", "kubeconfig");
        Process::spawn(command.args(words).current_dir(farm.folder()))
    };
    let run = |words: &str| start(words).wait();
    farm.write("kubeconfig", KUBECONFIG);
    farm.write("tokens.csv", "test,test,1,system:masters");
    farm.write(
        "node.json",
        r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu1"}}"#,
    );
    run("openssl genrsa -out accounts.key 2048").exits(0);
    let _daemons = ["etcd --data-dir etcd", API_SERVER].map(start);
    eventually("the API server", || {
        run("kubectl create -f node.json").code.filter(|&code| code == 0)
    });

    let call =
        |words: &str| run(&format!("{} {words}", shipped("kubernetes/on-change.sh").display()));
    let node = || {
        let node = run("kubectl get node gpu1 -o json").exits(0).json();
        let reason = node["metadata"]["annotations"]["gpufarm/reason"].as_str().map(str::to_owned);
        (node["spec"]["unschedulable"] == true, reason.unwrap_or_default())
    };
    for _ in 0..2 {
        call("drain gpu1 unhealthy a\"$(id)").exits(0);
        assert_eq!(node(), (true, "a\"$(id)".into()));
    }
    call("resume gpu1 healthy -").exits(0);
    assert_eq!(node(), (false, String::new()));

    call("drain gpu1 unhealthy why").exits(0);
    run("kubectl uncordon gpu1").exits(0);
    run("kubectl cordon gpu1").exits(0);
    call("drain gpu1 unhealthy why").exits(1).says("somebody else");
    call("resume gpu1 healthy -").exits(0);
    assert_eq!(node(), (true, String::new()));
    call("drain stranger unhealthy why").exits(1).says("not found");
}

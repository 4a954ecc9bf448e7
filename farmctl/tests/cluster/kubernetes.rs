//! A real API server and etcd, with node objects and no kubelet.

use std::process::Command;

use gpufarm_testkit::{Ended, Farm, Process, Runtimes, eventually, tools};
use serde_json::{Value, json};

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
    --service-account-issuer https://127.0.0.1 --allow-privileged";

const CONTROLLERS: &str = "kube-controller-manager --kubeconfig kubeconfig --leader-elect=false
    --secure-port 0 --controllers daemonset,statefulset,serviceaccount";

struct Cluster {
    _daemons: Vec<Process>,
    farm: Farm,
}

impl Cluster {
    fn start() -> Self {
        assert_own_namespaces();
        let mut cluster = Self { _daemons: Vec::new(), farm: Farm::idle(FARMCTL) };
        cluster.farm.write("kubeconfig", KUBECONFIG);
        cluster.farm.write("tokens.csv", "test,test,1,system:masters");
        cluster.run("openssl genrsa -out accounts.key 2048").exits(0);
        cluster._daemons = ["etcd --data-dir etcd", API_SERVER].map(|it| cluster.spawn(it)).into();
        let is_ready = || cluster.run("kubectl get --raw /readyz").code.filter(|&code| code == 0);
        eventually("the API server", is_ready);
        cluster
    }

    fn spawn(&self, words: &str) -> Process {
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.env("PATH", format!("{}:/usr/bin:/bin", tools::kubernetes().display()));
        command.env("HOME", self.farm.folder()).env("KUBECONFIG", "kubeconfig");
        Process::spawn(command.args(words).current_dir(self.farm.folder()))
    }

    fn run(&self, words: &str) -> Ended {
        self.spawn(words).wait()
    }

    fn create(&self, object: &Value) -> Ended {
        self.farm.write("object.json", &object.to_string());
        self.run("kubectl create -f object.json")
    }

    /// A GPU node as its vendor's operator leaves it.
    fn add_node(&self, name: &str, label: &str, taint: &str) {
        let metadata = json!({"name": name, "labels": {label: "true"}});
        let spec = json!({"taints": [{"key": taint, "effect": "NoSchedule"}]});
        self.create(
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}),
        )
        .exits(0);
        self.run(&format!("kubectl taint node {name} node.kubernetes.io/not-ready-")).exits(0);
    }

    /// In place of a kubelet: a container's command, with its variables and with its paths in the
    /// farm's folder.
    fn command_of(&self, container: &Value, node: &str) -> Command {
        let words = container["command"].as_array().unwrap().iter().filter_map(Value::as_str);
        let programs = Path::new(FARMCTL).parent().unwrap().display();
        let mut command = Command::new("env");
        Runtimes::none().apply(command.env_clear().args(words));
        command.env("PATH", format!("{programs}:/usr/bin:/bin")).env("FARM_CONFIG", "/dev/null");
        for variable in container["env"].as_array().unwrap() {
            let value = match variable["value"].as_str() {
                Some("coordinator.gpufarm.svc") => "localhost".into(),
                Some(path) if path.starts_with('/') => {
                    format!("{}{path}", self.farm.folder().display())
                }
                value => value.unwrap_or(node).to_owned(),
            };
            command.env(variable["name"].as_str().unwrap(), value);
        }
        command
    }
}

#[test]
fn the_manifests_give_each_gpu_node_its_agent_and_their_commands_make_a_farm() {
    let cluster = Cluster::start();
    let _controllers = cluster.spawn(CONTROLLERS);
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"}, "handler": "nvidia"});
    cluster.create(&class).exits(0);
    cluster.add_node("green", "nvidia.com/gpu.deploy.client", "nvidia.com/gpu");
    cluster.add_node("red", "feature.node.kubernetes.io/amd-vgpu", "amd.com/gpu");
    cluster.add_node("plain", "no-gpu", "amd.com/gpu");
    // A node that was cordoned for a fault must keep its agent, to be found healthy again.
    cluster.run("kubectl cordon red").exits(0);
    cluster.run("kubectl taint node red node.kubernetes.io/unschedulable:NoSchedule").exits(0);
    let apply = "kubectl apply --validate=strict --warnings-as-errors --kustomize";
    cluster.run(&format!("{apply} {}", shipped("kubernetes").display())).exits(0);

    let [amd, nvidia, coordinator]: [Value; 3] = eventually("the pods to be admitted", || {
        let pods = cluster
            .run("kubectl get pods --all-namespaces --sort-by .metadata.name -o json")
            .exits(0)
            .json();
        pods["items"].as_array().unwrap().clone().try_into().ok()
    });
    cluster.run("kubectl get pvc --namespace gpufarm data-coordinator-0").exits(0);
    // The same pod is refused where it is not meant to be, so admission is at work.
    let metadata = json!({"name": "stray", "namespace": "gpufarm"});
    let stray =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": amd["spec"]});
    cluster.create(&stray).exits(1).says("violates PodSecurity");

    let [setup, server] =
        ["initContainers", "containers"].map(|list| &coordinator["spec"][list][0]);
    for _restart in 0..2 {
        Process::spawn(&mut cluster.command_of(setup, "")).wait().exits(0);
    }
    let mut serving = Process::spawn(&mut cluster.command_of(server, ""));
    serving.await_log("listening on https");
    let exec = json!({"command": ["farmctl", "pki", "token"], "env": server["env"]});
    let token = Process::spawn(&mut cluster.command_of(&exec, "")).wait().exits(0).stdout;
    cluster.farm.write("etc/gpufarm/join/token", &token);
    let probe = server["readinessProbe"]["httpGet"]["path"].as_str().unwrap();
    cluster.run(&format!("curl --fail --insecure https://localhost:7421{probe}")).exits(0);

    for (pod, node) in [(&amd, "red"), (&nvidia, "green")] {
        let (spec, agent) = (&pod["spec"], &pod["spec"]["containers"][0]);
        assert!(spec["affinity"].to_string().contains(&format!("[{node:?}]")), "{spec}");
        assert_eq!(spec["hostNetwork"], true);
        assert!(!agent["resources"].to_string().contains("gpu"));
        let mut command = cluster.command_of(agent, node);
        command.env("FARM_DATA", cluster.farm.folder().join(node));
        assert!(Process::spawn(&mut command).await_log("enrolled as").contains(node));
    }
}

#[test]
fn a_cordon_is_lifted_only_if_it_is_ours() {
    let cluster = Cluster::start();
    let run = |words: &str| cluster.run(words);
    cluster.add_node("gpu1", "nvidia.com/gpu.present", "nvidia.com/gpu");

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
    call("drain gpu1 unhealthy why").exits(75).says("somebody else");
    call("resume gpu1 healthy -").exits(0);
    assert_eq!(node(), (true, String::new()));
    call("drain stranger unhealthy why").exits(75).says("not found");
}

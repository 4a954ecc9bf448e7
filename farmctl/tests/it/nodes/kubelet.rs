//! Tests keep off a node whose kubelet has given a GPU to a pod.

use std::fs;
use std::process::Command;

use gpufarm_testkit::{Fault, Process, eventually, tools};

use super::*;

/// The pod-resources API on a real gRPC server. It answers with the bytes of the file `pods`.
const KUBELET: &str = "
import concurrent.futures, grpc, pathlib, sys
answer = grpc.unary_unary_rpc_method_handler(lambda *_: pathlib.Path('pods').read_bytes())
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler('v1.PodResourcesLister', {'List': answer})])
server.add_insecure_port('unix:' + sys.argv[1])
server.start()
print('serving', file=sys.stderr)
server.wait_for_termination()
";

/// A short protobuf field that holds text or a message.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[number << 3 | 2, i8::try_from(content.len()).unwrap() as u8], content].concat()
}

/// Gives the node one pod, whose container has these fields.
fn schedule(farm: &Farm, container: &[u8]) {
    let pod = [field(1, "train"), field(2, "ml"), field(3, container)].concat();
    fs::write(farm.folder().join("pods.new"), field(1, pod)).unwrap();
    fs::rename(farm.folder().join("pods.new"), farm.folder().join("pods")).unwrap();
}

fn device(resource: &str) -> Vec<u8> {
    field(2, [field(1, resource), field(2, "id-0")].concat())
}

#[test]
fn a_test_leaves_when_a_pod_is_given_a_gpu_and_returns_when_the_pod_has_gone() {
    let mut farm = farm(0, 0);
    let folder = farm.named("@1/system/var/lib/kubelet/pod-resources");
    fs::create_dir_all(farm.folder().join(&folder)).unwrap();
    schedule(&farm, &device("nvidia.com/rdma_shared_device_a"));
    let mut python = Command::new(tools::python().join("python"));
    python.args(["-c", KUBELET, &format!("{folder}/kubelet.sock")]).current_dir(farm.folder());
    let mut kubelet = Process::spawn(&mut python);
    kubelet.await_log("serving");

    farm.write("node.toml", "agent.idle_interval = '1s'");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --config node.toml");
    farm.faults("@1").plant(0, Fault::Hang);
    let run = detach(&farm, "--suite rng/raw --case-timeout 1h");
    farm.await_fault("@1", 0);
    let await_occupied = |farm: &Farm, occupied: bool| {
        let is_so = || farm.json("nodes")["nodes"][0]["occupied"] == occupied;
        eventually("the coordinator to hear", || is_so().then_some(()));
    };
    schedule(&farm, &device("nvidia.com/gpu"));
    await_occupied(&farm, true);
    farm.await_agent_log("@1", "the pod \"ml/train\" has a GPU");
    farm.faults("@1").clear(0);
    schedule(&farm, &[]);
    assert_eq!(counts(&farm.json(&format!("watch {run}"))), "pass 1");
    await_occupied(&farm, false);

    schedule(&farm, &field(5, field(4, field(2, "gpu.amd.com"))));
    await_occupied(&farm, true);
    drop(kubelet);
    farm.await_agent_log("@1", "the kubelet does not answer");
}

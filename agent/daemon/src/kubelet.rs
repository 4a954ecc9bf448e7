//! Asks the kubelet whether it has given a GPU to a pod, through its pod-resources API. The messages
//! have the fields of `k8s.io/kubelet/pkg/apis/podresources/v1` that tell this.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpufarm_pipe::system_root;
use prost::Message;
use tokio::time::timeout;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Endpoint;

const SOCKET: &str = "var/lib/kubelet/pod-resources/kubelet.sock";
const LIST: &str = "/v1.PodResourcesLister/List";
const DEADLINE: Duration = Duration::from_secs(10);
/// As in `nvidia.com/gpu`, `nvidia.com/mig-1g.10gb` and `amd.com/cpx_nps4`.
const RESOURCE_PREFIXES: [&str; 2] = ["nvidia.com/", "amd.com/"];
/// The vendors name their network adapters under the same prefixes.
const NETWORK_WORDS: [&str; 5] = ["rdma", "sriov", "hostdev", "mlnx", "nic"];
/// Those of dynamic resource allocation.
const DRIVERS: [&str; 2] = ["gpu.nvidia.com", "gpu.amd.com"];

#[derive(Message)]
struct Pods {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Message)]
struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<Claim>,
}

#[derive(Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource: String,
}

#[derive(Message)]
struct Claim {
    #[prost(message, repeated, tag = "4")]
    resources: Vec<ClaimedResource>,
}

#[derive(Message)]
struct ClaimedResource {
    #[prost(string, tag = "2")]
    driver: String,
}

impl Container {
    fn has_gpu(&self) -> bool {
        let is_gpu = |Devices { resource }: &Devices| {
            let name = RESOURCE_PREFIXES.iter().find_map(|prefix| resource.strip_prefix(prefix));
            name.is_some_and(|name| !NETWORK_WORDS.iter().any(|word| name.contains(word)))
        };
        let mut claimed = self.claims.iter().flat_map(|claim| &claim.resources);
        self.devices.iter().any(is_gpu) || claimed.any(|it| DRIVERS.contains(&it.driver.as_str()))
    }
}

/// Returns `None` on a node that has no kubelet.
pub fn socket() -> Option<PathBuf> {
    Some(system_root().join(SOCKET)).filter(|socket| socket.exists())
}

/// Why the node is not idle, if a pod has a GPU. No answer counts as not idle.
pub async fn occupant() -> Option<String> {
    let socket = socket()?;
    let answer = timeout(DEADLINE, list(&socket)).await.unwrap_or_else(|late| Err(late.into()));
    let pods = match answer {
        Ok(Pods { pods }) => pods,
        Err(error) => {
            let socket = socket.display();
            return Some(format!(
                "the node counts as not idle, since the kubelet does not answer at {socket} ({error}): \
                 start it, or remove that socket"
            ));
        }
    };
    let with_gpu = pods.iter().filter(|pod| pod.containers.iter().any(Container::has_gpu));
    let pod = with_gpu.map(|pod| format!("{}/{}", pod.namespace, pod.name)).min()?;
    Some(format!("the node is not idle: the pod {pod:?} has a GPU; --force tests it anyway"))
}

async fn list(socket: &Path) -> Result<Pods, Box<dyn Error + Send + Sync>> {
    let address = format!("unix://{}", std::path::absolute(socket)?.display());
    let mut client = tonic::client::Grpc::new(Endpoint::from_shared(address)?.connect().await?);
    client.ready().await?;
    let (path, codec) = (PathAndQuery::from_static(LIST), tonic_prost::ProstCodec::default());
    Ok(client.unary(tonic::Request::new(()), path, codec).await?.into_inner())
}

//! What a device must share with its peers for a metric to be comparable, and what the metric should
//! be with no peers at all.

use gpufarm_model::{Attempt, Device, Gauge, Likeness, MetricSpec, Scope};

use crate::NodeRecord;

/// The cases whose speed depends on the CPU and the slot.
const HOST_CASES: [&str; 4] =
    ["transfer/host-to-device", "transfer/device-to-host", "transfer/duplex", "transfer/latency"];
/// Over less memory than this, a pass is too short to reach the memory's rate.
const MIN_TIMED_BYTES: f64 = (1 << 30) as f64;

pub(crate) fn likeness(attempt: &Attempt, node: &NodeRecord, device: &Device) -> Likeness {
    let count = |metric: &str| attempt.observation.metrics.get(metric).map(|&value| value as u32);
    if attempt.case.suite() == "host" {
        let cpu = node.snapshot.host.as_ref().and_then(|host| host.cpu_model.clone());
        let host = [node.snapshot.product.clone(), cpu].into_iter().flatten();
        let host = Some(Vec::from_iter(host).join(" with "));
        return Likeness { units: count("threads"), host, ..Likeness::default() };
    }
    let is_node_wide = attempt.scope != Scope::Device;
    let is_of_host = HOST_CASES.contains(&attempt.case.as_str());
    // Nothing is known of what a site's test measures, so every trait may bear on it. The product
    // decides the adapters, and how the GPUs are linked.
    let is_opaque = attempt.case.is_sites() || attempt.case.is_fabric();
    let generation = node.snapshot.of(device).and_then(|it| it.get(Gauge::PcieBestGeneration));
    let devices = count("peers").map_or(node.present().count() as u32, |peers| peers + 1);
    let nodes = attempt.group.as_ref().map_or(1, |group| group.nodes().len() as u32);
    Likeness {
        units: Some(device.compute_units),
        devices: is_node_wide.then_some(devices * nodes),
        direct_peers: count("direct_peers"),
        host: (is_of_host || is_opaque).then(|| node.snapshot.product.clone().unwrap_or_default()),
        pcie_generation: generation.filter(|_| is_of_host).map(|generation| generation as u32),
    }
}

/// The nominal bandwidth of a whole board's memory, if that is what the metric measures. A host's
/// NUMA nodes are nominally alike.
pub(crate) fn nominal(
    attempt: &Attempt,
    metric: &MetricSpec,
    node: &NodeRecord,
    device: &Device,
) -> Option<f64> {
    if attempt.case.suite() == "host" {
        return (metric.name == "balance").then_some(1.0);
    }
    let board = node.snapshot.of(device)?;
    let is_whole =
        !board.shows(Gauge::MigOn) && board.get(Gauge::Partitions).is_none_or(|count| count <= 1.0);
    let is_bandwidth = attempt.case.suite() == "memory"
        && metric.unit == "B/s"
        && attempt.observation.metrics.get("bytes").is_some_and(|&bytes| bytes >= MIN_TIMED_BYTES);
    let gigabytes = board.get(Gauge::NominalBandwidth).filter(|_| is_whole && is_bandwidth)?;
    Some(gigabytes * 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::sim::*;

    /// The likeness of a case's result on a server of this product, with so many GPUs.
    fn of(case: &str, scope: Scope, product: &str, gpus: usize) -> Likeness {
        let mut sim = Sim::new(&[("a", 1)]);
        sim.run(suite("sort/a"), all_pass);
        let attempt =
            Attempt { case: case.parse().unwrap(), scope, ..sim.results.remove(0).attempt };
        let mut node = NodeRecord::new(name("a"));
        node.inventory = hello("a", gpus).inventory;
        node.snapshot.product = Some(product.into());
        likeness(&attempt, &node, &gpu("a-0"))
    }

    #[test]
    fn only_what_decides_a_metric_sets_peers_apart() {
        for (case, scope, by_host, by_count) in [
            ("compute/f32", Scope::Device, false, false),
            ("transfer/latency", Scope::Device, true, false),
            ("transfer/peer", Scope::Node, false, true),
            ("site/nccl", Scope::Node, true, true),
        ] {
            let differs = |product, gpus| of(case, scope, product, gpus) != of(case, scope, "X", 8);
            assert_eq!((differs("Y", 8), differs("X", 4)), (by_host, by_count), "{case}");
        }
    }
}

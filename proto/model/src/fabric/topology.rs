//! Where a node is in the network, as its labels say.

use crate::Labels;

/// The labels that name a node's switches, from the lowest tier up.
pub const TIERS: [&str; 3] = ["leaf", "spine", "core"];

/// The node's switch on each tier. Topograph's labels for Kubernetes will do too.
pub fn switches(labels: &Labels) -> [Option<&str>; TIERS.len()] {
    std::array::from_fn(|tier| {
        let topograph = || labels.get(&format!("fabric.topograph.run/tier-{tier}"));
        labels.get(TIERS[tier]).or_else(topograph).map(String::as_str)
    })
}

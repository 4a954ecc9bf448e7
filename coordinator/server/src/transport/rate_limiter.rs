//! Each node's share of the engine. One that sends more is read more slowly, so that its own stream
//! and spool hold the excess, and the engine's queue stays open to the others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gpufarm_model::NodeName;
use parking_lot::Mutex;

/// What a node may send is counted in records, or in KiB where that is more.
const RECORDS_PER_SECOND: u32 = 4000;
/// How far a node may be ahead of that rate, which bounds what it has in the engine's queue.
const BURST: Duration = Duration::from_secs(5);

/// The work that a message makes, in records.
#[derive(Debug, Clone, Copy)]
pub struct Cost(usize);

impl Cost {
    /// A hello, a list of devices or vitals: each rewrites the node's whole record.
    pub const REPORT: Self = Self(500);

    /// Even an empty delivery has to be read, and a short one has a commit to itself.
    pub fn of_delivery(records: usize, bytes: usize) -> Self {
        Self(records.max(bytes >> 10).max(4))
    }

    fn time(self) -> Duration {
        Duration::from_secs(self.0 as u64) / RECORDS_PER_SECOND
    }
}

/// For each node, the time by which it will have earned all that it has sent. It outlasts a
/// connection, so that dialling again gains nothing.
#[derive(Debug, Default)]
pub struct RateLimiter(Mutex<HashMap<NodeName, Instant>>);

impl RateLimiter {
    /// Returns how long the node must wait before it may have this much more.
    pub fn spend(&self, node: &NodeName, cost: Cost) -> Duration {
        self.charge(node, cost, Instant::now())
    }

    fn charge(&self, node: &NodeName, cost: Cost, now: Instant) -> Duration {
        let mut all = self.0.lock();
        let earned = all.entry(node.clone()).or_insert(now);
        *earned = now.max(*earned) + cost.time();
        (*earned - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_waits_only_for_its_own_excess_and_cannot_save_up() {
        let (rate_limiter, start) = (RateLimiter::default(), Instant::now());
        let wait = |node: &str, records, second| {
            let now = start + Duration::from_secs(second);
            rate_limiter
                .charge(&node.parse().unwrap(), Cost::of_delivery(records, 0), now)
                .as_secs()
        };
        assert_eq!([wait("a", 20_000, 0), wait("a", 8000, 0), wait("b", 20_000, 0)], [0, 2, 0]);
        assert_eq!(wait("a", 4000, 3), 0);
        assert_eq!(wait("a", 24_000, 3600), 1);
    }
}

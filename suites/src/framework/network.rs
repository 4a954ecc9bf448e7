//! What a fabric case is given of the network.

use gpufarm_model::{Announcement, Introduction, Port};

use super::{Result, Stop};

type Meet = dyn Fn(Announcement) -> Option<Introduction> + Send + Sync;

#[derive(Default)]
pub struct Network {
    /// For a pair, the ports to test. For any other case, all of the node's.
    pub ports: Vec<Port>,
    /// Whether this node has the first rank of its job.
    pub is_first: bool,
    /// Waits for every member's announcement. It gives nothing if one has ended without.
    pub meet: Option<Box<Meet>>,
}

impl Network {
    pub fn meet(&self, own: Announcement) -> Result<Introduction> {
        let introduction = self.meet.as_ref().and_then(|meet| meet(own));
        introduction.ok_or_else(|| Stop::NotRun("another node could not take part".into()))
    }
}

//! Keeps the number of connections below the limit on open files, so that the store never lacks one.
//!
//! A connection can be evicted until it has made a call as a member. When no room is left, the oldest
//! such connection makes way for the newest, so no number of idle strangers keeps a member out.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// For the store, the database, the certificates and the site's command.
const RESERVED_FILES: usize = 64;
const MAX_FOR_DASHBOARD: usize = 512;
/// Agents leave this many connections to people, however large the fleet.
const KEPT_FOR_PEOPLE: usize = 16;

/// How many connections each listener may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    pub grpc: usize,
    pub dashboard: usize,
}

impl Budget {
    pub fn of_process(has_dashboard: bool) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into());
        Self::new(files as usize, has_dashboard)
    }

    fn new(files: usize, has_dashboard: bool) -> Self {
        let all = files - RESERVED_FILES.min(files / 2);
        let dashboard = if has_dashboard { MAX_FOR_DASHBOARD.min(all / 8) } else { 0 };
        Self { grpc: all - dashboard, dashboard }
    }
}

pub struct Connections {
    capacity: usize,
    free: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_number: u64,
    /// Oldest first.
    evictable: BTreeMap<u64, Arc<Notify>>,
    /// The connections that cannot be evicted.
    kept: usize,
}

/// One connection's place.
pub struct Slot {
    connections: Arc<Connections>,
    number: u64,
    evicted: Arc<Notify>,
    is_kept: Mutex<bool>,
    _permit: OwnedSemaphorePermit,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

impl Connections {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, free: Semaphore::new(capacity).into(), state: Mutex::default() })
    }

    /// A place for a new connection. Returns `None` if members hold them all.
    pub async fn admit(self: &Arc<Self>) -> Option<Slot> {
        if self.free.available_permits() == 0 {
            lock(&self.state).evictable.pop_first()?.1.notify_one();
        }
        let _permit = self.free.clone().acquire_owned().await.ok()?;
        let (mut state, evicted) = (lock(&self.state), Arc::new(Notify::new()));
        state.last_number += 1;
        let number = state.last_number;
        state.evictable.insert(number, evicted.clone());
        Some(Slot { connections: self.clone(), number, evicted, is_kept: false.into(), _permit })
    }
}

impl Slot {
    /// Protects a member's connection from eviction.
    pub fn keep(&self, is_agent: bool) {
        let Connections { capacity, state, .. } = &*self.connections;
        let mut state = lock(state);
        let has_room = !is_agent || state.kept + KEPT_FOR_PEOPLE.min(capacity / 2) < *capacity;
        if has_room && state.evictable.remove(&self.number).is_some() {
            state.kept += 1;
            *lock(&self.is_kept) = true;
        }
    }

    /// Returns once the connection must be closed to make room.
    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = lock(&self.connections.state);
        state.evictable.remove(&self.number);
        state.kept -= usize::from(*lock(&self.is_kept));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listeners_together_leave_files_for_the_store() {
        assert_eq!(Budget::new(256, true), Budget { grpc: 168, dashboard: 24 });
        assert_eq!(Budget::new(1024, false), Budget { grpc: 960, dashboard: 0 });
    }

    #[tokio::test]
    async fn an_agent_beyond_the_agents_share_makes_way_for_a_person_and_nobody_else_does() {
        let connections = Connections::new(2);
        let (first, second) =
            (connections.admit().await.unwrap(), connections.admit().await.unwrap());
        [&first, &second].into_iter().for_each(|agent| agent.keep(true));
        tokio::spawn(async move { second.evicted().await });
        let person = connections.admit().await.unwrap();
        person.keep(false);
        assert!(connections.admit().await.is_none());
        drop(first);
        assert!(connections.admit().await.is_some());
    }
}

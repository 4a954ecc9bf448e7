//! Lets TLS handshakes through a few at a time. If a fleet that dials at once were all served
//! together, each handshake would take longer than its client waits, and all would be wasted.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

const AT_ONCE: usize = 32;
/// Leaves time for the handshake within the five seconds that a client waits.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A client that takes longer goes on outside, and holds up nobody.
const MAX_TURN: Duration = Duration::from_millis(250);

pub struct HandshakeLimiter {
    turns: Semaphore,
    freed: Notify,
}

struct HandshakePermit<'a>(&'a HandshakeLimiter);

impl Drop for HandshakePermit<'_> {
    /// The newest goes first, so that an operator's command need not wait for the whole fleet.
    fn drop(&mut self) {
        self.0.turns.add_permits(1);
        self.0.freed.notify_last();
    }
}

impl HandshakeLimiter {
    pub fn new() -> Self {
        Self { turns: Semaphore::new(AT_ONCE), freed: Notify::new() }
    }

    /// Returns `None` on timeout. The handshake is then never begun.
    pub async fn pass<T>(&self, handshake: impl Future<Output = T>) -> Option<T> {
        let turn = timeout(MAX_WAIT, self.turn()).await.ok()?;
        let mut handshake = pin!(handshake);
        let ended = timeout(MAX_TURN, &mut handshake).await;
        drop(turn);
        Some(match ended {
            Ok(ended) => ended,
            Err(_) => handshake.await,
        })
    }

    async fn turn(&self) -> HandshakePermit<'_> {
        loop {
            if let Ok(permit) = self.turns.try_acquire() {
                permit.forget();
                return HandshakePermit(self);
            }
            self.freed.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::Arc;

    use tokio::sync::mpsc;
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn the_newest_goes_first() {
        let (handshake_limiter, mut turns) = (Arc::new(HandshakeLimiter::new()), Vec::new());
        for _ in 0..AT_ONCE {
            turns.push(handshake_limiter.turn().await);
        }
        let (sender, mut order) = mpsc::channel(3);
        for number in 0..3 {
            let (handshake_limiter, sender) = (handshake_limiter.clone(), sender.clone());
            tokio::spawn(async move { handshake_limiter.pass(sender.send(number)).await });
            yield_now().await;
        }
        turns.pop();
        let order = [order.recv().await, order.recv().await, order.recv().await];
        assert_eq!(order, [Some(2), Some(1), Some(0)]);
    }

    #[tokio::test]
    async fn clients_that_stall_hold_up_nobody() {
        let (handshake_limiter, mut stalled) = (Arc::new(HandshakeLimiter::new()), JoinSet::new());
        for handshake_limiter in vec![handshake_limiter.clone(); AT_ONCE] {
            stalled.spawn(async move { handshake_limiter.pass(pending::<()>()).await });
        }
        while handshake_limiter.turns.available_permits() > 0 {
            yield_now().await;
        }
        assert_eq!(handshake_limiter.pass(async { 7 }).await, Some(7));
        assert!(stalled.try_join_next().is_none());
    }
}

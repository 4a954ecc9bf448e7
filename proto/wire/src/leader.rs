//! A channel to whichever coordinator leads. It looks for that one when it is first used, and
//! again after losing it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, http};
use tower::{Service, ServiceExt};

use crate::{ClientError, Coordinators, Link};

/// Where there are several coordinators, how long a standby is given to take over.
const TAKEOVER: Duration = Duration::from_secs(20);
/// Where there is one, how long it is given to listen, since a script may just have started it.
const START: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct Leader {
    coordinators: Arc<Coordinators>,
    link: Arc<Mutex<Option<Link>>>,
}

impl Leader {
    pub fn new(coordinators: Coordinators) -> Self {
        Self { coordinators: coordinators.into(), link: Arc::default() }
    }

    /// What a call's failure means. If the leader is lost, the next call looks for another.
    pub fn error(&self, status: &Status) -> ClientError {
        let error = ClientError::new(&self.coordinators.addresses, status);
        if matches!(error, ClientError::Unreachable { .. }) {
            *self.known() = None;
        }
        error
    }

    fn known(&self) -> MutexGuard<'_, Option<Link>> {
        self.link.lock()
    }

    async fn link(&self) -> Result<Link, ClientError> {
        if let Some(link) = self.known().clone() {
            return Ok(link);
        }
        let patience = if self.coordinators.addresses.0.len() > 1 { TAKEOVER } else { START };
        let began = Instant::now();
        let mut link = loop {
            match self.coordinators.connect().await {
                Err(ClientError::Unreachable { .. }) if began.elapsed() < patience => {
                    tokio::time::sleep(RETRY).await;
                }
                connected => break connected?,
            }
        };
        link.renew_if_due().await;
        Ok(self.known().insert(link).clone())
    }
}

impl Service<http::Request<Body>> for Leader {
    type Response = http::Response<Body>;
    type Error = tower::BoxError;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let leader = self.clone();
        Box::pin(async move { Ok(leader.link().await?.channel.oneshot(request).await?) })
    }
}

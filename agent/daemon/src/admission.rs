//! Gets the agent let in: enrols it if it has a token and needs to, and renews its certificate.

use std::convert::Infallible;
use std::time::Duration;

use gpufarm_model::NodeName;
use gpufarm_pki::JoinToken;
use gpufarm_wire::{ClientError, Coordinators, Link};
use tokio::time::sleep;

/// Between attempts to renew. It also bounds what a clock that is far ahead can cost.
const RENEWAL_PAUSE: Duration = Duration::from_secs(600);

pub struct Admission<'a> {
    coordinators: &'a Coordinators,
    node: &'a NodeName,
    token: Option<&'a JoinToken>,
    /// It has a token, and either no credentials or such as were turned down.
    should_enrol: bool,
}

impl<'a> Admission<'a> {
    pub fn new(to: &'a Coordinators, node: &'a NodeName, token: Option<&'a JoinToken>) -> Self {
        let has_credentials = to.credentials.as_ref().is_some_and(|own| own.credentials().is_ok());
        Self { coordinators: to, node, token, should_enrol: token.is_some() && !has_credentials }
    }

    pub async fn connect(&mut self) -> Result<Link, ClientError> {
        if let Some(token) = self.token.filter(|_| self.should_enrol) {
            let claim = self.coordinators.enrol(token, Some(self.node)).await?;
            tracing::info!("enrolled as {} until {}", claim.identity, claim.until);
            // A token that has done its work must not bring back a node that is revoked later.
            (self.token, self.should_enrol) = (None, false);
        }
        self.coordinators.connect().await
    }

    /// Whether another attempt could end otherwise, with nothing changed but what may change
    /// under a running agent: the coordinator, the clock and the files of its credentials.
    pub fn may_retry(&mut self, error: &ClientError) -> bool {
        let is_enrolled = self.coordinators.credentials.as_ref().is_some_and(|f| f.is_in_use());
        match error {
            ClientError::Unreachable { .. } | ClientError::Malformed(_) => true,
            ClientError::Untrusted { .. } => {
                // The fault may be the coordinator's, so the token and the certificate take turns.
                self.should_enrol = self.token.is_some() && !self.should_enrol;
                is_enrolled
            }
            _ if self.should_enrol => {
                (self.token, self.should_enrol) = (None, false);
                is_enrolled
            }
            ClientError::Unauthenticated(_) => {
                self.should_enrol = self.token.is_some();
                self.should_enrol
            }
            ClientError::BadInput(_) | ClientError::Refused(_) => true,
        }
    }
}

pub async fn keep_renewing(mut link: Link) -> Infallible {
    while let Some(wait) = link.renewal_in() {
        if wait.is_zero() {
            link.renew_if_due().await;
            sleep(RENEWAL_PAUSE).await;
        }
        sleep(wait.min(RENEWAL_PAUSE)).await;
    }
    std::future::pending().await
}

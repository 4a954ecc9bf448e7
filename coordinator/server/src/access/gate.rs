//! Which caller may make which call. A method that is not listed here is open to nobody.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::Denial;
use gpufarm_model::{Actor, Claim, Identity, NodeName, Role};
use gpufarm_pki::Certificate;
use tonic::{Request, Status};

use super::AccessControl;
use crate::now;

/// Time enough to enrol, or to be told why not.
const STRANGERS_STAY: Duration = Duration::from_secs(30);
pub const ATTACH: &str = "/gpufarm.v1.Agent/Attach";
pub const ENROL: &str = "/gpufarm.v1.Security/Enrol";

fn roles(path: &str) -> Option<&'static [Role]> {
    const OPERATORS: &[Role] = &[Role::Operator];
    const READERS: &[Role] = &[Role::Viewer, Role::Operator];
    const MEMBERS: &[Role] = &[Role::Agent, Role::Viewer, Role::Operator];
    Some(match path.strip_prefix('/')?.split_once('/')? {
        ("gpufarm.v1.Agent", "Attach") => &[Role::Agent],
        (
            "gpufarm.v1.Operator",
            "GetRun" | "WatchRun" | "ListRuns" | "ListResults" | "GetResult" | "ListNodes"
            | "ListCases" | "GetHealth" | "Qualify" | "GetHistory" | "GetTrends",
        ) => READERS,
        (
            "gpufarm.v1.Operator",
            "Submit" | "CancelRun" | "ImportInventory" | "Decide" | "Backup",
        ) => OPERATORS,
        ("gpufarm.v1.Security", "Renew") => MEMBERS,
        ("gpufarm.v1.Security", "ListAudit") => READERS,
        (
            "gpufarm.v1.Security",
            "CreateToken" | "CreatePassword" | "Revoke" | "ListCredentials",
        ) => OPERATORS,
        ("grpc.health.v1.Health", "Check" | "Watch") => MEMBERS,
        (
            "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
            "ServerReflectionInfo",
        ) => READERS,
        _ => return None,
    })
}

/// What the other end of a connection has shown.
#[derive(Debug)]
pub enum PeerAuth {
    /// On plain loopback, the coordinator's own user or root. Or else this very process.
    Local,
    /// On plain loopback, any other user of the host.
    OtherUser,
    /// It spoke plain text to a coordinator that wants TLS.
    Unencrypted,
    /// It showed no certificate that makes it anybody, for this reason.
    Anonymous(String),
    Member {
        claim: Claim,
        public_key: Vec<u8>,
    },
}

impl PeerAuth {
    /// From a certificate that TLS has verified.
    pub fn of(certificate: Option<&rustls::pki_types::CertificateDer<'_>>) -> Self {
        let Some(certificate) = certificate else {
            return Self::Anonymous("this call needs a certificate: see `farmctl pki join`".into());
        };
        let member = |certificate: Certificate| {
            Ok(Self::Member { claim: certificate.claim()?, public_key: certificate.public_key })
        };
        (Certificate::parse(certificate).and_then(member))
            .unwrap_or_else(|error| Self::Anonymous(error.to_string()))
    }
}

/// The listener puts one in each request.
#[derive(Debug)]
pub struct Peer {
    pub auth: PeerAuth,
    pub address: IpAddr,
}

impl Peer {
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| Status::internal("the call has no caller"))
    }

    pub fn claim(&self) -> Option<&Claim> {
        if let PeerAuth::Member { claim, .. } = &self.auth { Some(claim) } else { None }
    }

    pub fn actor(&self) -> Actor {
        let identity = self.claim().map(|claim| claim.identity.clone());
        Actor { identity, address: self.address.to_string() }
    }

    pub fn speaks_for(&self, node: &NodeName) -> Result<(), Status> {
        match self.claim().map(|claim| &claim.identity) {
            Some(own) if *own != Identity::agent(node) => Err(Status::permission_denied(format!(
                "the certificate of {own} cannot speak for {node}: give --name {}, or to rename the \
                 node remove its credentials and enrol it again",
                own.name
            ))),
            _ => Ok(()),
        }
    }
}

pub fn denied(denial: Denial) -> Status {
    let message = gpufarm_report::wording::denial(&denial);
    match denial {
        Denial::Revoked(_) | Denial::Superseded(_) | Denial::Expired(_) | Denial::BadToken => {
            Status::unauthenticated(message)
        }
        Denial::NotGranted(_) | Denial::Taken(_) | Denial::StaleToken(_) => {
            Status::permission_denied(message)
        }
        _ => Status::invalid_argument(message),
    }
}

impl AccessControl {
    pub(crate) fn check(&self, peer: &Peer, path: &str) -> Result<(), Status> {
        let claim = match &peer.auth {
            PeerAuth::Local => return Ok(()),
            PeerAuth::OtherUser => {
                return Err(Status::permission_denied(
                    "without TLS it admits only its own user and root: to let others in, run \
                     `farmctl pki init`, and start it with --pki",
                ));
            }
            PeerAuth::Unencrypted => {
                return Err(Status::unauthenticated(
                    "it takes only TLS: give --credentials, or get some with `farmctl pki join` \
                     or `farmctl agent --join`",
                ));
            }
            _ if path == ENROL => return Ok(()),
            PeerAuth::Anonymous(why) => return Err(Status::unauthenticated(why)),
            PeerAuth::Member { claim, .. } => claim,
        };
        self.registry().admits(claim, now()).map_err(denied)?;
        match roles(path) {
            Some(roles) if roles.contains(&claim.identity.role) => Ok(()),
            Some(roles) => Err(Status::permission_denied(format!(
                "{} may not do this: it takes the credentials of the role {}",
                claim.identity, roles[0]
            ))),
            None => Err(Status::unimplemented("there is no such method")),
        }
    }

    /// Returns once the peer's connection must be closed, and every stream on it.
    pub(crate) async fn dismissal(&self, peer: &Peer) {
        let mut revocations = self.revocations.subscribe();
        let time_left = || Some(self.registry().admits(peer.claim()?, now()).ok()?.since(now()));
        if matches!(peer.auth, PeerAuth::Local) {
            return std::future::pending().await;
        } else if time_left().is_none() {
            return tokio::time::sleep(STRANGERS_STAY).await;
        }
        while let Some(left) = time_left() {
            // Timers stand still while a host is suspended, and expiry does not.
            tokio::time::timeout(left.min(Duration::from_secs(3600)), revocations.changed())
                .await
                .ok();
        }
    }
}

//! Who may use the coordinator. The listener asks the `gate` about every call, the `service` enrols
//! and revokes, and `keys` keeps the coordinator's own certificate current.

pub mod gate;
mod keys;
pub mod local_user;
pub mod service;

use std::sync::Arc;
use std::time::Duration;

use gpufarm_core::access::Registry;
use gpufarm_model::{Claim, Credential, Identity, Role};
use gpufarm_pki::{Credentials, Folder, digest};
use parking_lot::{RwLock, RwLockReadGuard};
use rustls::ServerConfig;
use tokio::sync::watch;

use self::keys::Keys;

#[derive(Debug, Clone, Default)]
pub struct AccessControl {
    /// Unset on plain loopback.
    keys: Option<Arc<Keys>>,
    /// The engine alone writes it, so its changes are stored in their order.
    registry: Arc<RwLock<Registry>>,
    revocations: watch::Sender<()>,
    /// The CA lasts as long as this process, so the store's members are none of its own.
    is_temporary: bool,
}

impl AccessControl {
    /// No TLS, for a listener on loopback. The coordinator's own user and root may do everything.
    pub fn plain() -> Self {
        Self::default()
    }

    /// Mutual TLS, with the credentials in `folder`. What it issues lasts for `lifetime`.
    pub fn tls(folder: Folder, lifetime: Duration) -> gpufarm_pki::Result<Self> {
        Ok(Self { keys: Some(Keys::keep(folder, lifetime)?), ..Self::default() })
    }

    /// Mutual TLS under a CA that was made for this one process. Whoever it has signed for is let
    /// in, and the store keeps no record of their keys.
    pub fn temporary(credentials: Credentials) -> gpufarm_pki::Result<Self> {
        Ok(Self { keys: Some(Keys::fixed(credentials)?), is_temporary: true, ..Self::default() })
    }

    /// Whether the certificate's holder has yet to be put on record.
    pub(crate) fn is_newcomer(&self, claim: &Claim) -> bool {
        !self.is_temporary && self.registry().greet(claim, crate::now()).is_some()
    }

    /// For serving browsers with the coordinator's certificate, whichever that is at the time.
    pub fn web_tls(&self) -> Option<Arc<ServerConfig>> {
        gpufarm_pki::tls::web_server(self.keys.clone()?).ok()
    }

    /// Whether `farmctl pki password` gave this viewer this password, and it still holds.
    pub fn admits_password(&self, name: &str, password: &str) -> bool {
        let viewer = name.parse().map(|name| Identity { role: Role::Viewer, name });
        viewer.is_ok_and(|viewer| self.registry().admits_password(&viewer, digest(password)))
    }

    pub(crate) fn grpc_tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.keys.as_ref()?.current().grpc.clone())
    }

    pub(crate) fn registry(&self) -> RwLockReadGuard<'_, Registry> {
        self.registry.read()
    }

    /// Starts afresh from what is stored, since another coordinator may have led meanwhile.
    pub(crate) fn load(&self, credentials: Vec<Credential>) {
        let mut registry = Registry::default();
        if !self.is_temporary {
            registry.apply(credentials);
        }
        *self.registry.write() = registry;
    }

    /// Takes in records that are about to be stored.
    pub(crate) fn apply(&self, credentials: Vec<Credential>) {
        let bars = self.registry.write().apply(credentials);
        if bars {
            self.revocations.send_replace(());
        }
    }
}

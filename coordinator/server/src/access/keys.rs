//! The coordinator's own credentials. They are read again when their files change, and renewed
//! halfway through their life, or at once if a wrong clock has dated them in the future.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use gpufarm_model::SecretHash;
use gpufarm_pki::{
    Authority, CertificateSubject, Credentials, Folder, Issued, Result, Validity, tls,
};
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::now;

const POLL: Duration = Duration::from_secs(2);

pub struct Keys {
    lifetime: Duration,
    current: RwLock<Arc<Current>>,
}

pub struct Current {
    pub credentials: Credentials,
    /// Unset if the site issues every certificate itself.
    pub authority: Option<Authority>,
    pub grpc: Arc<ServerConfig>,
    /// Of the files that this was read from.
    stamp: [Option<SecretHash>; 4],
}

impl Current {
    fn load(folder: &Folder, lifetime: Duration) -> Result<Self> {
        let stamp = folder.stamp();
        let (mut credentials, authority) = (folder.credentials()?, folder.authority()?);
        if let Some(authority) = authority.as_ref().filter(|by| is_due(&credentials, by)) {
            let (own, validity) = (&credentials.certificate, Validity::starting(now(), lifetime));
            let certificate = authority.sign(
                CertificateSubject::Coordinator(&own.hosts),
                &own.public_key,
                validity,
            )?;
            let issued = Issued { certificate, trusted: credentials.trusted.clone() };
            // A folder that is mounted read-only costs only a renewal at each start.
            if let Err(error) = folder.keep(&issued) {
                tracing::warn!("{error}; the renewed certificate is kept in memory");
            }
            credentials = credentials.renewed(issued.certificate)?;
            let until = credentials.certificate.validity.until;
            tracing::info!("renewed the coordinator's certificate until {until}");
        }
        Ok(Self { grpc: tls::server(&credentials)?, credentials, authority, stamp })
    }
}

fn is_due(Credentials { certificate, .. }: &Credentials, authority: &Authority) -> bool {
    let (now, Validity { from, until }) = (now(), certificate.validity);
    let is_improvable = until < authority.until() || from > now;
    certificate.renewal(now).is_some_and(|due| due <= now) && is_improvable
}

impl Keys {
    /// Loads the folder, and tends it for as long as the result is held.
    pub fn keep(folder: Folder, lifetime: Duration) -> Result<Arc<Self>> {
        let current = RwLock::new(Current::load(&folder, lifetime)?.into());
        let keys = Arc::new(Self { lifetime, current });
        let held = Arc::downgrade(&keys);
        std::thread::spawn(move || tend(&held, &folder));
        Ok(keys)
    }

    /// Credentials that never change, and sign for nobody.
    pub fn fixed(credentials: Credentials) -> Result<Arc<Self>> {
        let (grpc, stamp) = (tls::server(&credentials)?, Default::default());
        let current = RwLock::new(Current { credentials, authority: None, grpc, stamp }.into());
        Ok(Arc::new(Self { lifetime: Duration::ZERO, current }))
    }

    pub fn current(&self) -> Arc<Current> {
        self.current.read().clone()
    }

    /// For a certificate that is issued now.
    pub fn validity(&self) -> Validity {
        Validity::starting(now(), self.lifetime)
    }

    /// What the operator should know, if anything.
    fn refresh(&self, folder: &Folder) -> Option<String> {
        let Current { credentials, authority, stamp, .. } = &*self.current();
        let is_due = authority.as_ref().is_some_and(|by| is_due(credentials, by));
        if is_due || *stamp != folder.stamp() {
            return match Current::load(folder, self.lifetime) {
                Ok(new) => {
                    *self.current.write() = new.into();
                    None
                }
                Err(error) => Some(format!("{error}; going on with the earlier credentials")),
            };
        }
        let Validity { from, until } = credentials.certificate.validity;
        (until.since(now()) < until.since(from) / 5).then(|| {
            format!("the coordinator's certificate ends at {until}: replace it, or else its CA")
        })
    }
}

fn tend(keys: &Weak<Keys>, folder: &Folder) {
    let mut last_warning = None;
    while let Some(warning) = keys.upgrade().map(|keys| keys.refresh(folder)) {
        if let Some(warning) = warning.as_ref().filter(|_| warning != last_warning) {
            tracing::warn!("{warning}");
        }
        last_warning = warning;
        std::thread::sleep(POLL);
    }
}

impl ResolvesServerCert for Keys {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(tls::server_key(&self.current().credentials))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

//! Finds the coordinator that leads, and keeps the caller's certificate current with it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gpufarm_model::{Claim, NodeName, SecretHash, Timestamp};
use gpufarm_pki::{Certificate, Credentials, Folder, Issued, JoinToken, tls};
use rustls::ClientConfig;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::pb::security_client::SecurityClient;
use crate::{Address, Addresses, ClientError, Wire, dial, pb};

type Result<T> = std::result::Result<T, ClientError>;

fn now() -> Timestamp {
    SystemTime::now().into()
}

#[derive(Debug, Clone)]
pub struct Coordinators {
    pub addresses: Addresses,
    /// Read for each connection, so whoever replaces the files need restart nothing.
    pub credentials: Option<Folder>,
    /// In their place, credentials that are in no file and are never renewed.
    in_memory: Option<Arc<ClientConfig>>,
}

impl From<Address> for Coordinators {
    fn from(address: Address) -> Self {
        Self::new(address.into(), None)
    }
}

/// A connection to the coordinator that led when it was made.
#[derive(Debug, Clone)]
pub struct Link {
    pub channel: Channel,
    pub address: Address,
    /// Where the caller's certificate is kept, and when it is to be renewed.
    renewal: Option<(Folder, Timestamp)>,
}

/// The addresses, with the credentials as they were when it was made.
#[derive(Debug)]
pub struct Dialler {
    addresses: Addresses,
    tls: Option<Arc<ClientConfig>>,
    renewal: Option<(Folder, Timestamp)>,
}

impl Coordinators {
    pub fn new(addresses: Addresses, credentials: Option<Folder>) -> Self {
        Self { addresses, credentials, in_memory: None }
    }

    pub fn in_memory(addresses: Addresses, credentials: &Credentials) -> Result<Self> {
        Ok(Self { addresses, credentials: None, in_memory: Some(tls::client(credentials)?) })
    }

    pub async fn connect(&self) -> Result<Link> {
        self.dialler()?.connect().await
    }

    pub fn dialler(&self) -> Result<Dialler> {
        let addresses = self.addresses.clone();
        let is_needed = |_: &&Folder| addresses.0.iter().any(|to| to.wants_tls(true));
        let Some(folder) = self.credentials.as_ref().filter(is_needed) else {
            return Ok(Dialler { addresses, tls: self.in_memory.clone(), renewal: None });
        };
        let credentials = folder.credentials()?;
        let renewal = credentials.certificate.renewal(now()).map(|due| (folder.clone(), due));
        Ok(Dialler { addresses, tls: Some(tls::client(&credentials)?), renewal })
    }

    /// Shows no certificate, and trusts only the CA with this digest.
    pub async fn connect_as_newcomer(&self, pin: SecretHash) -> Result<Link> {
        let (addresses, tls) = (self.addresses.clone(), Some(tls::newcomer(pin)?));
        Dialler { addresses, tls, renewal: None }.connect().await
    }

    /// Trades a token for credentials: those of `node`, or else of the person whom it names.
    pub async fn enrol(&self, token: &JoinToken, node: Option<&NodeName>) -> Result<Claim> {
        let is_safe = |_: &&Folder| self.addresses.0.iter().all(|to| to.wants_tls(true));
        let folder = self.credentials.as_ref().filter(is_safe).ok_or_else(|| {
            ClientError::BadInput("a join token is sent only over TLS: leave out http://".into())
        })?;
        let link = self.connect_as_newcomer(token.pin.clone()).await?;
        let public_key = folder.next_key()?.public()?;
        let request = pb::EnrolRequest {
            token_id: token.id.clone(),
            token_secret: token.secret.reveal().into(),
            node: node.cloned().to_wire(),
            public_key: public_key.clone(),
        };
        let answer = SecurityClient::new(link.channel.clone()).enrol(request).await;
        let (issued, certificate) = link.take(answer, &public_key)?;
        folder.enrol(&issued)?;
        Ok(certificate.claim()?)
    }
}

impl Dialler {
    pub async fn connect(&self) -> Result<Link> {
        let link = self.find_leader().await?;
        let renewal = self.renewal.clone().filter(|_| link.address.wants_tls(true));
        Ok(Link { renewal, ..link })
    }

    /// Tries every address at once, so that one which never answers holds up nothing.
    async fn find_leader(&self) -> Result<Link> {
        if let [only] = &self.addresses.0[..] {
            return Link::open(only.clone(), self.tls.clone()).await;
        }
        let probe = |address: &Address| Link::probe(address.clone(), self.tls.clone());
        let mut probes: JoinSet<_> = self.addresses.0.iter().map(probe).collect();
        let (mut causes, mut telling) = (Vec::new(), None);
        while let Some(Ok(probed)) = probes.join_next().await {
            match probed {
                Ok(link) => return Ok(link),
                Err(ClientError::Unreachable { address, cause }) => {
                    causes.push(format!("{address}: {cause}"));
                }
                Err(other) => telling = Some(other),
            }
        }
        causes.sort();
        Err(telling.unwrap_or_else(|| ClientError::unreachable(&self.addresses, causes.join("; "))))
    }
}

impl Link {
    async fn open(address: Address, tls: Option<Arc<ClientConfig>>) -> Result<Self> {
        let wants_tls = address.wants_tls(tls.is_some());
        if wants_tls && tls.is_none() {
            let cause = "there are no credentials here: get a token from `farmctl pki token`, and \
                         give it to `farmctl pki join` or `farmctl agent --join`";
            return Err(ClientError::Untrusted {
                address: address.to_string(),
                cause: cause.into(),
            });
        }
        let channel = dial::channel(&address, tls.filter(|_| wants_tls)).await?;
        Ok(Self { channel, address, renewal: None })
    }

    /// Only a leader completes a handshake. Without TLS there is none, so it takes a call, of which
    /// even a refusal shows a leader.
    async fn probe(address: Address, tls: Option<Arc<ClientConfig>>) -> Result<Self> {
        let shakes_hands = address.wants_tls(tls.is_some());
        let link = Self::open(address, tls).await?;
        if shakes_hands {
            return Ok(link);
        }
        let mut health = HealthClient::new(link.channel.clone());
        let answer =
            timeout(dial::SILENCE_TIMEOUT, health.check(HealthCheckRequest::default())).await;
        let answer = answer.map_err(|_| ClientError::unreachable(&link.address, "no answer"))?;
        match answer.map_err(|status| ClientError::new(&link.address, &status)) {
            Err(error @ ClientError::Unreachable { .. }) => Err(error),
            _ => Ok(link),
        }
    }

    /// How long it is until the caller's certificate should be renewed, if the farm renews it.
    pub fn renewal_in(&self) -> Option<Duration> {
        self.renewal.as_ref().map(|(_, due)| due.since(now()))
    }

    /// A failure is only logged: the certificate has half its life left for more attempts.
    pub async fn renew_if_due(&mut self) {
        let is_due = self.renewal_in() == Some(Duration::ZERO);
        let Some((folder, _)) = self.renewal.clone().filter(|_| is_due) else { return };
        match self.renew(&folder).await {
            Ok(certificate) => {
                tracing::info!("renewed the certificate until {}", certificate.validity.until);
                self.renewal = certificate.renewal(now()).map(|due| (folder, due));
            }
            Err(error) => tracing::error!("cannot renew the certificate: {error}"),
        }
    }

    async fn renew(&self, folder: &Folder) -> Result<Certificate> {
        let public_key = folder.credentials()?.certificate.public_key;
        let answer = SecurityClient::new(self.channel.clone()).renew(pb::RenewRequest {}).await;
        let (issued, certificate) = self.take(answer, &public_key)?;
        folder.keep(&issued)?;
        Ok(certificate)
    }

    fn take(
        &self,
        answer: std::result::Result<tonic::Response<pb::Issued>, tonic::Status>,
        public_key: &[u8],
    ) -> Result<(Issued, Certificate)> {
        let answer = answer.map_err(|status| ClientError::new(&self.address, &status))?;
        let issued = Issued::from_wire(answer.into_inner())?;
        let certificate = Certificate::parse(&issued.certificate)?;
        if certificate.public_key != public_key {
            return Err(ClientError::Refused("it issued a certificate for another key".into()));
        }
        Ok((issued, certificate))
    }
}

//! TLS 1.3, for each kind of connection. No session is resumed, so each one shows its certificate.

use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::SecretHash;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore,
    ServerConfig, SignatureScheme,
};

use crate::{Certificate, Credentials, Error, Result, digest};

fn provider() -> Arc<CryptoProvider> {
    // A client makes a key for the first group and for the first classical one. By default that is
    // P-384, which costs more than all the rest of its hello.
    let kx_groups = vec![X25519MLKEM768, X25519, SECP256R1, SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::aws_lc_rs::default_provider() })
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::Certificate(format!("cannot be used for TLS: {error}"))
}

fn roots(trusted: &[CertificateDer<'_>]) -> std::result::Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    trusted.iter().try_for_each(|ca| roots.add(ca.clone()))?;
    Ok(roots.into())
}

/// With its CA at the end, which is where the holder of a join token finds that.
pub fn server_key(credentials: &Credentials) -> Arc<CertifiedKey> {
    let mut chain = credentials.chain.clone();
    chain.extend(credentials.anchor().filter(|ca| !credentials.chain.contains(ca)).cloned());
    CertifiedKey::new(chain, credentials.key.clone()).into()
}

/// A client's certificate must be sound, but it may show none: that is how it enrols.
pub fn server(credentials: &Credentials) -> Result<Arc<ServerConfig>> {
    let roots = roots(&credentials.trusted).map_err(unusable)?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots, provider());
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable)?
        .with_client_cert_verifier(Arc::new(Members(
            clients.allow_unauthenticated().build().map_err(unusable)?,
        )))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(server_key(credentials))));
    config.alpn_protocols = vec![b"h2".into()];
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config.into())
}

/// For browsers, which are asked for no certificate.
pub fn web_server(certificates: Arc<dyn ResolvesServerCert>) -> Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
    Ok(builder.map_err(unusable)?.with_no_client_auth().with_cert_resolver(certificates).into())
}

pub fn client(credentials: &Credentials) -> Result<Arc<ClientConfig>> {
    let key = CertifiedKey::new(credentials.chain.clone(), credentials.key.clone());
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable)?
        .with_root_certificates(roots(&credentials.trusted).map_err(unusable)?)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    Ok(for_grpc(config))
}

/// For a client that has no certificate yet, and knows its CA only by `pin`.
pub fn newcomer(pin: SecretHash) -> Result<Arc<ClientConfig>> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(pin)))
        .with_no_client_auth();
    Ok(for_grpc(config))
}

fn for_grpc(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![b"h2".into()];
    config.resumption = Resumption::disabled();
    config.into()
}

/// Verifies as usual, but takes a certificate of the farm's own whose life has yet to begin. The farm
/// dates none ahead on purpose, and its holder could otherwise not even get in to renew it.
#[derive(Debug)]
struct Members(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Members {
    fn client_auth_mandatory(&self) -> bool {
        self.0.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> std::result::Result<ClientCertVerified, rustls::Error> {
        let own = Certificate::parse(leaf).ok().filter(|certificate| certificate.is_by_farm);
        let from = Duration::from_millis(own.map_or(0, |own| own.validity.from.0));
        self.0.verify_client_cert(leaf, others, now.max(UnixTime::since_unix_epoch(from)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// Finds the pinned CA among what the server sent, and verifies as usual with that alone trusted.
#[derive(Debug)]
struct Pinned(SecretHash);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        let ca = others.iter().find(|ca| digest(ca) == self.0);
        let roots = roots(std::slice::from_ref(ca.ok_or(CertificateError::UnknownIssuer)?))?;
        let usual = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        let usual = usual.map_err(|_| CertificateError::UnknownIssuer)?;
        usual.verify_server_cert(leaf, others, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use gpufarm_model::{Identity, Role};

    use super::*;
    use crate::{Authority, CertificateSubject, Key, LIFETIME, Validity};

    #[test]
    fn a_pin_admits_only_a_coordinator_that_the_pinned_ca_signed_for_that_host() {
        let now = SystemTime::now().into();
        let [ours, theirs] = [(); 2].map(|()| Authority::generate(now).unwrap());
        let key = Key::generate().unwrap().public().unwrap();
        let admits = |signer: &Authority, subject, shown: &Authority| {
            let leaf = signer.sign(subject, &key, Validity::starting(now, LIFETIME)).unwrap();
            let (name, chain) = ("head".try_into().unwrap(), [shown.der.clone()]);
            let pinned = Pinned(digest(&ours.der));
            pinned.verify_server_cert(&leaf, &chain, &name, &[], UnixTime::now()).is_ok()
        };
        let (head, other) = (["head".to_owned()], ["other".to_owned()]);
        let node = Identity { role: Role::Agent, name: "head".parse().unwrap() };
        assert!(admits(&ours, CertificateSubject::Coordinator(&head), &ours));
        assert!(!admits(&theirs, CertificateSubject::Coordinator(&head), &theirs));
        assert!(
            !admits(&theirs, CertificateSubject::Coordinator(&head), &ours),
            "the CA is no secret"
        );
        assert!(!admits(&ours, CertificateSubject::Coordinator(&other), &ours));
        assert!(
            !admits(&ours, CertificateSubject::Member(&node), &ours),
            "a node is no coordinator"
        );
    }
}

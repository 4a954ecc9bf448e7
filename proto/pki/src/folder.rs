//! A folder of credentials, laid out as a TLS secret of Kubernetes is.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpufarm_model::SecretHash;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::SigningKey;
use tempfile::NamedTempFile;

use crate::{Authority, Certificate, CertificateSubject, Error, Result, Validity, digest};

/// The CAs to trust.
const TRUSTED: &str = "ca.crt";
/// Only on a coordinator that signs: the key of one of those CAs.
const CA_KEY: &str = "ca.key";
/// The holder's certificate, and then any intermediates.
const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";
/// The key of an enrolment that has had no answer yet.
const NEXT_KEY: &str = "tls.key.new";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A private key.
pub struct Key {
    pem: Vec<u8>,
    pub(crate) der: PrivateKeyDer<'static>,
    signer: Arc<dyn SigningKey>,
}

impl Key {
    /// ECDSA, on P-256.
    pub fn generate() -> Result<Self> {
        // A handshake on P-384, which is rcgen's default, costs several times as much.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Self::from_pem(key.serialize_pem().into()).map_err(Error::Making)
    }

    fn read(path: &Path) -> Result<Self> {
        Self::from_pem(read(path)?).map_err(|why| Error::Unusable { path: path.into(), why })
    }

    fn from_pem(pem: Vec<u8>) -> std::result::Result<Self, String> {
        let der = PrivateKeyDer::from_pem_slice(&pem)
            .map_err(|_| "it holds no private key in PEM, without a passphrase")?;
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&der)
            .map_err(|_| "the key must be ECDSA, Ed25519, or RSA of 2048 bits or more")?;
        Ok(Self { pem, der, signer })
    }

    /// As a SubjectPublicKeyInfo.
    pub fn public(&self) -> Result<Vec<u8>> {
        let public = self.signer.public_key().map(|public| public.to_vec());
        public.ok_or_else(|| Error::Making("the key has no public half".into()))
    }
}

/// What a CA hands to the holder of a key.
#[derive(Debug, Clone)]
pub struct Issued {
    pub certificate: CertificateDer<'static>,
    pub trusted: Vec<CertificateDer<'static>>,
}

/// All that one end of a connection needs.
pub struct Credentials {
    pub certificate: Certificate,
    pub trusted: Vec<CertificateDer<'static>>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: Arc<dyn SigningKey>,
}

impl Credentials {
    /// Credentials that are in no file.
    pub fn new(key: Key, Issued { certificate, trusted }: Issued) -> Result<Self> {
        let parsed = Certificate::parse(&certificate)?;
        Ok(Self { certificate: parsed, trusted, chain: vec![certificate], key: key.signer })
    }

    /// The trusted CA that the holder's own certificate chains to.
    pub(crate) fn anchor(&self) -> Option<&CertificateDer<'static>> {
        let chain: Vec<_> = self.chain.iter().flat_map(Certificate::parse).collect();
        let is_issuer = |ca: Certificate| chain.iter().any(|link| link.issuer == ca.subject);
        self.trusted.iter().find(|ca| Certificate::parse(ca).is_ok_and(is_issuer))
    }

    /// What a join token needs to know this holder by.
    pub fn pin(&self) -> Option<SecretHash> {
        self.anchor().map(digest)
    }

    /// The same key, with a later certificate.
    pub fn renewed(&self, der: CertificateDer<'static>) -> Result<Self> {
        let (trusted, key) = (self.trusted.clone(), self.key.clone());
        Ok(Self { certificate: Certificate::parse(&der)?, trusted, chain: vec![der], key })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Whether it holds a certificate, or a CA that signs.
    pub fn is_in_use(&self) -> bool {
        [CHAIN, CA_KEY].iter().any(|file| self.0.join(file).exists())
    }

    /// Changes when any of the files does.
    pub fn stamp(&self) -> [Option<SecretHash>; 4] {
        [TRUSTED, CA_KEY, CHAIN, KEY].map(|file| read(&self.0.join(file)).ok().map(digest))
    }

    pub fn credentials(&self) -> Result<Credentials> {
        let (chain, key) = (certificates(&self.0.join(CHAIN))?, Key::read(&self.0.join(KEY))?);
        let certificate = Certificate::parse(&chain[0])?;
        if certificate.public_key != key.public()? {
            let why = format!("its first certificate is not for the key in {KEY}");
            return Err(Error::Unusable { path: self.0.join(CHAIN), why });
        }
        let trusted = certificates(&self.0.join(TRUSTED))?;
        Ok(Credentials { certificate, trusted, chain, key: key.signer })
    }

    /// Returns `None` if the site issues every certificate itself.
    pub fn authority(&self) -> Result<Option<Authority>> {
        let key = self.0.join(CA_KEY);
        key.exists().then(|| Authority::read(&self.0.join(TRUSTED), &key)).transpose()
    }

    /// Makes this the folder of a coordinator that signs with `authority`.
    pub fn found(&self, authority: &Authority, hosts: &[String], validity: Validity) -> Result<()> {
        self.issue(authority, CertificateSubject::Coordinator(hosts), validity)?;
        self.write(CA_KEY, &authority.key.pem)
    }

    /// Certifies the folder's key, or a new one if it has none.
    pub fn issue(
        &self,
        by: &Authority,
        subject: CertificateSubject<'_>,
        validity: Validity,
    ) -> Result<()> {
        let has_key = self.0.join(KEY).exists();
        let key = if has_key { Key::read(&self.0.join(KEY))? } else { Key::generate()? };
        let certificate = by.sign(subject, &key.public()?, validity)?;
        if !has_key {
            self.write(KEY, &key.pem)?;
        }
        let mut trusted = certificates(&self.0.join(TRUSTED)).unwrap_or_default();
        if !trusted.contains(&by.der) {
            trusted = vec![by.der.clone()];
        }
        self.keep(&Issued { certificate, trusted })
    }

    /// The key to enrol with. It is on disk first, so that an enrolment whose answer is lost can
    /// be repeated.
    pub fn next_key(&self) -> Result<Key> {
        Key::read(&self.0.join(NEXT_KEY)).or_else(|_| {
            let key = Key::generate()?;
            self.write(NEXT_KEY, &key.pem).map(|()| key)
        })
    }

    /// Takes up the certificate of [`Self::next_key`].
    pub fn enrol(&self, issued: &Issued) -> Result<()> {
        self.keep(issued)?;
        let path = self.0.join(KEY);
        std::fs::rename(self.0.join(NEXT_KEY), &path)
            .and_then(|()| File::open(&self.0)?.sync_all())
            .map_err(|source| Error::Write { path, source })
    }

    /// A renewal keeps the key, so whenever this is cut off the files still go together.
    pub fn keep(&self, Issued { certificate, trusted }: &Issued) -> Result<()> {
        let pem = |der: &CertificateDer<'_>| {
            let lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            pem::encode_config(&pem::Pem::new("CERTIFICATE", &der[..]), lines)
        };
        self.write(TRUSTED, trusted.iter().map(pem).collect::<String>().as_bytes())?;
        self.write(CHAIN, pem(certificate).as_bytes())
    }

    /// Whole or not at all, and with mode 0600 from the first.
    fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let path = self.0.join(file);
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let mut draft = NamedTempFile::new_in(&self.0)?;
            // What root writes must stay readable to the service whose folder this is. For anybody
            // else this fails or changes nothing.
            fchown(&draft, Some(self.0.metadata()?.uid()), None).ok();
            draft.write_all(bytes)?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            File::open(&self.0)?.sync_all()
        };
        write().map_err(|source| Error::Write { path, source })
    }
}

impl Authority {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        Self::new(certificates(certificate)?, Key::read(key)?)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)))
        .map_err(|source| Error::Read { path: path.into(), source })?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// At least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all =
        CertificateDer::pem_slice_iter(&read(path)?).collect::<std::result::Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| Error::Unusable {
        path: path.into(),
        why: "it holds no whole certificate in PEM".into(),
    })
}

//! The CA that signs for a farm: its own, or an intermediate of the site's.

use std::time::Duration;

use gpufarm_model::{Identity, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SubjectPublicKeyInfo, date_time_ymd,
};
use rustls::pki_types::CertificateDer;

use crate::certificate::{OWN_ORGANIZATION, unit};
use crate::secret::random;
use crate::{Certificate, Error, Issued, Key, Result, digest};

const DAY: Duration = Duration::from_secs(86_400);
/// Of a certificate, unless the coordinator is told otherwise.
pub const LIFETIME: Duration = DAY.saturating_mul(90);
const CA_LIFETIME: Duration = DAY.saturating_mul(20 * 365);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    /// It begins early, by a day at most, for the nodes whose clocks are behind.
    pub fn starting(now: Timestamp, lifetime: Duration) -> Self {
        Self { from: now - DAY.min(lifetime / 4), until: now + lifetime }
    }
}

/// Whom a certificate is for. A member's is no good for a server, nor a coordinator's for a client.
#[derive(Debug, Clone, Copy)]
pub enum CertificateSubject<'a> {
    Member(&'a Identity),
    /// By the names and addresses that it is reached at.
    Coordinator(&'a [String]),
}

pub struct Authority {
    pub(crate) der: CertificateDer<'static>,
    pub(crate) key: Key,
    certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(now: Timestamp) -> Result<Self> {
        let key = Key::generate()?;
        let name = format!("gpufarm CA {}", &digest(key.public()?).0[..8]);
        let mut params = params(Validity::starting(now, CA_LIFETIME))?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let der = params.self_signed(&KeyPair::try_from(&key.der)?)?.into();
        Self::new(vec![der], key)
    }

    /// Of `candidates`, the one that `key` belongs to.
    pub(crate) fn new(candidates: Vec<CertificateDer<'static>>, key: Key) -> Result<Self> {
        let public = key.public()?;
        let mut parsed =
            candidates.into_iter().filter_map(|der| Some((Certificate::parse(&der).ok()?, der)));
        let (certificate, der) = (parsed.find(|(certificate, _)| certificate.public_key == public))
            .ok_or_else(|| Error::Certificate("of the CA does not go with its key".into()))?;
        if !certificate.is_ca {
            return Err(Error::Certificate("is not a CA's: it needs CA:TRUE".into()));
        }
        let issuer = Issuer::from_ca_cert_der(&der, KeyPair::try_from(&key.der)?)?;
        Ok(Self { der, key, certificate, issuer })
    }

    /// When the CA itself expires.
    pub fn until(&self) -> Timestamp {
        self.certificate.validity.until
    }

    /// Like [`Self::sign`], with the CA that the holder is to trust.
    pub fn issue(
        &self,
        subject: CertificateSubject<'_>,
        public_key: &[u8],
        validity: Validity,
    ) -> Result<Issued> {
        let certificate = self.sign(subject, public_key, validity)?;
        Ok(Issued { certificate, trusted: vec![self.der.clone()] })
    }

    /// Certifies a SubjectPublicKeyInfo, for no longer than the CA lasts.
    pub fn sign(
        &self,
        subject: CertificateSubject<'_>,
        public_key: &[u8],
        validity: Validity,
    ) -> Result<CertificateDer<'static>> {
        let until = validity.until.min(self.until());
        if until <= validity.from {
            return Err(Error::Certificate(format!("of the CA expired at {until}: replace it")));
        }
        let mut params = params(Validity { until, ..validity })?;
        let name = &mut params.distinguished_name;
        name.push(DnType::OrganizationName, OWN_ORGANIZATION);
        params.extended_key_usages = match subject {
            CertificateSubject::Member(identity) => {
                name.push(DnType::OrganizationalUnitName, unit(identity.role));
                name.push(DnType::CommonName, identity.name.as_str());
                vec![ExtendedKeyUsagePurpose::ClientAuth]
            }
            CertificateSubject::Coordinator(hosts) => {
                name.push(DnType::CommonName, "gpufarm coordinator");
                params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
                vec![ExtendedKeyUsagePurpose::ServerAuth]
            }
        };
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let key = SubjectPublicKeyInfo::from_der(public_key)?;
        let der = params.signed_by(&key, &self.issuer)?.into();
        // rcgen keeps only one value of each field of the issuer's name.
        if Certificate::parse(&der)?.issuer != self.certificate.subject {
            let why = "of the CA repeats a field of its subject, such as DC: use one that does not";
            return Err(Error::Certificate(why.into()));
        }
        Ok(der)
    }
}

fn params(Validity { from, until }: Validity) -> Result<CertificateParams> {
    let time = |time: Timestamp| date_time_ymd(1970, 1, 1) + Duration::from_secs(time.0 / 1000);
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    (params.not_before, params.not_after) = (time(from), time(until));
    // The default derives from the key, which a renewal keeps.
    params.serial_number = Some(random()?.to_vec().into());
    Ok(params)
}

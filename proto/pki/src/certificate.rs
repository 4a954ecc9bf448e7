//! What a certificate says. Whether to believe it is for TLS to find out.

use std::net::IpAddr;

use gpufarm_model::{Claim, Identity, Role, StrEnum, Timestamp};
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{ASN1Time, AttributeTypeAndValue, GeneralName};

use crate::{Error, Result, Validity, digest};

/// The organization in what the farm issues. It renews nothing else, whoever signed it.
pub(crate) const OWN_ORGANIZATION: &str = "issued by gpufarm";

/// The organizational unit that gives a certificate its role.
pub(crate) fn unit(role: Role) -> String {
    format!("gpufarm-{role}")
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    pub validity: Validity,
    /// As a SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    /// The names and addresses that it is good for as a server's.
    pub hosts: Vec<String>,
    pub is_by_farm: bool,
    pub(crate) is_ca: bool,
    pub(crate) subject: Vec<u8>,
    pub(crate) issuer: Vec<u8>,
    names: Vec<String>,
    roles: Vec<Role>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
            .map_err(|error| Error::Certificate(format!("cannot be read ({error})")))?;
        let time = |time: ASN1Time| Timestamp(u64::try_from(time.timestamp()).unwrap_or(0) * 1000);
        let text = |field: &AttributeTypeAndValue<'_>| field.as_str().unwrap_or("").to_owned();
        let (subject, validity) = (parsed.subject(), parsed.validity());
        let units: Vec<_> = subject.iter_organizational_unit().map(text).collect();
        let others = parsed.subject_alternative_name().ok().flatten();
        let others = others.iter().flat_map(|names| &names.value.general_names);
        Ok(Self {
            validity: Validity { from: time(validity.not_before), until: time(validity.not_after) },
            public_key: parsed.public_key().raw.to_vec(),
            hosts: others.filter_map(host).collect(),
            is_by_farm: subject.iter_organization().any(|field| text(field) == OWN_ORGANIZATION),
            is_ca: parsed.is_ca(),
            subject: subject.as_raw().to_vec(),
            issuer: parsed.issuer().as_raw().to_vec(),
            names: subject.iter_common_name().map(text).collect(),
            roles: Role::ALL.iter().copied().filter(|&role| units.contains(&unit(role))).collect(),
        })
    }

    /// Who its holder is.
    pub fn claim(&self) -> Result<Claim> {
        let ([role], [name]) = (&self.roles[..], &self.names[..]) else {
            return Err(Error::Certificate(
                "gives no role: its subject needs one CN, and one OU of gpufarm-agent, \
                 gpufarm-viewer or gpufarm-operator"
                    .into(),
            ));
        };
        let name =
            name.parse().map_err(|why| Error::Certificate(format!("has a bad CN: {why}")))?;
        Ok(Claim {
            identity: Identity { role: *role, name },
            key: self.is_by_farm.then(|| digest(&self.public_key)),
            from: self.validity.from,
            until: self.validity.until,
        })
    }

    /// Halfway through its life, or now if it was issued by a clock that was ahead. Never, if renewing
    /// it is the site's business.
    pub fn renewal(&self, now: Timestamp) -> Option<Timestamp> {
        let Validity { from, until } = self.validity;
        self.is_by_farm.then(|| if from > now { now } else { from + until.since(from) / 2 })
    }
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    }
}

use gpufarm_model::{
    Actor, AuditEntry, AuditEvent, CredentialView, Grant, Identity, Revocation, Role, TokenRequest,
};
use gpufarm_pki::{Certificate, Issued};

use super::{Malformed, Wire, enumeration, message};
use crate::pb;
use crate::pb::revoke_request::{Members, Subject};

enumeration!(Role => pb::Role { Agent, Viewer, Operator });

message!(Identity => pb::Identity { role, name });
message!(Actor => pb::Actor { identity, address });
message!(AuditEvent => pb::Deed { act, subject, detail });
message!(AuditEntry => pb::AuditEntry { number, at, actor, audit_event = deed });
message!(CredentialView => pb::Credential { kind, name, state, detail, since, expires });

impl Wire<pb::CreateTokenRequest> for TokenRequest {
    fn to_wire(self) -> pb::CreateTokenRequest {
        let (person, nodes) = match self.grant {
            Grant::Person(identity) => (identity.to_wire(), Vec::new()),
            Grant::Nodes(nodes) => (None, nodes.to_wire()),
        };
        pb::CreateTokenRequest {
            person,
            nodes,
            replace: self.replace,
            lifetime: self.lifetime.to_wire(),
        }
    }

    fn from_wire(wire: pb::CreateTokenRequest) -> Result<Self, Malformed> {
        let grant = match wire.person {
            Some(person) if wire.nodes.is_empty() => Grant::Person(Wire::from_wire(person)?),
            Some(_) => return Err(Malformed("a token is for a person or for nodes".into())),
            None => Grant::Nodes(Wire::from_wire(wire.nodes)?),
        };
        Ok(Self { grant, replace: wire.replace, lifetime: Wire::from_wire(wire.lifetime)? })
    }
}

impl Wire<Option<Subject>> for Revocation {
    fn to_wire(self) -> Option<Subject> {
        Some(match self {
            Self::Token(id) => Subject::Token(id),
            Self::Members { role, names, unseen } => {
                Subject::Members(Members { role: role.to_wire(), names, unseen })
            }
        })
    }

    fn from_wire(wire: Option<Subject>) -> Result<Self, Malformed> {
        Ok(
            match wire.ok_or_else(|| Malformed("name the members or the token to revoke".into()))? {
                Subject::Token(id) => Self::Token(id),
                Subject::Members(Members { role, names, unseen }) => {
                    Self::Members { role: Wire::from_wire(role)?, names, unseen }
                }
            },
        )
    }
}

impl Wire<pb::Issued> for Issued {
    fn to_wire(self) -> pb::Issued {
        let trusted = self.trusted.iter().map(|ca| ca.to_vec()).collect();
        pb::Issued { certificate: self.certificate.to_vec(), trusted }
    }

    /// These go into files, so nothing but certificates is let through.
    fn from_wire(pb::Issued { certificate, trusted }: pb::Issued) -> Result<Self, Malformed> {
        let read = |bytes: Vec<u8>| {
            let der = bytes.into();
            Certificate::parse(&der).map(|_| der).map_err(|error| Malformed(error.to_string()))
        };
        if trusted.is_empty() {
            return Err(Malformed("it names no CA to trust".into()));
        }
        let trusted = trusted.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { certificate: read(certificate)?, trusted })
    }
}

//! The service that enrols, renews and revokes, and shows the audit log.

use std::sync::Arc;

use gpufarm_model::{Actor, Claim, Identity, NodeName, Revocation, Role, TokenRequest};
use gpufarm_pki::{Certificate, CertificateSubject, Issued, JoinToken, Secret, digest};
use gpufarm_wire::{Wire, pb};
use tonic::{Request, Response, Status};

use super::AccessControl;
use super::gate::{Peer, PeerAuth, denied};
use super::keys::Keys;
use crate::engine::Engine;
use crate::grpc::streams::{Items, Reply, stream};
use crate::now;
use crate::reader::Reader;

/// Strangers reach this service, so it takes little more than the largest hostlist.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;
const ENTRIES_PER_PAGE: usize = 256;

pub struct Security {
    pub access: AccessControl,
    pub engine: Engine,
    pub reader: Reader,
}

fn cannot(error: gpufarm_pki::Error) -> Status {
    Status::failed_precondition(error.to_string())
}

fn no_authority() -> Status {
    Status::failed_precondition(
        "it has no CA to issue certificates with: start it with the --pki that `farmctl pki init` \
         makes, or get the certificate from your site",
    )
}

impl Security {
    fn keys(&self) -> Result<&Arc<Keys>, Status> {
        self.access.keys.as_ref().ok_or_else(no_authority)
    }

    /// The certificate must not go out before its claim has been committed.
    fn issue(&self, identity: &Identity, public_key: &[u8]) -> Result<(Issued, Claim), Status> {
        let keys = self.keys()?;
        let current = keys.current();
        let authority = current.authority.as_ref().ok_or_else(no_authority)?;
        let certificate = authority
            .sign(CertificateSubject::Member(identity), public_key, keys.validity())
            .map_err(cannot)?;
        let claim = Certificate::parse(&certificate).and_then(|c| c.claim()).map_err(cannot)?;
        Ok((Issued { certificate, trusted: current.credentials.trusted.clone() }, claim))
    }
}

#[tonic::async_trait]
impl pb::security_server::Security for Security {
    async fn enrol(&self, request: Request<pb::EnrolRequest>) -> Reply<pb::Issued> {
        let address = Peer::of(&request)?.address;
        let pb::EnrolRequest { token_id, token_secret, node, public_key } = request.into_inner();
        let node: Option<NodeName> = Wire::from_wire(node)?;
        let (secret, key) = (digest(token_secret), digest(&public_key));

        // Asked here, so that a stranger costs the engine nothing, and again in the engine's order.
        let token = (token_id.as_str(), &secret);
        let identity = self.access.registry().applicant(token, node.as_ref(), &key, now());
        let identity = identity.map_err(|denial| {
            crate::transport::listener::note_refusal(
                address,
                gpufarm_report::wording::denial(&denial),
            );
            denied(denial)
        })?;
        let (issued, claim) = self.issue(&identity, &public_key)?;
        let actor = Actor { identity: Some(identity), address: address.to_string() };
        let enrolled = self.engine.amend(actor, move |registry, now| {
            registry.applicant((&token_id, &secret), node.as_ref(), &key, now)?;
            registry.enrol(&claim, &token_id, now).map(Some)
        });
        enrolled.await?;
        Ok(Response::new(issued.to_wire()))
    }

    async fn renew(&self, request: Request<pb::RenewRequest>) -> Reply<pb::Issued> {
        let peer = Peer::of(&request)?;
        let PeerAuth::Member { claim: old, public_key } = &peer.auth else {
            return Err(no_authority());
        };
        let (issued, new) = self.issue(&old.identity, public_key)?;
        // It is the old certificate that says whether the farm may renew it.
        let claim = Claim { key: old.key.clone(), ..new };
        self.engine.amend(peer.actor(), move |it, now| it.renew(&claim, now).map(Some)).await?;
        Ok(Response::new(issued.to_wire()))
    }

    async fn create_token(&self, request: Request<pb::CreateTokenRequest>) -> Reply<pb::Secret> {
        let actor = Peer::of(&request)?.actor();
        let request = TokenRequest::from_wire(request.into_inner())?;
        let current = self.keys()?.current();
        current.authority.as_ref().ok_or_else(no_authority)?;
        let pin = current.credentials.pin().ok_or_else(|| {
            Status::failed_precondition("its ca.crt lacks the CA of its own tls.crt: add that")
        })?;
        let token = JoinToken::generate(pin).map_err(cannot)?;
        let (id, secret) = (token.id.clone(), token.secret.digest());
        self.engine.amend(actor, |it, now| it.mint(id, secret, request, now).map(Some)).await?;
        Ok(Response::new(pb::Secret { text: token.reveal() }))
    }

    async fn create_password(
        &self,
        request: Request<pb::CreatePasswordRequest>,
    ) -> Reply<pb::Secret> {
        let actor = Peer::of(&request)?.actor();
        let viewer =
            Identity { role: Role::Viewer, name: Wire::from_wire(request.into_inner().name)? };
        let password = Secret::generate().map_err(cannot)?;
        let digest = password.digest();
        self.engine
            .amend(actor, move |it, now| it.set_password(&viewer, digest, now).map(Some))
            .await?;
        Ok(Response::new(pb::Secret { text: password.reveal().into() }))
    }

    async fn revoke(&self, request: Request<pb::RevokeRequest>) -> Reply<pb::Revoked> {
        let actor = Peer::of(&request)?.actor();
        let pb::RevokeRequest { subject, reason } = request.into_inner();
        let what = Revocation::from_wire(subject)?;
        self.engine.amend(actor, move |it, now| it.revoke(&what, &reason, now).map(Some)).await?;
        Ok(Response::new(pb::Revoked {}))
    }

    type ListCredentialsStream = Items<pb::Credential>;

    async fn list_credentials(
        &self,
        _: Request<pb::ListCredentialsRequest>,
    ) -> Reply<Self::ListCredentialsStream> {
        let all = self.access.registry().list(now(), &gpufarm_report::wording::ENGLISH);
        stream(|sink| async move { sink.send(all).await })
    }

    type ListAuditStream = Items<pb::AuditEntry>;

    async fn list_audit(&self, _: Request<pb::ListAuditRequest>) -> Reply<Self::ListAuditStream> {
        let reader = self.reader.clone();
        stream(|sink| async move {
            let mut before = None;
            loop {
                let page = reader.read(move |store| store.audit(before, ENTRIES_PER_PAGE)).await?;
                let Some(oldest) = page.last() else { return Ok(()) };
                before = Some(oldest.number);
                sink.send(page).await?;
            }
        })
    }
}

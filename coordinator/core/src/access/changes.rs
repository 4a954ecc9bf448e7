//! The ways in which the registry changes. Each only drafts its change, or refuses.

use std::time::Duration;

use gpufarm_model::text::nearest;
use gpufarm_model::{
    Audited, Claim, Credential, Denial, Grant, Identity, Member, NodeName, Proof, Revocation, Role,
    SecretHash, Timestamp, Token, TokenRequest, hostlist,
};

use super::{Change, Registry};

const MAX_TOKEN_LIFE: Duration = Duration::from_secs(366 * 86_400);

fn has_lapsed(member: &Member, now: Timestamp) -> bool {
    member.expires.is_some_and(|expires| now > expires)
}

impl Change {
    fn of(member: Member, audited: Audited) -> Self {
        Self { audited, credentials: vec![Credential::Member(member)] }
    }
}

impl Registry {
    /// A member as it is once it has this proof. If that displaces another, the other is revoked.
    fn with_proof(&self, identity: &Identity, proof: Proof, now: Timestamp) -> Member {
        let before = self.members.get(identity);
        let is_same = |member: &&Member| member.proof.as_ref() == Some(&proof);
        before.filter(is_same).cloned().unwrap_or_else(|| Member {
            identity: identity.clone(),
            proof: Some(proof),
            since: now,
            expires: None,
            revoked: before.and_then(|was| was.proof.as_ref().map(|_| now).or(was.revoked)),
        })
    }

    /// Takes the name of a certificate that came by no enrolment, so that no token can claim it.
    pub fn greet(&self, claim: &Claim, now: Timestamp) -> Option<Change> {
        let is_known = self.members.get(&claim.identity).is_some_and(|known| known.proof.is_some());
        if is_known || self.admits(claim, now).is_err() {
            return None;
        }
        let proof = claim.key.clone().map_or(Proof::SiteCertificate, Proof::Key);
        let expires = claim.key.is_some().then_some(claim.until);
        let member = Member { expires, ..self.with_proof(&claim.identity, proof.clone(), now) };
        Some(Change::of(member, Audited::Admit { who: claim.identity.clone(), proof }))
    }

    pub fn mint(
        &self,
        id: String,
        secret: SecretHash,
        TokenRequest { grant, replace, lifetime }: TokenRequest,
        now: Timestamp,
    ) -> Result<Change, Denial> {
        match &grant {
            Grant::Nodes(nodes) if nodes.is_empty() && replace => {
                return Err(Denial::ReplaceNeedsNodes);
            }
            Grant::Person(Identity { role: Role::Agent, .. }) => {
                return Err(Denial::AgentTokenForPerson);
            }
            Grant::Person(who) if !replace && self.proof_of(who).is_some() => {
                return Err(Denial::Taken(who.clone()));
            }
            _ if lifetime.is_zero() || lifetime > MAX_TOKEN_LIFE => {
                return Err(Denial::TokenLifetime);
            }
            _ => {}
        }
        let expires = now + lifetime;
        let token = Token { id, secret, grant, replace, created: now, expires, revoked: None };
        Ok(Change {
            audited: Audited::Token(token.clone()),
            credentials: vec![Credential::Token(token)],
        })
    }

    fn proof_of(&self, identity: &Identity) -> Option<&Proof> {
        self.members.get(identity)?.proof.as_ref()
    }

    /// Who the holder of a token and a key may become. A node says which it is; a person does not.
    pub fn applicant(
        &self,
        (id, secret): (&str, &SecretHash),
        node: Option<&NodeName>,
        key: &SecretHash,
        now: Timestamp,
    ) -> Result<Identity, Denial> {
        let is_live = |t: &&Token| t.secret == *secret && t.revoked.is_none() && now <= t.expires;
        let token = self.tokens.get(id).filter(is_live).ok_or(Denial::BadToken)?;
        let identity = match (&token.grant, node) {
            (Grant::Nodes(nodes), Some(node)) if nodes.is_empty() || nodes.contains(node) => {
                Identity::agent(node)
            }
            (Grant::Person(identity), None) => identity.clone(),
            (grant, _) => return Err(Denial::NotGranted(grant.to_string())),
        };
        let Some(member) = self.members.get(&identity) else { return Ok(identity) };
        // Only an operator who knew how the name stood can have meant the token to change that.
        let is_later = token.created > member.since;
        match &member.proof {
            // An enrolment whose answer was lost may be repeated, but that revives no lapsed key.
            Some(Proof::Key(own)) if own == key && !has_lapsed(member, now) => Ok(identity),
            Some(_) if is_later && token.replace => Ok(identity),
            Some(_) => Err(Denial::Taken(identity)),
            None if is_later => Ok(identity),
            None => Err(Denial::StaleToken(identity)),
        }
    }

    /// For an [applicant](Self::applicant) that has been issued a certificate.
    pub fn enrol(&self, claim: &Claim, token: &str, now: Timestamp) -> Result<Change, Denial> {
        let (member, proof) = self.certify(claim, now)?;
        let (who, until, token) = (claim.identity.clone(), claim.until, token.into());
        Ok(Change::of(member, Audited::Enrol { who, proof, until, token }))
    }

    /// For a holder that has been issued a later certificate.
    pub fn renew(&self, claim: &Claim, now: Timestamp) -> Result<Change, Denial> {
        self.admits(claim, now)?;
        let (member, proof) = self.certify(claim, now)?;
        let (who, until) = (claim.identity.clone(), claim.until);
        Ok(Change::of(member, Audited::Renew { who, proof, until }))
    }

    fn certify(&self, claim: &Claim, now: Timestamp) -> Result<(Member, Proof), Denial> {
        let proof = claim.key.clone().map(Proof::Key).ok_or(Denial::IssuedBySite)?;
        let member = self.with_proof(&claim.identity, proof.clone(), now);
        // Bringing a lapsed key back uses up the token, as any other replacement does.
        let since = if has_lapsed(&member, now) { now } else { member.since };
        Ok((Member { since, expires: Some(claim.until), ..member }, proof))
    }

    /// Replaces any password that the viewer had.
    pub fn set_password(
        &self,
        viewer: &Identity,
        password: SecretHash,
        now: Timestamp,
    ) -> Result<Change, Denial> {
        if self.proof_of(viewer).is_some_and(|proof| !matches!(proof, Proof::Password(_))) {
            return Err(Denial::HasCertificate(viewer.clone()));
        }
        let member = self.with_proof(viewer, Proof::Password(password), now);
        Ok(Change::of(member, Audited::Password(viewer.clone())))
    }

    pub fn revoke(&self, what: &Revocation, why: &str, now: Timestamp) -> Result<Change, Denial> {
        let credentials = match what {
            Revocation::Token(id) => {
                // The id is not repeated, since a whole token may have been given in its place.
                let Some(token) = self.tokens.get(id).cloned() else {
                    return Err(Denial::NoSuchToken);
                };
                let token = Token { revoked: token.revoked.or(Some(now)), ..token };
                vec![Credential::Token(token)]
            }
            Revocation::Members { role, names, unseen } => {
                let revoke = |identity: Identity| {
                    if !unseen && !self.members.contains_key(&identity) {
                        return Err(self.stranger(identity));
                    }
                    let revoked = Some(now);
                    let member =
                        Member { identity, proof: None, since: now, expires: None, revoked };
                    Ok(Credential::Member(member))
                };
                let members =
                    identities(*role, names).map_err(Denial::Invalid)?.into_iter().map(revoke);
                members.collect::<Result<_, _>>()?
            }
        };
        Ok(Change {
            audited: Audited::Revoke { what: what.clone(), reason: why.into() },
            credentials,
        })
    }

    fn stranger(&self, who: Identity) -> Denial {
        let known = self.members.keys().filter(|known| known.role == who.role);
        let nearest = nearest(who.name.as_str(), known.map(|known| known.name.as_str()));
        Denial::NoSuchMember { nearest: nearest.map(Into::into), who }
    }
}

fn identities(role: Role, names: &str) -> Result<Vec<Identity>, gpufarm_model::Invalid> {
    Ok(match role {
        Role::Agent => hostlist::expand(names)?.iter().map(Identity::agent).collect(),
        Role::Viewer | Role::Operator => vec![Identity { role, name: names.parse()? }],
    })
}

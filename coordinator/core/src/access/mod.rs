//! Who is let in. The [`Registry`] answers that, and drafts each [`Change`] to it.

mod changes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use gpufarm_model::{
    Audited, Claim, Credential, CredentialView, Denial, Identity, Member, Proof, SecretHash,
    Timestamp, Token, Wording,
};

/// Records to store, and what the audit log is to say of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub audited: Audited,
    pub credentials: Vec<Credential>,
}

#[derive(Debug, Default)]
pub struct Registry {
    members: BTreeMap<Identity, Member>,
    tokens: BTreeMap<String, Token>,
}

impl Registry {
    /// Returns whether somebody who was let in may now have to go.
    pub fn apply(&mut self, credentials: impl IntoIterator<Item = Credential>) -> bool {
        let mut bars = false;
        for credential in credentials {
            match credential {
                Credential::Token(token) => _ = self.tokens.insert(token.id.clone(), token),
                Credential::Member(member) => {
                    let revoked = member.revoked;
                    let before = self.members.insert(member.identity.clone(), member);
                    bars |= revoked != before.and_then(|before| before.revoked);
                }
            }
        }
        bars
    }

    /// Until when the holder of a certificate is let in. A renewal counts even on a connection
    /// that was made before it, since it is for the same key.
    pub fn admits(&self, claim: &Claim, now: Timestamp) -> Result<Timestamp, Denial> {
        let who = || claim.identity.clone();
        let until = match (self.members.get(&claim.identity), &claim.key) {
            (None, _) => claim.until,
            (Some(Member { proof: Some(Proof::Key(own)), expires, .. }), Some(key))
                if own == key =>
            {
                claim.until.max(expires.unwrap_or_default())
            }
            (Some(Member { proof: Some(_), .. }), Some(_)) => {
                return Err(Denial::Superseded(who()));
            }
            (Some(member), None) if member.revoked.is_none_or(|at| claim.from > at) => claim.until,
            (Some(_), _) => return Err(Denial::Revoked(who())),
        };
        if now > until { Err(Denial::Expired(who())) } else { Ok(until) }
    }

    /// Digests are compared, so the time that this takes tells nothing of the password.
    pub fn admits_password(&self, identity: &Identity, password: SecretHash) -> bool {
        let proof = self.members.get(identity).and_then(|member| member.proof.as_ref());
        proof == Some(&Proof::Password(password))
    }

    /// The members by role and name, and then the tokens.
    pub fn list(&self, now: Timestamp, wording: &Wording) -> Vec<CredentialView> {
        let state = |is_revoked, expires: Option<Timestamp>| match expires {
            _ if is_revoked => "revoked".to_owned(),
            Some(expires) if now > expires => "expired".to_owned(),
            _ => "valid".to_owned(),
        };
        let members = self.members.values().map(|member| CredentialView {
            kind: member.identity.role.to_string(),
            name: member.identity.name.to_string(),
            state: state(member.proof.is_none(), member.expires),
            detail: (wording.credential)(&Credential::Member(member.clone())),
            since: member.since,
            expires: member.expires,
        });
        let tokens = self.tokens.values().map(|token| CredentialView {
            kind: "token".into(),
            name: token.id.clone(),
            state: state(token.revoked.is_some(), Some(token.expires)),
            detail: (wording.credential)(&Credential::Token(token.clone())),
            since: token.revoked.unwrap_or(token.created),
            expires: Some(token.expires),
        });
        members.chain(tokens).collect()
    }
}

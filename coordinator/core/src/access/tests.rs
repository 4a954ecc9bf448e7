use std::time::Duration;

use gpufarm_model::{Grant, NodeName, Revocation, Role, TokenRequest, hostlist};

use super::*;

const LIFE: Duration = Duration::from_secs(1000);

/// A registry whose clock moves on with each change.
#[derive(Default)]
struct Desk {
    registry: Registry,
    now: Timestamp,
}

fn node(name: &str) -> NodeName {
    name.parse().unwrap()
}

fn agent(name: &str) -> Identity {
    Identity::agent(&node(name))
}

fn digest(text: &str) -> SecretHash {
    SecretHash(text.into())
}

impl Desk {
    fn apply(&mut self, change: Change) -> bool {
        self.now = self.now + Duration::from_secs(1);
        self.registry.apply(change.credentials)
    }

    fn mint(&mut self, id: &str, nodes: &str, replace: bool) {
        let grant = Grant::Nodes(hostlist::expand(nodes).unwrap_or_default());
        let request = TokenRequest { grant, replace, lifetime: LIFE };
        self.apply(self.registry.mint(id.into(), digest(id), request, self.now).unwrap());
    }

    fn claim(&self, name: &str, key: Option<&str>) -> Claim {
        Claim {
            identity: agent(name),
            key: key.map(digest),
            from: self.now,
            until: self.now + LIFE,
        }
    }

    fn enrol(&mut self, token: &str, name: &str, key: &str) -> Result<Claim, Denial> {
        self.registry.applicant(
            (token, &digest(token)),
            Some(&node(name)),
            &digest(key),
            self.now,
        )?;
        let claim = self.claim(name, Some(key));
        self.apply(self.registry.enrol(&claim, token, self.now)?);
        Ok(claim)
    }

    fn revoke(&mut self, names: &str, unseen: bool) -> Result<bool, Denial> {
        let what = Revocation::Members { role: Role::Agent, names: names.into(), unseen };
        Ok(self.apply(self.registry.revoke(&what, "", self.now)?))
    }

    fn denial(&self, claim: &Claim) -> Option<Denial> {
        self.registry.admits(claim, self.now).err()
    }
}

#[test]
fn a_rack_shares_a_token_that_takes_no_name_twice() {
    let mut desk = Desk::default();
    desk.mint("rack", "n[1-2]", false);
    desk.enrol("rack", "n1", "first").unwrap();
    desk.enrol("rack", "n2", "second").unwrap();
    assert_eq!(desk.enrol("rack", "n1", "second"), Err(Denial::Taken(agent("n1"))));
    assert!(matches!(desk.enrol("rack", "n3", "third"), Err(Denial::NotGranted(_))));
    assert!(desk.enrol("rack", "n1", "first").is_ok(), "a lost answer may be asked for again");
}

#[test]
fn a_token_needs_its_secret_its_time_and_its_kind_of_holder() {
    let mut desk = Desk::default();
    desk.mint("any", "", false);
    let apply = |desk: &Desk, secret, node: Option<NodeName>, now| {
        desk.registry.applicant(("any", &digest(secret)), node.as_ref(), &digest("k"), now)
    };
    assert_eq!(apply(&desk, "any", Some(node("n1")), desk.now), Ok(agent("n1")));
    assert_eq!(apply(&desk, "guess", Some(node("n1")), desk.now), Err(Denial::BadToken));
    assert_eq!(apply(&desk, "any", Some(node("n1")), desk.now + LIFE), Err(Denial::BadToken));
    assert!(matches!(apply(&desk, "any", None, desk.now), Err(Denial::NotGranted(_))));
    desk.apply(desk.registry.revoke(&Revocation::Token("any".into()), "", desk.now).unwrap());
    assert_eq!(apply(&desk, "any", Some(node("n1")), desk.now), Err(Denial::BadToken));
}

#[test]
fn a_replacing_token_replaces_each_node_once_and_bars_its_old_key() {
    let mut desk = Desk::default();
    desk.mint("rack", "", false);
    let old = desk.enrol("rack", "n1", "old").unwrap();
    desk.mint("again", "n1", true);
    let new = desk.enrol("again", "n1", "new").unwrap();
    assert_eq!(
        (desk.denial(&old), desk.denial(&new)),
        (Some(Denial::Superseded(agent("n1"))), None)
    );
    assert_eq!(desk.enrol("again", "n1", "third"), Err(Denial::Taken(agent("n1"))));
}

#[test]
fn a_lapsed_key_comes_back_only_by_a_replacing_token() {
    let mut desk = Desk::default();
    desk.mint("rack", "", false);
    desk.enrol("rack", "n1", "old").unwrap();
    desk.now = desk.now + LIFE * 2;
    desk.mint("later", "", false);
    assert_eq!(desk.enrol("later", "n1", "old"), Err(Denial::Taken(agent("n1"))));
    desk.mint("again", "n1", true);
    desk.enrol("again", "n1", "old").unwrap();
    assert_eq!(desk.enrol("again", "n1", "other"), Err(Denial::Taken(agent("n1"))));
}

#[test]
fn a_revoked_node_cannot_come_back_by_a_token_or_a_certificate_that_it_had() {
    let mut desk = Desk::default();
    desk.mint("rack", "", false);
    let old = desk.enrol("rack", "n1", "old").unwrap();
    assert_eq!(desk.revoke("n1", false), Ok(true));
    assert_eq!(desk.registry.renew(&old, desk.now), Err(Denial::Revoked(agent("n1"))));
    assert_eq!(desk.registry.greet(&old, desk.now), None);
    assert_eq!(desk.enrol("rack", "n1", "old"), Err(Denial::StaleToken(agent("n1"))));
    desk.mint("later", "", false);
    desk.enrol("later", "n1", "new").unwrap();
    assert!(desk.denial(&old).is_some());
}

#[test]
fn a_sites_certificate_holds_its_name_and_only_a_later_one_outlives_revocation() {
    let mut desk = Desk::default();
    let (used, unused) = (desk.claim("n1", None), desk.claim("n2", None));
    assert!(!desk.apply(desk.registry.greet(&used, desk.now).unwrap()));
    desk.mint("rack", "", false);
    assert_eq!(desk.enrol("rack", "n1", "key"), Err(Denial::Taken(agent("n1"))));
    assert!(desk.registry.renew(&used, desk.now).is_err());

    assert!(
        gpufarm_report::wording::denial(&desk.revoke("n[1-2]", false).unwrap_err())
            .contains("--unseen")
    );
    assert_eq!(desk.revoke("n[1-2]", true), Ok(true));
    let later = desk.claim("n1", None);
    desk.apply(desk.registry.greet(&later, desk.now).unwrap());
    assert_eq!([&used, &unused, &later].map(|c| desk.denial(c).is_some()), [true, true, false]);
}

#[test]
fn a_renewal_keeps_a_connection_that_showed_the_earlier_certificate() {
    let mut desk = Desk::default();
    desk.mint("rack", "", false);
    let first = desk.enrol("rack", "n1", "key").unwrap();
    desk.now = desk.now + LIFE / 2;
    let second = desk.claim("n1", Some("key"));
    assert!(!desk.apply(desk.registry.renew(&second, desk.now).unwrap()));
    assert_eq!(desk.registry.admits(&first, first.until + LIFE / 4), Ok(second.until));
    assert!(matches!(desk.registry.admits(&first, second.until + LIFE), Err(Denial::Expired(_))));
}

#[test]
fn a_password_holds_until_it_is_replaced_or_revoked() {
    let mut desk = Desk::default();
    let viewer = Identity { role: Role::Viewer, name: "grafana".parse().unwrap() };
    let works = |desk: &Desk| ["a", "b"].map(|p| desk.registry.admits_password(&viewer, digest(p)));
    for (password, expected) in [("a", [true, false]), ("b", [false, true])] {
        desk.apply(desk.registry.set_password(&viewer, digest(password), desk.now).unwrap());
        assert_eq!(works(&desk), expected);
    }
    let what = Revocation::Members { role: Role::Viewer, names: "grafana".into(), unseen: false };
    desk.apply(desk.registry.revoke(&what, "", desk.now).unwrap());
    assert_eq!(works(&desk), [false, false]);
}

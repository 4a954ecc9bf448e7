//! What the nodes of each product have, and how one node or part stands against its likes.

use std::collections::BTreeMap;

use gpufarm_model::{Aspect, Finding, FindingCode, Labels, TelemetrySnapshot};
use serde::{Deserialize, Serialize};

use super::fact::{self, Fact, Value};
use super::finding;

/// Fewer nodes than this, counting the one in question, are no peers.
const QUORUM: u32 = 5;
/// The label that tells apart the builds of one product.
const PRODUCT_LABEL: &str = "product";

/// How many have each value.
type Tally = [(Value, u32)];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Census(BTreeMap<String, Vec<(Fact, Box<Tally>)>>);

/// The tallies of one product, in the order of their facts.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Peers<'a>(&'a [(Fact, Box<Tally>)]);

#[derive(Debug, PartialEq)]
pub(crate) struct Ballot {
    product: String,
    facts: BTreeMap<Fact, Value>,
}

fn product(snapshot: &TelemetrySnapshot, labels: &Labels) -> String {
    let name = labels.get(PRODUCT_LABEL).or(snapshot.product.as_ref());
    let gpus = snapshot.boards.len() + snapshot.unnamed.len();
    let model = snapshot.boards.iter().find_map(|board| board.model.as_deref());
    format!("{gpus} x {} in {}", model.unwrap_or_default(), name.map_or("", String::as_str))
}

/// What a node adds to the census.
pub(crate) fn ballot(snapshot: &TelemetrySnapshot, labels: &Labels) -> Ballot {
    let (host, mut facts) = (snapshot.host.as_deref(), BTreeMap::new());
    let up = || snapshot.ports.iter().filter(|port| port.is_active());
    if !snapshot.ports.is_empty() || host.is_some_and(|host| host.shows(Aspect::Ports)) {
        facts.insert(Fact::Ports, Value::Count(up().count() as u32));
    }
    for port in &snapshot.ports {
        facts.insert(Fact::IsUp(port.slot()), Value::Count(port.is_active().into()));
    }
    let drives = host.iter().flat_map(|host| &host.drives).flat_map(fact::of_drive);
    let of_host = host.into_iter().flat_map(fact::of_host);
    for (fact, value) in up().flat_map(fact::of_port).chain(drives).chain(of_host) {
        // Of several like parts, the worst speaks for the node.
        let known = facts.entry(fact).or_insert_with(|| value.clone());
        if value.is_behind(known) {
            *known = value;
        }
    }
    Ballot { product: product(snapshot, labels), facts }
}

impl Census {
    pub fn of(ballots: impl Iterator<Item = Ballot>) -> Self {
        let mut products = BTreeMap::<String, BTreeMap<Fact, BTreeMap<Value, u32>>>::new();
        for Ballot { product, facts } in ballots {
            let tallies = products.entry(product).or_default();
            for (fact, value) in facts {
                *tallies.entry(fact).or_default().entry(value).or_default() += 1;
            }
        }
        let quorate = |tallies: BTreeMap<Fact, BTreeMap<Value, u32>>| {
            let all = tallies.into_iter().map(|(fact, tally)| (fact, Box::from_iter(tally)));
            Vec::from_iter(all.filter(|(_, tally)| total(tally) >= QUORUM))
        };
        let products = products.into_iter().map(|(product, tallies)| (product, quorate(tallies)));
        Self(products.filter(|(_, tallies)| !tallies.is_empty()).collect())
    }

    pub fn peers(&self, snapshot: &TelemetrySnapshot, labels: &Labels) -> Peers<'_> {
        Peers(self.0.get(&product(snapshot, labels)).map_or(&[], Vec::as_slice))
    }
}

fn total(tally: &Tally) -> u32 {
    tally.iter().map(|(_, count)| count).sum()
}

/// Those of a tally that differ from one of its members.
struct Others<'a> {
    count: u32,
    total: u32,
    least: &'a Value,
    are_alike: bool,
}

impl<'a> Others<'a> {
    fn ahead(tally: &'a Tally, own: &Value) -> Option<Self> {
        let ahead = || tally.iter().filter(|(value, _)| own.is_behind(value));
        let lesser = |a: &'a Value, b: &'a Value| if b.is_behind(a) { b } else { a };
        Some(Self {
            least: ahead().map(|(value, _)| value).reduce(lesser)?,
            count: ahead().map(|(_, count)| count).sum(),
            total: total(tally),
            are_alike: ahead().count() == 1,
        })
    }

    /// Those with the commonest value, unless that is `own`.
    fn commonest(tally: &'a Tally, own: &Value) -> Option<Self> {
        let (least, count) = tally.iter().max_by_key(|(value, count)| (count, value == own))?;
        (least != own).then(|| Self { count: *count, total: total(tally), least, are_alike: true })
    }

    fn are_four_fifths(&self) -> bool {
        self.count * 5 >= self.total * 4
    }

    fn sentence(&self, likes: &str, fact: &Fact, own: &Value) -> String {
        let Self { count, total, least, are_alike } = self;
        let verb = if *count == 1 { "has" } else { "have" };
        let bound = match least {
            _ if *are_alike => "",
            Value::Version(_) => " or newer",
            _ => " or more",
        };
        let theirs = fact.phrase(least);
        format!("{count} of {total} {likes} {verb} {theirs}{bound}, and this one has {own}")
    }
}

impl<'a> Peers<'a> {
    fn tally(self, fact: &Fact) -> Option<&'a Tally> {
        let place = self.0.binary_search_by(|(known, _)| known.cmp(fact)).ok()?;
        Some(&self.0[place].1)
    }

    pub(super) fn know(self, fact: &Fact) -> bool {
        self.tally(fact).is_some()
    }

    /// A finding if the node is behind four fifths of its peers, or else a notice if its version or
    /// setting is not the commonest.
    pub(super) fn compare(self, fact: &Fact, own: &Value) -> Option<Finding> {
        let tally = self.tally(fact)?;
        let found =
            |code, others: Others<'_>| finding(code, others.sentence("such nodes", fact, own));
        if let Some(others) = Others::ahead(tally, own).filter(Others::are_four_fifths) {
            return Some(found(fact.code(), others));
        }
        let is_telling = matches!(own, Value::Version(_) | Value::Setting(_));
        let others = Others::commonest(tally, own).filter(|_| is_telling)?;
        Some(found(FindingCode::UnlikePeers, others))
    }

    /// Holds one part against the peers' or, where there are none, against `likes`: the same fact
    /// of each like part of its node, itself too.
    pub(super) fn compare_part(
        self,
        (fact, own): &(Fact, Value),
        noun: &str,
        likes: impl Iterator<Item = &'a Value>,
    ) -> Option<Finding> {
        if self.know(fact) {
            return self.compare(fact, own);
        }
        let mut tally = BTreeMap::<Value, u32>::new();
        likes.for_each(|value| *tally.entry(value.clone()).or_default() += 1);
        let tally = Box::from_iter(tally);
        let others = Others::ahead(&tally, own)?;
        // Half of a node's ports may be meant to have half the rate, but not a quarter.
        let is_far_behind = match (own, others.least) {
            (Value::Rate(own), Value::Rate(least)) => own.0 < least.0 / 2,
            _ => false,
        };
        let is_outvoted = others.count * 2 + u32::from(is_far_behind) > others.total;
        let code = if is_outvoted { fact.code() } else { FindingCode::UnlikePeers };
        Some(finding(code, others.sentence(&format!("like {noun} of the node"), fact, own)))
    }
}

/// The findings of each of `parts`, from the facts of each and whether two are alike.
pub(super) fn compare_parts<P, F: Iterator<Item = (Fact, Value)>>(
    peers: Peers<'_>,
    noun: &str,
    parts: &[P],
    facts_of: impl Fn(&P) -> F,
    are_alike: impl Fn(&P, &P) -> bool,
) -> Vec<Vec<Finding>> {
    let facts = Vec::from_iter(parts.iter().map(|part| (part, Vec::from_iter(facts_of(part)))));
    let compare = |part: &P, own: &(Fact, Value)| {
        let likes = facts.iter().filter(|(other, _)| are_alike(part, other));
        let same_fact = (likes.flat_map(|(_, facts)| facts))
            .filter(|(fact, _)| std::mem::discriminant(fact) == std::mem::discriminant(&own.0));
        peers.compare_part(own, noun, same_fact.map(|(_, value)| value))
    };
    facts
        .iter()
        .map(|(part, own)| own.iter().filter_map(|it| compare(part, it)).collect())
        .collect()
}

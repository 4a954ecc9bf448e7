//! What the nodes of each product have, and how one node or part stands against its likes.

use std::collections::BTreeMap;

use gpufarm_model::{
    Aspect, Comparison, Fact, FactValue, FindingCode, Labels, Likes, RawFinding, TelemetrySnapshot,
};
use serde::{Deserialize, Serialize};

use super::fact::{self, is_behind};
use super::finding;

/// Fewer nodes than this, counting the one in question, are no peers.
const QUORUM: u32 = 5;
/// The label that tells apart the builds of one product.
const PRODUCT_LABEL: &str = "product";

/// How many have each value.
type Tally = [(FactValue, u32)];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Census(BTreeMap<String, Vec<(Fact, Box<Tally>)>>);

/// The tallies of one product, in the order of their facts.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Peers<'a>(&'a [(Fact, Box<Tally>)]);

#[derive(Debug, PartialEq)]
pub(crate) struct Ballot {
    product: String,
    facts: BTreeMap<Fact, FactValue>,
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
        facts.insert(Fact::Ports, FactValue::Count(up().count() as u32));
    }
    for port in &snapshot.ports {
        facts.insert(Fact::IsUp(port.slot()), FactValue::Count(port.is_active().into()));
    }
    let drives = host.iter().flat_map(|host| &host.drives).flat_map(fact::of_drive);
    let of_host = host.into_iter().flat_map(fact::of_host);
    for (fact, value) in up().flat_map(fact::of_port).chain(drives).chain(of_host) {
        // Of several like parts, the worst speaks for the node.
        let known = facts.entry(fact).or_insert_with(|| value.clone());
        if is_behind(&value, known) {
            *known = value;
        }
    }
    Ballot { product: product(snapshot, labels), facts }
}

impl Census {
    pub fn of(ballots: impl Iterator<Item = Ballot>) -> Self {
        let mut products = BTreeMap::<String, BTreeMap<Fact, BTreeMap<FactValue, u32>>>::new();
        for Ballot { product, facts } in ballots {
            let tallies = products.entry(product).or_default();
            for (fact, value) in facts {
                *tallies.entry(fact).or_default().entry(value).or_default() += 1;
            }
        }
        let quorate = |tallies: BTreeMap<Fact, BTreeMap<FactValue, u32>>| {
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
    least: &'a FactValue,
    are_alike: bool,
}

impl<'a> Others<'a> {
    fn ahead(tally: &'a Tally, own: &FactValue) -> Option<Self> {
        let ahead = || tally.iter().filter(|(value, _)| is_behind(own, value));
        let lesser = |a: &'a FactValue, b: &'a FactValue| if is_behind(b, a) { b } else { a };
        Some(Self {
            least: ahead().map(|(value, _)| value).reduce(lesser)?,
            count: ahead().map(|(_, count)| count).sum(),
            total: total(tally),
            are_alike: ahead().count() == 1,
        })
    }

    /// Those with the commonest value, unless that is `own`.
    fn commonest(tally: &'a Tally, own: &FactValue) -> Option<Self> {
        let (least, count) = tally.iter().max_by_key(|(value, count)| (count, value == own))?;
        (least != own).then(|| Self { count: *count, total: total(tally), least, are_alike: true })
    }

    fn are_four_fifths(&self) -> bool {
        self.count * 5 >= self.total * 4
    }

    fn against(&self, likes: Likes, fact: &Fact, own: &FactValue) -> Comparison {
        let &Self { count, total, least, are_alike } = self;
        let (fact, own, theirs) = (fact.clone(), own.clone(), least.clone());
        Comparison { likes, fact, own, theirs, is_lower_bound: !are_alike, count, total }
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
    pub(super) fn compare(self, fact: &Fact, own: &FactValue) -> Option<RawFinding> {
        let tally = self.tally(fact)?;
        let found =
            |code, others: Others<'_>| finding(code, others.against(Likes::Nodes, fact, own));
        if let Some(others) = Others::ahead(tally, own).filter(Others::are_four_fifths) {
            return Some(found(fact::code(fact), others));
        }
        let is_telling = matches!(own, FactValue::Version(_) | FactValue::Setting(_));
        let others = Others::commonest(tally, own).filter(|_| is_telling)?;
        Some(found(FindingCode::UnlikePeers, others))
    }

    /// Holds one part against the peers' or, where there are none, against `likes`: the same fact
    /// of each like part of its node, itself too.
    pub(super) fn compare_part(
        self,
        (fact, own): &(Fact, FactValue),
        kind: Likes,
        likes: impl Iterator<Item = &'a FactValue>,
    ) -> Option<RawFinding> {
        if self.know(fact) {
            return self.compare(fact, own);
        }
        let mut tally = BTreeMap::<FactValue, u32>::new();
        likes.for_each(|value| *tally.entry(value.clone()).or_default() += 1);
        let tally = Box::from_iter(tally);
        let others = Others::ahead(&tally, own)?;
        // Half of a node's ports may be meant to have half the rate, but not a quarter.
        let is_far_behind = match (own, others.least) {
            (FactValue::Rate(own), FactValue::Rate(least)) => own.0 < least.0 / 2,
            _ => false,
        };
        let is_outvoted = others.count * 2 + u32::from(is_far_behind) > others.total;
        let code = if is_outvoted { fact::code(fact) } else { FindingCode::UnlikePeers };
        Some(finding(code, others.against(kind, fact, own)))
    }
}

/// The findings of each of `parts`, from the facts of each and whether two are alike.
pub(super) fn compare_parts<P, F: Iterator<Item = (Fact, FactValue)>>(
    peers: Peers<'_>,
    kind: Likes,
    parts: &[P],
    facts_of: impl Fn(&P) -> F,
    are_alike: impl Fn(&P, &P) -> bool,
) -> Vec<Vec<RawFinding>> {
    let facts = Vec::from_iter(parts.iter().map(|part| (part, Vec::from_iter(facts_of(part)))));
    let compare = |part: &P, own: &(Fact, FactValue)| {
        let likes = facts.iter().filter(|(other, _)| are_alike(part, other));
        let same_fact = (likes.flat_map(|(_, facts)| facts))
            .filter(|(fact, _)| std::mem::discriminant(fact) == std::mem::discriminant(&own.0));
        peers.compare_part(own, kind, same_fact.map(|(_, value)| value))
    };
    facts
        .iter()
        .map(|(part, own)| own.iter().filter_map(|it| compare(part, it)).collect())
        .collect()
}

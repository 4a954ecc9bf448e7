//! What a URL asks of the fleet's page. Every view has a URL, and each link changes one part of it.

use std::collections::BTreeSet;
use std::str::FromStr;

use gpufarm_model::bounds::TEXT_BYTES;
use gpufarm_model::{
    FindingCode, Health, Invalid, Label, LabelFilter, NodeHealth, NodeName, hostlist,
};

/// The value of one parameter in a URL's query. A form sends those that were left blank too.
pub fn parameter<T: FromStr>(query: &str, name: &str) -> Result<Option<T>, T::Err> {
    values(query, name).last().transpose()
}

fn values<T: FromStr>(query: &str, name: &str) -> impl Iterator<Item = Result<T, T::Err>> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    let given = pairs.filter(move |(key, value)| key == name && !value.trim().is_empty());
    given.map(|(_, value)| value.trim().parse())
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FleetQuery {
    pub(super) search: Option<String>,
    pub(super) state: Option<Health>,
    pub(super) code: Option<FindingCode>,
    /// An empty value picks the nodes that lack the label.
    pub(super) labels: LabelFilter,
    /// Only the nodes that are not connected.
    pub(super) away: bool,
    /// The label to group by.
    pub(super) group: Option<String>,
}

impl FromStr for FleetQuery {
    type Err = Invalid;

    fn from_str(query: &str) -> Result<Self, Invalid> {
        let text = |name| match parameter::<String>(query, name) {
            Ok(Some(long)) if long.len() > TEXT_BYTES => {
                Err(Invalid::new("search", &long, "use at most 512 bytes"))
            }
            Ok(text) => Ok(text),
        };
        Ok(Self {
            search: text("q")?,
            state: parameter(query, "state")?,
            code: parameter(query, "code")?,
            labels: values(query, "where")
                .map(|label| label.map(|Label { key, value }| (key, value)))
                .collect::<Result<_, _>>()?,
            away: text("away")?.is_some(),
            group: text("group")?,
        })
    }
}

impl FleetQuery {
    pub(super) fn pairs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let pairs = [
            ("q", self.search.clone()),
            ("state", self.state.map(|state| state.to_string())),
            ("code", self.code.map(|code| code.to_string())),
            ("away", self.away.then(|| "1".into())),
            ("group", self.group.clone()),
        ];
        let labels = self.labels.pairs().map(|(key, value)| ("where", format!("{key}={value}")));
        pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(labels)
    }

    /// The URL of this view with one change.
    pub(super) fn url(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut changed = self.clone();
        change(&mut changed);
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(changed.pairs()).finish();
        if query.is_empty() { "/".into() } else { format!("/?{query}") }
    }

    pub(super) fn url_where(&self, key: &str, value: &str) -> String {
        self.url(|query| query.labels = LabelFilter::from_iter([(key, value)]))
    }

    /// Whether a node is in the part of the fleet that is searched and counted.
    pub(super) fn scope(&self) -> impl Fn(&NodeHealth) -> bool {
        let search = self.search.as_deref().unwrap_or_default();
        let names: BTreeSet<NodeName> = hostlist::expand(search).unwrap_or_default();
        let wanted = search.to_lowercase();
        move |node| {
            let has = |text: &str| text.to_lowercase().contains(&wanted);
            let mut devices = node.devices.iter().map(|health| &health.device);
            let is_labelled = |(key, values): (_, &BTreeSet<String>)| {
                values.contains(node.labels.get::<String>(key).map_or("", |value| value.trim()))
            };
            self.labels.0.iter().all(is_labelled)
                && (names.contains(&node.name)
                    || has(node.name.as_str())
                    || node.labels.iter().any(|(key, value)| has(&format!("{key}={value}")))
                    || devices.any(|device| {
                        let texts = [device.id.as_str(), &device.model, &device.driver];
                        texts.into_iter().chain(device.serial.as_deref()).any(has)
                    }))
        }
    }

    /// Whether a node that is in scope is on the map.
    pub(super) fn shows(&self, node: &NodeHealth) -> bool {
        let has = |code| node.reasons().iter().any(|(_, finding)| finding.code == code);
        self.state.is_none_or(|state| node.state == state)
            && self.code.is_none_or(has)
            && !(self.away && node.connected)
    }
}

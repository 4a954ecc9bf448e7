//! The acceptance, as `farmctl qualify --format html` writes it.

use gpufarm_model::{
    Invalid, NodeFilter, ProfileSource, QualifyRequest, RunId, Timestamp, hostlist, parse_duration,
    parse_time,
};
use maud::html;

use super::{Page, Section, many, parameter};
use crate::acceptance::Acceptance;
use crate::html::Medium;

/// The files have all.
const NODES_SHOWN: usize = 64;

/// What a URL asks of the page. A run brings its own profile and nodes, which the rest overrides.
#[derive(Debug)]
pub struct Query {
    pub run: Option<RunId>,
    profile: Option<String>,
    nodes: Option<String>,
    duration: Option<String>,
    since: Option<String>,
}

impl Query {
    pub fn parse(query: &str) -> Result<Self, Invalid> {
        let [Ok(profile), Ok(nodes), Ok(duration), Ok(since)] =
            ["profile", "nodes", "duration", "since"].map(|name| parameter::<String>(query, name));
        Ok(Self { run: parameter(query, "run")?, profile, nodes, duration, since })
    }

    /// `request` is the run's, or else the default.
    pub fn over(
        &self,
        mut request: QualifyRequest,
        now: Timestamp,
    ) -> Result<QualifyRequest, Invalid> {
        if let Some(name) = &self.profile {
            request.selection = Default::default();
            request.selection.profile = Some(ProfileSource::BuiltIn(name.clone()));
        }
        if let Some(nodes) = &self.nodes {
            request.nodes = NodeFilter::named(hostlist::expand(nodes)?);
        }
        let duration = self.duration.as_deref().map(parse_duration).transpose()?;
        request.selection.duration = duration.or(request.selection.duration);
        request.since =
            self.since.as_deref().map(|it| parse_time(it, |ago| now - ago)).transpose()?;
        Ok(request)
    }

    fn encoded(&self) -> String {
        let run = self.run.map(|run| run.to_string());
        let pairs = [
            ("run", &run),
            ("profile", &self.profile),
            ("nodes", &self.nodes),
            ("duration", &self.duration),
            ("since", &self.since),
        ];
        let pairs = pairs.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }
}

pub fn page(acceptance: &Acceptance, query: &Query, profiles: &[(&str, &str)]) -> Page {
    let content = html! {
        section.card.acceptance {
            nav.exports aria-label="Exports" {
                span.faint { "To sign" }
                @for (file, name) in [("acceptance.html", "HTML"), ("acceptance.csv", "CSV")] {
                    a.chip href={ "/acceptance/" (file) "?" (query.encoded()) } download { (name) }
                }
            }
            (acceptance.summary(Medium::Dashboard, NODES_SHOWN))
            (acceptance.parts(Medium::Dashboard, NODES_SHOWN))
            @if acceptance.node_count() > NODES_SHOWN {
                p.faint { "The files have " (many(acceptance.node_count() - NODES_SHOWN, "more node")) "." }
            }
        }
    };
    let controls = html! {
        form.criteria action="/acceptance" {
            @if let Some(run) = query.run { input type="hidden" name="run" value=(run); }
            select name="profile" aria-label="Profile" {
                @if let Some(run) = query.run { option value="" { "That of run " (run) } }
                @for &(name, _) in profiles { option selected[query.profile.as_deref() == Some(name)] { (name) } }
            }
            @for (name, hint, value) in [("nodes", "Hostlist", &query.nodes), ("duration", "Load: 24h", &query.duration), ("since", "Since: 14d", &query.since)] {
                input name=(name) value=[value] maxlength="512" aria-label=(name) placeholder=(hint);
            }
            button { "Apply" }
        }
    };
    let title = format!("Acceptance: {}", acceptance.verdict());
    Page { controls, refresh: 60, ..Page::new(Section::Acceptance, title, content) }
}

//! The dashboard's pages, and its metrics. Each is a pure function of what it is given.
//!
//! The pages are whole without their script, and have no inline style, so that the content security
//! policy can forbid both.

pub mod acceptance;
mod charts;
pub mod fabric;
mod figures;
pub mod fleet;
mod map;
pub mod metrics;
pub mod node;
pub mod performance;
mod query;
pub mod result;
pub mod run;
mod tally;
#[cfg(test)]
mod tests;
mod trends;

use std::sync::LazyLock;

use gpufarm_model::Timestamp;
use maud::{Markup, html};

pub use self::query::{FleetQuery, parameter};
pub use self::tally::Tally;
use crate::html::{self, grouped, prose};

/// A file that the pages need, by its name under `/assets`: its media type and its text.
pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    static STYLE: LazyLock<String> =
        LazyLock::new(|| [html::STYLE, include_str!("dashboard.css")].concat());
    match name {
        "style.css" => Some(("text/css; charset=utf-8", &STYLE)),
        "live.js" => Some(("text/javascript; charset=utf-8", include_str!("live.js"))),
        "icon.svg" => Some(("image/svg+xml", include_str!("icon.svg"))),
        _ => None,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Section {
    Fleet,
    Fabric,
    Runs,
    Performance,
    Acceptance,
}

impl Section {
    const ALL: [(Self, &str, &str); 5] = [
        (Self::Fleet, "/", "Fleet"),
        (Self::Fabric, "/fabric", "Fabric"),
        (Self::Runs, "/runs", "Runs"),
        (Self::Performance, "/performance", "Performance"),
        (Self::Acceptance, "/acceptance", "Acceptance"),
    ];
}

#[derive(Debug)]
pub struct Page {
    title: String,
    section: Option<Section>,
    /// In seconds.
    refresh: u32,
    /// A refresh leaves these alone, since somebody may be typing into them.
    controls: Markup,
    content: Markup,
}

impl Page {
    fn new(section: Section, title: impl Into<String>, content: Markup) -> Self {
        let (title, section) = (title.into(), Some(section));
        Self { title, section, refresh: 10, controls: html! {}, content }
    }

    /// In place of a page that cannot be shown.
    pub fn notice(title: &str, message: &str) -> Self {
        let content = html! { section.card.notice { h1 { (title) } p { (prose(message)) } } };
        Self { section: None, ..Self::new(Section::Fleet, title, content) }
    }

    pub fn render(self, now: Timestamp) -> String {
        let head = html! {
            link rel="stylesheet" href="/assets/style.css";
            link rel="icon" href="/assets/icon.svg";
            script src="/assets/live.js" {}
            noscript { meta http-equiv="refresh" content=(self.refresh.max(60)); }
        };
        let time = now.to_string();
        let body = html! {
            a.skip href="#live" { "Skip to the content" }
            header.bar {
                a.brand href="/" { img src="/assets/icon.svg" alt=""; "gpufarm" }
                nav aria-label="Sections" {
                    @for (section, path, name) in Section::ALL {
                        a href=(path) aria-current=[(self.section == Some(section)).then_some("page")] { (name) }
                    }
                }
                (self.controls)
                time #clock datetime=(time) { "as of " (time[11..19]) " UTC" }
                button #pause type="button" aria-pressed="false" hidden { "Pause" }
                button #theme type="button" hidden { "Theme" }
            }
            p #stale role="alert" hidden {}
            main #live tabindex="-1" data-refresh=(self.refresh) { (self.content) }
        };
        html::document(&format!("{} · gpufarm", self.title), &head, &body)
    }
}

/// `1 node`, `8,000 nodes`.
fn many(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// A titled part of a page. What is too wide for it scrolls, by keyboard too.
fn card(title: &str, note: &str, content: &Markup) -> Markup {
    html! {
        section.card {
            header { h2 { (title) } @if !note.is_empty() { span.faint { (prose(note)) } } }
            div.scroll { (content) }
        }
    }
}

/// Sorts `n9` before `n10`.
fn natural(text: &str) -> Vec<(usize, &[u8])> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run)).collect()
}

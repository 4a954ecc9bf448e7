//! What the HTML report and the dashboard share. maud escapes all that is put into it, and text from
//! a node or a user also goes through [`safe`], which spells out what would reorder a line.

pub mod run;

use std::fmt::Display;

use gpufarm_model::{Counts, NodeName, ResultId};
use maud::{DOCTYPE, Markup, html};

use crate::text::safe;

pub const STYLE: &str = include_str!("style.css");

/// Where markup is going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// A file that stands alone: nothing is a link, and nothing is folded away.
    Report,
    Dashboard,
}

impl Medium {
    fn link(self, path: String, text: impl Display) -> Markup {
        html! { @if self == Self::Dashboard { a href=(path) { (text) } } @else { (text) } }
    }

    pub fn node(self, name: &NodeName) -> Markup {
        self.link(format!("/nodes/{name}"), name)
    }

    pub fn result(self, id: ResultId) -> Markup {
        self.link(format!("/results/{id}"), id)
    }
}

pub fn document(title: &str, head: &Markup, body: &Markup) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (safe(title)) }
                (head)
            }
            body {
                (body)
                footer { "gpufarm " (env!("CARGO_PKG_VERSION")) ". Times are UTC." }
            }
        }
    };
    document.0 + "\n"
}

/// A state, an outcome or a verdict: its word, in its colour, behind its shape.
pub fn badge(word: impl Display) -> Markup {
    html! { b.badge.(word) { (word) } }
}

pub fn counts(counts: &Counts) -> Markup {
    html! {
        span.counts {
            @for (outcome, count) in counts.iter() {
                b.badge.(outcome) { (grouped(count)) " " (outcome) } " "
            }
        }
    }
}

pub fn header(names: &[&str]) -> Markup {
    html! { thead { tr { @for name in names { th scope="col" { (name) } } } } }
}

/// A message, with what it has between backticks set as code.
pub fn prose(text: &str) -> Markup {
    let text = safe(text);
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @for (index, part) in text.split(|c| is_paired && c == '`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// `8,000`.
pub fn grouped(number: impl Display) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

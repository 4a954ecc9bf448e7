//! The views that operators read. Each module builds one view's JSON and its text, side by side.
//!
//! Text carries colour codes, which the caller strips where there is no terminal. Whatever came from
//! a node or a user goes through [`text::safe`] first, so those are the only codes in it.

pub mod acceptance;
pub mod access;
pub mod alerts;
pub mod check;
pub mod decisions;
pub mod devices;
pub mod diff;
pub mod evidence;
pub mod export;
pub mod health;
pub mod history;
mod html;
pub mod inventory;
pub mod nodes;
pub mod offenders;
mod parts;
pub mod problems;
pub mod qualification;
pub mod rank;
pub mod results;
pub mod runs;
pub mod suites;
pub mod text;
pub mod trends;
mod waits;
pub mod web;
pub mod wording;

/// A JSON object whose one key holds a list.
fn list<T: serde::Serialize>(
    key: &'static str,
    items: impl IntoIterator<Item = T>,
) -> impl serde::Serialize {
    std::collections::BTreeMap::from([(key, Vec::from_iter(items))])
}

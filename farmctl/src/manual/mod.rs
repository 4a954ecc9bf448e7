//! Tests that hold the manual to the code: its references, its samples and its links.

#![allow(clippy::unwrap_used)]

mod api;
mod commands;
mod keys;
mod links;
mod references;
mod samples;

use std::fs;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The files beneath a folder of the repository that have one of these extensions.
fn files(folder: impl AsRef<Path>, extensions: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(Path::new(ROOT).join(&folder)).unwrap() {
        let entry = entry.unwrap();
        let path = folder.as_ref().join(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(path, extensions));
        } else if extensions.iter().any(|own| path.extension() == Some(own.as_ref())) {
            found.push(path);
        }
    }
    found
}

fn pages() -> Vec<PathBuf> {
    [vec!["README.md".into(), "CONTRIBUTING.md".into()], files("docs", &["md"])].concat()
}

fn cli() -> clap::Command {
    let mut cli = crate::Cli::command().disable_help_subcommand(true);
    cli.build();
    cli
}

/// A command and all those beneath it.
fn family(command: &clap::Command) -> Vec<&clap::Command> {
    let shown = command.get_subcommands().filter(|child| !child.is_hide_set());
    [command].into_iter().chain(shown.flat_map(family)).collect()
}

/// What a link to this heading has after its `#`.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        let cells = cells.map(|cell| one_line(&cell).replace('|', r"\|"));
        format!("| {} |\n", cells.join(" | "))
    };
    let top = [header, ["---"; N]].map(|cells| cells.map(String::from));
    top.into_iter().chain(rows).map(line).collect()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_none(complaints: &[String]) {
    assert!(complaints.is_empty(), "\n{}", complaints.join("\n"));
}

//! The commands and the files that the manual shows, put to the real parsers.

use clap::error::ErrorKind;
use gpufarm_model::Profile;
use gpufarm_site::SiteTest;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use regex_lite::Regex;

use super::*;
use crate::config::Context;

/// Each block of code in the manual that is in one of these languages, with its page.
fn blocks(languages: &[&str]) -> Vec<(String, String)> {
    let (mut blocks, mut open) = (Vec::new(), None::<String>);
    for page in pages() {
        for event in Parser::new(&read(&page)) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    assert!(!language.is_empty(), "{}: name each block's language", page.display());
                    open = languages.contains(&&*language).then(String::new);
                }
                Event::Start(Tag::CodeBlock(_)) => panic!("{}: fence each block", page.display()),
                Event::Text(text) => open.iter_mut().for_each(|block| *block += &text),
                Event::End(TagEnd::CodeBlock) => {
                    blocks.extend(open.take().map(|block| (page.display().to_string(), block)));
                }
                _ => {}
            }
        }
    }
    blocks
}

/// The words of each call of farmctl in a script.
fn calls(script: &str) -> Vec<Vec<String>> {
    let script = script.replace("\\\n", " ");
    let script = Regex::new(r"\$\([^)]*\)").unwrap().replace_all(&script, "output");
    let lines = script.lines().filter(|line| line.contains("farmctl "));
    let mut calls = Vec::new();
    for words in lines.map(|line| shlex::split(line).expect(line)) {
        for command in words.split(|word| ["|", "&&", "||", "&"].contains(&&**word)) {
            // To cargo it is the name of a package.
            let is_cargo = command.first().is_some_and(|word| word == "cargo");
            let words = command.iter().skip_while(|word| is_cargo || *word != "farmctl");
            let words: Vec<_> = words.take_while(|word| !word.contains('>')).cloned().collect();
            calls.extend(Some(words).filter(|words| !words.is_empty()));
        }
    }
    calls
}

fn refusal(words: &[String]) -> Option<String> {
    let error = cli().try_get_matches_from(words).err()?;
    let is_answer = matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion);
    (!is_answer).then(|| format!("{}\n{error}", words.join(" ")))
}

#[test]
fn every_command_in_the_manual_and_the_help_parses() {
    let mut scripts = blocks(&["sh"]);
    for (page, session) in blocks(&["console"]) {
        let typed = session.lines().filter_map(|line| Some(line.split_once("$ ")?.1));
        scripts.push((page, typed.collect::<Vec<_>>().join("\n")));
    }
    scripts.extend(family(&cli()).iter().map(|own| ("--help".into(), commands::examples(own))));
    let (mut parsed, mut refused) = (0, Vec::new());
    for (page, script) in scripts {
        for words in calls(&script) {
            parsed += 1;
            refused.extend(refusal(&words).map(|why| format!("{page}: {why}")));
        }
    }
    assert_none(&refused);
    assert!(parsed > 150, "only {parsed} commands were found");
}

#[test]
fn a_wrong_flag_is_found_behind_whatever_surrounds_it() {
    let script = "A=b docker exec head farmctl health \\\n --sate x | head  # why\ncargo install --path farmctl x";
    assert_eq!(calls(script), [["farmctl", "health", "--sate", "x"]]);
    assert!(refusal(&calls(script)[0]).unwrap().contains("--sate"));
    assert_eq!(unknown_word(&cli(), "pki token RUN --nodez"), Some("--nodez"));
    assert_eq!(unknown_word(&cli(), "pki tokens"), Some("tokens"));
}

/// A mention may leave arguments out, or have placeholders for them.
fn unknown_word<'a>(cli: &clap::Command, mention: &'a str) -> Option<&'a str> {
    let mut command = cli;
    mention.split_whitespace().find(|word| match word.strip_prefix("--") {
        Some(flag) => command.get_arguments().all(|arg| arg.get_long() != Some(flag)),
        None if command.has_subcommands() && word.starts_with(char::is_lowercase) => {
            command.find_subcommand(word).map(|child| command = child).is_none()
        }
        None => false,
    })
}

#[test]
fn every_command_and_flag_that_a_page_or_a_message_mentions_exists() {
    let (cli, mention) = (cli(), Regex::new("`farmctl ([^`\n\"]+)`").unwrap());
    let folders = ["agent", "coordinator", "deploy", "farmctl/src", "kernels", "proto", "suites"];
    let sources = folders.map(|folder| files(folder, &["rs", "proto", "sh", "yml", "toml"]));
    let mut unknown = Vec::new();
    for file in [pages(), sources.concat()].concat() {
        for found in mention.captures_iter(&read(&file)) {
            let word = unknown_word(&cli, &found[1]);
            unknown.extend(word.map(|word| format!("{}: {word} in {}", file.display(), &found[0])));
        }
    }
    assert_none(&unknown);
}

/// The lines of these folders' shipped code that match, each with its file.
fn shipped_lines(folders: &[&str], pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let sources = Vec::from_iter(folders.iter().flat_map(|it| files(it, &["rs"])));
    assert!(sources.len() > 50);
    let mut found = Vec::new();
    for file in sources.iter().filter(|file| !file.to_string_lossy().contains("tests")) {
        let text = read(file);
        let shipped = text.split("mod tests {").next().unwrap();
        let lines = pattern.find_iter(shipped);
        found.extend(lines.map(|line| format!("{}: {}", file.display(), line.as_str())));
    }
    found
}

#[test]
fn neither_the_model_nor_the_core_names_a_command_or_a_flag() {
    let mention = r#"(?m)^[^/\n]*(`farmctl |[ "]--[a-z]).*"#;
    assert_none(&shipped_lines(&["proto/model/src", "coordinator/core/src"], mention));
}

#[test]
fn the_core_leaves_sentences_to_the_report() {
    let mut found =
        shipped_lines(&["coordinator/core/src"], r#"(?m)^[^/\n]*"[^"\n]*( [a-z]+){3}.*"#);
    // These are for developers, or are the tables from which the manual is made.
    let exempt = ["tracing::", "assert!", "telemetry/xid.rs", "telemetry/gauges.rs"];
    found.retain(|line| !exempt.iter().any(|it| line.contains(it)));
    assert_none(&found);
}

/// Why a sample is no config file, no profile, no site's test and no inventory. It may be a part of
/// a profile or of a site's test.
fn complaints(sample: &str) -> Option<String> {
    const CASES: &str = "[[cases]]\nmatch = 'rng'";
    const TEST: &str = "scope = 'node'\ncommand = ['true']\ntimeout = '1m'\noutcome = { from = 'exit-code', fail = [1] }";
    fn complaint<T>(loaded: Result<T, impl std::fmt::Debug>) -> Option<String> {
        loaded.err().map(|error| format!("{error:?}"))
    }
    let [file, webhook] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    fs::write(&webhook, "https://hooks.example/secret\n").unwrap();
    let own = sample.replace("/etc/gpufarm/webhook", webhook.path().to_str().unwrap());
    fs::write(&file, own).unwrap();
    let config = Context::load(None, None, Some(file.path()));
    let site_test = |text: &str| SiteTest::parse("site/sample".parse().unwrap(), text);
    let all = [
        complaint(config.and_then(|context| crate::automation::read(&context)))?,
        complaint(Profile::parse(&format!("{sample}\n{CASES}")))?,
        complaint(site_test(sample).or_else(|_| site_test(&format!("{TEST}\n{sample}"))))?,
        complaint(gpufarm_inventory::Format::Toml.read(sample))?,
    ];
    Some(all.join("\n"))
}

#[test]
fn every_sample_of_a_file_loads() {
    assert!(complaints("[server]\nlisen = 'head'").is_some());
    let (toml, csv) = (blocks(&["toml"]), blocks(&["csv"]));
    assert!(!toml.is_empty() && !csv.is_empty());
    let toml = toml.iter().map(|(page, sample)| (page, complaints(sample)));
    let refusal =
        |sample| gpufarm_inventory::Format::Csv.read(sample).err().map(|all| all[0].0.clone());
    let all = toml.chain(csv.iter().map(|(page, sample)| (page, refusal(sample))));
    assert_none(&Vec::from_iter(all.filter_map(|(page, why)| Some(format!("{page}: {}", why?)))));
}

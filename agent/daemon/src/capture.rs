//! The file that `farmctl devices --capture` writes: a node's raw answers, made fit to publish.

use std::collections::BTreeMap;

use gpufarm_model::{LogLine, NodeName};
use gpufarm_pipe::{Enumeration, RawAnswers, Sample};
use serde::Serialize;
use serde_json::Value;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct File<'a> {
    format: u32,
    version: &'static str,
    /// What each back end listed, before the lists were joined.
    runtimes: &'a [Enumeration],
    #[serde(flatten)]
    telemetry: &'a RawAnswers,
    #[serde(rename = "trouble")]
    read_error: Option<&'a str>,
    kernel_log: Vec<String>,
}

#[derive(Debug)]
pub struct Capture(Value);

impl Capture {
    pub(crate) fn new(
        node: &NodeName,
        sample: &Sample,
        enumerations: &[Enumeration],
        log: &[LogLine],
    ) -> Self {
        let file = File {
            format: FORMAT,
            version: crate::VERSION,
            runtimes: enumerations,
            telemetry: &sample.raw,
            read_error: sample.snapshot.read_error.as_deref(),
            kernel_log: log.iter().map(|line| without_process_name(&line.text)).collect(),
        };
        let mut value = serde_json::to_value(file).unwrap_or_default();
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        let names = [&*host, host.split('.').next().unwrap_or_default(), node.as_str()];
        let identifiers = identifiers(sample, enumerations);
        visit_text(&mut value, &|text| {
            for (own, stand_in) in &identifiers {
                *text = replace_word(text, own, stand_in);
            }
            *text = without_kfd_ids(text);
        });
        // Only these can hold a host's name, which elsewhere may be a mere word such as `gpu`.
        let mut hide_names = |part: &mut Value| {
            visit_text(part, &|text| {
                names.iter().for_each(|it| *text = replace_word(text, it, "node"))
            });
        };
        hide_names(&mut value["kernel_log"]);
        let runtimes = value["runtimes"].as_array_mut().into_iter().flatten();
        runtimes.map(|enumerate| &mut enumerate["runtime"]["attempts"]).for_each(&mut hide_names);
        Self(value)
    }

    pub fn json(&self) -> String {
        format!("{:#}\n", self.0)
    }
}

/// Each serial and UUID, with a replacement of the same form. Those that were equal stay so.
fn identifiers(sample: &Sample, enumerations: &[Enumeration]) -> BTreeMap<String, String> {
    let boards = &sample.snapshot.boards;
    let listed = enumerations
        .iter()
        .flat_map(|enumerate| &enumerate.devices)
        .map(|device| device.id.as_str());
    let uuids = boards.iter().filter_map(|board| board.uuid.as_deref()).chain(listed);
    let mut replacements = BTreeMap::new();
    for uuid in uuids {
        let own = uuid.split_once('-').map_or(uuid, |(_, rest)| rest);
        let own = own.rsplit_once("-p").map_or(own, |(board, _)| board);
        let number = format!("{:x}", 0x1000 + replacements.len());
        let blank = own.replace(|c| c != '-', "0");
        let stand_in = format!("{number}{}", blank.get(number.len()..).unwrap_or_default());
        // sysfs has AMD's without its leading zeros.
        replacements.entry(own.trim_start_matches('0').to_owned()).or_insert(stand_in.clone());
        replacements.entry(own.to_owned()).or_insert(stand_in);
    }
    for serial in boards.iter().filter_map(|board| board.serial.clone()) {
        let stand_in = format!("SERIAL{}", replacements.len());
        replacements.entry(serial).or_insert(stand_in);
    }
    // A board with no serial may answer `0`, which is no secret and is in every other file.
    replacements.retain(|own, _| own.len() >= 4);
    replacements
}

fn visit_text(value: &mut Value, change: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_text(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| visit_text(field, change)),
        _ => {}
    }
}

/// Replaces `word` where no letter or digit adjoins it.
fn replace_word(text: &str, word: &str, with: &str) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word).filter(|_| !word.is_empty()) {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
            replaced += &text[done..start];
            replaced += with;
            done = start + word.len();
        }
    }
    replaced + &text[done..]
}

/// KFD's properties have a board's unique id in decimal, and its hive's.
fn without_kfd_ids(text: &str) -> String {
    let is_kept = |line: &&str| !line.starts_with("unique_id ") && !line.starts_with("hive_id ");
    text.split_inclusive('\n').filter(is_kept).collect()
}

/// An Xid's line names a user's program, as in `name=train.py,`.
fn without_process_name(line: &str) -> String {
    let Some((before, rest)) = line.split_once("name=") else { return line.into() };
    format!("{before}name=job{}", rest.find(',').map_or("", |end| &rest[end..]))
}

//! What a sheet's columns hold, by their headings as vendors write them.

use std::collections::HashSet;

use gpufarm_model::{CHASSIS_SERIAL, Declared};

/// Before a heading, it makes a label of exactly that name.
pub(crate) const LABEL: &str = "label:";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Known {
    Node,
    Gpus,
    Ports,
    Model,
    Driver,
    Vbios,
    Serials,
}

impl Known {
    pub const ALL: [Self; 7] = [
        Self::Node,
        Self::Gpus,
        Self::Ports,
        Self::Model,
        Self::Driver,
        Self::Vbios,
        Self::Serials,
    ];

    /// As [`words`] gives them. Where a sheet has several, the earliest counts, and the rest are labels.
    fn headings(self) -> &'static [&'static str] {
        match self {
            Self::Node => {
                &["node", "hostname", "host name", "node name", "nodename", "host", "server name"]
            }
            Self::Gpus => &[
                "gpus",
                "gpu qty",
                "gpu quantity",
                "gpu count",
                "gpus per node",
                "number of gpus",
                "num gpus",
                "no of gpus",
                "qty gpus",
            ],
            Self::Ports => &["ports"],
            Self::Model => &["gpu model", "gpu type", "gpu name", "model"],
            Self::Driver => &["driver", "driver version", "gpu driver", "gpu driver version"],
            Self::Vbios => &["vbios", "vbios version", "gpu vbios", "gpu vbios version"],
            Self::Serials => &["serials"],
        }
    }

    /// The heading that we write.
    pub fn name(self) -> &'static str {
        if self == Self::Model { "model" } else { self.headings()[0] }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Column {
    Known(Known),
    Label(String),
    Unnamed,
}

/// Whether a node is checked against this label.
pub(crate) fn is_checked(key: &str) -> bool {
    key == CHASSIS_SERIAL || Declared::LABELS.contains(&key)
}

/// A heading in lower case, with one space between its words and its numbers.
fn words(heading: &str) -> String {
    // `Node #` is a running number, where `# GPUs` is a count.
    let heading = heading.strip_suffix('#').map_or(heading.into(), |rest| format!("{rest} no"));
    let plain: Vec<char> = heading.to_lowercase().replace("s/n", "sn").chars().collect();
    let kind = |c: &char| (c.is_alphabetic(), c.is_numeric());
    let runs = plain.chunk_by(|a, b| kind(a) == kind(b)).filter(|run| run[0].is_alphanumeric());
    Vec::from_iter(runs.map(String::from_iter)).join(" ")
}

/// What a heading that speaks of serial numbers says besides, as `gpu` for `GPU0 S/N`.
fn owner_of_serial(words: &str) -> Option<String> {
    let is_serial =
        |word: &str| ["sn", "sns", "serial", "serials", "serialno", "serialnumber"].contains(&word);
    let is_filler = |word: &str| {
        word.starts_with(char::is_numeric) || ["no", "nr", "number", "numbers"].contains(&word)
    };
    let rest = words.split(' ').filter(|word| !is_serial(word) && !is_filler(word));
    words.split(' ').any(is_serial).then(|| Vec::from_iter(rest).join(" "))
}

fn explicit_label(heading: &str) -> Option<&str> {
    let (prefix, key) = heading.split_at_checked(LABEL.len())?;
    Some(key.trim()).filter(|key| prefix.eq_ignore_ascii_case(LABEL) && !key.is_empty())
}

/// What each cell of a header holds.
pub(crate) fn recognise(header: &[String]) -> Vec<Column> {
    let all = Vec::from_iter(header.iter().map(|heading| words(heading)));
    let best = Known::ALL
        .map(|known| known.headings().iter().find(|it| all.iter().any(|own| own == **it)));
    let known = |words: &str| {
        Known::ALL
            .into_iter()
            .zip(best)
            .find(|(_, best)| *best == Some(&words))
            .map(|(known, _)| known)
    };
    // Beside a count of GPUs, one plain serial is more likely the server's.
    let has_count = all.iter().any(|words| known(words) == Some(Known::Gpus));
    let has_gpu_serial =
        all.iter().any(|it| owner_of_serial(it).is_some_and(|owner| owner == "gpu"));
    let column = |(heading, words): (&String, &String)| {
        let is_numbered = words.contains(char::is_numeric);
        match (explicit_label(heading), known(words), owner_of_serial(words).as_deref()) {
            (Some(key), ..) => Column::Label(key.into()),
            (_, Some(known), _) => Column::Known(known),
            (.., Some("gpu")) => Column::Known(Known::Serials),
            (.., Some("")) if is_numbered || !(has_count || has_gpu_serial) => {
                Column::Known(Known::Serials)
            }
            (.., Some("chassis" | "server" | "system" | "node" | "host")) => {
                Column::Label(CHASSIS_SERIAL.into())
            }
            _ if heading.is_empty() => Column::Unnamed,
            _ if is_checked(&words.replace(' ', "_")) => Column::Label(words.replace(' ', "_")),
            _ => Column::Label(Vec::from_iter(heading.to_lowercase().split_whitespace()).join(" ")),
        }
    };
    let mut columns: Vec<_> = header.iter().zip(&all).map(column).collect();
    // Spreadsheets leave thousands of these at the end, which no row need go through.
    while columns.pop_if(|column| *column == Column::Unnamed).is_some() {}
    columns
}

/// All that is wrong with a header.
pub(crate) fn problems(header: &[String], columns: &[Column]) -> Vec<String> {
    let (mut problems, mut named) = (Vec::new(), HashSet::new());
    let all: HashSet<_> = columns.iter().collect();
    let has = |known| all.contains(&Column::Known(known));
    for (heading, column) in header.iter().zip(columns) {
        let may_repeat = matches!(column, Column::Unnamed | Column::Known(Known::Serials));
        if !named.insert(column) && !may_repeat {
            problems.push(format!("two columns are named {heading:?}: keep one of them"));
        }
        let is_chance_label = matches!(column, Column::Label(key) if !is_checked(key))
            && explicit_label(heading).is_none();
        // A sheet with a row for each GPU has a column such as `GPU #`, and no count.
        let is_lacking =
            |known: Known| known == Known::Serials || !(has(known) || known == Known::Gpus);
        let meant =
            Known::ALL.into_iter().find(|&known| is_lacking(known) && resembles(heading, known));
        let names = meant.map(|known| match known {
            Known::Serials => "\"GPU SN\" or \"Chassis SN\"".into(),
            _ => format!("{:?}", known.name()),
        });
        let is_near = |label: &&str| strsim::levenshtein(&words(heading), &words(label)) <= 3;
        let label = || Declared::LABELS.into_iter().find(is_near).map(|it| format!("{it:?}"));
        if let Some(names) = names.or_else(label).filter(|_| is_chance_label) {
            problems.push(format!(
                "the column {heading:?} would not be checked: name it {names}, or \"{LABEL}{}\" if it is a label",
                heading.to_lowercase()
            ));
        }
    }
    problems
}

/// As `Drvier`, `Board model` and `SerialNumber` do.
fn resembles(heading: &str, known: Known) -> bool {
    let (words, name) = (words(heading), known.name());
    let slips = if name.len() > 5 { 2 } else { 1 };
    let is_slip = |word| strsim::damerau_levenshtein(word, name) <= slips;
    match known {
        // `Switch port` and `Parts` are labels.
        Known::Ports => words.split(' ').any(|word| ["ports", "prots"].contains(&word)),
        Known::Serials if words.contains("serial") || owner_of_serial(&words).is_some() => true,
        _ => words.contains(name) || words.split(' ').any(is_slip),
    }
}

/// The heading under which a label reads back as itself.
pub(crate) fn heading_of(key: &str) -> String {
    let header = Known::ALL.iter().map(|known| known.name()).chain([key]).map(String::from);
    let header = Vec::from_iter(header);
    let columns = recognise(&header);
    let is_plain = columns.last() == Some(&Column::Label(key.into()))
        && problems(&header, &columns).is_empty();
    if is_plain { key.into() } else { format!("{LABEL}{key}") }
}

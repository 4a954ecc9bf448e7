//! An inventory as TOML: a `[[nodes]]` table for each row.

use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use super::{Place, Row, Rows};
use gpufarm_model::file::{FileError, parse_toml, scalar_table, scalar_text};
use gpufarm_model::text::printable;
use gpufarm_model::{Declaration, Labels, hostlist};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    nodes: Vec<Spanned<Table>>,
}

/// Versions must be quoted, since the number 550.10 is 550.1.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(deserialize_with = "words")]
    node: String,
    #[serde(deserialize_with = "words")]
    gpus: String,
    #[serde(default, deserialize_with = "some_words")]
    ports: Option<String>,
    model: Option<String>,
    driver: Option<String>,
    vbios: Option<String>,
    #[serde(default, deserialize_with = "some_words")]
    serials: Option<String>,
    #[serde(default, deserialize_with = "scalar_table")]
    labels: Labels,
}

/// One value or a list, as a cell would hold it.
fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Array(all) => {
            Ok(all.into_iter().map(scalar_text).collect::<Result<Vec<_>, _>>()?.join(" "))
        }
        one => scalar_text(one),
    }
}

fn some_words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    words(deserializer).map(Some)
}

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), FileError> {
    let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    for table in parse_toml::<File>(text)?.nodes {
        let line = breaks.partition_point(|&at| at < table.span().start) + 1;
        let Table { node, gpus, ports, model, driver, vbios, serials, labels } = table.into_inner();
        let row =
            Row { node, gpus, ports, model, driver, vbios, serials, lacks_serial: false, labels };
        rows.rows.push((Place::line(line), row));
    }
    Ok(())
}

pub(super) fn write(rows: &[Declaration]) -> String {
    let string = |text: &str| Value::from(&*printable(text));
    let table = |Declaration { nodes, expectation: expected, .. }: &Declaration| {
        let serials = expected.serials.iter().map(|serial| string(serial)).collect();
        let labels =
            expected.labels.iter().map(|(key, value)| (printable(key).into(), string(value)));
        let fields = [
            ("node", Some(string(&hostlist::fold(nodes)))),
            ("gpus", Some(expected.gpus.into())),
            ("ports", expected.ports.map(Value::from)),
            ("model", expected.model.as_deref().map(string)),
            ("driver", expected.driver.as_deref().map(string)),
            ("vbios", expected.vbios.as_deref().map(string)),
            ("serials", (!expected.serials.is_empty()).then_some(Value::Array(serials))),
            ("labels", (!expected.labels.is_empty()).then(|| Value::Table(labels.collect()))),
        ];
        let lines =
            fields.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?)));
        format!("[[nodes]]\n{}", lines.collect::<String>())
    };
    rows.iter().map(table).collect::<Vec<_>>().join("\n")
}

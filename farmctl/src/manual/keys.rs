//! The reference of the keys of config files and profiles, from the structs that read them.

use super::*;

const CONFIG: &str = "farmctl/src/config.rs";
const AUTOMATION: &str = "farmctl/src/automation.rs";
const PROFILE: &str = "proto/model/src/case/profile.rs";
const LIMITS: &str = "proto/model/src/case/limits.rs";

/// Each table's heading, its file and its struct, and the command whose flags go with its keys.
const TABLES: [(&str, &str, &str, &str); 9] = [
    ("The config file", CONFIG, "File", "farmctl"),
    ("`[server]`", CONFIG, "ServerConfig", "coordinator"),
    ("`[server.on_change]`", AUTOMATION, "OnChangeTable", ""),
    ("`[[server.sweeps]]`", AUTOMATION, "SweepTable", ""),
    ("`[agent]`", CONFIG, "AgentConfig", "agent"),
    ("A profile", PROFILE, "Profile", ""),
    ("`[[cases]]`", PROFILE, "ProfileEntry", ""),
    ("`[limits]`", LIMITS, "Limits", ""),
    ("`[[floors]]`", LIMITS, "Floor", ""),
];

struct Key {
    name: String,
    rust_type: String,
    comment: String,
}

pub fn reference() -> String {
    let cli = cli();
    let section = |(heading, file, name, command): (&str, &str, &str, &str)| {
        let command = family(&cli).into_iter().find(|own| own.get_name() == command);
        let row = |key: Key| {
            let long = key.name.replace('_', "-");
            let mut args = command.into_iter().flat_map(clap::Command::get_arguments);
            let meaning = match args.find(|arg| arg.get_long() == Some(&long)) {
                _ if !key.comment.is_empty() => key.comment,
                Some(flag) => format!("As `--{long}`. {}", commands::meaning(flag)),
                None => panic!("{name}.{} needs a comment", key.name),
            };
            [format!("`{}`", key.name), value(&key.rust_type).into(), meaning]
        };
        let is_plain = |key: &Key| TABLES.iter().all(|(_, _, table, _)| key.rust_type != *table);
        let rows = keys(&read(file), name).into_iter().filter(is_plain).map(row);
        let level = if heading.starts_with('`') { "###" } else { "##" };
        format!("{level} {heading}\n\n{}\n", table(["Key", "Value", "Meaning"], rows))
    };
    TABLES.map(section).concat()
}

/// It relies on rustfmt's layout of a field a line.
fn keys(source: &str, name: &str) -> Vec<Key> {
    let (_, body) = source.split_once(&format!("struct {name} {{\n")).unwrap();
    let (mut keys, mut comment, mut renamed) = (Vec::new(), String::new(), None);
    for line in body.lines().map(str::trim).take_while(|&line| line != "}") {
        if let Some(words) = line.strip_prefix("///") {
            comment += words;
        } else if line.starts_with("#[") {
            renamed = line.split_once("rename = \"").and_then(|(_, rest)| rest.split('"').next());
        } else {
            let (field, written) = line.trim_start_matches("pub ").split_once(": ").unwrap();
            let written = written.trim_start_matches("Option<").trim_start_matches("Vec<");
            let rust_type = match written.trim_end_matches([',', '>']) {
                "String" if line.contains("Vec<") => "Vec<String>",
                "Pattern" if line.contains("Vec<") => "Vec<Pattern>",
                inner => inner,
            };
            keys.push(Key {
                name: renamed.take().unwrap_or(field).into(),
                rust_type: rust_type.into(),
                comment: std::mem::take(&mut comment),
            });
        }
    }
    keys
}

fn value(rust_type: &str) -> &'static str {
    match rust_type {
        "String" | "NodeName" => "text",
        "Vec<String>" | "PortName" => "array",
        "AddressList" => "text or array",
        "Pattern" => "pattern",
        "Vec<Pattern>" => "pattern or array",
        "PathBuf" => "path",
        "Duration" => "duration",
        "bool" => "boolean",
        "u32" | "u64" | "usize" | "f64" => "number",
        "Labels" | "Params" | "Severities" => "table",
        other => panic!("say here how a {other} is written, or add its table to TABLES"),
    }
}

//! The reference of commands, from their definitions.

use std::collections::BTreeMap;

use clap::{Arg, ArgAction, Command};

use super::*;

pub fn reference() -> String {
    let cli = cli();
    let commands = family(&cli).split_off(1);
    let mut uses = BTreeMap::<_, usize>::new();
    for group in commands.iter().flat_map(|command| groups(command)) {
        *uses.entry(group).or_default() += 1;
    }
    uses.retain(|(heading, _), uses| !heading.is_empty() && *uses > 1);

    let summary = |command: &Command| {
        let link = format!("[`{}`](#{})", command.get_name(), anchor(name(command)));
        [link, command.get_about().unwrap().to_string()]
    };
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set());
    let mut text = table(["Command", "Does"], shown.map(summary));
    text += "\n## Shared flags\n\n### Global options\n\n";
    text += &flags(cli.get_arguments().filter(|arg| arg.is_global_set()));
    for (heading, flags) in uses.keys() {
        text += &format!("\n### {heading}\n\n{flags}");
    }
    for command in commands {
        let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
        let about = about.replacen("\n\n", ". ", 1);
        text += &format!("\n## {}\n\n{}.\n", name(command), about.trim_end_matches('.'));
        text += &format!("\n```sh\n{}```\n", examples(command));
        let (shared, own): (Vec<_>, Vec<_>) =
            groups(command).into_iter().partition(|group| uses.contains_key(group));
        for (heading, flags) in own {
            let heading = if heading.is_empty() { heading } else { format!("{heading}:\n\n") };
            text += &format!("\n{heading}{flags}");
        }
        let links = shared.iter().map(|(heading, _)| format!("[{heading}](#{})", anchor(heading)));
        if let Some(links) = links.reduce(|all, next| format!("{all}, {next}")) {
            text += &format!("\nShared flags: {links}.\n");
        }
    }
    text
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap().trim_start_matches("farmctl ")
}

/// The indented lines at the end of its help.
pub fn examples(command: &Command) -> String {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    help.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("  ")?))).collect()
}

/// Each heading of a command's help, with the table of its flags.
fn groups(command: &Command) -> Vec<(String, String)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for arg in command.get_arguments() {
        let is_output = choices(arg) == "text|json";
        let heading = arg.get_help_heading().unwrap_or(if is_output { "Output" } else { "" });
        if !arg.is_global_set() && !arg.is_hide_set() && arg.get_id() != "help" {
            groups.entry(heading).or_default().push(arg);
        }
    }
    groups.into_iter().map(|(heading, args)| (heading.into(), flags(args.into_iter()))).collect()
}

fn choices(arg: &Arg) -> String {
    arg.get_possible_values().iter().map(|value| value.get_name()).collect::<Vec<_>>().join("|")
}

fn flags<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    table(["Argument", "Meaning"], args.map(|arg| [format!("`{}`", spelling(arg)), meaning(arg)]))
}

fn spelling(arg: &Arg) -> String {
    let flag = arg.get_long().map(|long| format!("--{long}"));
    let value = arg.get_action().takes_values().then(|| {
        let repeats = if matches!(arg.get_action(), ArgAction::Append) { "..." } else { "" };
        match arg.get_possible_values().len() {
            1..=5 => choices(arg) + repeats,
            _ => format!("{}{repeats}", arg.get_value_names().unwrap()[0]),
        }
    });
    flag.into_iter().chain(value).collect::<Vec<_>>().join(" ")
}

pub fn meaning(arg: &Arg) -> String {
    let mut text = arg.get_help().unwrap().to_string();
    if let [default] = arg.get_default_values()
        && arg.get_action().takes_values()
    {
        text += &format!(" [default: {}]", default.display());
    }
    if arg.is_required_set() && !arg.is_positional() {
        text += " [required]";
    }
    text.extend(arg.get_env().map(|variable| format!(" [env: `{}`]", variable.display())));
    // Two tildes in one cell would strike out what lies between them.
    text.replace('~', r"\~")
}

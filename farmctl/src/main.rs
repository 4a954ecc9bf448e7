//! `farmctl`: the operator's command line, the coordinator, the agent and its workers.

mod automation;
mod commands;
mod config;
mod exit;
mod follow;
mod input;
mod local;
mod location;
#[cfg(test)]
mod manual;
mod output;
mod ports;
mod secrets;
mod select;
mod signals;
mod site;
mod stored;
mod trust;
mod via;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gpufarm_wire::Addresses;

use crate::commands::Command;
use crate::config::Context;
use crate::exit::Failure;

/// A result is allocated on one thread and freed on another. With glibc's allocator that was two
/// fifths of a coordinator's work.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AFTER_HELP: &str = "\
Start with `farmctl devices`, and then `farmctl run`.

Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete, 4 the coordinator could not be
reached or refused.";

/// Tells you which GPUs of a fleet you can trust, and shows the evidence
#[derive(Debug, Parser)]
#[command(version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Where the coordinator listens, or several with commas between [default: 127.0.0.1:7420]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "FARM_COORDINATOR",
        help_heading = "Global options"
    )]
    coordinator: Option<Addresses>,
    /// The folder with ca.crt, tls.crt and tls.key [default: ~/.config/gpufarm/credentials, and for
    /// an agent DATA/credentials]
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "FARM_CREDENTIALS",
        help_heading = "Global options"
    )]
    credentials: Option<PathBuf>,
    /// The config file [default: ~/.config/gpufarm/config.toml, or /etc/gpufarm/config.toml]
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "FARM_CONFIG",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,
}

fn main() -> ExitCode {
    // Before anything else, since a worker takes no part in flags, config or the async runtime.
    if std::env::args_os().nth(1).is_some_and(|word| word == gpufarm_pipe::SUBCOMMAND) {
        gpufarm_worker::main();
    }
    let cli: Cli = secrets::parse_arguments();
    let file = cli.config.or_else(config::usual_file).filter(|_| cli.command.reads_config());
    let context = Context::load(cli.coordinator, cli.credentials, file.as_deref());
    let ended = context.and_then(|context| {
        output::start_log(cli.command.is_service());
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if !matches!(cli.command, Command::Coordinator(_) | Command::Run(_)) {
            // A GPU node has hundreds of cores, and its agent has little to do.
            runtime.worker_threads(2);
        }
        let runtime = runtime.enable_all().build().map_err(Failure::input)?;
        let ended = runtime.block_on(cli.command.run(&context));
        runtime.shutdown_background();
        ended
    });
    ended.unwrap_or_else(Failure::report).into()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent_and_every_command_has_an_example() {
        Cli::command().debug_assert();
        assert_examples(&Cli::command(), "farmctl");
    }

    fn assert_examples(parent: &clap::Command, words: &str) {
        for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
            let words = format!("{words} {}", command.get_name());
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&words), "{words}");
            assert_examples(command, &words);
        }
    }
}

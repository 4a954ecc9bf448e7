//! Results go to standard output, and logs and progress to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use clap::{Args, ValueEnum};
use serde::Serialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::exit::{Failure, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Output {
    /// How to write the answer
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

impl Output {
    pub fn show<J: Serialize>(
        self,
        json: impl FnOnce() -> J,
        text: impl FnOnce() -> String,
    ) -> Result<()> {
        match self.format {
            Format::Json => {
                let mut stdout = plain_stdout();
                let written = serde_json::to_writer_pretty(&mut stdout, &json());
                is_read(written.map_err(io::Error::from).and_then(|()| finish(stdout, b"\n")))
            }
            Format::Text => print(&text()),
        }
        .map(drop)
    }
}

/// Returns whether anybody still reads.
pub fn print(text: &str) -> Result<bool> {
    is_read(finish(anstream::stdout().lock(), text.as_bytes()))
}

/// Like [`print`], for what has no colour to strip.
pub fn print_plain(text: &[u8]) -> Result<bool> {
    is_read(finish(io::stdout().lock(), text))
}

/// For output that is too long to make whole first.
pub fn plain_stdout() -> BufWriter<Stdout> {
    BufWriter::with_capacity(64 << 10, io::stdout())
}

fn finish(mut stdout: impl Write, last: &[u8]) -> io::Result<()> {
    stdout.write_all(last).and_then(|()| stdout.flush())
}

/// Whether a write to standard output had a reader. One that has seen enough, like `head`, is no error.
pub fn is_read(written: io::Result<()>) -> Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::input(format!("cannot write to standard output: {error}"))),
        Ok(()) => Ok(true),
    }
}

/// One line for the person at the terminal.
pub fn note(line: impl Display) {
    writeln!(anstream::stderr(), "{line}").ok();
}

/// `FARM_LOG` sets the level. Without it services log what they do, and other commands only errors.
pub fn start_log(is_service: bool) {
    let default = if is_service { LevelFilter::INFO } else { LevelFilter::ERROR };
    let level =
        std::env::var("FARM_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(default);
    let ours = Targets::new().with_targets([("gpufarm", level), ("farmctl", level)]);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = lines.with_ansi(io::stderr().is_terminal()).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

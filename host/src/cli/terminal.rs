//! gpuwasm's own output: what a command is asked to print, and its own words on stderr.

use crate::cli::streams::{STDERR, STDOUT};
use std::fmt::Display;
use std::io::Write;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn print(text: impl Display) -> anyhow::Result<()> {
    STDOUT.send(text.to_string().as_bytes()).map_err(crate::cli::exit::stdout_error)
}

/// For our own words. There is nowhere to report that they are lost, and that is no reason to stop.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        _ = STDERR.send(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Control characters, which may have come from a module or a file's name, are spelled out.
pub fn say(message: impl Display) {
    let line = format!("gpuwasm: {}\n", spell_out(&message.to_string(), &['\n', '\t']));
    _ = Stderr.write_all(line.as_bytes());
}

/// Escapes control characters, but for those that are `allowed`.
pub fn spell_out(text: &str, allowed: &[char]) -> String {
    let mut spelled = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() && !allowed.contains(&character) {
            true => spelled.extend(character.escape_debug()),
            false => spelled.push(character),
        }
    }
    spelled
}

/// Sends what `GPUWASM_LOG` lets through to stderr. A later call changes nothing.
pub fn start_logging() {
    let warnings = Targets::new().with_default(LevelFilter::WARN);
    let filter =
        match std::env::var("GPUWASM_LOG").ok().filter(|text| !text.is_empty()).map(|text| text.parse()) {
            Some(Ok(filter)) => filter,
            Some(Err(error)) => {
                say(format!("GPUWASM_LOG is ignored: {error}"));
                warnings
            }
            None => warnings,
        };
    let format = tracing_subscriber::fmt::layer().with_timer(tracing_subscriber::fmt::time::uptime());
    _ = tracing_subscriber::registry().with(format.with_writer(|| Stderr)).with(filter).try_init();
}

//! gpuwasm's own output: what a command is asked to print, and its own words on stderr.

use gpuwasm::Stats;
use std::fmt::Display;
use std::io::Write;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn print(text: impl Display) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).map_err(crate::cli::exit::stdout_error)
}

/// Our stderr. There is nowhere to report that it is closed, and that is no reason to stop.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        _ = std::io::stderr().write_all(bytes);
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

pub fn print_stats(stats: &Stats) {
    let mib = stats.device_bytes as f64 / f64::from(1 << 20);
    let rate = stats.jobs as f64 / stats.wall_seconds;
    let [compiled, lockstep, active] =
        [stats.compiled_share, stats.lockstep_share, stats.active_share].map(|share| share * 100.0);
    let code = if lockstep > 0.0 { format!("{lockstep:.1}% in lockstep") } else { "all scalar".into() };
    let Stats { device, jobs, lanes, launches, hypercalls, fuel, longest_launch_ms, .. } = stats;
    let Stats { wall_seconds, build_seconds, device_seconds, transfer_seconds, host_seconds, .. } = stats;
    say(format!(
        "{device}
  jobs      {jobs} in {wall_seconds:.3} s ({rate:.0}/s), on {lanes} lanes of {mib:.1} MiB together
  launches  {launches}, the longest {longest_launch_ms:.1} ms; {hypercalls} hypercalls
  fuel      {fuel}, {compiled:.1}% of it compiled, {code}; lanes {active:.0}% active
  seconds   {device_seconds:.3} kernels, {transfer_seconds:.3} transfers, \
{host_seconds:.3} hypercalls, {build_seconds:.3} builds (these overlap)"
    ));
}

//! Exit codes.

use crate::cli::results::Ending;
use crate::cli::terminal::say;
use gpuwasm::Status;
use std::fmt;
use std::io;
use std::process::ExitCode;

pub const SOME_FAILED: u8 = 1;
const USAGE: u8 = 2;
const LIMIT: u8 = 124;
pub const FATAL: u8 = 125;
pub const INTERRUPTED: u8 = 130;
const TRAP: u8 = 134;
const CLOSED_STDOUT: u8 = 141;

/// Wrong usage that clap cannot see.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Usage {}

#[derive(Debug)]
struct ClosedStdout;

impl fmt::Display for ClosedStdout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// What a failed write to stdout comes to.
pub fn stdout_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow::Error::msg(ClosedStdout),
        _ => anyhow::Error::new(error).context("cannot write to stdout"),
    }
}

pub fn of_job(ending: &Ending) -> u8 {
    let limits = [Status::Timeout, Status::OutOfFuel, Status::OutputLimit];
    match ending.exit_code {
        Some(code) => code.try_into().unwrap_or(u8::MAX),
        _ if ending.is(Status::Trap) => TRAP,
        _ if limits.into_iter().any(|limit| ending.is(limit)) => LIMIT,
        _ => FATAL,
    }
}

/// Tells of an error that ends the command, and gives its code.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<ClosedStdout>() {
        return CLOSED_STDOUT.into();
    }
    say(format!("{error:#}"));
    if error.is::<Usage>() { USAGE } else { FATAL }.into()
}

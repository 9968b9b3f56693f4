//! The commands. They use only the public library.
//!
//! A job of `run` or `batch` passes through these, which `execute/` puts together:
//!
//! ```text
//! source/ ─ Input ─► plan/ ─ Plan ─► the library ─ Outcome ─► output/ ─ Row ─► results/
//! ```
//!
//! Meanwhile `seen/` records what the job sees and writes, for its row.

mod args;
mod check;
mod compile;
mod devices;
mod execute;
mod exit;
mod hash;
mod interrupt;
mod jobs;
mod links;
mod manual;
mod named_inputs;
mod output;
mod own_files;
mod plan;
mod profile;
mod replace;
mod results;
mod seen;
mod self_test;
mod source;
mod spool;
mod streams;
mod terminal;

use anyhow::Result;
use args::{CacheAction, Command};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use terminal::print;

pub use terminal::start_logging;

/// How the command was started, which inside an interpreter is not how the process was.
#[derive(Default)]
pub struct Invocation {
    /// Its name and its arguments.
    pub words: Vec<OsString>,
    /// The program that starts it again, and what that needs ahead of the command's arguments.
    pub program: Option<(PathBuf, Vec<OsString>)>,
}

static INVOCATION: OnceLock<Invocation> = OnceLock::new();

fn invocation() -> &'static Invocation {
    INVOCATION.get_or_init(Invocation::default)
}

/// Takes over the process, which must have no other thread and should exit afterwards.
pub fn main(invocation: Invocation) -> ExitCode {
    _ = INVOCATION.set(invocation);
    // Every errno starts as an error value, which RUST_BACKTRACE would make a hundred times dearer.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("RUST_LIB_BACKTRACE", "0") };
    // Jobs share the descriptors, and the usual soft limit is less than one job may hold.
    let limit = getrlimit(Resource::Nofile);
    // macOS has no hard limit, and its manual says to ask for OPEN_MAX.
    _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: limit.maximum.or(limit.current.map(|now| now.max(10_240))), ..limit },
    );
    let command = args::parse();
    start_logging();
    dispatch(command).unwrap_or_else(|error| exit::report(&error))
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(run) => return jobs::run(&run),
        Command::Batch(batch) => return jobs::batch(&batch),
        Command::Devices { test: true, engine, .. } => return self_test::run(&engine),
        Command::Devices { json, .. } => devices::list(json)?,
        Command::Check(options) => check::check(&options)?,
        Command::Compile(options) => compile::compile(&options)?,
        Command::Cache { action: CacheAction::Dir } => {
            print(format_args!("{}\n", gpuwasm::cache_dir()?.display()))?
        }
        Command::Cache { action: CacheAction::Clear } => gpuwasm::clear_cache()?,
        Command::Completions { shell } => manual::completions(shell)?,
        Command::Man { dir } => manual::pages(dir.as_deref())?,
        Command::BuildKernel { words } => gpuwasm::serve_build(&words)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether a path stands for stdin or stdout.
fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! `gpuwasm run`.

use crate::args::Run;
use crate::exit::{INTERRUPTED, Usage, stdout_error};
use crate::failures::Failures;
use crate::results::{Results, is_stdout};
use crate::terminal::{Stderr, print_stats};
use anyhow::{Context, Result};
use gpuwasm::{Batch, Job, Module, Outcome, Outcomes, SharedInput, Status};
use signal_hook::{consts::SIGINT, iterator::Signals};
use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Held while a row is written, so that an interrupt does not tear it.
static WRITING: Mutex<()> = Mutex::new(());
/// How long an interrupt waits for that: a row may be stuck in a pipe that nobody reads.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(1);

pub fn run(options: &Run) -> Result<ExitCode> {
    let mut interrupts = Signals::new([SIGINT])?;
    std::thread::spawn(move || interrupts.forever().next().map(|_| interrupt()));
    let engine = options.engine.builder().tier(options.tier.into()).build()?;
    let module = Module::from_file(&engine, &options.module)?;
    let batch = batch(options, &module);
    batch.check()?;
    let job = Job::new().args(&options.args);
    batch.check_job(&job).map_err(|error| Usage(format!("{error:#}")))?;
    let create = |path| {
        File::create(path).with_context(|| format!("cannot create {}", std::path::Path::display(path)))
    };
    let stats_file = options.stats_json.as_deref().map(create).transpose()?;
    // Last, so that a command that is refused leaves no file to refuse the corrected one.
    let mut results =
        options.results.as_ref().map(|path| Results::create(path, options, &module)).transpose()?;
    crate::notice_fallback(&engine, options.engine.device);

    let count = options.lanes.unwrap_or(1);
    let live = count == 1 && results.is_none();
    let job = if live { job.inherit_stdio() } else { job.shared_stdin(&SharedInput::new(io::stdin())) };
    let jobs = (0..count).map(|index| match options.lanes {
        Some(_) => {
            job.clone().env("GPUWASM_INDEX", index.to_string()).env("GPUWASM_COUNT", count.to_string())
        }
        None => job.clone(),
    });
    let mut outcomes = batch.run(jobs).on_finish(|outcome| {
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        results.as_mut().map_or(Ok(()), |results| results.write(outcome))
    });
    let exit_code = drain(options, &mut outcomes, live)?;
    if options.stats {
        print_stats(&outcomes.stats());
    }
    if let Some(mut file) = stats_file {
        writeln!(file, "{}", serde_json::to_string(&outcomes.stats())?)
            .context("cannot write the statistics")?;
    }
    Ok(exit_code.into())
}

fn batch(options: &Run, module: &Module) -> Batch {
    fn set<T>(batch: Batch, option: Option<T>, method: fn(Batch, T) -> Batch) -> Batch {
        option.into_iter().fold(batch, method)
    }
    let mut batch = set(module.batch(), options.invoke.clone(), Batch::invoke);
    batch = set(batch, options.limits.max_memory, Batch::max_memory);
    batch = set(batch, options.limits.max_stack, Batch::max_stack);
    batch = set(batch, options.limits.max_output, Batch::max_output);
    batch = set(batch, options.limits.timeout, Batch::timeout);
    batch = set(batch, options.limits.fuel, Batch::fuel);
    let env = options.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    env.fold(batch, |batch, (name, value)| batch.env(name, value))
}

/// Prints each job's output in its turn, reports the failures, and gives the exit code.
fn drain(options: &Run, outcomes: &mut Outcomes, live: bool) -> Result<u8> {
    let prints = !options.results.as_deref().is_some_and(is_stdout);
    let mut failures = Failures::default();
    // A live guest that exits has said all that there is to say, as under wasmtime.
    let mut reports = !live;
    for outcome in outcomes {
        let outcome = outcome?;
        failures.add(&outcome);
        reports |= outcome.status != Status::Exit;
        if prints {
            print(&outcome).map_err(stdout_error)?;
        }
    }
    if reports {
        failures.report();
    }
    Ok(failures.exit_code())
}

fn print(outcome: &Outcome) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    outcome.replay(&mut stdout, Stderr)?;
    if !outcome.values.is_empty() {
        let values: Vec<_> = outcome.values.iter().map(ToString::to_string).collect();
        writeln!(stdout, "{}", values.join(" "))?;
    }
    stdout.flush()
}

/// Leaves at once, without the exit handlers of a driver whose threads are still running.
fn interrupt() {
    let leave = || signal_hook::low_level::exit(INTERRUPTED.into());
    std::thread::spawn(move || {
        std::thread::sleep(INTERRUPT_PATIENCE);
        leave();
    });
    let _writing = WRITING.lock();
    leave();
}

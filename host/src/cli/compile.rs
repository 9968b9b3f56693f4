//! `gpuwasm compile`.

use crate::cli::args::Compile;
use crate::cli::execute::limited_batch;
use crate::cli::exit::Usage;
use crate::cli::jobs::planner;
use crate::cli::plan::{Command, Numbering};
use crate::cli::terminal::{print, say};
use anyhow::{Result, bail, ensure};
use gpuwasm::{DeviceKind, Job, Module, Outcome, Status};

pub fn compile(options: &Compile) -> Result<()> {
    let engine = options.engine.builder().build()?;
    let module = Module::from_file(&engine, &options.module)?;
    if let Some(stage) = options.emit {
        return print(module.emit(stage.into()));
    }
    let built_for: Vec<_> =
        engine.devices().filter(|device| device.can_compile()).map(ToString::to_string).collect();
    match (engine.fallback_notice(), built_for.is_empty()) {
        (Some(notice), true) => bail!("nothing was built: {notice}"),
        (Some(notice), false) => say(notice),
        (None, true) if engine.device().misruns_nesting => {
            bail!("nothing was built: the driver of {} gets deeply nested branches wrong", engine.device())
        }
        (None, _) => {}
    }
    if engine.devices().all(|device| device.kind == DeviceKind::Simulator) {
        say("the simulator only interprets, so nothing was built");
        return Ok(());
    }
    let has_source = options.sources.file().is_some();
    let names_export = options.guest.invoke.is_some() || options.guest.init.is_some();
    let has_samples = has_source || !options.args.is_empty() || options.repeat.is_some() || names_export;
    let functions = match has_samples {
        true => run_samples(options, &module).and_then(|()| module.compile_hot_code())?,
        false => module.compile()?,
    };
    match functions {
        0 if has_samples => say("no function was compiled, since the sample jobs did next to nothing"),
        0 => say("no function was compiled; give sample jobs, to show which code of a large module is hot"),
        count => say(format!("compiled {count} function(s) for {}", built_for.join(", "))),
    }
    Ok(())
}

/// A job that fails has still shown some code, but if none even exits, the samples are surely wrong.
fn run_samples(options: &Compile, module: &Module) -> Result<()> {
    // With no source there is one job, and stdin is not read.
    let planner = planner(&options.args, &options.sources, options.repeat.or(Some(1)))?;
    let mut batch = limited_batch(module, &options.guest, &options.limits)
        .args(planner.common_args())
        .sample(true)
        .unordered(true);
    if module.has_barrier() {
        batch = batch.count(planner.source.count.unwrap_or(1).saturating_mul(planner.repeats));
    }
    let mut bad_input = Ok(());
    let jobs = planner.map_while(|plan| {
        let mut plan = plan.map_err(|error| bad_input = Err(error)).ok()?;
        Some(Numbering::new(Command::Batch, &options.guest).apply(plan.job(Job::new(), false), plan.index))
    });
    let (mut ended, mut exited, mut failed, mut first_failure) = (0, 0, 0, None);
    for outcome in batch.run(jobs).on_notice(say) {
        let outcome = outcome?;
        (ended, exited) = (ended + 1, exited + u64::from(outcome.status == Status::Exit));
        if !outcome.ok() {
            failed += 1;
            first_failure.get_or_insert_with(|| describe(&outcome));
        }
    }
    bad_input?;
    ensure!(ended > 0, Usage("the source has no sample job".into()));
    match first_failure {
        Some(failure) if exited == 0 => {
            bail!("nothing was built, since no sample job ran to its end: {failure}")
        }
        Some(failure) => say(format!("{failed} of {ended} sample job(s) failed: {failure}")),
        None => {}
    }
    Ok(())
}

fn describe(outcome: &Outcome) -> String {
    let cause = match (&outcome.trap, &outcome.message, outcome.exit_code) {
        (Some(trap), ..) => format!("trapped: {}", trap.kind),
        (_, Some(message), _) => format!("ended with {}: {message}", outcome.status),
        (.., Some(code)) => format!("exited with code {code}"),
        _ => format!("ended with {}", outcome.status),
    };
    format!("job {} {cause}", outcome.index)
}

//! `gpuwasm run` and `gpuwasm batch`: the jobs that each asks for. `execute/` runs them.

use crate::cli::args::{Batch, LIST_MARK, Run, Sources};
use crate::cli::execute::{Total, Work, execute};
use crate::cli::exit::{SOME_FAILED, Usage, stdout_error};
use crate::cli::interrupt::Interrupt;
use crate::cli::is_standard_stream;
use crate::cli::plan::{Arguments, Command, Numbering, Planner, Plans};
use crate::cli::source::{JobLine, Source};
use crate::cli::streams::{STDIN, STDOUT};
use crate::cli::terminal::say;
use anyhow::Result;
use gpuwasm::{Job, SharedInput};
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

/// A job file up to this size is counted before the first job, so that few jobs get few lanes.
const MAX_BYTES_COUNTED_FIRST: u64 = 64 << 10;

pub fn run(run: &Run) -> Result<ExitCode> {
    let interrupt = Interrupt::watch()?;
    let (options, output, count) = (&run.options, &run.options.output, run.lanes.unwrap_or(1));
    let is_live = count == 1 && output.results.is_none() && output.stdout_file.is_none() && !output.tag;
    let (args, stdin) = (as_text(&options.args)?, (!is_live).then(|| SharedInput::new(STDIN)));
    let blank =
        stdin.as_ref().map_or_else(|| Job::new().inherit_stdio(), |stdin| Job::new().shared_stdin(stdin));
    let work = Work {
        planner: Planner::new(Source::nothing(count), Arguments::literal(&args), 1).with_output(output)?,
        sample: Some(blank.clone()),
        blank,
        stdin,
        numbering: Numbering::new(run.lanes.map_or(Command::Lone, Command::Lanes), &options.guest),
        total: Total::Known(count),
        lanes: None,
        blocks: Some((count, run.block.unwrap_or(count))),
        is_live,
        shows_progress: count > 1,
    };
    Ok(execute(options, work, &interrupt)?.unwrap_or(0).into())
}

pub fn batch(batch: &Batch) -> Result<ExitCode> {
    let interrupt = Interrupt::watch()?;
    let (options, repeats) = (&batch.options, batch.repeat.unwrap_or(1));
    let planner = planner(&options.args, &batch.sources, batch.repeat)?.with_output(&options.output)?;
    let is_typed =
        planner.source.file.as_deref().is_some_and(is_standard_stream) && io::stdin().is_terminal();
    let total = total(&planner.source, &batch.sources, repeats);
    if is_typed {
        say("reading jobs from the terminal, one on each line; Ctrl-D ends them");
    }
    if batch.dry_run {
        return dry_run(planner.select(options.only)?);
    }
    let work = Work {
        planner,
        blank: Job::new(),
        stdin: None,
        numbering: Numbering::new(Command::Batch, &options.guest),
        sample: None,
        total,
        lanes: batch.lanes,
        blocks: None,
        is_live: false,
        shows_progress: !is_typed,
    };
    Ok(execute(options, work, &interrupt)?.map_or(0, |_| SOME_FAILED).into())
}

/// `words` are the guest's arguments, and then any lists.
pub fn planner(words: &[OsString], sources: &Sources, repeat: Option<u64>) -> Result<Planner> {
    let mut parts = words.split(|word| word == LIST_MARK);
    let words = as_text(parts.next().unwrap_or_default())?;
    let source = Source::open(sources, parts.map(Vec::from).collect(), repeat.is_some())?;
    let arguments = Arguments::parse(&words, &source.schema)?;
    Ok(Planner::new(source, arguments, repeat.unwrap_or(1)))
}

/// For the arguments that all jobs get.
fn as_text(words: &[OsString]) -> Result<Vec<String>, Usage> {
    let text = |word: &OsString| {
        word.clone().into_string().map_err(|word| Usage(format!("the argument {word:?} is not UTF-8")))
    };
    words.iter().map(text).collect()
}

/// A file can be counted by reading it once more.
fn total(source: &Source, options: &Sources, repeats: u64) -> Total {
    let Some(path) = &source.file else {
        return Total::Known(source.count.unwrap_or_default().saturating_mul(repeats));
    };
    let path = if is_standard_stream(path) { Path::new("/proc/self/fd/0") } else { path };
    let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { return Total::Streamed };
    let (options, path) = (options.clone(), path.to_owned());
    let count = move || {
        let inputs = Source::read(&options, &path).ok()?.inputs.take_while(Result::is_ok);
        Some((inputs.count() as u64).saturating_mul(repeats))
    };
    match file.len() <= MAX_BYTES_COUNTED_FIRST {
        true => count().map_or(Total::Streamed, Total::Known),
        false => Total::Countable(Box::new(count)),
    }
}

/// An input that is not text cannot be written as a job, so it is left out and the command fails.
fn dry_run(plans: Plans) -> Result<ExitCode> {
    let (mut stdout, mut code) = (BufWriter::new(STDOUT), ExitCode::SUCCESS);
    for plan in plans {
        let plan = plan?;
        if let Some(refusal) = &plan.refusal {
            say(format!("job {} would end with error: {refusal}", plan.index));
        }
        if plan.input.not_text.is_some() {
            code = SOME_FAILED.into();
        } else {
            writeln!(stdout, "{}", serde_json::to_string(&JobLine::from(plan.input))?)
                .map_err(stdout_error)?;
        }
    }
    stdout.flush().map(|()| code).map_err(stdout_error)
}

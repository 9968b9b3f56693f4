//! Runs the jobs of `run` and `batch`: from a planner, through the library, into a sink.

mod companions;
mod flow;
mod protect;
mod reports;
mod resume;
mod setup;

pub use resume::Results;
pub use setup::limited_batch;

use crate::cli::args::Options;
use crate::cli::interrupt::Interrupt;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::output::{Progress, Sink};
use crate::cli::own_files::OwnFiles;
use crate::cli::plan::{Feed, Numbering, Planner};
use crate::cli::seen::Recorder;
use crate::cli::terminal::say;
use crate::cli::{is_standard_stream, lock};
use anyhow::Result;
use companions::Companions;
use flow::Flow;
use gpuwasm::{Batch, Job, Module, SharedInput};
use reports::Reports;
use resume::Surroundings;
use std::sync::{Arc, Mutex};

/// How many jobs there are.
pub enum Total {
    Known(u64),
    /// It takes a while to find out.
    Countable(Box<dyn FnOnce() -> Option<u64> + Send>),
    /// They come through a pipe, which may make us wait.
    Streamed,
}

/// What `run` and `batch` differ in.
pub struct Work {
    pub planner: Planner,
    /// What each job starts as.
    pub blank: Job,
    /// The stdin that all jobs read, under `run`.
    pub stdin: Option<SharedInput>,
    pub numbering: Numbering,
    /// What every job is, if they are all alike. It is wrong usage if that cannot start.
    pub sample: Option<Job>,
    pub total: Total,
    pub lanes: Option<u64>,
    /// Under `run`, how many jobs there are, and how many make a block.
    pub blocks: Option<(u64, u64)>,
    /// Whether the one job has our stdin, stdout and stderr.
    pub is_live: bool,
    pub shows_progress: bool,
}

/// Gives the exit code of the failed job with the lowest index, if any failed.
pub fn execute(options: &Options, work: Work, interrupt: &Interrupt) -> Result<Option<u8>> {
    let engine = setup::engine(options)?;
    let module = Module::from_file(&engine, &options.module)?;
    let batch = setup::checked_batch(options, &module, &work)?;
    let job_file = work.planner.source.file.clone();
    let output_folders = work.planner.output_folders();
    let (schema, plans) = (work.planner.source.schema.clone(), work.planner.select(options.only)?);
    let total = if options.only.is_some() { Total::Known(1) } else { work.total };
    let inputs = Arc::new(NamedInputs::new(options));
    let plans = protect::name_inputs(options, plans, matches!(total, Total::Streamed), &inputs)?;
    let mut reports = Reports::open(options, job_file.as_deref())?;
    let blocks = work.blocks.filter(|_| module.has_barrier());
    let companions = blocks
        .zip(work.sample)
        .map(|((count, block), job)| Companions::new(job, block, count, options.output.output_dir.is_some()));
    let companions = companions.transpose()?;
    // Last, so that a command that is refused leaves no file to refuse the corrected one.
    let block = blocks.map(|(_, block)| block);
    let surroundings =
        Surroundings { numbering: work.numbering, block, stdin: work.stdin, inputs: inputs.clone() };
    let (plans, results) = resume::open_results(options, &module, plans, surroundings)?;
    reports.empty(options)?;
    // Found again, now that they all exist.
    let own_files = Arc::new(OwnFiles::new(options, job_file.as_deref())?);
    let batch = setup::set(batch, reports.trace.take(), Batch::trace);
    let guard = options.output.has_files().then(|| (inputs.clone(), own_files.clone()));
    let recorder = results.recorder.clone();
    let batch = observed(batch, guard, recorder.clone());
    engine.fallback_notice().map(String::from).into_iter().chain(batch.idle_notice()).for_each(say);

    let sink = Arc::new(Mutex::new(Sink::new(options, schema, results, output_folders, own_files, inputs)));
    interrupt.protect(&sink);
    let expected = if let Total::Known(count) = total { count.try_into().ok() } else { None };
    let expected = blocks.map_or(expected, |(count, _)| count.try_into().ok());
    let feed = Feed::new(plans, matches!(total, Total::Streamed));
    if work.shows_progress && !options.inspection.trace_calls {
        show_progress(&sink, total, &module);
    }
    let flow = Flow::new(options, &sink, feed, work.blank, work.numbering, companions);
    let ran = flow.run(batch, expected);

    interrupt.check();
    let sink = &mut *lock(&sink);
    sink.progress = None;
    // What has finished is written even if the run has failed.
    let flushed = sink.flush();
    let (stats, profile) = ran?;
    flushed?;
    recorder.map_or(Ok(()), |recorder| recorder.end_run())?;
    let end = flow.take_end();
    resume::settle(options, sink, matches!(end, Some(Ok(()))))?;
    // A live guest that exits has said all that there is to say, as under wasmtime.
    if !work.is_live || sink.failures.is_abrupt || options.inspection.debug {
        reports::print_failures(sink, job_file.as_deref().is_some_and(is_standard_stream));
    }
    reports.write(options, &stats, profile)?;
    if module.tier_status().build_outlives_process {
        say("hot code is still being compiled, in the background; a later run will start with it");
    }
    end.transpose()?;
    Ok(sink.failures.exit_code())
}

fn observed(
    batch: Batch,
    guard: Option<(Arc<NamedInputs>, Arc<OwnFiles>)>,
    recorder: Option<Arc<Recorder>>,
) -> Batch {
    if guard.is_none() && recorder.is_none() {
        return batch;
    }
    batch.on_access(move |index, access| {
        if let Some((inputs, own_files)) = &guard {
            protect::check_access(access, inputs, own_files)?;
        }
        recorder.as_ref().map_or(Ok(()), |recorder| recorder.add_access(index, access))
    })
}

fn show_progress(sink: &Arc<Mutex<Sink>>, total: Total, module: &Module) {
    let Some(progress) = Progress::new(module.clone()) else { return };
    lock(sink).progress = Some(progress);
    let (counted, drawn) = (sink.clone(), sink.clone());
    match total {
        Total::Known(count) => lock(sink).counts.total = Some(count),
        Total::Countable(count) => {
            _ = std::thread::spawn(move || count().map(|count| lock(&counted).counts.total = Some(count)))
        }
        Total::Streamed => {}
    }
    lock(sink).draw_progress();
    std::thread::spawn(move || {
        std::thread::sleep(Progress::PERIOD);
        while lock(&drawn).draw_progress() {
            std::thread::sleep(Progress::PERIOD);
        }
    });
}

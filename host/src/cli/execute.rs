//! Runs the jobs of `run` and `batch`: from a planner, through the library, into a sink.

use crate::cli::args::Options;
use crate::cli::companions::Companions;
use crate::cli::exit::Usage;
use crate::cli::interrupt::Interrupt;
use crate::cli::links::Writable;
use crate::cli::output::{Progress, Sink, rerun};
use crate::cli::own_files::{OwnFiles, empty, open_report};
use crate::cli::plan::{Feed, Keys, Plan, Planner, Plans};
use crate::cli::results::{Earlier, Ending, Matcher, ResultsFile};
use crate::cli::terminal::{Stderr, print_stats, say};
use crate::cli::{is_standard_stream, lock, profile};
use anyhow::{Context, Result};
use gpuwasm::{Batch, DeviceChoice, Engine, Job, Module, Outcome, Profile, Stats};
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker, ready};

/// How many jobs there are.
pub enum Total {
    Known(u64),
    /// It takes a while to find out.
    Countable(Box<dyn FnOnce() -> Option<u64> + Send>),
    /// They come through a pipe, which may make us wait.
    Streamed,
}

/// What `run` and `batch` differ in.
pub struct Work<'a> {
    pub planner: Planner,
    /// What each job starts as, and how it is told its index.
    pub blank: Job,
    pub number: &'a dyn Fn(Job, u64) -> Job,
    /// A job that stands for all, so that it is wrong usage if it cannot start.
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
    let Work { planner, blank, number, sample, total, lanes, blocks, is_live, shows_progress } = work;
    let (engine, inspection) = (engine(options)?, &options.inspection);
    let module = Module::from_file(&engine, &options.module)?;
    if module.has_barrier() && blocks.is_none() {
        return Err(Usage(format!(
            "{} imports a barrier, so it runs only under `gpuwasm run`",
            options.module.display()
        ))
        .into());
    }
    let mut batch = set(batch(options, &module), lanes, Batch::lanes);
    batch = set(batch, blocks, |batch, (count, block)| batch.count(count).block(block));
    batch.check()?;
    sample.map_or(Ok(()), |job| batch.check_job(&job)).map_err(|error| Usage(format!("{error:#}")))?;
    let job_file = planner.source.file.clone();
    let reads_stdin = job_file.as_deref().is_some_and(is_standard_stream);
    let (shape, mut plans) = (planner.source.shape.clone(), planner.select(options.only)?);
    let total = if options.only.is_some() { Total::Known(1) } else { total };
    let writable = Writable::new(&options.guest.dir);
    options.reports().try_for_each(|path| writable.check(path))?;
    OwnFiles::new(options, job_file.as_deref())?;
    let paths = [&options.output.stats_json, &inspection.flamegraph, &inspection.trace];
    let [stats_file, flamegraph, trace] = paths.map(|path| path.as_deref().map(open_report).transpose());
    let (stats_file, flamegraph, trace) = (stats_file?, flamegraph?, trace?);
    let blocks = blocks.filter(|_| module.has_barrier());
    let companions = blocks.map(|(count, block)| {
        Companions::new(blank.clone().args(&options.args), block, count, options.output.output_dir.is_some())
    });
    let companions = RefCell::new(companions.transpose()?);
    // Last, so that a command that is refused leaves no file to refuse the corrected one.
    let (results, earlier);
    (plans, results, earlier) = open_results(options, &module, plans)?;
    let files = [&stats_file, &flamegraph, &trace].into_iter().flatten();
    paths.into_iter().flatten().zip(files).try_for_each(|(path, file)| empty(path, file))?;
    batch = set(batch, trace, Batch::trace);
    if !inspection.needs_simulator() {
        crate::cli::notice_fallback(&engine, options.engine.device);
    }

    let sink = Arc::new(Mutex::new(Sink::new(options, shape, results, earlier)));
    // Found again, now that they all exist.
    lock(&sink).stdout_files.own = OwnFiles::new(options, job_file.as_deref())?;
    interrupt.protect(&sink);
    let expected = if let Total::Known(count) = total { count.try_into().ok() } else { None };
    let expected = blocks.map_or(expected, |(count, _)| count.try_into().ok());
    let feed = RefCell::new(Feed::new(plans, matches!(total, Total::Streamed)));
    if shows_progress && !inspection.trace_calls {
        show_progress(&sink, total);
    }
    let flow = Flow {
        sink: &sink,
        feed,
        blank,
        number,
        companions,
        held: Cell::new(None),
        reports_companions: options.only.is_some(),
        halts: options.halt,
        end: Cell::new(None),
        trouble: Cell::new(None),
    };
    let stats = flow.run(batch, expected);
    interrupt.check();
    let sink = &mut *lock(&sink);
    sink.progress = None;
    let flushed = sink.flush();
    let ((stats, profile), end) = (stats.and_then(|stats| flushed.map(|()| stats))?, flow.end.take());

    settle(options, sink, matches!(end, Some(Ok(()))))?;
    // A live guest that exits has said all that there is to say, as under wasmtime.
    if !is_live || sink.failures.is_abrupt || inspection.debug {
        report(sink, reads_stdin);
    }
    write_stats(options, &stats, stats_file)?;
    profile.iter().filter(|_| inspection.profile).try_for_each(profile::print)?;
    if let Some((profile, file)) = profile.zip(flamegraph) {
        profile::draw(&profile, &options.module.file_name().unwrap_or_default().to_string_lossy(), file)?;
    }
    end.transpose()?;
    Ok(sink.failures.exit_code())
}

fn engine(options: &Options) -> Result<Engine> {
    let builder = options.engine.builder().tier(options.tier.into());
    match options.engine.device.unwrap_or_default() {
        _ if !options.inspection.needs_simulator() => {
            builder.threads(options.threads.map_or(0, usize::from)).build()
        }
        DeviceChoice::Auto | DeviceChoice::Sim => builder.device(DeviceChoice::Sim).threads(1).build(),
        other => Err(Usage(format!("--debug and --trace-calls need --device sim, not {other}")).into()),
    }
}

fn set<T>(batch: Batch, option: Option<T>, method: fn(Batch, T) -> Batch) -> Batch {
    option.into_iter().fold(batch, method)
}

fn batch(options: &Options, module: &Module) -> Batch {
    let (guest, limits, inspection) = (&options.guest, &options.limits, &options.inspection);
    let mut batch = module.batch().halt(options.halt).trap_unknown_imports(guest.trap_unknown_imports);
    batch = set(batch.virtual_clock(guest.virtual_clock), guest.seed, Batch::seed);
    batch = set(batch, guest.invoke.clone(), Batch::invoke);
    batch = set(batch, limits.max_memory, Batch::max_memory);
    batch = set(batch, limits.max_stack, Batch::max_stack);
    batch = set(batch, limits.max_output, Batch::max_output);
    batch = set(batch, limits.timeout, Batch::timeout);
    batch = set(batch, limits.fuel, Batch::fuel);
    batch = batch.debug(inspection.debug).profile(inspection.profile || inspection.flamegraph.is_some());
    batch = set(batch, inspection.trace_calls.then_some(Stderr), Batch::trace_calls);
    batch = set(batch, inspection.verify, Batch::verify);
    batch = guest.dir.iter().fold(batch, |batch, mount| batch.dir(&mount.host, &mount.guest));
    batch = guest.dir_ro.iter().fold(batch, |batch, mount| batch.dir_ro(&mount.host, &mount.guest));
    guest.env().fold(batch, |batch, (name, value)| batch.env(name, value))
}

/// Under `--results`, gives each plan its key, and the row that an earlier run left for it.
fn open_results(
    options: &Options,
    module: &Module,
    plans: Plans,
) -> Result<(Plans, Option<ResultsFile>, Option<Earlier>)> {
    let output = &options.output;
    let Some(path) = &output.results else { return Ok((plans, None, None)) };
    let mut keys = Keys::new(options, module);
    let plans =
        Box::new(plans.map(move |plan| plan.and_then(|plan| Ok(Plan { key: keys.of(&plan)?, ..plan }))));
    let mut results = ResultsFile::open(path, output)?;
    let Some(file) = results.as_mut().filter(|_| output.resumes()) else { return Ok((plans, results, None)) };
    let (earlier, entries) = Earlier::load(path, file, output.retry_failed)
        .with_context(|| format!("cannot resume from {}", path.display()))?;
    let matcher = Matcher::new(plans, entries);
    let plans = if options.only.is_some() { matcher.at_same_index_only() } else { Box::new(matcher) };
    Ok((plans, results, Some(earlier)))
}

fn show_progress(sink: &Arc<Mutex<Sink>>, total: Total) {
    let Some(progress) = Progress::new() else { return };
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

/// What the library's callbacks share.
struct Flow<'a> {
    sink: &'a Mutex<Sink>,
    feed: RefCell<Feed>,
    blank: Job,
    number: &'a dyn Fn(Job, u64) -> Job,
    companions: RefCell<Option<Companions>>,
    /// The next job and its index, or the end, while the companions that come before it are given.
    held: Cell<Option<Option<(Job, u64)>>>,
    /// Those of `--resume` have rows, which tell of their failures.
    reports_companions: bool,
    halts: bool,
    /// How the source ended, if it has. The jobs before a bad line still run to their ends.
    end: Cell<Option<Result<()>>>,
    /// What went wrong in the sink while the library asked for a job, when it could not be told.
    trouble: Cell<Option<anyhow::Error>>,
}

impl Flow<'_> {
    fn run(&self, batch: Batch, expected: Option<usize>) -> Result<(Stats, Option<Profile>)> {
        let is_ordered = lock(self.sink).is_ordered();
        let check = || self.trouble.take().map_or(Ok(()), Err);
        let next = |waker: &Waker| {
            self.next_job(waker).map(|job| job.map_err(|error| self.trouble.set(Some(error))).unwrap_or(None))
        };
        let mut outcomes = (batch.unordered(!is_ordered).run_polled(next, expected))
            .on_finish(|outcome| self.finish(outcome))
            .on_idle(|| check().and_then(|()| lock(self.sink).flush()));
        for outcome in &mut outcomes {
            let outcome = outcome?;
            if is_ordered && !self.is_companion(&outcome) {
                lock(self.sink).print(&outcome)?;
            }
        }
        check().map(|()| (outcomes.stats(), outcomes.profile()))
    }

    fn is_companion(&self, outcome: &Outcome) -> bool {
        self.companions.borrow().as_ref().is_some_and(|companions| companions.include(outcome.index))
    }

    fn finish(&self, outcome: &Outcome) -> Result<()> {
        if !self.is_companion(outcome) {
            return lock(self.sink).finish(outcome);
        } else if self.reports_companions && outcome.status != gpuwasm::Status::Cancelled {
            lock(self.sink).failures.add(outcome.index, &Ending::new(outcome, false));
        }
        Ok(())
    }

    fn next_job(&self, waker: &Waker) -> Poll<Result<Option<Job>>> {
        let mut next = match self.held.take() {
            Some(next) => next,
            None => ready!(self.next_planned(waker))?,
        };
        let wanted = next.as_ref().map(|&(_, index)| index);
        if let Some(companion) = self.companions.borrow_mut().as_mut().and_then(|all| all.before(wanted)) {
            self.held.set(Some(next.replace(companion)));
        }
        Poll::Ready(Ok(next.map(|(job, index)| (self.number)(job, index))))
    }

    fn next_planned(&self, waker: &Waker) -> Poll<Result<Option<(Job, u64)>>> {
        loop {
            let plan = ready!(self.feed.borrow_mut().poll(waker));
            let sink = &mut *lock(self.sink);
            let mut plan = match plan {
                // The library cannot halt at a file that could not be written, since it never hears of it.
                _ if self.halts && sink.has_lost_output => return Poll::Ready(Ok(None)),
                Some(Ok(plan)) => plan,
                end => {
                    self.end.set(Some(end.transpose().map(drop)));
                    sink.counts.total = Some(sink.counts.admitted);
                    return Poll::Ready(Ok(None));
                }
            };
            if sink.admit(&plan)? {
                let job = (plan.job(self.blank.clone(), sink.has_rows), plan.index);
                sink.start(plan);
                return Poll::Ready(Ok(Some(job)));
            }
        }
    }
}

/// Leaves a resumed file with a row for each job. One that no job matched may still be that of a
/// job that was not reached, so it stays unless its index is now another job's. An empty source is
/// more likely a slip than a new batch, and `--only` sees too little to judge any row.
fn settle(options: &Options, sink: &mut Sink, saw_every_job: bool) -> Result<()> {
    let Some(earlier) = &mut sink.earlier else { return Ok(()) };
    options.output.results.iter().try_for_each(|path| sink.writable.check(path))?;
    let is_whole = saw_every_job && sink.counts.admitted > 0;
    let stale =
        earlier.settle(|index| options.only.is_none() && (is_whole || index < sink.counts.admitted))?;
    if stale > 0 {
        let old = earlier.old_path.display();
        say(format!("moved {stale} earlier row(s) that match none of these jobs to {old}"));
    }
    Ok(())
}

fn report(sink: &Sink, reads_stdin: bool) {
    sink.failures.report();
    if let Some((index, _)) = sink.failures.first.filter(|_| sink.counts.admitted > 1) {
        let condition = if reads_stdin { ", with the same stdin" } else { "" };
        say(format!("to rerun job {index} alone{condition}:\n  {}", rerun::command(index)));
    }
}

fn write_stats(options: &Options, stats: &Stats, file: Option<File>) -> Result<()> {
    if options.inspection.verify.is_some() {
        say(format!("{} job(s) ran again on sim", stats.verified));
    }
    if options.output.stats {
        print_stats(stats);
    }
    let Some(mut file) = file else { return Ok(()) };
    writeln!(file, "{}", serde_json::to_string(stats)?).context("cannot write the statistics")
}

//! What is told of a whole run at its end: failures, statistics and the profile.

use crate::cli::args::Options;
use crate::cli::exit::Usage;
use crate::cli::links::Writable;
use crate::cli::output::{Sink, rerun};
use crate::cli::own_files::{OwnFiles, create_folder_of, is_stream};
use crate::cli::terminal::say;
use crate::cli::{is_standard_stream, profile};
use anyhow::{Context, Result, ensure};
use gpuwasm::{Profile, Stats};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// With less fuel than this, starting a job costs more than what a fork could save of it.
const LEAST_ADVISED_FUEL: f64 = 10e3;

/// The files of `--stats-json`, `--flamegraph` and `--trace`.
pub struct Reports {
    stats: Option<File>,
    flamegraph: Option<File>,
    /// The library writes this one, as the jobs run.
    pub trace: Option<File>,
}

/// In the order of the fields.
fn paths(options: &Options) -> [&Option<PathBuf>; 3] {
    [&options.output.stats_json, &options.inspection.flamegraph, &options.inspection.trace]
}

impl Reports {
    /// They are opened early, so that a bad path stops the command before any job runs. They keep
    /// their content until [`Reports::empty`], when nothing else can refuse the command.
    pub fn open(options: &Options, job_file: Option<&Path>) -> Result<Self> {
        let writable = Writable::new(&options.guest.dir);
        options.reports().try_for_each(|path| writable.check(path))?;
        OwnFiles::new(options, job_file)?;
        let [stats, flamegraph, trace] = paths(options).map(|path| path.as_deref().map(open).transpose());
        Ok(Self { stats: stats?, flamegraph: flamegraph?, trace: trace? })
    }

    pub fn empty(&self, options: &Options) -> Result<()> {
        let files = [&self.stats, &self.flamegraph, &self.trace].into_iter().flatten();
        for (path, file) in paths(options).into_iter().flatten().zip(files) {
            if !is_stream(path) {
                file.set_len(0).with_context(|| format!("cannot empty {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Prints and writes what the options ask for.
    pub fn write(self, options: &Options, stats: &Stats, profile: Option<Profile>) -> Result<()> {
        if options.inspection.verify.is_some() {
            say(format!("{} job(s) ran again on sim", stats.verified));
        }
        if options.output.stats {
            print_stats(stats);
            if let Some(advice) = fork_advice(stats) {
                say(advice);
            }
        }
        if let Some(mut file) = self.stats {
            writeln!(file, "{}", serde_json::to_string(stats)?).context("cannot write the statistics")?;
        }
        let Some(profile) = profile else { return Ok(()) };
        if options.inspection.profile {
            profile::print(&profile)?;
        }
        let title = options.module.file_name().unwrap_or_default().to_string_lossy();
        self.flamegraph.map_or(Ok(()), |file| profile::draw(&profile, &title, file))
    }
}

fn open(path: &Path) -> Result<File> {
    ensure!(!is_standard_stream(path), Usage("a report needs a file, not `-`; use /dev/stdout".into()));
    create_folder_of(path)?;
    let file = File::options().append(true).create(true).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

pub fn print_failures(sink: &Sink, reads_stdin: bool) {
    sink.failures.report();
    if let Some((index, _)) = sink.failures.first.filter(|_| sink.counts.admitted > 1) {
        let condition = if reads_stdin { ", with the same stdin" } else { "" };
        say(format!("to rerun job {index} alone{condition}:\n  {}", rerun::command(index)));
    }
}

fn print_stats(stats: &Stats) {
    let mib = stats.device_bytes as f64 / f64::from(1 << 20);
    let rate = stats.jobs as f64 / stats.wall_seconds;
    let [compiled, lockstep] = [stats.compiled_share, stats.lockstep_share].map(|share| share * 100.0);
    let active = match stats.active_share {
        share if share.is_nan() => "active lanes are not measured in compiled code".into(),
        share => format!("lanes {:.0}% active", share * 100.0),
    };
    let code = if lockstep > 0.0 { format!("{lockstep:.1}% in lockstep") } else { "all scalar".into() };
    let Stats { device, jobs, lanes, launches, hypercalls, fuel, longest_launch_ms, .. } = stats;
    let Stats { wall_seconds, build_seconds, device_seconds, transfer_seconds, host_seconds, .. } = stats;
    let shared = match stats.shared_fuel {
        0 => String::new(),
        fuel => format!("\n  shared    {fuel} of each job's fuel, which ran once"),
    };
    say(format!(
        "{device}
  jobs      {jobs} in {wall_seconds:.3} s ({rate:.0}/s), on {lanes} lanes of {mib:.1} MiB together
  launches  {launches}, the longest {longest_launch_ms:.1} ms; {hypercalls} hypercalls
  fuel      {fuel}, {compiled:.1}% of it compiled, {code}; {active}{shared}
  seconds   {device_seconds:.3} kernels, {transfer_seconds:.3} transfers, \
{host_seconds:.3} hypercalls, {build_seconds:.3} builds (these overlap)"
    ));
}

/// Names the flag that would save most of the fuel that the jobs ran, if one would.
fn fork_advice(stats: &Stats) -> Option<String> {
    let jobs = stats.jobs as f64;
    let own_fuel = stats.fuel as f64 - stats.shared_fuel as f64 * jobs;
    let flags = [
        (stats.fuel_before_stdin, "before they read stdin", "--fork-at stdin"),
        (stats.fuel_in_initialize, "in `_initialize`", "--init _initialize"),
    ];
    let (fuel, part, flag) = flags.into_iter().max_by_key(|&(fuel, ..)| fuel)?;
    let saved_share = fuel as f64 * (1.0 - 1.0 / jobs) / own_fuel;
    (fuel as f64 >= LEAST_ADVISED_FUEL * jobs && saved_share > 0.5).then(|| {
        format!(
            "jobs spent most of their fuel {part}; if that part is the same in each, {flag} would save {:.0}% of it",
            saved_share * 100.0
        )
    })
}

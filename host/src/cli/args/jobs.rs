//! The options of `run` and `batch`.

use super::values::{Mount, delimiter, duration, guest_argument, mount, percent, size, stack_size, variable};
use super::{EngineOptions, Tier};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
#[command(
    allow_negative_numbers = true,
    args_override_self = true,
    after_help = "\
Examples:
  gpuwasm run prog.wasm --lanes 16
  gpuwasm run --env K=V --dir data::/data prog.wasm in.txt -- -v <input
  gpuwasm run math.wat --invoke fib 30"
)]
pub struct Run {
    /// How many jobs to run; each gets GPUWASM_INDEX and GPUWASM_COUNT [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub lanes: Option<u64>,
    /// How many jobs meet at each barrier, if the module imports one [default: all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub block: Option<u64>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
#[command(
    allow_negative_numbers = true,
    args_override_self = true,
    after_help = "\
Lists on the command line give a job for each combination: ::: a b ::: c d

Placeholders, in arguments and output paths:
  {}                  the input; with no placeholder in the arguments, it is added to them
  {1} {name}          a column
  {.} {/} {//} {/.}   the input without its extension, its file name, its folder, its bare name
  {#} {#0}            the job's number from 1, its index from 0
  {{ }}               braces

Examples:
  gpuwasm batch mc.wasm {1} {2} --repeat 100 --seed 42 ::: 0.1 0.2 ::: 90 100
  gpuwasm batch pbkdf2.wasm 10000 - --stdin-lines passwords.txt
  find docs -name '*.md' | gpuwasm batch cmark.wasm --stdin-files - --stdout-file 'out/{.}.html'"
)]
pub struct Batch {
    /// The most jobs in flight [default: what the device should hold]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub lanes: Option<u64>,
    /// Run each job N times in a row, or N jobs with no source
    #[arg(long, value_name = "N")]
    pub repeat: Option<u64>,
    /// Print the jobs as a jobs file, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten, next_help_heading = "The source of jobs (- is stdin)")]
    pub sources: Sources,
}

#[derive(Args, Clone)]
pub struct Sources {
    /// A job for each line, as one argument; stdin, if no source and no --repeat is given
    #[arg(long, value_name = "FILE", group = "source")]
    pub args_lines: Option<PathBuf>,
    /// A job for each row of a CSV or TSV file
    #[arg(long, value_name = "FILE", group = "source")]
    pub args_file: Option<PathBuf>,
    /// A job for each line, which is its stdin
    #[arg(long, value_name = "FILE", group = "source")]
    pub stdin_lines: Option<PathBuf>,
    /// A job for each listed path, whose content is its stdin
    #[arg(long, value_name = "LIST", group = "source")]
    pub stdin_files: Option<PathBuf>,
    /// A job for each line of JSON: id, args, env, files, and stdin, stdin_base64 or stdin_file
    #[arg(long, value_name = "FILE", group = "source")]
    pub jobs_file: Option<PathBuf>,
    /// The first row of --args-file, or the first value of each list, names the columns
    #[arg(long)]
    pub header: bool,
    /// The separator of --args-file [default: the comma, semicolon or tab in its first row]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Give each job N lines of --stdin-lines
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub lines_per_job: Option<u64>,
    /// Lines end at NUL, as from find -print0
    #[arg(short = '0', long)]
    pub null: bool,
}

/// What `run` and `batch` have in common.
#[derive(Args)]
pub struct Options {
    /// A .wasm or .wat file
    pub module: PathBuf,
    /// The guest's arguments; put -- before any that look like flags
    #[arg(value_parser = guest_argument())]
    pub args: Vec<OsString>,
    /// Run just this job, as it ran among the others
    #[arg(long, value_name = "INDEX")]
    pub only: Option<u64>,
    /// Cancel the rest at the first failure
    #[arg(long)]
    pub halt: bool,
    /// auto interprets while hot code compiles; compile waits for the compiler
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub tier: Tier,
    #[command(flatten)]
    pub engine: EngineOptions,
    /// Host threads [default: GPUWASM_THREADS, OMP_NUM_THREADS or the core count]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub threads: Option<u16>,
    /// What the whole run may take of the host's memory [default: half of what is available]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub host_memory: Option<u64>,
    #[command(flatten, next_help_heading = "What the guest sees")]
    pub guest: Guest,
    #[command(flatten, next_help_heading = "Output")]
    pub output: Output,
    #[command(flatten, next_help_heading = "Limits, for each job")]
    pub limits: Limits,
    #[command(flatten, next_help_heading = "Looking inside")]
    pub inspection: Inspection,
}

impl Options {
    /// Every file that is written beside the jobs' own output.
    pub fn reports(&self) -> impl Iterator<Item = &PathBuf> {
        let (output, inspection) = (&self.output, &self.inspection);
        [&output.results, &output.stats_json, &inspection.flamegraph, &inspection.trace].into_iter().flatten()
    }
}

#[derive(Args)]
pub struct Inspection {
    /// On sim, one job at a time: show each frame's locals at a failure
    #[arg(long)]
    pub debug: bool,
    /// On sim, one job at a time: log each call and hypercall, with arguments and results
    #[arg(long)]
    pub trace_calls: bool,
    /// Run this share of the jobs again on sim, and fail those that differ
    #[arg(long, value_name = "PERCENT", value_parser = percent, conflicts_with = "dir")]
    pub verify: Option<f64>,
    /// Print the hot functions, where lanes diverge, and the hypercalls
    #[arg(long)]
    pub profile: bool,
    /// Draw the hot functions as an SVG
    #[arg(long, value_name = "FILE")]
    pub flamegraph: Option<PathBuf>,
    /// Write a timeline of launches, transfers, builds and hypercall service, for Perfetto
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

impl Inspection {
    pub fn needs_simulator(&self) -> bool {
        self.debug || self.trace_calls
    }
}

#[derive(Args)]
pub struct Guest {
    /// An environment variable; K alone passes ours on
    #[arg(long, value_name = "K=V", value_parser = variable)]
    env: Vec<(String, Option<String>)>,
    /// A folder that it may read and write
    #[arg(long, value_name = "HOST[::GUEST]", value_parser = mount)]
    pub dir: Vec<Mount>,
    /// A folder that it may read
    #[arg(long, value_name = "HOST[::GUEST]", value_parser = mount)]
    pub dir_ro: Vec<Mount>,
    /// Call this export, with the arguments for its parameters, and print what it returns
    #[arg(long, value_name = "NAME")]
    pub invoke: Option<String>,
    /// Start the guest once, up to its first read of stdin; each job is a copy of it from there
    #[arg(long, value_enum, value_name = "POINT", ignore_case = true)]
    pub fork_at: Option<ForkAt>,
    /// Call this export once, after _initialize; each job starts as a copy of the result
    #[arg(long, value_name = "EXPORT")]
    pub init: Option<String>,
    /// Have each job run even what all jobs do alike, as when timing a guest with no input
    #[arg(long, conflicts_with_all = ["fork_at", "init"])]
    pub no_shared_start: bool,
    /// Link unknown imports as functions that trap
    #[arg(long)]
    pub trap_unknown_imports: bool,
    /// Make random bytes a function of N and the job's id and repeat, else its index
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Clocks advance 1 ns for each unit of fuel, and sleeps take no time
    #[arg(long)]
    pub virtual_clock: bool,
}

/// Its names are in the keys of stored rows.
#[derive(Clone, Copy, Serialize, ValueEnum)]
pub enum ForkAt {
    Stdin,
}

impl Guest {
    /// The writable ones, and then the read-only ones.
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.dir.iter().chain(&self.dir_ro)
    }

    pub fn env(&self) -> impl Iterator<Item = (&String, &String)> {
        self.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }
}

#[derive(Args)]
pub struct Output {
    /// Start each line with the job's id or index, and a tab
    #[arg(long)]
    pub tag: bool,
    /// Print jobs as they finish
    #[arg(long)]
    pub unordered: bool,
    /// Write the stdout of each job that exits 0 there, such as 'out/{#}.txt'
    #[arg(long, value_name = "TEMPLATE")]
    pub stdout_file: Option<String>,
    /// Each job's writable /out; with no placeholder, /{#0} is added
    #[arg(long, value_name = "TEMPLATE")]
    pub output_dir: Option<String>,
    /// Write a JSON line for each job as it ends; - is stdout, in place of the guests' output
    #[arg(long, value_name = "FILE")]
    pub results: Option<PathBuf>,
    /// Replace an existing results file
    #[arg(long, requires = "results", conflicts_with_all = ["resume", "retry_failed"])]
    pub overwrite: bool,
    /// Skip the jobs whose rows in the results file still hold, and print their outputs again
    #[arg(long, requires = "results")]
    resume: bool,
    /// Resume, and rerun the jobs that failed
    #[arg(long, requires = "results")]
    pub retry_failed: bool,
    /// Let a job that runs again find what its earlier attempts wrote to /out
    #[arg(long, requires = "output_dir")]
    pub keep_partial_output: bool,
    /// What to do with version 1 rows, which do not say what their jobs saw [default: keep those that need not]
    #[arg(long, value_enum, value_name = "ACTION", requires = "results", ignore_case = true)]
    pub old_rows: Option<OldRows>,
    /// Print where the time went
    #[arg(long)]
    pub stats: bool,
    /// Write the same as JSON
    #[arg(long, value_name = "FILE")]
    pub stats_json: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OldRows {
    Keep,
    Rerun,
}

impl Output {
    /// Whether jobs have output files of their own.
    pub fn has_files(&self) -> bool {
        self.stdout_file.is_some() || self.output_dir.is_some()
    }

    pub fn resumes(&self) -> bool {
        self.resume || self.retry_failed
    }
}

#[derive(Args)]
pub struct Limits {
    /// memory.grow fails past this [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_memory: Option<u64>,
    /// A call traps past this much in frames [default: 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = stack_size)]
    pub max_stack: Option<u64>,
    /// Captured stdout and stderr together [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_output: Option<u64>,
    /// Time spent running or sleeping, such as 5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// WebAssembly instructions
    #[arg(long, value_name = "N")]
    pub fuel: Option<u64>,
}

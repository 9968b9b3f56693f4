//! The command line.

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use gpuwasm::{DeviceChoice, Engine, EngineBuilder};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// The hidden command with which the binary is its own build helper.
const BUILD_KERNEL: &str = "build-kernel";
/// No real argument can hold this, so it can mark those that clap would take for flags.
const NUMBER_MARK: char = '\0';

/// Runs many copies of one WASI program on an OpenCL or CUDA device.
#[derive(Parser)]
#[command(
    name = "gpuwasm",
    version,
    after_help = "\
Examples:
  gpuwasm run prog.wasm --lanes 16
  gpuwasm run prog.wasm --env K=V -- -v <input
  gpuwasm run math.wat --invoke fib 30"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run jobs that have the same arguments and stdin, and print their outputs in order
    Run(Box<Run>),
    /// List the devices, the default, and why any is unusable
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Check that each usable device gives exact results, and print a report
        #[arg(long, conflicts_with = "json")]
        test: bool,
        #[command(flatten)]
        engine: EngineOptions,
    },
    /// Build a module's kernel into the cache, or print a stage of that
    Compile(Compile),
    /// Find or clear the cache of built kernels
    Cache {
        #[command(subcommand)]
        action: CacheAction,
    },
    #[command(name = BUILD_KERNEL, hide = true)]
    BuildKernel { words: Vec<OsString> },
}

#[derive(Subcommand)]
pub enum CacheAction {
    /// Print its folder
    Dir,
    /// Delete all that it holds
    Clear,
}

#[derive(Args)]
pub struct EngineOptions {
    /// auto, opencl[:N], cuda[:N] or sim
    #[arg(long, env = "GPUWASM_DEVICE", value_parser = device)]
    pub device: Option<DeviceChoice>,
    /// How lanes' memories lie on the device; for tests and measurement
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    layout: Layout,
}

impl EngineOptions {
    pub fn builder(&self) -> EngineBuilder {
        let builder = Engine::builder().device(self.device.unwrap_or_default()).layout(self.layout.into());
        match std::env::current_exe() {
            Ok(program) => builder.build_helper(program, [BUILD_KERNEL]),
            Err(_) => builder,
        }
    }
}

#[derive(Args)]
pub struct Compile {
    /// A .wasm or .wat file
    pub module: PathBuf,
    /// Print this stage and build nothing
    #[arg(long, value_enum, value_name = "STAGE", ignore_case = true)]
    pub emit: Option<Stage>,
    #[command(flatten)]
    pub engine: EngineOptions,
}

#[derive(Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct Run {
    /// A .wasm or .wat file
    pub module: PathBuf,
    /// The guest's arguments; put -- before any that look like flags
    #[arg(value_parser = guest_argument())]
    pub args: Vec<String>,
    /// How many jobs to run; each gets GPUWASM_INDEX and GPUWASM_COUNT [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub lanes: Option<u64>,
    /// An environment variable for the guest; K alone passes ours on
    #[arg(long, value_name = "K=V", value_parser = variable)]
    pub env: Vec<(String, Option<String>)>,
    /// Call this export, with the arguments for its parameters, and print what it returns
    #[arg(long, value_name = "NAME")]
    pub invoke: Option<String>,
    /// Write a JSON line for each job as it ends; - is stdout, in place of the guests' output
    #[arg(long, value_name = "FILE")]
    pub results: Option<PathBuf>,
    /// Replace an existing results file
    #[arg(long, requires = "results")]
    pub overwrite: bool,
    /// auto interprets while hot code compiles; compile waits for the compiler
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub tier: Tier,
    #[command(flatten)]
    pub engine: EngineOptions,
    /// Print where the time went
    #[arg(long)]
    pub stats: bool,
    /// Write the same as JSON
    #[arg(long, value_name = "FILE")]
    pub stats_json: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Limits, for each job")]
    pub limits: Limits,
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
    /// Time on the device, such as 5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// WebAssembly instructions
    #[arg(long, value_name = "N")]
    pub fuel: Option<u64>,
}

/// Declares clap's view of one of the library's enums.
macro_rules! choices {
    ($name:ident { $($(#[$attribute:meta])* $variant:ident),* }) => {
        #[derive(Clone, Copy, Default, ValueEnum)]
        #[value(rename_all = "lower")]
        pub enum $name { #[default] $($(#[$attribute])* $variant),* }

        impl From<$name> for gpuwasm::$name {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => Self::$variant),* }
            }
        }
    };
}
choices!(Tier { Auto, Interpret, Compile });
choices!(Layout { Auto, Contiguous, Interleaved });
choices!(Stage { Ir, Bytecode, OpenCl, Cuda });

/// Exits with code 2 on wrong usage.
pub fn parse() -> Command {
    // clap knows -1 and -2.5 for numbers, but not -1e-3, -.5, -inf or -0x10.
    let is_odd_number = |word: &str| {
        word.strip_prefix('-').is_some_and(|rest| {
            let hexadecimal =
                rest.strip_prefix("0x").is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok());
            (hexadecimal || rest.parse::<f64>().is_ok()) && !rest.bytes().all(|byte| byte.is_ascii_digit())
        })
    };
    let words = std::env::args_os().map(|word| match word.to_str() {
        Some(text) if is_odd_number(text) => format!("{NUMBER_MARK}{text}").into(),
        _ => word,
    });
    Cli::parse_from(words).command
}

fn guest_argument() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().try_map(|word| {
        word.to_str().map(|text| text.trim_start_matches(NUMBER_MARK).to_owned()).ok_or("it is not UTF-8")
    })
}

/// An empty environment variable is one that is not set.
fn device(text: &str) -> anyhow::Result<DeviceChoice> {
    if text.is_empty() { Ok(DeviceChoice::Auto) } else { text.parse() }
}

fn variable(text: &str) -> Result<(String, Option<String>), &'static str> {
    match text.split_once('=') {
        _ if text.is_empty() || text.starts_with('=') => Err("it has no name"),
        Some((name, value)) => Ok((name.into(), Some(value.into()))),
        None => Ok((text.into(), std::env::var(text).ok())),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "expected a size such as 65536, 512KiB or 64MiB")
}

fn stack_size(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes <= gpuwasm::Batch::MAX_STACK).ok_or("it can be 1GiB at most")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or("expected a time such as 5s, 200ms or 2min")
}

//! The command line.

mod jobs;
mod values;

pub use jobs::{Batch, ForkAt, Guest, Limits, OldRows, Options, Output, Run, Sources};
pub use values::Mount;

use crate::cli::invocation;
use clap::{Args, Parser, Subcommand, ValueEnum};
use gpuwasm::{DeviceChoice, Engine, EngineBuilder};
use std::ffi::OsString;
use std::path::PathBuf;

/// The hidden command with which the binary is its own build helper.
const BUILD_KERNEL: &str = "build-kernel";
/// No real argument can hold this, so it can mark those that clap would take for flags.
const NUMBER_MARK: char = '\0';
/// Starts a list of inputs.
pub const LIST_MARK: &str = ":::";

/// Runs many copies of one WASI program on an OpenCL or CUDA device.
#[derive(Parser)]
#[command(
    name = "gpuwasm",
    version,
    after_help = "\
Examples:
  gpuwasm run prog.wasm --lanes 16
  gpuwasm run prog.wasm --env K=V -- -v <input
  gpuwasm run math.wat --invoke fib 30
  gpuwasm batch mc.wasm {1} {2} --repeat 100 --seed 42 ::: 0.1 0.2 ::: 90 100
  gpuwasm batch pbkdf2.wasm 10000 - --stdin-lines passwords.txt"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run jobs that have the same arguments and stdin, and print their outputs in order
    Run(Box<Run>),
    /// Run a job for each input: each line, row, file or combination of values
    Batch(Box<Batch>),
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
    /// Say whether a module can run, the memory that a lane takes, and how many fit on each device
    Check(Check),
    /// Build a module's kernel into the cache, perhaps by the profile of sample jobs
    Compile(Box<Compile>),
    /// Find or clear the cache of built kernels
    Cache {
        #[command(subcommand)]
        action: CacheAction,
    },
    /// Print a script that completes these commands in a shell
    #[command(after_help = "\
Examples:
  gpuwasm completions bash >~/.local/share/bash-completion/completions/gpuwasm
  gpuwasm completions fish >~/.config/fish/completions/gpuwasm.fish")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write one for each command
    #[command(after_help = "\
Examples:
  gpuwasm man | man -l -
  gpuwasm man ~/.local/share/man/man1")]
    Man {
        /// The folder for the pages
        dir: Option<PathBuf>,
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
    /// auto, opencl[:N], cuda[:N], cpu, sim, gpus, or a list such as cuda:0,cuda:1
    #[arg(long, env = "GPUWASM_DEVICE", value_parser = values::device)]
    pub device: Option<DeviceChoice>,
    /// How lanes' memories lie on the device; for tests and measurement
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    layout: Layout,
}

impl EngineOptions {
    /// Each of the devices that `--device` stands for.
    pub fn named_devices(&self) -> anyhow::Result<Vec<DeviceChoice>> {
        Ok(self.builder().build()?.devices().map(|device| device.id).collect())
    }

    pub fn builder(&self) -> EngineBuilder {
        let builder = Engine::builder().device(self.device.unwrap_or_default()).layout(self.layout.into());
        match invocation().program.clone() {
            Some((program, args)) => {
                builder.build_helper(program, args.into_iter().chain([BUILD_KERNEL.into()]))
            }
            None => builder,
        }
    }
}

#[derive(Args)]
pub struct Check {
    /// A .wasm or .wat file
    pub module: PathBuf,
    #[command(flatten)]
    pub engine: EngineOptions,
}

#[derive(Args)]
#[command(
    allow_negative_numbers = true,
    args_override_self = true,
    after_help = "\
Sample jobs are given as to `gpuwasm batch`. They run, their output is dropped, and what they found hot is built.
With none, a small module is built whole, and a large one as far as its earlier runs have shown.

Examples:
  gpuwasm compile prog.wasm
  gpuwasm compile mc.wasm {1} 1000 ::: 0.1 0.2 0.3
  ls tests/*.lua | gpuwasm compile lua.wasm --stdin-files -"
)]
pub struct Compile {
    /// A .wasm or .wat file
    pub module: PathBuf,
    /// The sample jobs' arguments; put -- before any that look like flags
    #[arg(value_parser = values::guest_argument())]
    pub args: Vec<OsString>,
    /// Run each sample job N times, or N jobs with no source
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub repeat: Option<u64>,
    /// Print this stage and build nothing
    #[arg(long, value_enum, value_name = "STAGE", ignore_case = true, conflicts_with_all = ["args", "repeat", "source", "invoke"])]
    pub emit: Option<Stage>,
    #[command(flatten)]
    pub engine: EngineOptions,
    #[command(flatten, next_help_heading = "The source of sample jobs (- is stdin)")]
    pub sources: Sources,
    #[command(flatten, next_help_heading = "What they see")]
    pub guest: Guest,
    #[command(flatten, next_help_heading = "Limits, for each")]
    pub limits: Limits,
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
choices!(Layout { Auto, Contiguous, Interleaved, Paged, Lockstep });
choices!(Stage { Ir, Bytecode, OpenCl, Cuda });

/// Exits with code 2 on wrong usage.
pub fn parse() -> Command {
    let mut takes_null =
        invocation().words.get(1).is_some_and(|command| command == "batch" || command == "compile");
    let words = invocation().words.iter().cloned().map(|word| {
        takes_null &= word != "--" && word != LIST_MARK;
        match word.to_str() {
            Some("-0") if takes_null => "--null".into(),
            Some(text) if is_odd_number(text) => format!("{NUMBER_MARK}{text}").into(),
            _ => word,
        }
    });
    Cli::parse_from(words).command
}

/// clap knows -1 and -2.5 for numbers, but not -1e-3, -.5, -inf or -0x10, and -0 is also a flag.
fn is_odd_number(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|rest| {
        let hexadecimal =
            rest.strip_prefix("0x").is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok());
        let is_plain = rest != "0" && rest.bytes().all(|byte| byte.is_ascii_digit());
        (hexadecimal || rest.parse::<f64>().is_ok()) && !is_plain
    })
}

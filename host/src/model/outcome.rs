//! How one job ended.

use super::Value;
use std::fmt;
use std::io::{self, Write};

/// Why a job ended. It prints as the `status` of a results file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It returned or called `proc_exit`.
    #[default]
    Exit,
    /// It trapped.
    Trap,
    /// It ran past [`crate::Batch::timeout`].
    Timeout,
    /// It ran past [`crate::Batch::fuel`].
    OutOfFuel,
    /// It wrote more than [`crate::Batch::max_output`].
    OutputLimit,
    /// Another job failed under [`crate::Batch::halt`], or one of its [`crate::Batch::block`] did. For a call on
    /// an instance, a [`crate::Canceller`] was used.
    Cancelled,
    /// The host could not run it.
    Error,
}

impl Status {
    pub(crate) const ALL: &[Self] = &[
        Self::Exit,
        Self::Trap,
        Self::Timeout,
        Self::OutOfFuel,
        Self::OutputLimit,
        Self::Cancelled,
        Self::Error,
    ];
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Exit => "exit",
            Self::Trap => "trap",
            Self::Timeout => "timeout",
            Self::OutOfFuel => "out_of_fuel",
            Self::OutputLimit => "output_limit",
            Self::Cancelled => "cancelled",
            Self::Error => "error",
        })
    }
}

/// What went wrong in a guest, and where.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Trap {
    /// In the words of the WebAssembly spec tests, such as `integer divide by zero`.
    pub kind: &'static str,
    /// The first byte of a bad memory access.
    pub address: Option<u64>,
    /// The function that trapped, and then its callers. It is empty if no code had run yet. An
    /// uncaught exception has only the place of its `throw`.
    pub frames: Vec<Frame>,
}

/// A place in a guest's code.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Frame {
    /// The name that the module gives the function, demangled, or else `func[N]`. It may be any text.
    pub function: String,
    /// Where the instruction is in the binary module. 0 in an imported function.
    pub offset: u32,
    /// The source file, if the module's DWARF names one. It may be any text.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether the function was inlined into that of the next frame, whose offset it then shares.
    pub inlined: bool,
    /// Under [`crate::Batch::debug`], the name and value of each parameter and local.
    pub locals: Vec<(String, Value)>,
}

/// All that one job gave.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The job's place in its batch, from 0, unless it was given a [`crate::Job::index`].
    pub index: u64,
    /// Why it ended.
    pub status: Status,
    /// Its exit code, if it exited.
    pub exit_code: Option<i32>,
    /// The trap, if it trapped.
    pub trap: Option<Trap>,
    /// Under [`crate::Batch::debug`], where it was when it failed in another way than by a trap.
    pub frames: Vec<Frame>,
    /// Whether its stack was deeper than these frames, or than its trap's.
    pub frames_omitted: bool,
    /// Why the host could not run it, which job cancelled its block, or why a write to inherited stdio failed.
    pub message: Option<String>,
    /// What the function of [`crate::Batch::invoke`] returned.
    pub values: Vec<Value>,
    /// What it wrote to stdout.
    pub stdout: Vec<u8>,
    /// What it wrote to stderr.
    pub stderr: Vec<u8>,
    /// A unit for each instruction that it ran, and one for every 16 bytes of bulk memory.
    /// It is the same on every device and tier.
    pub fuel: u64,
    /// Its share of its launches, with its sleeps and hypercalls, but not its waits for a lane or a build.
    pub seconds: f64,
    /// Whether a `memory.grow` was refused.
    pub memory_limit_hit: bool,
    /// How many jobs were given before it.
    pub(crate) position: u64,
    /// For each run of writes to stderr: how much stdout came before it, and its own length.
    pub(crate) interruptions: Vec<[usize; 2]>,
}

impl Outcome {
    /// Whether the job exited with code 0.
    pub fn ok(&self) -> bool {
        self.exit_code == Some(0)
    }

    /// Writes the job's stdout and stderr out, in the order in which it wrote them.
    pub fn write_to(&self, mut stdout: impl Write, mut stderr: impl Write) -> io::Result<()> {
        for (to_stderr, bytes) in self.output_in_order() {
            if !to_stderr {
                stdout.write_all(bytes)?;
            } else if !bytes.is_empty() {
                stdout.flush()?;
                stderr.write_all(bytes)?;
            }
        }
        Ok(())
    }

    /// Each run of its writes to one stream, and whether that is stderr.
    pub(crate) fn output_in_order(&self) -> impl Iterator<Item = (bool, &[u8])> {
        let (mut out, mut err, mut position) = (&self.stdout[..], &self.stderr[..], 0);
        let runs = self.interruptions.iter().copied().chain([[usize::MAX; 2]]);
        runs.flat_map(move |[after, length]| {
            let before = out.split_off(..(after - position).min(out.len())).unwrap_or_default();
            position = after;
            [(false, before), (true, err.split_off(..length.min(err.len())).unwrap_or_default())]
        })
    }

    pub(crate) fn without_output(&self) -> Self {
        let (trap, frames, message) = (self.trap.clone(), self.frames.clone(), self.message.clone());
        let (values, stdout, stderr, interruptions) = Default::default();
        Self { trap, frames, message, values, stdout, stderr, interruptions, ..*self }
    }

    pub(crate) fn frames_mut(&mut self) -> &mut Vec<Frame> {
        self.trap.as_mut().map_or(&mut self.frames, |trap| &mut trap.frames)
    }

    /// Makes it an error after all, whatever the job did.
    pub(crate) fn fail(&mut self, message: String) {
        (self.status, self.exit_code, self.trap, self.message) = (Status::Error, None, None, Some(message));
        self.values.clear();
    }

    pub(crate) fn exit(code: i32) -> Self {
        Self { exit_code: Some(code), ..Self::default() }
    }

    pub(crate) fn limit(status: Status) -> Self {
        Self { status, ..Self::default() }
    }

    pub(crate) fn trapped(trap: Trap) -> Self {
        Self { status: Status::Trap, trap: Some(trap), ..Self::default() }
    }

    pub(crate) fn error(error: &anyhow::Error) -> Self {
        Self { status: Status::Error, message: Some(format!("{error:#}")), ..Self::default() }
    }
}

//! The input of one job.

use super::SharedInput;
use std::path::PathBuf;

/// The index under which a shared start calls a host function or uses a file, on behalf of every job.
pub const START_INDEX: u64 = u64::MAX;

/// One fresh instance of a module, to be run to its end.
///
/// It starts with no arguments, no environment and an empty stdin, and its output is captured.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Job {
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) stdio: Stdio,
    pub(crate) index: Option<u64>,
    pub(crate) refusal: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) repeat: u64,
    /// The guest's path and the host's.
    pub(crate) files: Vec<(String, PathBuf)>,
    pub(crate) output_dir: Option<PathBuf>,
}

/// Where a job's stdin comes from. Its output is captured unless it inherits all three streams.
#[derive(Clone, Debug)]
pub(crate) enum Stdio {
    Bytes(Vec<u8>),
    File(PathBuf),
    Shared(SharedInput),
    Inherit,
}

impl Default for Stdio {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Job {
    /// A job with no input.
    pub fn new() -> Self {
        Self::default()
    }

    /// A job that is known to be unable to run. It ends in its place as [`crate::Status::Error`].
    pub fn refused(message: impl Into<String>) -> Self {
        Self { refusal: Some(message.into()), ..Self::default() }
    }

    /// Sets its index, which is otherwise its place in the batch. With it, a part of a batch runs
    /// as it would among the rest.
    pub fn index(self, index: u64) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Names it. Under [`crate::Batch::seed`] its random bytes then follow the name, not the index.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Says which repeat of its [`Job::id`] it is, from 0. Each has its own random bytes.
    pub fn repeat(self, repeat: u64) -> Self {
        Self { repeat, ..self }
    }

    /// Adds arguments, which follow those of [`crate::Batch::args`]. Under [`crate::Batch::invoke`] they are the parameters.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable, over any that the batch sets.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives the job these bytes on stdin.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdio: Stdio::Bytes(bytes.into()), ..self }
    }

    /// Gives the job this file on stdin, a piece at a time. If it cannot be read, or is a pipe, the
    /// job ends as [`crate::Status::Error`].
    pub fn stdin_file(self, path: impl Into<PathBuf>) -> Self {
        Self { stdio: Stdio::File(path.into()), ..self }
    }

    /// Gives the job all of a stream on stdin, as other jobs may get it too.
    pub fn shared_stdin(self, input: &SharedInput) -> Self {
        Self { stdio: Stdio::Shared(input.clone()), ..self }
    }

    /// Gives the job this process's stdin, stdout and stderr. Nothing is captured or limited.
    pub fn inherit_stdio(self) -> Self {
        Self { stdio: Stdio::Inherit, ..self }
    }

    /// Lets the job read the file `host` at the path `guest`, over anything that is mounted there.
    /// If it cannot be read, the job ends as [`crate::Status::Error`].
    pub fn file(mut self, guest: impl Into<String>, host: impl Into<PathBuf>) -> Self {
        self.files.push((guest.into(), host.into()));
        self
    }

    /// Lets the job read and write the folder `path` as `/out`. The folder, and any above it, are
    /// created only when the job creates something in it. So that no path through it can be led
    /// elsewhere, the job may make no symbolic link with `..` there, and can move or hard-link
    /// nothing into it from another mount.
    pub fn output_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { output_dir: Some(path.into()), ..self }
    }

    /// The least that is read of [`Job::stdin_file`] each time it is opened.
    pub(crate) const FILE_CHUNK_BYTES: usize = 32 << 10;

    /// The most that setting it up reads into memory.
    pub(crate) fn bytes_read_ahead(&self) -> u64 {
        if matches!(self.stdio, Stdio::File(_)) { Self::FILE_CHUNK_BYTES as u64 } else { 0 }
    }

    /// The bytes of its arguments, variables and stdin that are in memory.
    pub(crate) fn input_bytes(&self) -> u64 {
        let stdin = if let Stdio::Bytes(bytes) = &self.stdio { bytes.capacity() } else { 0 };
        let variables = self.env.iter().map(|(name, value)| name.len() + value.len());
        (stdin + self.args.iter().map(String::len).chain(variables).sum::<usize>()) as u64
    }
}

//! The input of one job.

use crate::wasi::{SharedInput, Stdio};
use std::path::PathBuf;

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

    /// Adds arguments, which follow `argv[0]`. Under [`crate::Batch::invoke`] they are the parameters.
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
}

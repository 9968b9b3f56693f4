//! The input of one job.

use crate::wasi::{SharedInput, Stdio};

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

    /// Gives the job all of a stream on stdin, as other jobs may get it too.
    pub fn shared_stdin(self, input: &SharedInput) -> Self {
        Self { stdio: Stdio::Shared(input.clone()), ..self }
    }

    /// Gives the job this process's stdin, stdout and stderr. Nothing is captured or limited.
    pub fn inherit_stdio(self) -> Self {
        Self { stdio: Stdio::Inherit, ..self }
    }
}

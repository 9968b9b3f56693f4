//! A job's captured stdout and stderr.

use crate::memory::{HostMemory, SpillBuffer};
use crate::model::Outcome;
use anyhow::Result;
use std::mem::take;

#[derive(Default)]
pub(super) struct CapturedOutput {
    stdout: SpillBuffer,
    stderr: SpillBuffer,
    /// See [`Outcome::interruptions`].
    interruptions: Vec<(usize, usize)>,
    /// The bytes that are left of the limit.
    pub room: u64,
}

impl CapturedOutput {
    pub fn new(limit: u64) -> Self {
        Self { room: limit, ..Self::default() }
    }

    pub fn len(&self) -> u64 {
        self.stdout.len() + self.stderr.len()
    }

    /// The memory that it takes to know in which order the two streams were written.
    pub fn order_bytes(&self) -> usize {
        size_of_val(&self.interruptions[..])
    }

    /// Keeps what is within the limit. True if that is not all.
    pub fn append(&mut self, memory: &HostMemory, to_stderr: bool, bytes: &[u8]) -> Result<bool> {
        let admitted = &bytes[..self.room.min(bytes.len() as u64) as usize];
        self.room -= admitted.len() as u64;
        if !to_stderr {
            self.stdout.append(memory, admitted)?;
        } else if !admitted.is_empty() {
            self.stderr.append(memory, admitted)?;
            let stdout_bytes = self.stdout.len() as usize;
            match self.interruptions.last_mut() {
                Some((after, length)) if *after == stdout_bytes => *length += admitted.len(),
                _ => self.interruptions.push((stdout_bytes, admitted.len())),
            }
        }
        Ok(admitted.len() < bytes.len())
    }

    /// See [`super::Context::take_output`]. A warm instance's next call has all the room again.
    pub fn take(&mut self, outcome: &mut Outcome) -> Option<Box<SpilledOutput>> {
        self.room += self.len();
        outcome.interruptions = take(&mut self.interruptions);
        let output = SpilledOutput { stdout: take(&mut self.stdout), stderr: take(&mut self.stderr) };
        if output.stdout.is_spilled() || output.stderr.is_spilled() {
            return Some(Box::new(output));
        }
        output.load_into(outcome);
        None
    }
}

/// The output of a job that has ended, while it is still on disk.
pub(crate) struct SpilledOutput {
    stdout: SpillBuffer,
    stderr: SpillBuffer,
}

impl SpilledOutput {
    /// If it cannot be read, the outcome becomes an error.
    pub fn load_into(self, outcome: &mut Outcome) {
        match self.stdout.into_vec().and_then(|stdout| Ok((stdout, self.stderr.into_vec()?))) {
            Ok(streams) => (outcome.stdout, outcome.stderr) = streams,
            Err(error) => outcome.fail(format!("its output was lost: {error:#}")),
        }
    }
}

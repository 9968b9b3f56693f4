//! A job's captured stdout and stderr.

use crate::memory::{HostMemory, SpillBuffer};
use crate::model::Outcome;
use anyhow::Result;
use bytemuck::{cast_slice, pod_collect_to_vec};
use std::mem::take;

const MAX_LISTED_INTERRUPTIONS: usize = 32;

#[derive(Default)]
pub(super) struct CapturedOutput {
    stdout: SpillBuffer,
    stderr: SpillBuffer,
    /// The last of [`Outcome::interruptions`], and the bytes of those before them.
    interruptions: Vec<[usize; 2]>,
    earlier_interruptions: Option<Box<SpillBuffer>>,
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
                Some([after, length]) if *after == stdout_bytes => *length += admitted.len(),
                _ => self.interruptions.push([stdout_bytes, admitted.len()]),
            }
            if self.interruptions.len() > MAX_LISTED_INTERRUPTIONS {
                let settled = self.interruptions.drain(..MAX_LISTED_INTERRUPTIONS);
                self.earlier_interruptions
                    .get_or_insert_default()
                    .append(memory, cast_slice(settled.as_slice()))?;
            }
        }
        Ok(admitted.len() < bytes.len())
    }

    /// See [`super::Context::take_output`]. A warm instance's next call has all the room again.
    pub fn take(&mut self, outcome: &mut Outcome) -> Option<Box<SpilledOutput>> {
        self.room += self.len();
        outcome.interruptions = take(&mut self.interruptions);
        let earlier_interruptions = self.earlier_interruptions.take();
        let output = SpilledOutput {
            stdout: take(&mut self.stdout),
            stderr: take(&mut self.stderr),
            earlier_interruptions,
        };
        if output.stdout.is_spilled() || output.stderr.is_spilled() || output.earlier_interruptions.is_some()
        {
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
    earlier_interruptions: Option<Box<SpillBuffer>>,
}

impl SpilledOutput {
    /// If it cannot be read, the outcome becomes an error.
    pub fn load_into(self, outcome: &mut Outcome) {
        let load = || {
            (outcome.stdout, outcome.stderr) = (self.stdout.into_vec()?, self.stderr.into_vec()?);
            if let Some(earlier) = self.earlier_interruptions {
                outcome.interruptions.splice(..0, pod_collect_to_vec(&earlier.into_vec()?));
            }
            anyhow::Ok(())
        };
        if let Err(error) = load() {
            outcome.fail(format!("its output was lost: {error:#}"));
        }
    }
}

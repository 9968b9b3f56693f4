//! The environment variables that tell a job its place.

use crate::cli::args::Guest;
use gpuwasm::{Batch, Job};

pub const INDEX_VARIABLE: &str = "GPUWASM_INDEX";

#[derive(Clone, Copy)]
pub enum Command {
    /// `run` without `--lanes`.
    Lone,
    /// `run --lanes N`.
    Lanes(u64),
    Batch,
}

#[derive(Clone, Copy)]
pub struct Numbering {
    pub command: Command,
    /// Jobs that are copies of one start have the same environment, so it cannot hold their index.
    is_forked: bool,
}

impl Numbering {
    pub fn new(command: Command, guest: &Guest) -> Self {
        Self { command, is_forked: guest.fork_at.is_some() || guest.init.is_some() }
    }

    pub fn variables(self, index: u64) -> impl Iterator<Item = (&'static str, u64)> {
        let used = match self.command {
            Command::Lone => 0,
            Command::Batch => 1,
            Command::Lanes(_) => 2,
        };
        let all = [(INDEX_VARIABLE, index), ("GPUWASM_COUNT", self.count())];
        all.into_iter().take(used).skip(self.is_forked.into())
    }

    pub fn apply_to_batch(self, batch: Batch) -> Batch {
        let variables = self.variables(0).filter(|_| self.is_forked);
        variables.fold(batch, |batch, (name, value)| batch.env(name, value.to_string()))
    }

    pub fn apply(self, job: Job, index: u64) -> Job {
        let variables = self.variables(index).filter(|_| !self.is_forked);
        variables.fold(job, |job, (name, value)| job.env(name, value.to_string()))
    }

    /// What `gpuwasm.count` gives.
    pub fn count(self) -> u64 {
        match self.command {
            Command::Lone => 1,
            Command::Lanes(count) => count,
            Command::Batch => 0,
        }
    }
}

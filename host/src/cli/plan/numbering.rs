//! The environment variables that tell a job its place.

use gpuwasm::Job;

#[derive(Clone, Copy)]
pub enum Numbering {
    /// `run` without `--lanes`.
    Lone,
    /// `run --lanes N`.
    Lanes(u64),
    Batch,
}

impl Numbering {
    pub fn variables(self, index: u64) -> impl Iterator<Item = (&'static str, u64)> {
        let used = match self {
            Self::Lone => 0,
            Self::Batch => 1,
            Self::Lanes(_) => 2,
        };
        [("GPUWASM_INDEX", index), ("GPUWASM_COUNT", self.count())].into_iter().take(used)
    }

    pub fn apply(self, job: Job, index: u64) -> Job {
        self.variables(index).fold(job, |job, (name, value)| job.env(name, value.to_string()))
    }

    /// What `gpuwasm.count` gives.
    pub fn count(self) -> u64 {
        match self {
            Self::Lone => 1,
            Self::Lanes(count) => count,
            Self::Batch => 0,
        }
    }
}

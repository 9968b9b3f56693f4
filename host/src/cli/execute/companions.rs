//! A job that has a barrier needs its whole block. The jobs of it that `--only` or `--resume` leaves
//! out run all the same, and nothing is kept of them.

use anyhow::{Context, Result};
use gpuwasm::Job;
use std::collections::HashSet;
use tempfile::TempDir;

pub struct Companions {
    /// What each starts as.
    blank: Job,
    block: u64,
    count: u64,
    /// The index after that of the last job that was given.
    next: u64,
    /// Holds what they write to `/out`, if jobs have that.
    scratch: Option<TempDir>,
    given: HashSet<u64>,
}

impl Companions {
    pub fn new(blank: Job, block: u64, count: u64, has_output_dirs: bool) -> Result<Self> {
        let scratch =
            has_output_dirs.then(tempfile::tempdir).transpose().context("cannot make a temporary folder")?;
        Ok(Self { blank, block, count, next: 0, scratch, given: HashSet::new() })
    }

    /// The next companion that must be given ahead of the job `wanted`, or ahead of the end, with its
    /// index. Once there is none, that job counts as given.
    pub fn before(&mut self, wanted: Option<u64>) -> Option<(Job, u64)> {
        if self.next.is_multiple_of(self.block) {
            self.next = wanted.map_or(self.count, |index| index - index % self.block);
        }
        let index = self.next;
        self.next = self.count.min(index + 1);
        if index == wanted.unwrap_or(self.count) {
            return None;
        }
        self.given.insert(index);
        let folder = self.scratch.iter().map(|scratch| scratch.path().join(index.to_string()));
        Some((folder.fold(self.blank.clone().index(index), Job::output_dir), index))
    }

    pub fn include(&self, index: u64) -> bool {
        self.given.contains(&index)
    }
}

//! Which job each stored row belongs to. Equal keys match one row each, at the same index first.
//!
//! So a job may take a row with a later index only once the job at that index has been seen not to
//! want it. Only then is the source read ahead.

use crate::cli::plan::{Key, Plan, Plans};
use crate::cli::spool::Spool;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// A row of an earlier run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stored {
    /// Where it starts in the file, and which line that is, from 0.
    pub offset: u64,
    pub line: u32,
    pub ok: bool,
    /// Whether its job is to run again.
    pub reruns: bool,
    pub evidence: Evidence,
}

/// What a row says of its job besides its key.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Evidence {
    /// It does not say.
    Version1,
    /// The job saw and wrote nothing else.
    KeyAlone,
    Recorded,
}

/// A stored row, as it is looked up.
pub struct Entry {
    /// Its key and its index, by which entries are sorted.
    pub place: (Key, u64),
    pub stored: Stored,
    /// Whether it can serve only the job with its index.
    pub is_pinned: bool,
}

pub struct Matcher {
    plans: Plans,
    /// Sorted, with no two in one place.
    entries: Vec<Entry>,
    /// For each entry, itself if it is free, or else a later one with none that is free between.
    next_free: Vec<u32>,
    ahead: Spool<Plan>,
    /// One past the highest index that has been read.
    seen: u64,
    ended: bool,
    /// Given once the plans that were read before it have been.
    failure: Option<anyhow::Error>,
}

impl Matcher {
    pub fn new(plans: Plans, entries: Vec<Entry>) -> Self {
        let is_pinned = |entry: u32| entries.get(entry as usize).is_some_and(|entry| entry.is_pinned);
        let next_free = (0..=entries.len() as u32).map(|entry| entry + u32::from(is_pinned(entry))).collect();
        Self { plans, entries, next_free, ahead: Spool::default(), seen: 0, ended: false, failure: None }
    }

    /// The next plan of the source, with its row if that is at the same index.
    fn read(&mut self) -> Option<Plan> {
        let plan = if self.ended { None } else { self.plans.next() };
        let plan = plan.and_then(|plan| plan.map_err(|error| self.failure = Some(error)).ok());
        self.ended = plan.is_none();
        let mut plan = plan?;
        self.seen = plan.index + 1;
        let place = self.entries.binary_search_by_key(&(plan.key, plan.index), |entry| entry.place);
        plan.stored = place.ok().map(|entry| self.take(entry));
        Some(plan)
    }

    fn take(&mut self, entry: usize) -> Stored {
        self.next_free[entry] = entry as u32 + 1;
        self.entries[entry].stored
    }

    fn first_free(&mut self, key: Key) -> Option<usize> {
        let first = self.entries.partition_point(|entry| entry.place.0 < key);
        let mut free = first;
        while self.next_free[free] as usize != free {
            free = self.next_free[free] as usize;
        }
        self.next_free[first] = free as u32;
        self.entries.get(free).is_some_and(|entry| entry.place.0 == key).then_some(free)
    }

    fn matched(&mut self) -> Result<Option<Plan>> {
        let Some(mut plan) = self.ahead.pop_if(|_| true)?.or_else(|| self.read()) else {
            return self.failure.take().map_or(Ok(None), Err);
        };
        while plan.stored.is_none()
            && let Some(free) = self.first_free(plan.key)
        {
            if self.entries[free].place.1 < self.seen || self.ended {
                plan.stored = Some(self.take(free));
            } else if let Some(later) = self.read() {
                self.ahead.push(later)?;
            }
        }
        Ok(Some(plan))
    }

    /// Keeps a job that runs alone from the rows of its twins.
    pub fn at_same_index_only(mut self) -> Plans {
        Box::new(std::iter::from_fn(move || self.read().map(Ok).or_else(|| self.failure.take().map(Err))))
    }
}

impl Iterator for Matcher {
    type Item = Result<Plan>;

    fn next(&mut self) -> Option<Result<Plan>> {
        self.matched().transpose()
    }
}

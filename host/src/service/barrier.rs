//! Barriers: which jobs make a block, how many of them have come to its barrier, and their votes.
//!
//! A job at a barrier is parked like any that waits, so it may leave its lane, and a block may be
//! larger than the device. A block's jobs are given one after another. Those that have not been
//! given when a job of another block comes, or the source ends, count as having exited.

use crate::model::{Outcome, Status};
use crate::spec::{RunSpec, Vote};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;

/// What the jobs that met at a barrier said.
#[derive(Clone, Copy, Default)]
pub(super) struct Votes {
    jobs: u64,
    /// Those whose argument was not 0.
    yes_votes: u64,
}

impl Votes {
    pub fn result(self, vote: Vote) -> u64 {
        match vote {
            Vote::Count => self.yes_votes,
            Vote::And => (self.yes_votes == self.jobs).into(),
            Vote::Or => (self.yes_votes > 0).into(),
        }
    }
}

#[derive(Default)]
struct Block {
    number: u64,
    /// Its jobs that are still to be given, and those that are in flight.
    to_come: u64,
    live: u64,
    /// How many barriers it has passed.
    round: u64,
    /// At the next barrier, and at the last. None passes the next before all have left the last.
    waiting: Votes,
    passed: Votes,
    /// The index of the first job that failed.
    failed_job: Option<u64>,
}

pub(crate) struct Blocks {
    size: u64,
    count: u64,
    /// Has parked jobs try their calls again.
    waker: Waker,
    /// By the position of their first jobs.
    blocks: Mutex<BTreeMap<u64, Block>>,
}

impl Blocks {
    /// `None` unless the module imports a barrier.
    pub fn new(spec: &RunSpec, waker: Waker) -> Option<Self> {
        Some(Self { size: spec.block_size()?, count: spec.count, waker, blocks: Mutex::default() })
    }

    /// Takes in a job that the source has given.
    pub fn join(&self, index: u64, position: u64) {
        let number = index / self.size;
        let is_ours = |block: &Block| block.number == number && block.to_come > 0;
        if !lock(&self.blocks).values().next_back().is_some_and(is_ours) {
            self.close();
            let to_come = self.count.saturating_sub(number * self.size).clamp(1, self.size);
            lock(&self.blocks).insert(position, Block { number, to_come, ..Block::default() });
        }
        self.change(position, |block| (block.to_come, block.live) = (block.to_come - 1, block.live + 1));
    }

    /// No more jobs of the last block will be given.
    pub fn close(&self) {
        self.change(u64::MAX, |block| block.to_come = 0);
    }

    /// Whether a block waits for jobs that are still to be given.
    pub fn is_open(&self) -> bool {
        lock(&self.blocks).values().next_back().is_some_and(|block| block.to_come > 0)
    }

    /// Brings a job to the barrier, and gives the round that it waits to see end.
    pub fn arrive(&self, position: u64, vote: bool) -> u64 {
        let arrive = |block: &mut Block| {
            block.waiting =
                Votes { jobs: block.waiting.jobs + 1, yes_votes: block.waiting.yes_votes + u64::from(vote) };
            block.round
        };
        self.change(position, arrive).unwrap_or_default()
    }

    /// The votes of that round, once it has ended.
    pub(super) fn votes(&self, position: u64, round: u64) -> Option<Votes> {
        self.change(position, |block| (block.round > round).then_some(block.passed))?
    }

    /// What becomes of a job whose block has failed.
    pub fn cancellation(&self, position: u64) -> Option<Outcome> {
        let (failed_job, number) =
            self.change(position, |block| Some((block.failed_job?, block.number)))??;
        let message = Some(format!("job {failed_job} of block {number} failed"));
        Some(Outcome { message, ..Outcome::limit(Status::Cancelled) })
    }

    pub fn end_job(&self, outcome: &Outcome) {
        self.change(outcome.position, |block| {
            block.live -= 1;
            if !outcome.ok() && outcome.status != Status::Cancelled && block.failed_job.is_none() {
                block.failed_job = Some(outcome.index);
                self.waker.wake_by_ref();
            }
        });
    }

    /// Changes the block of the job at `position`, and opens its barrier if all have now come to it.
    fn change<T>(&self, position: u64, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        let mut blocks = lock(&self.blocks);
        let (&first, block) = blocks.range_mut(..=position).next_back()?;
        let result = change(block);
        if block.to_come + block.live == 0 {
            blocks.remove(&first);
        } else if block.waiting.jobs == block.to_come + block.live && block.failed_job.is_none() {
            (block.round, block.passed) = (block.round + 1, std::mem::take(&mut block.waiting));
            self.waker.wake_by_ref();
        }
        Some(result)
    }
}

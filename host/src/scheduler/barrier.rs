//! Barriers: which jobs make a block, how many of them have come to its barrier, and their votes.
//!
//! A job at a barrier is parked like any that waits, so it may leave its lane, and a block may be
//! larger than the device. A block's jobs are given one after another. Those that have not been
//! given when a job of another block comes, or the source ends, count as having exited.

use crate::intrinsic::Vote;
use crate::{Batch, Outcome, Status, lock};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;

/// What the jobs that met at a barrier said.
#[derive(Clone, Copy, Default)]
pub(super) struct Votes {
    jobs: u64,
    /// Those whose argument was not 0.
    ayes: u64,
}

impl Votes {
    pub fn result(self, vote: Vote) -> u64 {
        match vote {
            Vote::Count => self.ayes,
            Vote::And => (self.ayes == self.jobs).into(),
            Vote::Or => (self.ayes > 0).into(),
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
    culprit: Option<u64>,
}

pub(super) struct Blocks {
    size: u64,
    count: u64,
    /// Rouses parked jobs.
    waker: Waker,
    /// By the position of their first jobs.
    blocks: Mutex<BTreeMap<u64, Block>>,
}

impl Blocks {
    /// `None` unless the module imports a barrier.
    pub fn new(batch: &Batch, waker: Waker) -> Option<Self> {
        Some(Self { size: batch.block_size()?, count: batch.count, waker, blocks: Mutex::default() })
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
                Votes { jobs: block.waiting.jobs + 1, ayes: block.waiting.ayes + u64::from(vote) };
            block.round
        };
        self.change(position, arrive).unwrap_or_default()
    }

    /// The votes of that round, once it has ended.
    pub fn votes(&self, position: u64, round: u64) -> Option<Votes> {
        self.change(position, |block| (block.round > round).then_some(block.passed))?
    }

    /// What becomes of a job whose block has failed.
    pub fn cancellation(&self, position: u64) -> Option<Outcome> {
        let (culprit, number) = self.change(position, |block| Some((block.culprit?, block.number)))??;
        let message = Some(format!("job {culprit} of block {number} failed"));
        Some(Outcome { message, ..Outcome::limit(Status::Cancelled) })
    }

    pub fn leave(&self, outcome: &Outcome) {
        self.change(outcome.position, |block| {
            block.live -= 1;
            if !outcome.ok() && outcome.status != Status::Cancelled && block.culprit.is_none() {
                block.culprit = Some(outcome.index);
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
        } else if block.waiting.jobs == block.to_come + block.live && block.culprit.is_none() {
            (block.round, block.passed) = (block.round + 1, std::mem::take(&mut block.waiting));
            self.waker.wake_by_ref();
        }
        Some(result)
    }
}

//! The jobs that are on no lane: those still to come, those that wait for one, and those that
//! have given theirs up while they have nothing to do.

use super::barrier::Blocks;
use super::task::Task;
use crate::{Batch, Outcome};
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

/// Jobs can end before they get a lane. After this many in a row, the caller gets their outcomes.
const MAX_UNSEATED: u64 = 1024;
/// Past this, parked jobs keep their lanes from new jobs. Past twice this, no new job is taken.
const MAX_RESTING_BYTES: u64 = 1 << 30;
/// What a job takes of that besides its snapshot.
const BYTES_PER_JOB: u64 = 16 << 10;

/// A job that is ready for a lane, or the outcome of one that needs none.
pub(crate) type Arrival = Result<Box<Task>, Box<Outcome>>;

/// Gives the job at this position, or `None` after the last.
pub(crate) type Source<'a> = dyn FnMut(&Batch, u64, &Waker) -> Poll<Option<Arrival>> + 'a;

#[derive(Default)]
pub(super) struct Lobby {
    /// Jobs that were moved off their lanes. They go before new ones.
    pub evicted: VecDeque<Box<Task>>,
    /// Parked jobs and idle instances.
    pub resting: VecDeque<Box<Task>>,
    resting_bytes: u64,
    /// A new job that has not found a lane yet.
    fresh: Option<Box<Task>>,
    /// How many jobs the source has given, and how many of them have ended.
    pub taken: u64,
    pub ended: u64,
    pub exhausted: bool,
    /// Whether the source has no job at hand, and will ring when it has.
    pub pending: bool,
    /// The outcomes of jobs that ended here.
    pub outcomes: Vec<Outcome>,
    pub blocks: Option<Arc<Blocks>>,
}

impl Lobby {
    pub fn new(blocks: Option<Arc<Blocks>>) -> Self {
        Self { blocks, ..Self::default() }
    }

    /// The job whose turn it is, and whether it was evicted.
    pub fn peek(&mut self, batch: &Batch, source: &mut Source, waker: &Waker) -> Option<(&Task, bool)> {
        while self.evicted.is_empty() && self.fresh.is_none() && self.may_take(batch) {
            match source(batch, self.taken, waker) {
                Poll::Ready(Some(arrival)) => {
                    match self.join_block(batch, arrival) {
                        Ok(task) => self.fresh = Some(task),
                        Err(outcome) => self.outcomes.push(*outcome),
                    }
                    self.taken += 1;
                }
                Poll::Ready(None) => {
                    self.exhausted = true;
                    self.blocks.iter().for_each(|blocks| blocks.close());
                }
                Poll::Pending => self.pending = true,
            }
        }
        self.evicted.front().map(|task| (&**task, true)).or(self.fresh.as_deref().map(|task| (task, false)))
    }

    fn join_block(&self, batch: &Batch, arrival: Arrival) -> Arrival {
        let Some(blocks) = &self.blocks else { return arrival };
        blocks.join(arrival.as_ref().map_or_else(|outcome| outcome.index, |task| task.index), self.taken);
        match (arrival, blocks.cancellation(self.taken)) {
            (Ok(mut task), Some(outcome)) => Err(Box::new(task.end(batch, outcome))),
            (arrival, _) => arrival,
        }
    }

    fn may_take(&self, batch: &Batch) -> bool {
        let halts = batch.halt && !self.outcomes.is_empty();
        let full = self.taken - self.ended >= batch.lanes || self.outcomes.len() as u64 >= MAX_UNSEATED;
        // A block that has begun must come in whole, so only the next one can wait for room.
        let can_wait = !batch.warm && !self.blocks.as_ref().is_some_and(|blocks| blocks.is_open());
        let crowded = can_wait && self.resting_bytes / 2 >= max_resting_bytes(batch);
        !(self.exhausted || self.pending || halts || full || crowded)
    }

    /// Takes the job that [`Lobby::peek`] gave.
    pub fn pop(&mut self) -> Option<Box<Task>> {
        self.evicted.pop_front().or_else(|| self.fresh.take())
    }

    /// Takes a job that has left its lane.
    pub fn admit(&mut self, task: Box<Task>) {
        if task.is_resting() {
            self.resting_bytes += BYTES_PER_JOB + task.orders.held_bytes();
            self.resting.push_back(task);
        } else {
            self.evicted.push_back(task);
        }
    }

    /// Whether more jobs may leave their lanes to rest. Instances must, since they never end, and
    /// so must jobs that wait for the rest of their block. So must any job for one that was
    /// evicted, which may hold the descriptors that it waits for.
    pub fn has_room(&self, batch: &Batch) -> bool {
        let must = batch.warm || self.blocks.is_some() || !self.evicted.is_empty();
        must || self.resting_bytes < max_resting_bytes(batch)
    }

    pub fn take_resting(&mut self) -> impl Iterator<Item = Box<Task>> + use<> {
        self.resting_bytes = 0;
        std::mem::take(&mut self.resting).into_iter()
    }

    /// Gives up every job, and takes no more.
    pub fn close(&mut self) -> impl Iterator<Item = Box<Task>> {
        (self.exhausted, self.pending) = (true, false);
        self.evicted.drain(..).chain(self.resting.drain(..)).chain(self.fresh.take())
    }
}

fn max_resting_bytes(batch: &Batch) -> u64 {
    batch.tuning.resting_bytes.unwrap_or(MAX_RESTING_BYTES)
}

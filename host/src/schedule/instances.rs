//! What a harness does to warm instances between their calls.

use super::Scheduler;
use crate::launch::Lanes;
use crate::model::Outcome;
use crate::service::{ImageChange, Task};
use anyhow::{Context, Result};
use std::task::{Poll, Waker};

/// Instances are read out in turns of about this much memory, so that only their differences pile up.
const BYTES_PER_TURN: u64 = 256 << 20;
/// Each turn visits every instance.
const MAX_TURNS: usize = 64;

impl Scheduler {
    /// Shows each idle instance to `visit`, which may give it work.
    pub fn visit_instances(&mut self, mut visit: impl FnMut(&mut Task)) {
        self.visit_resting(|_, task| {
            if let Some(task) = task {
                visit(task);
            }
        });
    }

    /// Runs until no instance has anything to do.
    pub fn run_instances(&mut self) -> Result<()> {
        while !self.has_outcomes_to_give()
            && self.advance(&mut |_: &Waker| Poll::Ready(None), &mut || Ok(()))?
        {}
        Ok(())
    }

    /// In no order, and with all their output.
    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        let ended = std::mem::take(&mut self.ended);
        let loaded =
            ended.with_attachments.into_iter().map(|(outcome, attachments)| attachments.complete(outcome));
        ended.outcomes.into_iter().flatten().chain(loaded).collect()
    }

    /// Reads out the idle tasks with these indices, and gives them up.
    #[expect(clippy::vec_box, reason = "a task is large, and stays in its box from lane to lane")]
    pub(super) fn take_off_lanes(&mut self, is_wanted: impl Fn(u64) -> bool) -> Result<Vec<Box<Task>>> {
        self.run_instances()?;
        for group in super::groups_mut(&mut self.runners) {
            let capacity = group.shape().capacity;
            group.for_each(Lanes::Resting, |_, task| {
                if let Some(task) = task.as_mut().filter(|task| is_wanted(task.index)) {
                    task.leave(self.shared.spec.program(), capacity);
                }
            });
        }
        self.run_instances()?;
        let mut taken = Vec::new();
        self.visit_resting(|_, task| taken.extend(task.take_if(|task| is_wanted(task.index))));
        Ok(taken)
    }

    /// Makes each instance's present state the one that its resets go back to. They then have transfers to do.
    pub fn save_instances(&mut self) -> Result<()> {
        let mut sizes = Vec::new();
        self.visit_instances(|task| sizes.push((task.heap_bytes(), task.index)));
        sizes.sort_unstable();
        // One of a usual size, since every lane must have room for the image.
        let Some(&(heap_bytes, model)) = sizes.get(sizes.len() / 2) else { return Ok(()) };
        let mut saved = self.take_off_lanes(|index| index == model)?;
        let (spec, memory) = (self.shared.spec.clone(), self.shared.memory.clone());
        let image = self.shared.entry.origin.image.clone();
        let change = ImageChange::new(&spec, image, saved.first().context("an instance was lost")?)?;
        change.apply(&spec, &memory, &mut saved[0])?;

        let per_turn = (BYTES_PER_TURN / heap_bytes.max(1)).max(sizes.len().div_ceil(MAX_TURNS) as u64);
        for turn in 0..(sizes.len() as u64).div_ceil(per_turn) {
            for mut task in self.take_off_lanes(|index| index / per_turn == turn)? {
                change.apply(&spec, &memory, &mut task)?;
                saved.push(task);
            }
        }
        saved.sort_unstable_by_key(|task| task.index);
        for task in saved {
            // New jobs get lanes that are no larger than the image needs, and may be paged.
            let queue =
                if task.needs == change.new.needs { &mut self.queue.ready } else { &mut self.queue.evicted };
            queue.push_back(task);
        }
        self.set_origin(change.new);
        Ok(())
    }
}

//! Finds lanes for the jobs that wait, and makes groups to suit them.

use super::group::Group;
use super::shape::{Demand, Shape};
use super::{GROUPS, Scheduler, Source};
use crate::Outcome;
use anyhow::{Context, Result};

impl Scheduler {
    /// Seats waiting jobs in a group. A job that does not fit holds up those behind it, so some group
    /// soon empties and is made anew for it.
    pub(super) fn refill(&mut self, number: usize, source: &mut Source) -> Result<()> {
        let (mut place, habits) = (None, self.tally.habits);
        let mut drains = self.should_drain(number);
        let is_outdated =
            |group: &mut Group| group.shape().is_outdated(&self.batch, habits) && group.is_empty();
        if self.lobby.taken + 2 < self.expected_jobs {
            self.groups[number].take_if(is_outdated);
        }
        let open_lanes = |group: &Group, batch: &_| group.shape().open_lanes(batch, habits);
        let mut open = self.groups[number].as_ref().map_or(0, |group| open_lanes(group, &self.batch));
        while let Some((task, evicted)) = self.lobby.peek(&self.batch, source, &self.events.source.waker) {
            let needs = task.needs;
            if let Some(group) = &mut self.groups[number] {
                place = group
                    .vacancy(place, open)
                    .filter(|_| group.shape().admits(task, evicted) && (evicted || !drains));
                if let Some((place, task)) = place.and_then(|place| Some((place, self.lobby.pop()?))) {
                    group.seat(&self.batch, place, task);
                    continue;
                }
                if !group.is_empty() {
                    if self.lobby.has_room(&self.batch) && (self.batch.warm || self.alarm.is_some()) {
                        let next = group.clear_resting(&self.batch);
                        self.next_clearing = self.next_clearing.into_iter().chain(next).min();
                    }
                    return Ok(());
                }
            }
            if !self.reshape(number, needs, evicted)? {
                return Ok(());
            }
            (drains, place) = (false, None);
            open = self.groups[number].as_ref().map_or(0, |group| open_lanes(group, &self.batch));
        }
        Ok(())
    }

    /// Makes a group anew for jobs with these needs.
    /// `false` if the device has no room until the other group's jobs have ended.
    fn reshape(&mut self, number: usize, needs: [u64; 3], for_evicted: bool) -> Result<bool> {
        if let Some(shape) = self.groups[number].take().map(|group| group.shape()) {
            self.frames = self.frames.max(shape.frames_per_row() << u32::from(shape.narrowed));
        }
        let shape = if for_evicted {
            Shape::for_evicted(&self.batch, needs, self.lobby.evicted.len() + self.lobby.resting.len())
        } else {
            // The job in hand has been counted already.
            let jobs =
                self.expected_jobs.saturating_sub(self.lobby.taken - 1).clamp(1, self.batch.lanes) as usize;
            let groups = self.groups.iter().filter(|group| group.is_none()).count();
            let referee = self.referee.as_ref().filter(|referee| referee.prefers_lockstep);
            let lockstep = referee.map(|referee| referee.contest.target);
            Shape::for_new(
                &self.batch,
                Demand { needs, habits: self.tally.habits, frames: self.frames, jobs, groups, lockstep },
            )
        };
        // The module's own buffers come first, since they cannot shrink.
        self.batch.module.tiers(shape.target).lock().kernel()?;
        match self.make_group(shape, needs) {
            Ok(group) => self.groups[number] = Some(group),
            Err(_) if self.groups.iter().any(Option::is_some) => return Ok(false),
            // A harness counts on every instance, so none can end alone.
            Err(error) if self.batch.warm => return Err(error),
            // A device that has no room for a word is lost, which is no job's fault.
            Err(error) if self.batch.engine().0.device.upload(&[0; 4]).is_err() => return Err(error),
            Err(error) => match self.lobby.evicted.pop_front() {
                Some(mut task) => self.report(task.end(&self.batch, Outcome::error(&error))),
                None => return Err(error),
            },
        }
        Ok(true)
    }

    /// If the device refuses, what is idle is freed, and then fewer lanes are tried.
    fn make_group(&mut self, mut shape: Shape, needs: [u64; 3]) -> Result<Group> {
        if let Ok(group) = Group::new(&self.batch, shape) {
            return Ok(group);
        }
        for number in 0..GROUPS {
            self.groups[number].take_if(|group| group.is_empty() && !group.is_running());
            self.queues[number].take_if(|_| self.groups[number].is_none());
        }
        self.batch.engine().free_queues();
        loop {
            match Group::new(&self.batch, shape) {
                Ok(group) => return Ok(group),
                Err(error) => {
                    shape = shape
                        .smaller(&self.batch, needs)
                        .ok_or(error)
                        .context("the device has no room for one job")?
                }
            }
        }
    }
}

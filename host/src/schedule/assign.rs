//! Finds lanes for the jobs that wait, and makes groups to suit them.

use super::job_queue::Waiting;
use super::verdicts::Verdicts;
use super::{GroupId, Scheduler, Source};
use crate::launch::{Group, LaneId, Lanes};
use crate::model::Outcome;
use crate::policy::{Demand, GROUPS, Revision, Shape};
use crate::service::Verdict;
use anyhow::{Context, Result};
use std::time::{Duration, Instant};

/// A job that has been parked for this long gives up its lane to one that can use it.
const PARKED_UNTIL_EVICTED: Duration = Duration::from_millis(2);

impl Scheduler {
    /// Assigns waiting jobs to a group's lanes. A job that does not fit holds up those behind it, so some
    /// group soon empties and is made anew for it.
    pub(super) fn refill(&mut self, id: GroupId, source: &mut Source) -> Result<()> {
        if !self.is_chosen(id.device) {
            return Ok(());
        }
        let (mut takes_new, mut last_lane) = (self.review(id, source), None);
        while let Some(waiting) = self.queue.next_waiting(&self.shared, source) {
            if matches!(waiting, Waiting::New) && !self.runners[id.device].is_open(id.slot) {
                break;
            }
            if self.assign(id, (waiting, takes_new), &mut last_lane, source) {
                continue;
            }
            if self.runners[id.device].groups[id.slot].as_ref().is_some_and(|group| !group.is_empty()) {
                self.evict_resting(id);
                break;
            }
            if !self.remake(id, waiting, source)? {
                break;
            }
            (takes_new, last_lane) = (true, None);
        }
        Ok(())
    }

    /// Drops or enlarges a group that no longer suits the jobs, and says whether it should take new ones.
    fn review(&mut self, id: GroupId, source: &mut Source) -> bool {
        let runner = &mut self.runners[id.device];
        let drains = runner.drains_for_lockstep(id.slot, self.queue.known_jobs(), self.stats.job_stats);
        let Some(group) = &runner.groups[id.slot] else { return true };
        let (shape, is_empty) = (*group.shape(), group.is_empty());
        if !runner.sizing.device.is_gpu() {
            if is_empty && self.queue.most_new() > 2 && runner.is_outdated(&shape, self.stats.job_stats) {
                runner.drop_group(id.slot);
            }
            return !drains;
        }
        if !runner.is_open(id.slot)
            || !matches!(self.queue.next_waiting(&self.shared, source), Some(Waiting::New))
        {
            return true;
        }
        let Some(ideal) = self.shape_for_new(id, source) else { return true };
        let runner = &mut self.runners[id.device];
        match runner.sizing.revise(&shape, &ideal, is_empty) {
            Revision::Keep => {}
            Revision::Replace => runner.drop_group(id.slot),
            Revision::Enlarge(larger) => {
                let group = runner.groups[id.slot].as_mut();
                if !group.is_some_and(|group| group.resize(&self.shared.memory, larger, false)) {
                    runner.max_lanes = shape.lanes.max(larger.lanes / 2);
                }
            }
            Revision::Drain => return false,
        }
        true
    }

    /// Gives lanes to jobs like the one that is waiting, and says whether any got one.
    fn assign(
        &mut self,
        id: GroupId,
        (waiting, takes_new): (Waiting, bool),
        last_lane: &mut Option<LaneId>,
        source: &mut Source,
    ) -> bool {
        let runner = &mut self.runners[id.device];
        let Some(group) = &runner.groups[id.slot] else { return false };
        if group.is_empty() {
            runner.younger_slot = id.slot;
        }
        let shape = *group.shape();
        let open_lanes = runner.open_lanes(&shape, self.stats.job_stats);
        let Some(group) = &mut runner.groups[id.slot] else { return false };
        match waiting {
            Waiting::Evicted { .. } => group.assign(last_lane, open_lanes, || {
                self.queue.evicted.pop_front_if(|task| shape.admits_evicted(task.needs, task.needs_flat))
            }),
            Waiting::New if takes_new && shape.admits_new(runner.sizing.first_needs) => {
                self.queue.prepare(&self.shared, source, group.vacant_lanes(open_lanes));
                group.assign(last_lane, open_lanes, || self.queue.ready.pop_front())
            }
            Waiting::New => false,
        }
    }

    /// Has a group's parked jobs and idle instances leave their lanes, for a job that waits.
    fn evict_resting(&mut self, id: GroupId) {
        let spec = &self.shared.spec;
        let Some(group) = &mut self.runners[id.device].groups[id.slot] else { return };
        if !self.queue.has_room_to_rest(&self.shared) {
            return;
        }
        let (now, capacity, mut all_due) = (Instant::now(), group.shape().capacity, None);
        // Instances would only take one another's lanes.
        let others_work = spec.warm && group.busy_lanes() > 0;
        group.for_each(Lanes::Resting, |_, task| {
            let Some(task) = task.as_mut().filter(|task| !task.has_work()) else { return };
            match task.parked.as_ref().map(|parked| parked.since + PARKED_UNTIL_EVICTED) {
                Some(due) if due > now => all_due = all_due.max(Some(due)),
                None if others_work => {}
                _ => task.leave(spec.program(), capacity),
            }
        });
        self.next_clearing = self.next_clearing.into_iter().chain(all_due).min();
    }

    /// The shape that this slot's group should have for new jobs. `None` if they are better left to other devices.
    fn shape_for_new(&mut self, id: GroupId, source: &mut Source) -> Option<Shape> {
        let (devices, runner) = (self.chosen_devices(), &mut self.runners[id.device]);
        let others = || (0..GROUPS).filter(|&slot| slot != id.slot).map(|slot| runner.groups[slot].as_ref());
        let in_other_groups: usize = others().flatten().map(Group::residents).sum();
        let absent_groups = others().filter(Option::is_none).count();
        let empty_groups = others().filter(|group| group.is_none_or(Group::is_empty)).count();
        let share = |jobs: u64| usize::try_from(jobs.div_ceil(devices)).unwrap_or(usize::MAX);
        let (stats, total_jobs) = (self.stats.job_stats, self.queue.known_jobs().div_ceil(devices));
        if !runner.sizing.device.is_gpu() {
            let (jobs, groups) = (share(self.queue.most_new()), 1 + absent_groups);
            return Some(runner.shape_for_new(Demand {
                stats,
                jobs,
                groups,
                total_jobs,
                ..Demand::default()
            }));
        }
        let demand =
            Demand { stats, jobs: usize::MAX, groups: 1 + empty_groups, total_jobs, ..Demand::default() };
        // A stream's group is sized by the jobs at hand, and grows with them.
        if self.queue.most_in_flight().is_none() {
            let most_lanes = runner.shape_for_new(demand).lanes;
            self.queue.prepare(&self.shared, source, most_lanes.saturating_mul(devices as usize));
        }
        let in_flight = self.queue.most_in_flight().unwrap_or(self.queue.in_flight().next_power_of_two());
        let (jobs, total_jobs) =
            (share(in_flight).saturating_sub(in_other_groups), self.queue.known_jobs().div_ceil(devices));
        (jobs > 0).then(|| runner.shape_for_new(Demand { jobs, total_jobs, ..demand }))
    }

    /// Makes a group anew for the job that is waiting. `false` if that is left to other groups.
    fn remake(&mut self, id: GroupId, waiting: Waiting, source: &mut Source) -> Result<bool> {
        self.runners[id.device].drop_group(id.slot);
        let sizing = self.runners[id.device].sizing;
        let (shape, needs) = match waiting {
            Waiting::Evicted { needs } => (Some(sizing.for_evicted(needs, self.queue.without_lane())), needs),
            Waiting::New => (self.shape_for_new(id, source), sizing.first_needs),
        };
        let Some(shape) = shape else { return Ok(false) };
        // The module's own buffers come first, since they cannot shrink.
        let kernels = self.runners[id.device].kernels.clone();
        kernels.for_target(shape.target).lock().kernel()?;
        let error = match self.allocate_group(id, shape, needs) {
            Ok(group) => {
                let runner = &mut self.runners[id.device];
                if sizing.device.is_gpu()
                    && matches!(waiting, Waiting::New)
                    && group.shape().lanes < shape.lanes
                {
                    runner.max_lanes = group.shape().lanes;
                }
                runner.groups[id.slot] = Some(group);
                return Ok(true);
            }
            Err(_) if self.groups().next().is_some() || self.fall_back_to_cpu(id.device) => return Ok(false),
            Err(error) => error,
        };
        // A harness counts on every instance, so none can end alone. A GPU that has no room for a new job
        // has none for any. A device that has no room for a word is lost, which is no job's fault.
        let is_new_on_gpu = matches!(waiting, Waiting::New) && sizing.device.is_gpu();
        if self.shared.spec.warm || is_new_on_gpu || kernels.context.device.upload(&[0; 4]).is_err() {
            return Err(error);
        }
        let (mut verdicts, mut task) =
            (Verdicts::default(), self.queue.evicted.pop_front().or_else(|| self.queue.ready.pop_front()));
        let ended = task.as_mut().map(|task| task.end(&self.shared.spec, Outcome::error(&error)));
        verdicts.add(&self.shared.spec, &mut task, ended.map_or(Verdict::Stays, Verdict::Ended));
        // The caller gets the outcome before the next job is tried.
        self.take_in(verdicts).map(|()| false)
    }

    /// If there is no room, what is idle is freed, and then smaller shapes are tried. In the end one
    /// lane may pass its share of the host's memory, if no other group exists.
    fn allocate_group(&mut self, id: GroupId, shape: Shape, needs: [u64; 3]) -> Result<Group> {
        let (kernels, sizing) = (self.runners[id.device].kernels.clone(), self.runners[id.device].sizing);
        let image = self.runners[id.device].image(&self.shared)?;
        let mut result = Group::new(&kernels, &self.shared.memory, (shape, image.clone()), false);
        if result.is_ok() {
            return result;
        }
        for (device, runner) in self.runners.iter_mut().enumerate() {
            if device == id.device
                || sizing.device.shares_host_memory && runner.sizing.device.shares_host_memory
            {
                runner.drop_idle_groups();
            }
        }
        kernels.context.free_queues();
        let shapes = || std::iter::successors(Some(shape), |shape| sizing.smaller(shape, needs));
        let is_only_group = self.groups().next().is_none();
        let alone = shapes().filter(|shape| shape.lanes == 1 && is_only_group).map(|shape| (shape, true));
        for (shape, may_pass_share) in shapes().map(|shape| (shape, false)).chain(alone) {
            result = Group::new(&kernels, &self.shared.memory, (shape, image.clone()), may_pass_share);
            if result.is_ok() {
                break;
            }
        }
        result.context("there is no room for one job")
    }
}

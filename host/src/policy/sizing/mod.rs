//! Chooses the shapes of a device's groups.
//!
//! A GPU wants as many lanes in a launch as it can run at once. A CPU wants few: more would only save
//! launches, and each lane competes for the cache and takes the host's memory.

#[cfg(test)]
mod tests;

use super::shape::ALIGNMENT;
use super::{DeviceModel, JobStats, Shape};
use crate::model::Layout;
use gpuwasm_cl::Target;
use gpuwasm_cl::abi::{MAX_INTERLEAVED_PAGES, PAGE_BYTES, SPACE_HEAP, SPACE_STACK};

/// Each device has this many groups, so that the host services one while the device runs the other.
pub(crate) const GROUPS: usize = 2;

/// The part of a GPU's free memory that one group may take. The rest is for mailboxes and the driver.
const GPU_GROUP_SHARE: f64 = 0.45;
/// A pilot's lanes start with this fraction of a group's memory, so that they can grow in place.
const PILOT_DIVISOR: u64 = 64;
/// How many times the instructions of flat compiled code paged code takes, and the interpreter at least.
const PAGED_COST: f64 = 1.7;
const INTERPRETED_COST: f64 = 8.0;

const CPU_LANES_PER_CORE: std::ops::RangeInclusive<u64> = 2..=32;
/// Short jobs touch little and end within a launch, so it takes many of them to fill one.
const CPU_SHORT_LANES_PER_CORE: u64 = 256;
const CPU_WARPS_PER_CORE: u64 = 4;
/// Lanes for jobs whose size nobody knows yet.
const CPU_CAUTIOUS_LANES_PER_CORE: u64 = 8;
/// Where a barrier's blocks are small, a CPU holds no more jobs than this.
const CPU_BARRIER_LANES_PER_CORE: u64 = 64;
/// What a group's lanes usually take. A group with more than the cautious number may grow to four times this.
const CPU_USUAL_BYTES_PER_CORE: u64 = 16 << 20;
/// What a group may take, unless one lane for each core needs more.
const CPU_MAX_BYTES_PER_CORE: u64 = 256 << 20;

/// Room for frames in a new lane, where lanes are many and where they are few.
const SMALL_STACK_BYTES: u64 = 2 << 10;
const LARGE_STACK_BYTES: u64 = 32 << 10;
/// The first `malloc` asks for this much more than a module starts with.
const FIRST_GROWTH_PAGES: u64 = 2;
/// Pages for each row of a pool, where it is not known how much jobs write.
const FIRST_POOL_PAGES: u32 = 4;

/// What holds for all the groups of one run on one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizing {
    pub device: DeviceModel,
    pub layout: Layout,
    /// The target that the layout calls for. `auto` may take another.
    pub target: Target,
    /// By space, what a new instance needs and the most that a job may have.
    pub first_needs: [u64; 3],
    pub max_capacity: [u64; 3],
    pub has_warm_instances: bool,
    pub has_barrier: bool,
    /// Whether jobs are copies of a start that the user asked for. They then write nearly the same blocks.
    pub has_forked_jobs: bool,
    /// The host memory that this device's lanes may take together, if it has no memory of its own.
    pub host_bytes: u64,
    /// For tests: what a group may take, in place of every other limit.
    pub forced_group_bytes: Option<u64>,
}

/// What is known of the new jobs that a group is for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub stats: Option<JobStats>,
    /// The pages that a row of an earlier paged group took, or 0.
    pub pool_pages_per_row: u32,
    /// How many jobs are left for this group and the others that have no lanes yet, and how many groups those are.
    pub jobs: usize,
    pub groups: usize,
    /// How many jobs are known to share the device over the whole run.
    pub total_jobs: u64,
    /// The target of a lockstep trial, which replaces the layout's.
    pub lockstep: Option<Target>,
    pub is_pilot: bool,
    /// Whether flat lanes, and paged lanes, would have to interpret where the other kind would not.
    pub is_interpreted: [bool; 2],
}

/// What to do with a GPU's group, given the shape that a new one would get.
#[derive(Debug, PartialEq)]
pub(crate) enum Revision {
    Keep,
    /// It is empty, so make it anew.
    Replace,
    /// Copy its lanes to this larger shape.
    Enlarge(Shape),
    /// Give it no new jobs, so that it empties.
    Drain,
}

impl Sizing {
    /// Whether every job that fits gets a lane, however few would keep the device busy.
    pub fn holds_all(&self) -> bool {
        self.has_warm_instances || self.has_barrier || self.layout == Layout::Paged
    }

    /// Whether the first jobs run in a small group, from which the size of the others is learnt.
    pub fn needs_pilot(&self) -> bool {
        self.device.is_gpu() && !self.holds_all() || self.layout == Layout::Paged && self.fits_pools_closely()
    }

    /// Whether a pool gets just the pages that the pilot's jobs wrote.
    fn fits_pools_closely(&self) -> bool {
        self.has_forked_jobs && !self.has_warm_instances && !self.has_barrier
    }

    /// Whether `auto` chooses between flat and paged lanes.
    pub fn chooses_layout(&self) -> bool {
        self.device.is_gpu() && self.layout == Layout::Auto
    }

    /// The most jobs that should be in flight on the device.
    pub fn max_jobs_in_flight(&self) -> u64 {
        match self.has_barrier && !self.device.is_gpu() {
            true => self.device.compute_units * CPU_BARRIER_LANES_PER_CORE,
            false => u64::MAX,
        }
    }

    pub fn for_new(&self, demand: Demand) -> Shape {
        let is_short = demand.stats.is_some_and(|stats| stats.is_short());
        let written_blocks = demand.stats.map_or(0, |stats| stats.written_blocks);
        let is_close = self.fits_pools_closely() && !demand.is_pilot;
        let pool_pages = match is_close {
            true => FIRST_POOL_PAGES.max(written_blocks + 1),
            false => FIRST_POOL_PAGES.max(demand.pool_pages_per_row).max(written_blocks * 5 / 4),
        };
        let row_of = |target| Shape {
            expected_pool_pages: if is_close { pool_pages } else { 0 },
            is_for_short_jobs: is_short || self.holds_all() && !self.has_warm_instances,
            is_lockstep_trial: demand.lockstep.is_some(),
            ..Shape::one_row(target, self.first_capacity(demand.stats), pool_pages)
        };
        let (flat, paged) = (row_of(demand.lockstep.unwrap_or(self.target)), row_of(self.target.paged()));
        let row =
            if self.chooses_layout() && self.prefers_paged(&flat, &paged, demand) { paged } else { flat };

        // A GPU wants all its lanes in one launch, unless they often stop for the host.
        let is_split = !self.device.is_gpu() || demand.stats.is_some_and(|stats| stats.calls_host_often());
        let mut lanes = demand.jobs.div_ceil(if is_split { demand.groups } else { 1 });
        lanes = lanes.min(self.useful_lanes(&row));
        if demand.is_pilot {
            // Paged lanes may come to write all of their memory.
            let whole = row_of(Target { paged: false, ..row.target });
            let row_bytes = if self.fits_pools_closely() { whole.bytes() } else { row.bytes() };
            lanes = lanes.min((self.budget(&row) / PILOT_DIVISOR / row_bytes) as usize * row.lanes);
        }
        self.fitted(row, lanes)
    }

    fn first_capacity(&self, stats: Option<JobStats>) -> [u64; 3] {
        let (mut capacity, heap, stack) = (self.first_needs, SPACE_HEAP as usize, SPACE_STACK as usize);
        let page = u64::from(PAGE_BYTES);
        // Growing is dear on a GPU, where a full group may have no room for the copy.
        let pages = match stats {
            None => capacity[heap] / page + FIRST_GROWTH_PAGES,
            Some(stats) if self.device.is_gpu() => stats.pages_of_most().into(),
            Some(stats) => stats.mean_pages().into(),
        };
        let usual = (pages * page).min(self.max_capacity[heap]).min(self.max_group_bytes());
        capacity[heap] = capacity[heap].max(usual.min(self.device.max_allocation));
        let is_one_of_many = self.device.is_gpu() || self.holds_all();
        capacity[stack] += if is_one_of_many { SMALL_STACK_BYTES } else { LARGE_STACK_BYTES };
        capacity[stack] = capacity[stack].max(stats.map_or(0, |stats| stats.stack_bytes));
        capacity
    }

    /// Paged code is slower, so it must fit enough more lanes to make up for that.
    fn prefers_paged(&self, flat: &Shape, paged: &Shape, demand: Demand) -> bool {
        if self.holds_all() {
            return self.affordable_lanes(flat) < demand.jobs && 2 * paged.bytes() < flat.bytes();
        }
        let speed = |row: &Shape, cost: f64, is_interpreted: bool| {
            let lanes = (GROUPS * self.affordable_lanes(row)) as u64;
            let running = lanes.min(demand.total_jobs).min(self.device.resident_lanes);
            running as f64 / cost / if is_interpreted { INTERPRETED_COST } else { 1.0 }
        };
        let [flat_interprets, paged_interprets] = demand.is_interpreted;
        // Without a pilot's figures there is no telling how many paged lanes fit.
        demand.stats.is_some()
            && speed(paged, PAGED_COST, paged_interprets) > speed(flat, 1.0, flat_interprets)
    }

    /// For jobs that have left their lanes. They never share a pool, and may well grow again.
    pub fn for_evicted(&self, needs: [u64; 3], jobs: usize) -> Shape {
        let flat = Target { paged: false, ..self.target };
        let tight = Shape::one_row(flat, needs, 0);
        let capacity = self.next_capacity(&tight, tight.capacity.map(|bytes| bytes + u64::from(bytes > 0)));
        let row = Shape { is_narrowed: true, ..Shape::one_row(flat, capacity, 0) };
        self.fitted(row, jobs.min(self.useful_lanes(&row)).min(self.cautious_lanes()))
    }

    /// Has as many of `lanes` as the budget allows, and at least one. Lanes too large to
    /// interleave a whole warp of them lie contiguously instead.
    fn fitted(&self, mut row: Shape, lanes: usize) -> Shape {
        if self.affordable_rows(&row) == 0 {
            row = Shape { target: self.device.target(Layout::Contiguous), lanes: 1, pool_pages: 0, ..row };
        }
        row.with_rows((lanes.min(self.affordable_lanes(&row))).div_ceil(row.lanes).max(1))
    }

    /// How many such rows the budget allows, with no buffer larger than the device can allocate.
    fn affordable_rows(&self, row: &Shape) -> usize {
        let largest_buffer = row.buffer_bytes().into_iter().max().unwrap_or(1);
        (self.budget(row) / row.bytes()).min(self.max_buffer_bytes(row) / largest_buffer) as usize
    }

    /// The same in lanes. A pool must have room to grow, so paged lanes start with half.
    fn affordable_lanes(&self, row: &Shape) -> usize {
        self.affordable_rows(row) / if row.target.paged { 2 } else { 1 } * row.lanes
    }

    fn useful_lanes(&self, shape: &Shape) -> usize {
        let fitting_cache = CPU_USUAL_BYTES_PER_CORE / shape.capacity.iter().sum::<u64>().max(1);
        let warp = u64::from(shape.target.warp);
        let per_core = match shape {
            _ if self.holds_all() => return u32::MAX as usize,
            _ if self.device.is_gpu() => return self.device.resident_lanes as usize,
            _ if shape.target.lockstep => (fitting_cache / warp).clamp(1, CPU_WARPS_PER_CORE) * warp,
            _ if shape.is_for_short_jobs => CPU_SHORT_LANES_PER_CORE,
            _ => fitting_cache.clamp(*CPU_LANES_PER_CORE.start(), *CPU_LANES_PER_CORE.end()),
        };
        (self.device.compute_units * per_core) as usize
    }

    /// The most lanes for jobs that may yet grow large.
    fn cautious_lanes(&self) -> usize {
        match self.device.is_gpu() || self.holds_all() {
            true => usize::MAX,
            false => (self.device.compute_units * CPU_CAUTIOUS_LANES_PER_CORE) as usize,
        }
    }

    /// How many of a group's lanes take jobs now. Until a job has ended, nobody knows how large they get.
    pub fn open_lanes(&self, shape: &Shape, stats: Option<JobStats>) -> usize {
        let most = if stats.is_none() { self.cautious_lanes() } else { shape.lanes };
        self.useful_lanes(shape).min(most).next_multiple_of(shape.target.warp as usize).min(shape.lanes)
    }

    /// Whether a CPU's empty group should be made anew, now that more is known of its jobs.
    pub fn is_outdated(&self, shape: &Shape, stats: Option<JobStats>, has_pilot: bool) -> bool {
        if self.needs_pilot() {
            return !has_pilot && shape.expected_pool_pages == 0;
        }
        let is_chosen = !self.device.is_gpu() && !self.holds_all() && !shape.is_narrowed;
        is_chosen && stats.is_some_and(|stats| stats.is_short() != shape.is_for_short_jobs)
    }

    /// Compares a GPU's group with the shape that [`Sizing::for_new`] gives now.
    pub fn revise(&self, shape: &Shape, ideal: &Shape, is_empty: bool) -> Revision {
        // A copy, or a new allocation, must gain a quarter or fill the device.
        let is_worth = |lanes: usize| {
            lanes > shape.lanes + shape.lanes / 4
                || lanes > shape.lanes && lanes as u64 >= self.device.resident_lanes
        };
        let is_other_layout = shape.target != ideal.target;
        if shape.is_narrowed {
            return Revision::Keep;
        } else if is_empty && (is_other_layout || is_worth(ideal.lanes) || !shape.holds(ideal.capacity)) {
            return Revision::Replace;
        } else if is_other_layout {
            // Warm instances and jobs at a barrier do not end, so their group would never empty.
            return if self.holds_all() { Revision::Keep } else { Revision::Drain };
        }
        let capacity = std::array::from_fn(|space| shape.capacity[space].max(ideal.capacity[space]));
        let pool_pages = shape.pool_pages_per_row().max(ideal.pool_pages_per_row()) + 1;
        let row = Shape::one_row(shape.target, capacity, pool_pages);
        let larger =
            self.fitted(Shape { expected_pool_pages: ideal.expected_pool_pages, ..row }, ideal.lanes);
        match larger.target == shape.target && is_worth(larger.lanes) {
            true => Revision::Enlarge(larger),
            false => Revision::Keep,
        }
    }

    /// The capacity that meets `needs`. It grows by a factor, so that growing is cheap on average.
    fn next_capacity(&self, shape: &Shape, needs: [u64; 3]) -> [u64; 3] {
        let allocation = self.device.max_allocation / ALIGNMENT * ALIGNMENT;
        std::array::from_fn(|space| match shape.capacity[space] {
            capacity if capacity >= needs[space] => capacity,
            capacity => {
                // A paged heap is mostly untouched, and its map should stay small beside the rest.
                let is_paged_heap = shape.target.paged && space == SPACE_HEAP as usize;
                let grown = capacity + if is_paged_heap { capacity / 4 } else { capacity };
                grown
                    .min(self.max_capacity[space])
                    .min(allocation)
                    .max(needs[space])
                    .next_multiple_of(ALIGNMENT)
            }
        })
    }

    /// The same lanes with room for `needs`, or failing that the first `occupied` of them, if they fit.
    pub fn widened(&self, shape: &Shape, needs: [u64; 3], occupied: usize) -> Option<Shape> {
        let all = Shape { capacity: self.next_capacity(shape, needs), ..*shape };
        let lanes = occupied.next_multiple_of(shape.target.interleave as usize);
        [all, Shape { lanes, is_narrowed: true, ..all }].into_iter().find(|wider| {
            // Many lanes were made for small jobs. Large ones are better off in fewer.
            let is_crowded = !wider.target.lockstep
                && wider.lanes > self.cautious_lanes().max(wider.target.interleave as usize)
                && wider.bytes() > 4 * CPU_USUAL_BYTES_PER_CORE * self.device.compute_units;
            wider.lanes == 1 || self.fits(wider) && !is_crowded
        })
    }

    /// The same with a larger pool, if the budget allows one that is worth the copy.
    pub fn with_larger_pool(&self, shape: &Shape, asked_pages: u32) -> Option<Shape> {
        let pool_bytes = u64::from(shape.pool_pages) * shape.pool_page_bytes();
        let spare_bytes = self.budget(shape).saturating_sub(shape.bytes());
        let spare = spare_bytes.min(self.max_buffer_bytes(shape).saturating_sub(pool_bytes))
            / shape.pool_page_bytes();
        // What it has beyond the expected pages doubles.
        let rows = shape.rows() as u32;
        let unexpected =
            shape.pool_pages.saturating_sub(rows * shape.expected_pool_pages).max(rows * FIRST_POOL_PAGES);
        let wanted = unexpected.min(shape.pool_pages).max(asked_pages - shape.pool_pages);
        let added = spare.min(wanted.into()) as u32;
        (added == wanted || added > shape.pool_pages / 8)
            .then_some(Shape { pool_pages: shape.pool_pages + added, ..*shape })
    }

    /// For when there is less room than was thought: half as many lanes, then one contiguous lane,
    /// and then half as much room beyond `needs` each time.
    pub fn smaller(&self, shape: &Shape, needs: [u64; 3]) -> Option<Shape> {
        if shape.rows() > 1 {
            return Some(shape.with_rows(shape.rows() / 2));
        }
        let target = self.device.target(Layout::Contiguous);
        let capacity =
            std::array::from_fn(|space| match shape.capacity[space].saturating_sub(needs[space]) {
                spare if shape.target != target => needs[space] + spare,
                spare if spare > PAGE_BYTES.into() => needs[space] + spare / 2,
                _ => needs[space],
            });
        let Shape { lanes, capacity, pool_pages, .. } = Shape::one_row(target, capacity, 0);
        let smaller = Shape { target, lanes, capacity, pool_pages, ..*shape };
        (smaller != *shape).then_some(smaller)
    }

    fn fits(&self, shape: &Shape) -> bool {
        shape.bytes() <= self.budget(shape)
            && shape.buffer_bytes().iter().all(|&bytes| bytes <= self.max_buffer_bytes(shape))
    }

    fn max_buffer_bytes(&self, shape: &Shape) -> u64 {
        match shape.target.paged && shape.target.interleave > 1 {
            true => {
                self.device.max_allocation.min(u64::from(MAX_INTERLEAVED_PAGES) * shape.pool_page_bytes())
            }
            false => self.device.max_allocation,
        }
    }

    /// The memory that a group of several lanes like these may take.
    fn budget(&self, shape: &Shape) -> u64 {
        if self.device.is_gpu() || self.holds_all() {
            return self.max_group_bytes();
        }
        let lane_bytes = shape.bytes().div_ceil(shape.lanes as u64);
        self.max_group_bytes().min(self.device.compute_units * CPU_MAX_BYTES_PER_CORE.max(lane_bytes))
    }

    fn max_group_bytes(&self) -> u64 {
        let of_device = match self.device.is_gpu() {
            true => (self.device.memory as f64 * GPU_GROUP_SHARE) as u64,
            false => self.device.memory / 3,
        };
        let of_host = if self.device.shares_host_memory { self.host_bytes / GROUPS as u64 } else { u64::MAX };
        self.forced_group_bytes.unwrap_or(of_device.min(of_host))
    }
}

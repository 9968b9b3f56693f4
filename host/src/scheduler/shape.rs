//! How many lanes a group has, how much room each gets, and in which layout.

use super::task::Task;
use crate::Batch;
use crate::device::{DeviceInfo, DeviceKind};
use crate::engine::{Layout, target};
use crate::tiering::Habits;
use gpuwasm_cl::Target;
use gpuwasm_cl::abi::{BLOCK_BYTES, PAGE_BYTES, SPACE_HEAP, SPACE_STACK};

/// Lanes that keep one of a GPU's multiprocessors busy.
const GPU_LANES_PER_UNIT: u64 = 1024;
/// On a CPU, more lanes only save launches, and each competes for the cache. Brisk jobs touch
/// little and end within a launch, so it takes many of them to fill one.
const CPU_LANES_PER_CORE: std::ops::RangeInclusive<u64> = 2..=32;
const CPU_BRISK_LANES_PER_CORE: u64 = 128;
const CPU_WARPS_PER_CORE: u64 = 4;
const CPU_FIRST_LANES_PER_CORE: u64 = 8;
const CPU_USUAL_BYTES_PER_CORE: u64 = 16 << 20;
const CPU_MAX_BYTES_PER_CORE: u64 = 512 << 20;
/// Room for frames in a new lane, where lanes are many and where they are few.
const SCANT_STACK_BYTES: u64 = 2 << 10;
const AMPLE_STACK_BYTES: u64 = 32 << 10;
/// The first `malloc` asks for this much more than a module starts with.
const FIRST_GROWTH_PAGES: u64 = 2;
/// Frames for each row of a first pool.
pub(super) const FIRST_FRAMES: u32 = 4;
/// Capacities and pitches are multiples of this, which keeps rows aligned.
const GRAIN: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub target: Target,
    /// A multiple of `target.interleave`.
    pub lanes: usize,
    /// Bytes for each lane, by space.
    pub capacity: [u64; 3],
    /// In the pool, if it is paged.
    pub frames: u32,
    /// Whether it gave up lanes for the sake of large jobs. It then takes no new ones.
    pub narrowed: bool,
    /// Whether it is for jobs that end almost at once.
    pub brisk: bool,
    /// Whether it was made because the contest preferred lockstep. It takes no job that has left a lane.
    pub contends: bool,
}

/// What is known of the jobs that a new group is for.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub needs: [u64; 3],
    pub habits: Option<Habits>,
    /// The frames that a row is expected to take.
    pub frames: u32,
    /// How many are still to come, over this group and the others that have no lanes yet.
    pub jobs: usize,
    pub groups: usize,
    /// In place of the engine's.
    pub lockstep: Option<Target>,
}

impl Shape {
    pub fn for_new(batch: &Batch, demand: Demand) -> Self {
        let engine = batch.engine();
        let on_gpu = engine.device().kind == DeviceKind::Gpu;
        let mut capacity = demand.needs;
        let initial = capacity[SPACE_HEAP as usize] / u64::from(PAGE_BYTES);
        let pages = demand.habits.map_or(initial + FIRST_GROWTH_PAGES, |habits| habits.pages.into());
        let usual = pages.min(batch.max_pages().into()) * u64::from(PAGE_BYTES);
        capacity[SPACE_HEAP as usize] = usual.min(budget(batch)).max(capacity[SPACE_HEAP as usize]);
        capacity[SPACE_STACK as usize] +=
            if on_gpu || holds_all(batch) { SCANT_STACK_BYTES } else { AMPLE_STACK_BYTES };

        let brisk = holds_all(batch) && !batch.warm || demand.habits.is_some_and(|habits| habits.is_brisk());
        let (target, contends) = (demand.lockstep.unwrap_or(engine.0.target), demand.lockstep.is_some());
        let one = Self { brisk, contends, ..Self::one_row(target, capacity, demand.frames) };
        // A GPU wants all its lanes in one launch, and a CPU wants both groups busy.
        let lanes = one.useful_lanes(batch).min(if on_gpu {
            demand.jobs
        } else {
            demand.jobs.div_ceil(demand.groups)
        });
        let paged = Self { brisk, ..Self::one_row(engine.0.target.paged(), capacity, demand.frames) };
        let underfilled = on_gpu && engine.0.layout == Layout::Auto && one.affordable(batch) < lanes;
        if underfilled && 2 * paged.bytes() < one.bytes() { paged } else { one }.fitted(batch, lanes)
    }

    /// For jobs that have left their lanes, which never share a pool. They may well grow again.
    pub fn for_evicted(batch: &Batch, needs: [u64; 3], jobs: usize) -> Self {
        let flat = Target { paged: false, ..batch.engine().0.target };
        let tight = Self::one_row(flat, needs, 0);
        let capacity = tight.next_capacity(batch, tight.capacity.map(|bytes| bytes + u64::from(bytes > 0)));
        Self { narrowed: true, ..Self::one_row(flat, capacity, 0) }.fitted(batch, jobs)
    }

    fn one_row(target: Target, capacity: [u64; 3], frames: u32) -> Self {
        let (lanes, frames) = (target.interleave as usize, if target.paged { frames } else { 0 });
        let capacity = capacity.map(|bytes| bytes.next_multiple_of(GRAIN));
        Self { target, lanes, capacity, frames, narrowed: false, brisk: false, contends: false }
    }

    /// How many lanes of such rows the budget allows.
    fn affordable(&self, batch: &Batch) -> usize {
        (budget(batch) / self.bytes()) as usize * self.lanes
    }

    /// Has as many of `lanes` as the budget allows, and at least one. Lanes too large to
    /// interleave a whole warp of them lie contiguously instead.
    fn fitted(mut self, batch: &Batch, lanes: usize) -> Self {
        if self.affordable(batch) == 0 {
            let target = target(batch.engine().device().kind, Layout::Contiguous);
            self = Self { target, lanes: 1, frames: 0, ..self };
        }
        // A pool must have room to grow.
        let affordable = self.affordable(batch) / if self.target.paged { 2 } else { 1 };
        let rows = lanes.div_ceil(self.lanes).min(affordable / self.lanes).max(1);
        Self { lanes: rows * self.lanes, frames: rows as u32 * self.frames, ..self }
    }

    fn useful_lanes(&self, batch: &Batch) -> usize {
        let device = batch.engine().device();
        let per_unit = match device.kind {
            _ if holds_all(batch) => return u32::MAX as usize,
            DeviceKind::Gpu => GPU_LANES_PER_UNIT,
            _ if self.target.lockstep => {
                let warp = u64::from(self.target.warp);
                (CPU_USUAL_BYTES_PER_CORE / (warp * self.capacity.iter().sum::<u64>()))
                    .clamp(1, CPU_WARPS_PER_CORE)
                    * warp
            }
            _ if self.brisk => CPU_BRISK_LANES_PER_CORE,
            _ => (CPU_USUAL_BYTES_PER_CORE / self.capacity.iter().sum::<u64>())
                .clamp(*CPU_LANES_PER_CORE.start(), *CPU_LANES_PER_CORE.end()),
        };
        (u64::from(device.compute_units) * per_unit) as usize
    }

    /// How many of its lanes take jobs now. Until a job has ended, nobody knows how large they get.
    pub fn open_lanes(&self, batch: &Batch, habits: Option<Habits>) -> usize {
        let device = batch.engine().device();
        let is_cautious = habits.is_none() && device.kind != DeviceKind::Gpu && !holds_all(batch);
        let most = if is_cautious {
            (u64::from(device.compute_units) * CPU_FIRST_LANES_PER_CORE) as usize
        } else {
            self.lanes
        };
        self.useful_lanes(batch).min(most).next_multiple_of(self.target.warp as usize).min(self.lanes)
    }

    /// Whether a group that is empty should be made anew, now that more is known of its jobs.
    pub fn is_outdated(&self, batch: &Batch, habits: Option<Habits>) -> bool {
        let is_chosen = batch.engine().device().kind != DeviceKind::Gpu && !holds_all(batch);
        is_chosen && !self.narrowed && habits.is_some_and(|habits| habits.is_brisk() != self.brisk)
    }

    pub fn admits(&self, task: &Task, evicted: bool) -> bool {
        let is_starved = self.target.paged && (self.narrowed || task.needs_flat);
        self.holds(task.needs) && (if evicted { !self.contends } else { !self.narrowed }) && !is_starved
    }

    pub fn holds(&self, needs: [u64; 3]) -> bool {
        needs.iter().zip(self.capacity).all(|(&need, capacity)| need <= capacity)
    }

    /// The bytes that a lane takes of each space's buffer. A paged heap's place is taken by its
    /// share of its row's list of frames.
    pub fn pitches(&self) -> [u64; 4] {
        let [heap, stack, tables] = self.capacity;
        let blocks = heap.div_ceil(BLOCK_BYTES.into());
        let map = (if self.target.paged { 4 * blocks } else { blocks }).next_multiple_of(GRAIN);
        [if self.target.paged { map / u64::from(self.target.interleave) } else { heap }, stack, tables, map]
    }

    fn frame_bytes(&self) -> u64 {
        u64::from(self.target.interleave * BLOCK_BYTES)
    }

    /// The size of each space's buffer, and of the pool.
    pub fn buffer_bytes(&self) -> [u64; 5] {
        let [heaps, stacks, tables, maps] = self.pitches().map(|pitch| pitch * self.lanes as u64);
        [heaps, stacks, tables, maps, u64::from(self.frames) * self.frame_bytes()]
    }

    pub fn bytes(&self) -> u64 {
        self.buffer_bytes().iter().sum()
    }

    pub fn frames_per_row(&self) -> u32 {
        self.frames / (self.lanes as u32 / self.target.interleave)
    }

    /// The capacity that meets `needs`. It grows by a factor, so that growing is cheap on average.
    pub fn next_capacity(&self, batch: &Batch, needs: [u64; 3]) -> [u64; 3] {
        let limits =
            [u64::from(batch.max_pages()) * u64::from(PAGE_BYTES), batch.max_stack_bytes(), u64::MAX];
        let allocation = batch.engine().device().max_allocation / GRAIN * GRAIN;
        std::array::from_fn(|space| match self.capacity[space] {
            capacity if capacity >= needs[space] => capacity,
            capacity => {
                // A paged heap is mostly untouched, and its map should stay small beside the rest.
                let step =
                    if self.target.paged && space == SPACE_HEAP as usize { capacity / 4 } else { capacity };
                (capacity + step).min(limits[space]).min(allocation).max(needs[space]).next_multiple_of(GRAIN)
            }
        })
    }

    /// The same lanes with more room, or failing that the first `occupied` of them, if they fit.
    pub fn widened(&self, batch: &Batch, capacity: [u64; 3], occupied: usize) -> Option<Self> {
        let fewer = occupied.next_multiple_of(self.target.interleave as usize);
        let options = [Self { capacity, ..*self }, Self { capacity, lanes: fewer, narrowed: true, ..*self }];
        options.into_iter().find(|shape| shape.lanes == 1 || shape.bytes() <= budget(batch))
    }

    /// The same with a larger pool, if the budget allows one that is worth the copy.
    pub fn with_more_frames(&self, batch: &Batch, asked: u32) -> Option<Self> {
        let spare = budget(batch).saturating_sub(self.bytes()) / self.frame_bytes();
        let added = spare.min(self.frames.max(asked - self.frames).into()) as u32;
        (added > self.frames / 8).then_some(Self { frames: self.frames + added, ..*self })
    }

    /// For when the device has less room than it said: half as many lanes, and in the end one that
    /// has only what a job needs.
    pub fn smaller(&self, batch: &Batch, needs: [u64; 3]) -> Option<Self> {
        let row = self.target.interleave as usize;
        let rows = self.lanes / row / 2;
        if rows > 0 {
            return Some(Self { lanes: rows * row, frames: rows as u32 * self.frames_per_row(), ..*self });
        }
        let least = Self::one_row(target(batch.engine().device().kind, Layout::Contiguous), needs, 0);
        (least.bytes() < self.bytes()).then_some(Self {
            narrowed: self.narrowed,
            brisk: self.brisk,
            contends: self.contends,
            ..least
        })
    }
}

/// Whether every job that fits is resident, however few would keep the device busy.
fn holds_all(batch: &Batch) -> bool {
    batch.warm || batch.module.has_barrier() || batch.engine().0.layout == Layout::Paged
}

/// The device memory that a group of several lanes may take. It must leave room for the other
/// group, and for its own old buffer while it is widened.
fn budget(batch: &Batch) -> u64 {
    let DeviceInfo { kind, memory, max_allocation, compute_units, .. } = *batch.engine().device();
    let share = match kind {
        _ if kind == DeviceKind::Gpu || holds_all(batch) => memory / 3,
        _ => (memory / 4).min(u64::from(compute_units) * CPU_MAX_BYTES_PER_CORE),
    };
    batch.tuning.group_bytes.unwrap_or(share).min(max_allocation)
}

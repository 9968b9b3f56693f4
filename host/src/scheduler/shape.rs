//! How many lanes a group has, and how much room each gets.

use super::mailbox::max_stack_bytes;
use crate::Batch;
use crate::device::{DeviceInfo, DeviceKind};
use crate::engine::{Layout, target};
use gpuwasm_cl::Target;
use gpuwasm_cl::abi::{PAGE_BYTES, SPACE_HEAP, SPACE_STACK};

/// Lanes that keep one of a GPU's multiprocessors busy.
const GPU_LANES_PER_UNIT: u64 = 1024;
/// On a CPU, more lanes only save launches, and each costs memory that must first be touched.
const CPU_LANES_PER_CORE: std::ops::RangeInclusive<u64> = 2..=32;
const CPU_FIRST_LANES_PER_CORE: u64 = 8;
const CPU_USUAL_BYTES_PER_CORE: u64 = 16 << 20;
const CPU_MAX_BYTES_PER_CORE: u64 = 512 << 20;
/// Room for frames in a new lane.
const GPU_FRAME_BYTES: u64 = 2 << 10;
const CPU_FRAME_BYTES: u64 = 32 << 10;
/// Capacities are multiples of this, which keeps rows aligned.
const GRAIN: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub target: Target,
    /// A multiple of `target.interleave`.
    pub lanes: usize,
    /// Bytes for each lane, by space.
    pub capacity: [u64; 3],
    /// Whether it gave up lanes for the sake of large jobs. It then takes no new ones.
    pub narrowed: bool,
}

impl Shape {
    /// For new jobs. `jobs` are still to come, over this group and others that have no lanes yet.
    pub fn for_new(
        batch: &Batch,
        mut capacity: [u64; 3],
        usual_pages: u32,
        jobs: Option<usize>,
        groups: usize,
    ) -> Self {
        let device = batch.module.0.engine.device();
        let on_gpu = device.kind == DeviceKind::Gpu;
        let heap = &mut capacity[SPACE_HEAP as usize];
        *heap = (u64::from(usual_pages.min(batch.max_pages())) * u64::from(PAGE_BYTES))
            .min(budget(batch))
            .max(*heap);
        capacity[SPACE_STACK as usize] += if on_gpu { GPU_FRAME_BYTES } else { CPU_FRAME_BYTES };
        let lanes = useful_lanes(device, capacity);
        // A GPU wants all its lanes in one launch, and a CPU wants both groups busy.
        let jobs = jobs.map(|jobs| if on_gpu { jobs } else { jobs.div_ceil(groups) });
        Self::fitted(batch, capacity, lanes.min(jobs.unwrap_or(usize::MAX)), false)
    }

    pub fn for_evicted(batch: &Batch, capacity: [u64; 3], jobs: usize) -> Self {
        Self::fitted(batch, capacity, jobs, true)
    }

    /// Has as many of `lanes` as the budget allows, and at least one. Lanes too large to
    /// interleave a whole warp of them lie contiguously instead.
    fn fitted(batch: &Batch, capacity: [u64; 3], lanes: usize, narrowed: bool) -> Self {
        let engine = &batch.module.0.engine;
        let capacity = capacity.map(|bytes| bytes.next_multiple_of(GRAIN));
        let affordable = (budget(batch) / capacity.iter().sum::<u64>()) as usize;
        let target = match engine.0.target {
            usual if affordable >= usual.interleave as usize => usual,
            _ => target(engine.device().kind, Layout::Contiguous),
        };
        let row = target.interleave as usize;
        let lanes = lanes.next_multiple_of(row).min(affordable / row * row).max(row);
        Self { target, lanes, capacity, narrowed }
    }

    /// How many of its lanes take jobs now. Until a job has ended, nobody knows how large they get.
    pub fn open_lanes(&self, batch: &Batch, size_is_known: bool) -> usize {
        let device = batch.module.0.engine.device();
        let cautious = (u64::from(device.compute_units) * CPU_FIRST_LANES_PER_CORE) as usize;
        let most = if size_is_known || device.kind == DeviceKind::Gpu { self.lanes } else { cautious };
        useful_lanes(device, self.capacity)
            .min(most)
            .next_multiple_of(self.target.warp as usize)
            .min(self.lanes)
    }

    pub fn admits(&self, needs: [u64; 3], evicted: bool) -> bool {
        self.holds(needs) && (evicted || !self.narrowed)
    }

    pub fn holds(&self, needs: [u64; 3]) -> bool {
        needs.iter().zip(self.capacity).all(|(&need, capacity)| need <= capacity)
    }

    pub fn bytes(&self) -> u64 {
        self.lanes as u64 * self.capacity.iter().sum::<u64>()
    }

    /// The capacity that meets `needs`. It at least doubles, so that growing is cheap on average.
    pub fn next_capacity(&self, batch: &Batch, needs: [u64; 3]) -> [u64; 3] {
        let limits = [u64::from(batch.max_pages()) * u64::from(PAGE_BYTES), max_stack_bytes(batch), u64::MAX];
        let allocation = batch.module.0.engine.device().max_allocation / GRAIN * GRAIN;
        std::array::from_fn(|space| match self.capacity[space] {
            capacity if capacity >= needs[space] => capacity,
            capacity => {
                (2 * capacity).min(limits[space]).min(allocation).max(needs[space]).next_multiple_of(GRAIN)
            }
        })
    }

    /// The same lanes with more room, or failing that the first `occupied` of them, if they fit.
    pub fn widened(&self, batch: &Batch, capacity: [u64; 3], occupied: usize) -> Option<Self> {
        let fewer = occupied.next_multiple_of(self.target.interleave as usize);
        let options = [Self { capacity, ..*self }, Self { capacity, lanes: fewer, narrowed: true, ..*self }];
        options.into_iter().find(|shape| shape.lanes == 1 || shape.bytes() <= budget(batch))
    }

    /// Half as many lanes, for when the device has less room than it said.
    pub fn halved(&self) -> Option<Self> {
        let row = self.target.interleave as usize;
        (self.lanes > row).then(|| Self { lanes: (self.lanes / 2).next_multiple_of(row), ..*self })
    }
}

fn useful_lanes(device: &DeviceInfo, capacity: [u64; 3]) -> usize {
    let per_unit = match device.kind {
        DeviceKind::Gpu => GPU_LANES_PER_UNIT,
        _ => (CPU_USUAL_BYTES_PER_CORE / capacity.iter().sum::<u64>())
            .clamp(*CPU_LANES_PER_CORE.start(), *CPU_LANES_PER_CORE.end()),
    };
    (u64::from(device.compute_units) * per_unit) as usize
}

/// The device memory that a group of several lanes may take. It must leave room for the other
/// group, and for its own old buffer while it is widened.
fn budget(batch: &Batch) -> u64 {
    let DeviceInfo { kind, memory, max_allocation, compute_units, .. } = *batch.module.0.engine.device();
    let share = match kind {
        DeviceKind::Gpu => memory / 3,
        _ => (memory / 4).min(u64::from(compute_units) * CPU_MAX_BYTES_PER_CORE),
    };
    batch.tuning.group_bytes.unwrap_or(share).min(max_allocation)
}

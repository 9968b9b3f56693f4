//! How many jobs of a module a device could hold.

use super::GROUPS;
use super::shape::{Demand, FIRST_FRAMES, Shape};
use super::task::first_needs;
use crate::{Batch, DeviceKind};

/// Where a barrier's blocks are small, a CPU holds no more jobs than this for each core.
const CPU_LANES_PER_CORE: u64 = 64;

/// The most jobs in flight at once.
pub(super) fn lanes_in_flight(batch: &Batch) -> u64 {
    let lanes = if batch.inspection.has_fixed_order() { 1 } else { batch.lanes };
    let (Some(block), device) = (batch.block_size(), batch.engine().device()) else { return lanes };
    let on_cpu = u64::from(device.compute_units) * CPU_LANES_PER_CORE;
    lanes.min(if device.kind == DeviceKind::Gpu { u64::MAX } else { on_cpu }).max(block)
}

/// The bytes of a new lane, how many of them fit, and whether they are paged.
pub(crate) fn capacity(mut batch: Batch) -> (u64, u64, bool) {
    // Warm instances are all resident if they can be.
    batch.warm = true;
    let (needs, jobs) = (first_needs(batch.program()), u32::MAX as usize);
    let shape = Shape::for_new(
        &batch,
        Demand { needs, habits: None, frames: FIRST_FRAMES, jobs, groups: 1, lockstep: None },
    );
    (shape.bytes() / shape.lanes as u64, (GROUPS * shape.lanes) as u64, shape.target.paged)
}

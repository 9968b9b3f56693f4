//! How many jobs of a module a device could hold.

use super::GROUPS;
use super::shape::{Demand, FIRST_FRAMES, Shape};
use super::task::first_needs;
use crate::Batch;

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

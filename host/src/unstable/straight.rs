//! Runs plain C on an engine's device, for the benchmark to compare with.

use crate::Engine;
use crate::device::{BufferCopy, Device, Handle, Launch, Queue};
use anyhow::Result;
use gpuwasm_cl::Target;
use std::sync::Arc;

const KERNELS: &str = "
#define BUFFERS GLOBAL f64 *results, GLOBAL u8 *a, GLOBAL u8 *b, GLOBAL u8 *c, GLOBAL u8 *d, GLOBAL u8 *e, \\
  GLOBAL u8 *f, GLOBAL u8 *g, GLOBAL u8 *h, GLOBAL u8 *i
KERNEL(data_init) {}
KERNEL(wasm_entry) { results[WORK_ITEM] = straight(WORK_ITEM); }
";

/// A kernel in the dialect of `prelude.cl`, made of a function `f64 straight(u32 index)`.
pub struct StraightKernel {
    queue: Box<dyn Queue>,
    device: Arc<dyn Device>,
    kernel: Handle,
    unused: Handle,
    work_group: usize,
}

impl StraightKernel {
    /// Builds it.
    pub fn new(engine: &Engine, source: &str) -> Result<Self> {
        // Like a kernel that is written by hand, it takes the registers that it likes.
        let (device, target) = (&engine.contexts[0].device, engine.contexts[0].target);
        let target = Target { resident_warps: Some(target.block_warps), ..target };
        let kernel =
            device.load(&device.build(&[&gpuwasm_cl::prelude(target), source, KERNELS].concat(), None)?)?;
        Ok(Self {
            queue: device.queue()?,
            device: device.clone(),
            kernel,
            unused: device.allocate(0, true)?,
            work_group: target.work_group() as usize,
        })
    }

    /// What the function gives for each index below `jobs`, from one launch.
    pub fn run(&mut self, jobs: usize) -> Result<Vec<f64>> {
        let records = jobs.next_multiple_of(self.work_group);
        let results = self.device.allocate(8 * records as u64, true)?;
        self.queue.staging(8 * records)?;
        self.queue.run(Launch {
            kernel: self.kernel.clone(),
            buffers: std::array::from_fn(|number| if number == 0 { &results } else { &self.unused }.clone()),
            uploads: Vec::new(),
            download: BufferCopy { buffer: results, offset: 0, staged: 0..8 * records },
            work_items: records,
            work_group: self.work_group,
            initialises: false,
        })?;
        self.queue.collect()?;
        Ok(bytemuck::cast_slice(&self.queue.staging(0)?[..8 * jobs]).to_vec())
    }
}

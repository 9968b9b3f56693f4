//! Runs plain C on an engine's device, for the benchmark to compare with.

use crate::Engine;
use crate::device::{Handle, Launch, Queue};
use anyhow::Result;
use gpuwasm_cl::Target;

const KERNELS: &str = "
#define BUFFERS GLOBAL f64 *results, GLOBAL u8 *a, GLOBAL u8 *b, GLOBAL u8 *c, GLOBAL u8 *d, GLOBAL u8 *e, \\
  GLOBAL u8 *f, GLOBAL u8 *g
KERNEL(data_init, BUFFERS) {}
KERNEL(wasm_entry, BUFFERS) { results[WORK_ITEM] = straight(WORK_ITEM); }
";

/// A kernel in the dialect of `prelude.cl`, made of a function `f64 straight(u32 index)`.
pub struct StraightKernel {
    queue: Box<dyn Queue>,
    kernel: Handle,
    unused: Handle,
    work_group: usize,
}

impl StraightKernel {
    /// Builds it.
    pub fn new(engine: &Engine, source: &str) -> Result<Self> {
        // Like a kernel that is written by hand, it takes the registers that it likes.
        let target = Target { resident_warps: Some(engine.0.target.block_warps), ..engine.0.target };
        let device = &engine.0.device;
        let kernel =
            device.load(&device.build(&[&gpuwasm_cl::prelude(target), source, KERNELS].concat())?)?;
        Ok(Self {
            queue: device.queue()?,
            kernel,
            unused: device.allocate(0, true)?,
            work_group: target.work_sizes().1 as usize,
        })
    }

    /// What the function gives for each index below `jobs`, from one launch.
    pub fn run(&mut self, jobs: usize) -> Result<Vec<f64>> {
        let records = jobs.next_multiple_of(self.work_group);
        let launch = Launch {
            kernel: self.kernel.clone(),
            buffers: std::array::from_fn(|_| self.unused.clone()),
            mailbox: vec![0; records],
            upload: 0..8,
            download: 0..8 * records,
            work_items: records,
            work_group: self.work_group,
            initialises: false,
        };
        Ok(self.queue.run(launch)?.mailbox.into_iter().take(jobs).map(f64::from_bits).collect())
    }
}

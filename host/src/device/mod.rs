//! What the rest of the host needs of a device. Each driver implements [`Device`] and [`Queue`].

pub(crate) mod build_limits;
mod cpu;
mod cuda;
mod discovery;
mod host_memory;
pub(crate) mod nvrtc;
mod opencl;
mod options;
mod probe;

pub(crate) use discovery::{Opened, open, open_unprobed};
pub use discovery::{devices, driver_advice};
pub(crate) use opencl::place_driver_cache;
pub(crate) use options::OpenOptions;

use crate::model::{DeviceChoice, DeviceInfo, DeviceKind};
use anyhow::{Context, Result};
use gpuwasm_cl::Target;
use rustix::time::{ClockId, clock_gettime};
use std::any::Any;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// A buffer or a kernel, which only the device that made it can look into.
#[derive(Clone)]
pub(crate) struct Handle(Arc<dyn Any + Send + Sync>);

impl Handle {
    fn new(inner: impl Any + Send + Sync) -> Self {
        Self(Arc::new(inner))
    }

    #[cfg(test)]
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn get<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("a handle goes back to the device that made it")
    }
}

pub(crate) trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;
    /// The bytes of its memory that nobody has allocated. It is all of them where the driver does not say.
    fn free_memory(&self) -> u64 {
        self.info().memory
    }
    /// How many lanes of a kernel it can run at once, if the driver says.
    fn resident_lanes(&self, _kernel: &Handle, _target: Target) -> Option<u64> {
        None
    }
    /// How many work-items of a kernel it runs together, if the driver says.
    fn preferred_width(&self, _kernel: &Handle) -> Option<u32> {
        None
    }
    /// If the device comes with the interpreter: the kernel that is made of that and of these parts, which
    /// [`Device::load`] gave for a module with so many functions. Any other device builds and loads whole kernels.
    fn link(&self, _target: Target, _parts: &[Handle], _functions: u32) -> Option<Handle> {
        None
    }
    /// Builds kernel source to a binary. This takes long, and much stack. Any files that it needs go in the cache's folder.
    fn build(&self, source: &str, cache_dir: Option<&Path>) -> Result<Vec<u8>>;
    /// Makes a kernel, or a part, of a binary that [`Device::build`] gave, perhaps in another process.
    fn load(&self, binary: &[u8]) -> Result<Handle>;
    /// A buffer of zeroes. It is `dense` if most of it will be touched.
    fn allocate(&self, bytes: u64, dense: bool) -> Result<Handle>;
    /// A buffer that kernels only read.
    fn upload(&self, content: &[u8]) -> Result<Handle>;
    fn queue(&self) -> Result<Box<dyn Queue>>;
}

/// Drivers' compilers recurse deeply.
const BUILD_STACK_BYTES: usize = 64 << 20;

/// Starts a thread that has stack enough for [`Device::build`].
pub(crate) fn spawn_builder<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = std::thread::Builder::new().name("gpuwasm-build".into()).stack_size(BUILD_STACK_BYTES);
    builder.spawn(work).context("cannot start a thread")
}

/// A GPU's copy of a rectangle takes no larger pitch, so wider rows go one by one.
const MAX_PITCH: u64 = i32::MAX as u64;

/// How long a launch may be silent before [`Queue::check`] is asked about it.
pub(crate) const SILENCE: Duration = Duration::from_millis(500);
/// The context of an error from [`Queue::check`] or [`Queue::collect`].
pub(crate) const FAILED: &str = "the device failed";
/// The context of an error from [`Queue::submit`], or from preparing for it.
pub(crate) const LAUNCH_FAILED: &str = "cannot launch a kernel";

pub(crate) type Done = Box<dyn FnOnce() + Send>;

/// Runs one launch at a time. Dropping it waits for that one.
pub(crate) trait Queue: Send {
    /// Copies `rows` rows of `from_pitch` bytes to the starts of rows of `to_pitch` bytes.
    fn spread(&mut self, from: &Handle, from_pitch: u64, to: &Handle, to_pitch: u64, rows: u64)
    -> Result<()>;
    /// The host memory that each [`BufferCopy`] goes through, which on a GPU is pinned. It is 8-byte aligned
    /// and has at least `bytes`. If it has to grow for that, its content is lost. No launch may be running.
    fn staging(&mut self, bytes: usize) -> Result<&mut [u8]>;
    /// Starts a launch and returns at once. `done` is called, on any thread, when it has ended.
    fn submit(&mut self, launch: Launch, done: Done) -> Result<()>;
    /// Fails if the launch has. Some drivers never call `done` for such a one.
    fn check(&self) -> Result<()> {
        Ok(())
    }
    /// Takes the launch that has ended.
    fn collect(&mut self) -> Result<Timing>;
    /// Copies from the device to the staging memory, and waits for that. No launch may be running.
    fn download(&mut self, copies: &[BufferCopy]) -> Result<()>;

    /// Submits a launch and waits until it can be collected.
    fn run(&mut self, launch: Launch) -> Result<()> {
        let (done, ended) = crossbeam_channel::bounded(1);
        self.submit(launch, Box::new(move || _ = done.send(()))).context(LAUNCH_FAILED)?;
        while ended.recv_timeout(SILENCE).is_err_and(|error| error.is_timeout()) {
            self.check().context(FAILED)?;
        }
        Ok(())
    }
}

/// What a queue allocates when `bytes` of staging memory are asked for. The extra room makes growing rare.
fn staging_capacity(bytes: usize) -> usize {
    (bytes + bytes / 2).next_multiple_of(64 << 10)
}

/// The kernels' arguments: mailbox, inputs, module, code, heaps, stacks, tables, maps, pool and states.
pub(crate) const KERNEL_ARGUMENTS: usize = 10;

/// One round trip: uploads, the kernels, and a download.
pub(crate) struct Launch {
    pub kernel: Handle,
    pub buffers: [Handle; KERNEL_ARGUMENTS],
    pub uploads: Vec<BufferCopy>,
    pub download: BufferCopy,
    /// A multiple of `work_group`.
    pub work_items: usize,
    pub work_group: usize,
    /// Whether `data_init` runs before `wasm_entry`.
    pub initialises: bool,
}

/// A copy between a buffer and a queue's staging memory. It is never empty.
pub(crate) struct BufferCopy {
    pub buffer: Handle,
    /// Its first byte in the buffer.
    pub offset: usize,
    /// Its bytes in the staging memory.
    pub staged: Range<usize>,
}

fn processor_seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// How long the parts of a launch took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    pub kernel_seconds: f64,
    pub transfer_seconds: f64,
    /// On a CPU, the time for which its cores worked on the launch. Other work on the machine does not add to it.
    pub processor_seconds: Option<f64>,
}

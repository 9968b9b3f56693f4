//! What the rest of the host needs of a device. Each driver implements [`Device`] and [`Queue`].

mod choice;
mod cuda;
mod host_memory;
pub(crate) mod nvrtc;
mod opencl;
mod probe;
mod sim;

pub use choice::{DeviceChoice, devices, driver_advice};
pub(crate) use choice::{Opened, open};
pub(crate) use opencl::place_driver_cache;

use anyhow::{Context, Result};
use gpuwasm_cl::Target;
use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU or another accelerator.
    Gpu,
    /// The host's processor, through a driver.
    Cpu,
    /// The host's processor, through no driver.
    Simulator,
}

/// A device that was found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The choice that selects it.
    pub id: DeviceChoice,
    /// What its driver calls it.
    pub name: String,
    /// The driver and its version.
    pub driver: String,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// Its cores, or multiprocessors.
    pub compute_units: u32,
    /// Its memory, in bytes.
    pub memory: u64,
    /// Why it cannot be used and what might mend that, if it cannot.
    pub unusable: Option<String>,
    pub(crate) max_allocation: u64,
    /// Devices with the same compiler can load one another's kernels.
    pub(crate) compiler: String,
    /// The lanes that it can run in lockstep, if it is a CPU with a compiler.
    pub(crate) vector_lanes: Option<u32>,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            DeviceKind::Simulator => self.id.fmt(f),
            _ => write!(f, "{} ({}, {})", self.id, self.name, self.driver),
        }
    }
}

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
    /// The interpreter, if the device comes with it and cannot build source.
    fn built_in(&self, _target: Target) -> Option<Handle> {
        None
    }
    /// Builds kernel source to a binary. This takes long, and much stack.
    fn build(&self, source: &str) -> Result<Vec<u8>>;
    /// Makes a kernel of a binary that [`Device::build`] gave, perhaps in another process.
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

pub(crate) type Done = Box<dyn FnOnce() + Send>;

/// Runs one launch at a time. Dropping it waits for that one.
pub(crate) trait Queue: Send {
    /// Copies `rows` rows of `from_pitch` bytes to the starts of rows of `to_pitch` bytes.
    fn spread(&mut self, from: &Handle, from_pitch: u64, to: &Handle, to_pitch: u64, rows: u64)
    -> Result<()>;
    /// Starts a launch and returns at once. `done` is called, on any thread, when it has ended.
    fn submit(&mut self, launch: Launch, done: Done) -> Result<()>;
    /// Fails if the launch has. Some drivers never call `done` for such a one.
    fn check(&self) -> Result<()> {
        Ok(())
    }
    /// Takes the launch that has ended.
    fn collect(&mut self) -> Result<Completed>;

    /// Submits a launch and waits for it.
    fn run(&mut self, launch: Launch) -> Result<Completed> {
        let (done, ended) = crossbeam_channel::bounded(1);
        self.submit(launch, Box::new(move || _ = done.send(()))).context("cannot launch a kernel")?;
        while ended.recv_timeout(SILENCE).is_err_and(|error| error.is_timeout()) {
            self.check().context(FAILED)?;
        }
        self.collect().context(FAILED)
    }
}

/// One round trip: the mailbox goes to the device, the kernels run, and it comes back.
pub(crate) struct Launch {
    pub kernel: Handle,
    /// The kernels' arguments after the mailbox: module, code, heaps, stacks, tables, maps and pool.
    pub buffers: [Handle; 7],
    pub mailbox: Vec<u64>,
    /// The bytes of the mailbox that go to the device, and those that come back.
    pub upload: Range<usize>,
    pub download: Range<usize>,
    /// A multiple of `work_group`.
    pub work_items: usize,
    pub work_group: usize,
    /// Whether `data_init` runs before `wasm_entry`.
    pub initialises: bool,
}

impl Launch {
    /// Puts the part that goes to the device into a copy of the mailbox.
    fn send(&self, copy: &mut [u8]) {
        copy[self.upload.clone()].copy_from_slice(&bytemuck::cast_slice(&self.mailbox)[self.upload.clone()]);
    }

    /// Takes the part that came back from a copy of the mailbox.
    fn receive(&mut self, copy: &[u8]) {
        bytemuck::cast_slice_mut(&mut self.mailbox)[self.download.clone()]
            .copy_from_slice(&copy[self.download.clone()]);
    }
}

pub(crate) struct Completed {
    pub mailbox: Vec<u64>,
    pub kernel_seconds: f64,
    pub transfer_seconds: f64,
}

//! The functions of NVIDIA's driver API that gpuwasm calls. Every command is done before its call returns.
//!
//! They abort if the host calls without a current context, uses a handle that it does not hold, or
//! copies outside a buffer. Each pointer must be valid as the driver's documentation says, which is
//! why the functions are `unsafe`. A Rust reference stands for a pointer that may not be null.

mod device;
mod kernels;
mod memory;
mod streams;

use crate::memory::Memory;
use crate::report;
use kernels::LoadedModule;
use serde_json::json;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard};

/// A `CUresult`.
type Status = u32;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const NOT_FOUND: Status = 500;
const NOT_SUPPORTED: Status = 801;

/// What the host holds for a stream, an event, a module or a kernel. To the host it is a pointer.
type Handle = usize;

#[derive(Default)]
struct Gpu {
    memory: Memory,
    pinned_memory: Memory,
    context_references: usize,
    last_handle: Handle,
    streams: BTreeSet<Handle>,
    /// The time at which each was last recorded.
    events: BTreeMap<Handle, f64>,
    modules: BTreeMap<Handle, LoadedModule>,
    /// The virtual clock.
    milliseconds: f64,
    bytes_up: u64,
    bytes_down: u64,
}

static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(Mutex::default);

thread_local! {
    /// How often the thread has pushed the context, and not yet popped it.
    static CONTEXT_DEPTH: Cell<u32> = const { Cell::new(0) };
}

fn gpu() -> MutexGuard<'static, Gpu> {
    GPU.lock().expect("a panic aborts the process")
}

/// For the calls that need a current context.
fn in_context() -> MutexGuard<'static, Gpu> {
    assert!(CONTEXT_DEPTH.get() > 0, "a call with no current context");
    gpu()
}

impl Gpu {
    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    /// 0 is the default stream.
    fn check_stream(&self, stream: Handle) {
        assert!(stream == 0 || self.streams.contains(&stream), "there is no such stream");
    }

    /// What the host has not given back.
    fn held_objects(&self) -> usize {
        let buffers = self.memory.buffer_count() + self.pinned_memory.buffer_count();
        self.context_references + buffers + self.streams.len() + self.events.len() + self.modules.len()
    }
}

extern "C" fn report_at_exit() {
    assert!(CONTEXT_DEPTH.get() == 0, "the host has left its context current");
    let gpu = gpu();
    gpu.modules.values().for_each(LoadedModule::write_profile);
    // A process that only builds kernels has nothing to report.
    if gpu.last_handle > 0 {
        report::log(|| {
            json!({
                "bytes_up": gpu.bytes_up,
                "bytes_down": gpu.bytes_down,
                "device_bytes": gpu.memory.most_allocated_bytes,
                "held_objects": gpu.held_objects(),
            })
        });
    }
}

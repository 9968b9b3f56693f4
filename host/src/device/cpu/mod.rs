//! The devices `cpu` and `sim`: the built-in interpreter on host threads.
//!
//! On `cpu` the host's C compiler also builds hot code, in parts that are loaded beside it. `sim` has no compiler.

mod compiler;
mod kernel;
mod queue;

use super::host_memory::map;
use super::{Device, DeviceChoice, DeviceInfo, DeviceKind, Handle, Queue};
use crate::cache::scratch_folder;
use anyhow::{Context, Result, anyhow};
use compiler::COMPILER;
use gpuwasm_cl::Target;
use kernel::{Kernel, LoadedPart};
use memmap2::MmapRaw;
use rayon::ThreadPool;
use std::path::Path;
use std::sync::Arc;

/// What either offers lanes. The system commits it only as they touch it.
const MEMORY: u64 = 16 << 30;
/// Compiled code takes a part of it that `links.cl` bounds, and two more frames.
const THREAD_STACK_BYTES: usize = 8 << 20;

pub(super) fn simulator_info() -> DeviceInfo {
    DeviceInfo {
        id: DeviceChoice::Sim,
        name: "the interpreter on host threads".into(),
        driver: "built in".into(),
        kind: DeviceKind::Simulator,
        compute_units: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        memory: MEMORY,
        unusable: None,
        max_allocation: MEMORY,
        vendor: 0,
        may_have_watchdog: false,
        compiler: String::new(),
        vector_lanes: None,
        warp_lanes: None,
        has_subgroups: false,
        shares_host_memory: true,
        soft_floats: Default::default(),
        misruns_nesting: false,
    }
}

pub(super) fn info() -> DeviceInfo {
    let compiler = COMPILER.as_ref().ok();
    DeviceInfo {
        id: DeviceChoice::Cpu,
        name: "the host's processor".into(),
        driver: compiler.map_or("no C compiler".into(), |compiler| compiler.version.clone()),
        kind: DeviceKind::Cpu,
        compiler: compiler.map(compiler::Compiler::identity).unwrap_or_default(),
        vector_lanes: compiler.and_then(compiler::Compiler::vector_lanes),
        ..simulator_info()
    }
}

/// With what would mend that.
pub(super) fn why_no_compiler() -> Option<&'static str> {
    COMPILER.as_ref().err().map(String::as_str)
}

pub(super) struct Cpu {
    info: DeviceInfo,
    pool: Arc<ThreadPool>,
}

impl Cpu {
    pub fn new(info: DeviceInfo) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(info.compute_units as usize);
        let pool = if info.can_compile() { pool.stack_size(THREAD_STACK_BYTES) } else { pool };
        Ok(Self { info, pool: Arc::new(pool.build()?) })
    }
}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn link(&self, target: Target, parts: &[Handle], functions: u32) -> Option<Handle> {
        Some(Handle::new(Kernel::new(target, parts, functions)))
    }

    fn build(&self, source: &str, cache_dir: Option<&Path>) -> Result<Vec<u8>> {
        let compiler = COMPILER.as_ref().map_err(|reason| anyhow!("{reason}"))?;
        compiler.build(
            source,
            scratch_folder(cache_dir).context("the C compiler has no folder to work in")?.path(),
        )
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        LoadedPart::new(binary).map(Handle::new)
    }

    fn allocate(&self, bytes: u64, dense: bool) -> Result<Handle> {
        Ok(Handle::new(MmapRaw::from(map(bytes.try_into()?, dense)?)))
    }

    fn upload(&self, content: &[u8]) -> Result<Handle> {
        let mut buffer = map(content.len(), true)?;
        buffer[..content.len()].copy_from_slice(content);
        Ok(Handle::new(MmapRaw::from(buffer)))
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(queue::CpuQueue::new(self.pool.clone())))
    }
}

//! The simulator: the interpreter kernel, which `build.rs` builds as host C, on host threads.

use super::host_memory::map;
use super::{BufferCopy, Device, DeviceChoice, DeviceInfo, DeviceKind, Done, Handle, Launch, Queue};
use super::{Timing, staging_capacity};
use anyhow::{Context, Result, bail};
use crossbeam_channel::Receiver;
use gpuwasm_cl::Target;
use memmap2::{MmapMut, MmapRaw};
use rayon::ThreadPool;
use rayon::prelude::*;
use std::sync::Arc;
use std::time::Instant;

type Buffer = *mut u8;
type Kernel =
    unsafe extern "C" fn(Buffer, Buffer, Buffer, Buffer, Buffer, Buffer, Buffer, Buffer, Buffer, Buffer, u32);

macro_rules! kernels {
    ($($name:ident),*) => {{
        unsafe extern "C" {
            $(fn $name(mailbox: Buffer, inputs: Buffer, module: Buffer, code: Buffer, heaps: Buffer, stacks: Buffer,
                       tables: Buffer, maps: Buffer, pool: Buffer, states: Buffer, work_item: u32);)*
        }
        [$($name as Kernel),*]
    }};
}

/// A launch is cut into this many runs of lanes for each thread. Each run is timed by itself.
const RUNS_PER_THREAD: usize = 16;

/// What the simulator offers lanes. The system commits it only as they touch it.
const MEMORY: u64 = 16 << 30;

pub(super) fn info() -> DeviceInfo {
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
    }
}

pub(super) struct Sim {
    info: DeviceInfo,
    pool: Arc<ThreadPool>,
}

impl Sim {
    pub fn new(info: DeviceInfo) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(info.compute_units as usize).build()?;
        Ok(Self { info, pool: Arc::new(pool) })
    }
}

impl Device for Sim {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn built_in(&self, target: Target) -> Option<Handle> {
        Some(Handle::new(match target.interleave {
            _ if target.paged => kernels!(gpuwasm_paged_data_init, gpuwasm_paged_wasm_entry),
            1 => kernels!(gpuwasm_contiguous_data_init, gpuwasm_contiguous_wasm_entry),
            _ => kernels!(gpuwasm_interleaved_data_init, gpuwasm_interleaved_wasm_entry),
        }))
    }

    fn build(&self, _source: &str) -> Result<Vec<u8>> {
        bail!("the simulator has no compiler")
    }

    fn load(&self, _binary: &[u8]) -> Result<Handle> {
        bail!("the simulator has no compiler")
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
        Ok(Box::new(SimQueue { pool: self.pool.clone(), staging: None, running: None }))
    }
}

struct SimQueue {
    pool: Arc<ThreadPool>,
    /// A running launch has it, and sends it back.
    staging: Option<MmapMut>,
    running: Option<Receiver<(MmapMut, Timing)>>,
}

impl Queue for SimQueue {
    fn spread(
        &mut self,
        from: &Handle,
        from_pitch: u64,
        to: &Handle,
        to_pitch: u64,
        rows: u64,
    ) -> Result<()> {
        let (from, to) = (from.get::<MmapRaw>(), to.get::<MmapRaw>());
        let [from_pitch, to_pitch, rows] = [from_pitch, to_pitch, rows].map(|size| size as usize);
        assert!(from_pitch <= to_pitch && rows * from_pitch <= from.len() && rows * to_pitch <= to.len());
        for row in 0..rows {
            // SAFETY: the rows are in bounds, as asserted, and no launch is using the buffers.
            unsafe {
                from.as_ptr().add(row * from_pitch).copy_to(to.as_mut_ptr().add(row * to_pitch), from_pitch)
            }
        }
        Ok(())
    }

    fn staging(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let kept = self.staging.take().filter(|staging| staging.len() >= bytes);
        Ok(self.staging.insert(kept.map_or_else(|| map(staging_capacity(bytes), false), Ok)?))
    }

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let mut staging = self.staging.take().context("nothing was staged")?;
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.running = Some(receiver);
        self.pool.spawn_fifo(move || {
            for upload in &launch.uploads {
                // SAFETY: no kernel is using the buffer yet.
                unsafe { bytes_of(upload) }.copy_from_slice(&staging[upload.staged.clone()]);
            }
            let kernel_seconds = run_kernels(&launch);
            download(&launch.download, &mut staging);
            drop(launch);
            _ = sender.send((staging, Timing { kernel_seconds, transfer_seconds: 0.0 }));
            done();
        });
        Ok(())
    }

    fn collect(&mut self) -> Result<Timing> {
        let (staging, timing) = self.running.take().context("no launch was submitted")?.recv()?;
        self.staging = Some(staging);
        Ok(timing)
    }

    fn download(&mut self, copies: &[BufferCopy]) -> Result<()> {
        let staging = self.staging.as_mut().context("nothing was staged")?;
        copies.iter().for_each(|copy| download(copy, staging));
        Ok(())
    }
}

impl Drop for SimQueue {
    fn drop(&mut self) {
        _ = self.collect();
    }
}

/// The buffer's side of a copy.
///
/// # Safety
/// Nothing else may use the buffer while the result lives.
#[expect(clippy::mut_from_ref, reason = "a buffer is raw memory, which kernels write too")]
unsafe fn bytes_of(copy: &BufferCopy) -> &mut [u8] {
    let buffer = copy.buffer.get::<MmapRaw>();
    assert!(copy.offset + copy.staged.len() <= buffer.len());
    // SAFETY: the range is in the buffer, as asserted.
    unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().add(copy.offset), copy.staged.len()) }
}

fn download(copy: &BufferCopy, staging: &mut [u8]) {
    // SAFETY: the kernels of the buffer's queue have ended.
    staging[copy.staged.clone()].copy_from_slice(unsafe { bytes_of(copy) });
}

/// Gives the seconds that it would have taken alone. A thread may run another launch's lanes in between.
fn run_kernels(launch: &Launch) -> f64 {
    let [data_init, wasm_entry] = *launch.kernel.get::<[Kernel; 2]>();
    let (items, threads) = (launch.work_items, rayon::current_num_threads());
    let run_length = items.div_ceil(threads * RUNS_PER_THREAD);
    let run_seconds = (0..items.div_ceil(run_length)).into_par_iter().with_max_len(1).map(|run| {
        let started = Instant::now();
        let [mailbox, inputs, module, code, heaps, stacks, tables, maps, pool, states] =
            launch.buffers.each_ref().map(|buffer| buffer.get::<MmapRaw>().as_mut_ptr());
        for item in (run * run_length..items).take(run_length) {
            for kernel in launch.initialises.then_some(data_init).into_iter().chain([wasm_entry]) {
                // SAFETY: the launch owns the buffers. Each work-item has a lane of its own, and takes
                // room in the mailbox atomically. The kernel checks a guest's every access.
                unsafe {
                    kernel(
                        mailbox,
                        inputs,
                        module,
                        code,
                        heaps,
                        stacks,
                        tables,
                        maps,
                        pool,
                        states,
                        item as u32,
                    )
                }
            }
        }
        started.elapsed().as_secs_f64()
    });
    run_seconds.sum::<f64>() / items.min(threads) as f64
}

//! The simulator: the interpreter kernel, which `build.rs` builds as host C, on host threads.

use super::host_memory::map;
use super::{Completed, Device, DeviceChoice, DeviceInfo, DeviceKind, Done, Handle, Launch, Queue};
use anyhow::{Context, Result, bail};
use crossbeam_channel::Receiver;
use gpuwasm_cl::Target;
use memmap2::MmapRaw;
use rayon::ThreadPool;
use rayon::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Instant;

type Kernel =
    unsafe extern "C" fn(*mut u8, *mut u8, *mut u8, *mut u8, *mut u8, *mut u8, *mut u8, *mut u8, u32);

macro_rules! kernels {
    ($($name:ident),*) => {{
        unsafe extern "C" {
            $(fn $name(mailbox: *mut u8, module: *mut u8, code: *mut u8, heaps: *mut u8,
                       stacks: *mut u8, tables: *mut u8, maps: *mut u8, pool: *mut u8, work_item: u32);)*
        }
        [$($name as Kernel),*]
    }};
}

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
        Ok(Box::new(SimQueue { pool: self.pool.clone(), running: None }))
    }
}

struct SimQueue {
    pool: Arc<ThreadPool>,
    running: Option<Receiver<Completed>>,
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

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.running = Some(receiver);
        self.pool.spawn_fifo(move || {
            _ = sender.send(run(launch));
            done();
        });
        Ok(())
    }

    fn collect(&mut self) -> Result<Completed> {
        Ok(self.running.take().context("no launch was submitted")?.recv()?)
    }
}

impl Drop for SimQueue {
    fn drop(&mut self) {
        _ = self.collect();
    }
}

fn run(mut launch: Launch) -> Completed {
    let [data_init, wasm_entry] = *launch.kernel.get::<[Kernel; 2]>();
    let mailbox = AtomicPtr::new(launch.mailbox.as_mut_ptr().cast::<u8>());
    let (buffers, initialises) = (&launch.buffers, launch.initialises);
    // A thread may run another launch's lanes in between, so each lane is timed by itself.
    let lane_seconds = (0..launch.work_items as u32).into_par_iter().with_max_len(1).map(|record| {
        let started = Instant::now();
        let [module, code, heaps, stacks, tables, maps, pool] =
            buffers.each_ref().map(|buffer| buffer.get::<MmapRaw>().as_mut_ptr());
        for kernel in initialises.then_some(data_init).into_iter().chain([wasm_entry]) {
            // SAFETY: the launch owns the buffers. The scheduler gives each record a lane and
            // parts of the mailbox of its own, and the kernel checks a guest's every access.
            unsafe {
                kernel(
                    mailbox.load(Ordering::Relaxed),
                    module,
                    code,
                    heaps,
                    stacks,
                    tables,
                    maps,
                    pool,
                    record,
                )
            }
        }
        started.elapsed().as_secs_f64()
    });
    let kernel_seconds =
        lane_seconds.sum::<f64>() / launch.work_items.min(rayon::current_num_threads()) as f64;
    Completed { mailbox: launch.mailbox, kernel_seconds, transfer_seconds: 0.0 }
}

//! Runs launches on host threads, in the host's memory.
//!
//! Threads take runs of a launch's work-items until none is left, and the last to finish ends the launch. None waits
//! for another, so one that has moved on to the next launch never holds this one up.

use super::kernel::Kernel;
use crate::device::host_memory::map;
use crate::device::{BufferCopy, Done, Handle, Launch, Queue, Timing, processor_seconds, staging_capacity};
use crate::sync::lock;
use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use memmap2::{MmapMut, MmapRaw};
use rayon::ThreadPool;
use rustix::time::ClockId;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// A launch is cut into this many runs of work-items for each thread.
const RUNS_PER_THREAD: usize = 16;

pub(super) struct CpuQueue {
    pool: Arc<ThreadPool>,
    /// A running launch has it, and sends it back.
    staging: Option<MmapMut>,
    running: Option<Receiver<(MmapMut, Timing)>>,
}

impl CpuQueue {
    pub fn new(pool: Arc<ThreadPool>) -> Self {
        Self { pool, staging: None, running: None }
    }
}

impl Queue for CpuQueue {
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
        let staging = self.staging.take().context("nothing was staged")?;
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.running = Some(receiver);
        self.pool.spawn_fifo(move || {
            for upload in &launch.uploads {
                // SAFETY: no kernel is using the buffer yet.
                unsafe { bytes_of(upload) }.copy_from_slice(&staging[upload.staged.clone()]);
            }
            let threads = rayon::current_num_threads().min(launch.work_items);
            let (next_item, seconds) = Default::default();
            let running = Arc::new(Running {
                launch,
                threads,
                next_item,
                seconds,
                staging,
                sender,
                done: Mutex::new(done),
            });
            for running in std::iter::repeat_with(|| running.clone()).take(threads.saturating_sub(1)) {
                rayon::spawn_fifo(move || running.take_part());
            }
            running.take_part();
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

impl Drop for CpuQueue {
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

struct Running {
    launch: Launch,
    /// How many take part.
    threads: usize,
    next_item: AtomicUsize,
    /// The sums of those threads' elapsed time and of their processor time.
    seconds: Mutex<[f64; 2]>,
    staging: MmapMut,
    sender: Sender<(MmapMut, Timing)>,
    done: Mutex<Done>,
}

impl Running {
    fn take_part(self: Arc<Self>) {
        let (launch, started, worked) =
            (&self.launch, Instant::now(), processor_seconds(ClockId::ThreadCPUTime));
        let run_length = launch.work_items.div_ceil(self.threads.max(1) * RUNS_PER_THREAD);
        let buffers = launch.buffers.each_ref().map(|buffer| buffer.get::<MmapRaw>().as_mut_ptr());
        while let first = self.next_item.fetch_add(run_length, Ordering::Relaxed)
            && first < launch.work_items
        {
            for item in (first..launch.work_items).take(run_length) {
                // SAFETY: the launch owns the buffers, and no other thread takes this work-item.
                unsafe { launch.kernel.get::<Kernel>().run(buffers, item as u32, launch.initialises) }
            }
        }
        let mut seconds = lock(&self.seconds);
        seconds[0] += started.elapsed().as_secs_f64();
        seconds[1] += processor_seconds(ClockId::ThreadCPUTime) - worked;
        drop(seconds);
        if let Some(ended) = Arc::into_inner(self) {
            ended.end();
        }
    }

    /// The kernels' seconds are those that the launch would have taken alone.
    fn end(self) {
        let Self { launch, threads, seconds, mut staging, sender, done, .. } = self;
        download(&launch.download, &mut staging);
        drop(launch);
        let [elapsed, worked] = *lock(&seconds);
        let kernel_seconds = elapsed / threads.max(1) as f64;
        _ = sender.send((
            staging,
            Timing { kernel_seconds, transfer_seconds: 0.0, processor_seconds: Some(worked) },
        ));
        done.into_inner().unwrap_or_else(PoisonError::into_inner)();
    }
}

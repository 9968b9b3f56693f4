//! One group's round trips on an OpenCL device.

use super::owned::{Owned, own};
use super::processor_time::{self, LaunchClock};
use super::{Kernels, buffer_of};
use crate::device::{
    BufferCopy, Done, Handle, Launch, MAX_PITCH, Queue, Timing, host_memory, staging_capacity,
};
use crate::sync::lock;
use anyhow::{Context as _, Result, ensure};
use memmap2::MmapMut;
use opencl3::command_queue::{
    CL_QUEUE_PROFILING_ENABLE, CommandQueue, enqueue_copy_buffer, enqueue_copy_buffer_rect,
    enqueue_write_buffer,
};
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::memory::{Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_event, cl_int};
use std::ffi::c_void;
use std::mem::{forget, take};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::{Arc, Mutex};

pub(super) struct OpenClQueue {
    context: Arc<Owned<Context>>,
    queue: Owned<CommandQueue>,
    /// `None` on a GPU.
    clock: Option<Arc<LaunchClock>>,
    /// What that clock gave for the last launch.
    processor_seconds: Arc<Mutex<Option<f64>>>,
    /// The driver reads and writes it until the running launch's last event is complete.
    staging: Option<Staging>,
    running: Option<Launch>,
    transfers: Vec<Owned<Event>>,
    kernels: Vec<Owned<Event>>,
}

impl OpenClQueue {
    pub fn new(context: &Arc<Owned<Context>>, clock: Option<Arc<LaunchClock>>) -> Result<Self> {
        Ok(Self {
            queue: own(CommandQueue::create_default(context, CL_QUEUE_PROFILING_ENABLE)?),
            clock,
            processor_seconds: Arc::default(),
            staging: None,
            context: context.clone(),
            running: None,
            transfers: Vec::new(),
            kernels: Vec::new(),
        })
    }

    fn free_staging(&mut self) -> Result<()> {
        match self.staging.take() {
            Some(Staging::Pinned(pinned)) => pinned.unmap(&self.queue),
            Some(Staging::Plain(_)) | None => Ok(()),
        }
    }
}

enum Staging {
    Pinned(Pinned),
    Plain(MmapMut),
}

impl Staging {
    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Pinned(pinned) => pinned.bytes(),
            Self::Plain(memory) => memory,
        }
    }
}

/// Host memory that a GPU can copy to and from while it runs kernels. Drivers give that for a
/// mapped buffer that was made with `CL_MEM_ALLOC_HOST_PTR`.
struct Pinned {
    buffer: Owned<Buffer<u8>>,
    start: AtomicPtr<u8>,
    bytes: usize,
}

impl Pinned {
    fn new(context: &Context, queue: &CommandQueue, bytes: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: no host pointer is given, and the whole buffer is mapped. No kernel ever uses it.
        let buffer = unsafe {
            let buffer =
                own(Buffer::create(context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, null_mut())?);
            own(queue.enqueue_map_buffer(
                &buffer,
                CL_BLOCKING,
                CL_MAP_READ | CL_MAP_WRITE,
                0,
                bytes,
                &mut start,
                &[],
            )?);
            buffer
        };
        Ok(Self { buffer, start: AtomicPtr::new(start.cast()), bytes })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it stays mapped until `unmap` takes it.
        unsafe { std::slice::from_raw_parts_mut(*self.start.get_mut(), self.bytes) }
    }

    fn unmap(self, queue: &CommandQueue) -> Result<()> {
        // SAFETY: this is the pointer that mapping gave, and the queue ends earlier transfers first.
        Ok(own(unsafe {
            queue.enqueue_unmap_mem_object(self.buffer.get(), self.start.into_inner().cast(), &[])
        }?)
        .wait()?)
    }
}

extern "C" fn notify(_event: cl_event, _status: cl_int, done: *mut c_void) {
    // SAFETY: `submit` leaked this box for one callback, which the driver makes exactly once.
    let done = unsafe { Box::from_raw(done.cast::<Done>()) };
    done();
}

fn seconds(events: &[Owned<Event>]) -> Result<f64> {
    let nanoseconds = |event: &Owned<Event>| {
        Ok(event.profiling_command_end()?.saturating_sub(event.profiling_command_start()?))
    };
    Ok(events.iter().map(nanoseconds).sum::<Result<u64>>()? as f64 * 1e-9)
}

impl Queue for OpenClQueue {
    fn spread(
        &mut self,
        from: &Handle,
        from_pitch: u64,
        to: &Handle,
        to_pitch: u64,
        rows: u64,
    ) -> Result<()> {
        let (from, to) = (buffer_of(from).get(), buffer_of(to).get());
        if rows == 1 || to_pitch > MAX_PITCH {
            return (0..rows).try_for_each(|row| {
                let [source, target, bytes] =
                    [row * from_pitch, row * to_pitch, from_pitch].map(|n| n as usize);
                // SAFETY: the driver checks the ranges against the buffers.
                let event = unsafe {
                    enqueue_copy_buffer(self.queue.get(), from, to, source, target, bytes, 0, null())
                };
                Ok(own(Event::new(event.map_err(ClError)?)).wait()?)
            });
        }
        let (origin, region) = ([0; 3], [from_pitch as usize, rows as usize, 1]);
        // SAFETY: origins and region are arrays of three, and the driver checks them against the buffers.
        let event = unsafe {
            enqueue_copy_buffer_rect(
                self.queue.get(),
                from,
                to,
                origin.as_ptr(),
                origin.as_ptr(),
                region.as_ptr(),
                from_pitch as usize,
                0,
                to_pitch as usize,
                0,
                0,
                null(),
            )
        };
        // Waiting frees the old buffer sooner, and shows whether the new one could be committed.
        Ok(own(Event::new(event.map_err(ClError)?)).wait()?)
    }

    fn staging(&mut self, bytes: usize) -> Result<&mut [u8]> {
        if self.running.is_some() {
            // The last launch failed half way.
            self.queue.finish()?;
            (self.running, self.kernels, self.transfers) = Default::default();
        }
        if self.staging.as_mut().is_some_and(|staging| staging.bytes().len() < bytes) {
            self.free_staging()?;
        }
        let staging = match self.staging.take() {
            Some(staging) => staging,
            None if self.clock.is_none() => {
                Staging::Pinned(Pinned::new(&self.context, &self.queue, staging_capacity(bytes))?)
            }
            None => Staging::Plain(host_memory::map(staging_capacity(bytes), false)?),
        };
        Ok(self.staging.insert(staging).bytes())
    }

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let done: Done = match self.clock.clone() {
            Some(clock) => {
                let (submitted, seconds) = (processor_time::now(), self.processor_seconds.clone());
                Box::new(move || {
                    *lock(&seconds) = Some(clock.end_launch(submitted));
                    done();
                })
            }
            None => done,
        };
        let launch = self.running.insert(launch);
        let staging = self.staging.as_mut().context("nothing was staged")?.bytes();
        for BufferCopy { buffer, offset, staged } in &launch.uploads {
            let (queue, buffer, bytes) =
                (self.queue.get(), buffer_of(buffer).get(), &staging[staged.clone()]);
            // SAFETY: `self` keeps the bytes in place until `collect` or `drop` has waited.
            let event = unsafe {
                let start = bytes.as_ptr().cast();
                enqueue_write_buffer(queue, buffer, CL_NON_BLOCKING, *offset, bytes.len(), start, 0, null())
            };
            self.transfers.push(own(Event::new(event.map_err(ClError)?)));
        }
        let kernels = lock(&launch.kernel.get::<Kernels>().0);
        for kernel in &kernels[usize::from(!launch.initialises)..] {
            for (index, buffer) in (0..).zip(launch.buffers.iter().map(buffer_of)) {
                // SAFETY: every argument of both kernels is a buffer.
                unsafe { kernel.set_arg(index, &buffer.get()) }?;
            }
            // SAFETY: there is one dimension, and the mailbox has an entry for each warp.
            self.kernels.push(own(unsafe {
                self.queue.enqueue_nd_range_kernel(
                    kernel.get(),
                    1,
                    null(),
                    &launch.work_items,
                    &launch.work_group,
                    &[],
                )
            }?));
        }
        let BufferCopy { buffer, offset, staged } = &launch.download;
        let bytes = &mut staging[staged.clone()];
        // SAFETY: as for the writes, which the queue finishes first.
        let last = own(unsafe {
            self.queue.enqueue_read_buffer(buffer_of(buffer), CL_NON_BLOCKING, *offset, bytes, &[])
        }?);
        last.set_callback(CL_COMPLETE, notify, Box::into_raw(Box::new(done)).cast())?;
        self.transfers.push(last);
        Ok(self.queue.flush()?)
    }

    fn check(&self) -> Result<()> {
        for event in self.kernels.iter().chain(&self.transfers) {
            let status = event.command_execution_status()?.0;
            ensure!(status >= CL_COMPLETE, ClError(status));
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<Timing> {
        self.queue.finish()?;
        self.check()?;
        self.running.take().context("no launch was submitted")?;
        let (kernels, transfers) = (take(&mut self.kernels), take(&mut self.transfers));
        Ok(Timing {
            kernel_seconds: seconds(&kernels)?,
            transfer_seconds: seconds(&transfers)?,
            processor_seconds: lock(&self.processor_seconds).take(),
        })
    }

    fn download(&mut self, copies: &[BufferCopy]) -> Result<()> {
        let staging = self.staging.as_mut().context("nothing was staged")?.bytes();
        for BufferCopy { buffer, offset, staged } in copies {
            let bytes = &mut staging[staged.clone()];
            // SAFETY: the read has ended when the call returns.
            own(unsafe {
                self.queue.enqueue_read_buffer(buffer_of(buffer), CL_BLOCKING, *offset, bytes, &[])
            }?);
        }
        Ok(())
    }
}

impl Drop for OpenClQueue {
    fn drop(&mut self) {
        if self.queue.finish().is_err() {
            // The driver may still use these.
            return forget((self.running.take(), self.staging.take()));
        }
        _ = self.free_staging();
    }
}

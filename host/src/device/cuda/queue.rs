//! One group's round trips on a CUDA stream. They go through pinned memory, so that they can
//! overlap with the other group's kernels.

use super::{Buffer, Context, Kernels, Raw};
use crate::device::{BufferCopy, Done, Handle, Launch, MAX_PITCH, Queue, Timing, staging_capacity};
use anyhow::{Context as _, Result};
use cudarc::driver::result::{self, event, stream};
use cudarc::driver::sys::{self, CUmemorytype::CU_MEMORYTYPE_DEVICE};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// Host memory that the GPU can copy to and from while it runs kernels.
struct Pinned {
    context: Arc<Context>,
    start: Raw<u8>,
    bytes: usize,
}

impl Pinned {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the context is current.
        let start = unsafe { result::malloc_host(bytes, 0) }.context("cannot allocate pinned memory")?;
        Ok(Self { context: context.clone(), start: Raw(start.cast()), bytes })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the driver has mapped it, and it is ours until `drop`. The host looks at it only between launches.
        unsafe { std::slice::from_raw_parts_mut(self.start.0, self.bytes) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the stream is idle when this is replaced or dropped.
        _ = self.context.enter().map(|_entered| unsafe { result::free_host(self.start.0.cast()) });
    }
}

fn device_address(copy: &BufferCopy) -> sys::CUdeviceptr {
    copy.buffer.get::<Buffer>().address + copy.offset as u64
}

pub(super) struct Stream {
    context: Arc<Context>,
    raw: Raw<sys::CUstream_st>,
    /// Before the upload, before the kernels, after them, and after the download.
    marks: Vec<Raw<sys::CUevent_st>>,
    staging: Option<Pinned>,
    running: Option<Launch>,
}

impl Stream {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let _entered = context.enter()?;
        let raw = Raw(stream::create(stream::StreamKind::NonBlocking)?);
        let mut stream = Self { context, raw, marks: Vec::new(), staging: None, running: None };
        for _ in 0..4 {
            stream.marks.push(Raw(event::create(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC)?));
        }
        Ok(stream)
    }

    fn seconds(&self, from: usize) -> Result<f64> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;
        let mut milliseconds = 0.0;
        // SAFETY: the symbol has this type, and both events are complete. It is looked up here
        // because `cudarc` would call its second version, which drivers before 12.8 lack.
        unsafe {
            let elapsed = sys::culib().get::<Elapsed>(b"cuEventElapsedTime\0")?;
            elapsed(&mut milliseconds, self.marks[from].0, self.marks[from + 1].0).result()?;
        }
        Ok(f64::from(milliseconds) * 1e-3)
    }
}

/// Unlike a host function, a stream's callback is called after a fault too.
unsafe extern "C" fn notify(_stream: sys::CUstream, _status: sys::CUresult, done: *mut c_void) {
    // SAFETY: `submit` leaked this box for one callback, which the driver makes exactly once.
    let done = unsafe { Box::from_raw(done.cast::<Done>()) };
    done();
}

impl Queue for Stream {
    fn spread(
        &mut self,
        from: &Handle,
        from_pitch: u64,
        to: &Handle,
        to_pitch: u64,
        rows: u64,
    ) -> Result<()> {
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CU_MEMORYTYPE_DEVICE,
            srcHost: null(),
            srcDevice: from.get::<Buffer>().address,
            srcArray: null_mut(),
            srcPitch: from_pitch as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: to.get::<Buffer>().address,
            dstArray: null_mut(),
            dstPitch: to_pitch as usize,
            WidthInBytes: from_pitch as usize,
            Height: rows as usize,
        };
        let _entered = self.context.enter()?;
        // SAFETY: the caller's rows lie within both buffers, which it holds until the wait is over.
        // The unaligned form takes pitches that `cuMemAllocPitch` did not choose. It runs on the
        // default stream, and ours is idle.
        unsafe {
            match rows == 1 || to_pitch > MAX_PITCH {
                true => (0..rows).try_for_each(|row| {
                    let (to, from) = (copy.dstDevice + row * to_pitch, copy.srcDevice + row * from_pitch);
                    result::memcpy_dtod_sync(to, from, from_pitch as usize)
                })?,
                false => sys::cuMemcpy2DUnaligned_v2(&copy).result()?,
            }
            Ok(stream::synchronize(null_mut())?)
        }
    }

    fn staging(&mut self, bytes: usize) -> Result<&mut [u8]> {
        if self.running.is_some() {
            let _entered = self.context.enter()?;
            // SAFETY: the stream is live. Its last launch failed half way.
            unsafe { stream::synchronize(self.raw.0) }?;
            self.running = None;
        }
        let kept = self.staging.take().filter(|staging| staging.bytes >= bytes);
        let staging = kept.map_or_else(|| Pinned::new(&self.context, staging_capacity(bytes)), Ok)?;
        Ok(self.staging.insert(staging).bytes())
    }

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let _entered = self.context.enter()?;
        let (launch, raw) = (self.running.insert(launch), self.raw.0);
        let staging = self.staging.as_mut().context("nothing was staged")?.bytes();
        let mut addresses = launch.buffers.each_ref().map(|buffer| buffer.get::<Buffer>().address);
        let mut arguments: Vec<_> =
            addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast()).collect();
        let (grid, block) =
            (((launch.work_items / launch.work_group) as u32, 1, 1), (launch.work_group as u32, 1, 1));
        // SAFETY: the copies lie within their buffers, and `self` holds those and the staging memory until
        // `collect` or `drop` has waited. The kernels take these pointers, which the driver copies at once,
        // and the mailbox has an entry for each warp.
        unsafe {
            event::record(self.marks[0].0, raw)?;
            for upload in &launch.uploads {
                result::memcpy_htod_async(device_address(upload), &staging[upload.staged.clone()], raw)?;
            }
            event::record(self.marks[1].0, raw)?;
            for function in &launch.kernel.get::<Kernels>().functions[usize::from(!launch.initialises)..] {
                result::launch_kernel(function.0, grid, block, 0, raw, &mut arguments)?;
            }
            event::record(self.marks[2].0, raw)?;
            let download = &launch.download;
            result::memcpy_dtoh_async(&mut staging[download.staged.clone()], device_address(download), raw)?;
            event::record(self.marks[3].0, raw)?;
            Ok(sys::cuStreamAddCallback(raw, Some(notify), Box::into_raw(Box::new(done)).cast(), 0)
                .result()?)
        }
    }

    fn collect(&mut self) -> Result<Timing> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is live. It has been reached, so this only reports a fault.
        unsafe { event::synchronize(self.marks[3].0) }?;
        self.running.take().context("no launch was submitted")?;
        Ok(Timing {
            processor_seconds: None,
            kernel_seconds: self.seconds(1)?,
            transfer_seconds: self.seconds(0)? + self.seconds(2)?,
        })
    }

    fn download(&mut self, copies: &[BufferCopy]) -> Result<()> {
        let (_entered, raw) = (self.context.enter()?, self.raw.0);
        let staging = self.staging.as_mut().context("nothing was staged")?.bytes();
        // SAFETY: the copies lie within their buffers. The wait comes whether or not all of them have started.
        unsafe {
            let started = copies.iter().try_for_each(|copy| {
                result::memcpy_dtoh_async(&mut staging[copy.staged.clone()], device_address(copy), raw)
            });
            // Waiting for an event sleeps, where waiting for the stream would spin.
            let ended =
                event::record(self.marks[3].0, raw).and_then(|()| event::synchronize(self.marks[3].0));
            Ok(started.and(ended.inspect_err(|_| _ = stream::synchronize(raw)))?)
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and the wait ends every use of them and of the fields.
        _ = self.context.enter().map(|_entered| unsafe {
            _ = stream::synchronize(self.raw.0);
            self.marks.iter().for_each(|mark| _ = event::destroy(mark.0));
            stream::destroy(self.raw.0)
        });
    }
}

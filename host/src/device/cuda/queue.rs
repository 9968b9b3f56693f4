//! One group's round trips on a CUDA stream. They go through pinned memory, so that they can
//! overlap with the other group's kernels.

use super::{Buffer, Context, Kernels, Raw};
use crate::device::{Completed, Done, Handle, Launch, MAX_PITCH, Queue};
use anyhow::{Context as _, Result};
use cudarc::driver::result::{self, event, stream};
use cudarc::driver::sys::{self, CUmemorytype::CU_MEMORYTYPE_DEVICE};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// A mailbox on the device, and its copy in pinned memory.
struct Staging {
    device: Buffer,
    host: Raw<u8>,
    bytes: usize,
}

impl Staging {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let device = Buffer::new(context, bytes)?;
        // SAFETY: the context is current, and the memory is as long as what is cleared.
        let host = unsafe {
            let host = result::malloc_host(bytes, 0).context("cannot allocate pinned memory")?.cast::<u8>();
            host.write_bytes(0, bytes);
            Raw(host)
        };
        Ok(Self { device, host, bytes })
    }

    fn host(&mut self) -> &mut [u8] {
        // SAFETY: it is ours until `drop`, and the host looks at it only between launches.
        unsafe { std::slice::from_raw_parts_mut(self.host.0, self.bytes) }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: the stream is idle when this is replaced or dropped.
        _ = self.device.context.enter().map(|_entered| unsafe { result::free_host(self.host.0.cast()) });
    }
}

pub(super) struct Stream {
    context: Arc<Context>,
    raw: Raw<sys::CUstream_st>,
    /// Before the upload, before the kernels, after them, and after the download.
    marks: Vec<Raw<sys::CUevent_st>>,
    staging: Option<Staging>,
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

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let _entered = self.context.enter()?;
        if self.running.is_some() {
            // SAFETY: the stream is live. Its last launch failed half way.
            unsafe { stream::synchronize(self.raw.0) }?;
        }
        let launch = self.running.insert(launch);
        let (upload, download, raw) = (launch.upload.clone(), launch.download.clone(), self.raw.0);
        self.staging.take_if(|staging| staging.bytes < download.end);
        let staging = match &mut self.staging {
            Some(staging) => staging,
            none => none.insert(Staging::new(&self.context, download.end.next_power_of_two())?),
        };
        launch.send(staging.host());
        let mailbox = staging.device.address;
        let buffers = launch.buffers.iter().map(|buffer| buffer.get::<Buffer>().address);
        let mut addresses: Vec<_> = [mailbox].into_iter().chain(buffers).collect();
        let mut arguments: Vec<_> =
            addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast()).collect();
        let (grid, block) =
            (((launch.work_items / launch.work_group) as u32, 1, 1), (launch.work_group as u32, 1, 1));
        // SAFETY: the ranges are within both mailboxes, and `self` holds those and the launch's
        // handles until `collect` or `drop` has waited. Each kernel takes eight pointers, which the
        // driver copies at once, and the mailbox has a record for each thread.
        unsafe {
            event::record(self.marks[0].0, raw)?;
            result::memcpy_htod_async(mailbox + upload.start as u64, &staging.host()[upload], raw)?;
            event::record(self.marks[1].0, raw)?;
            for function in &launch.kernel.get::<Kernels>().functions[usize::from(!launch.initialises)..] {
                result::launch_kernel(function.0, grid, block, 0, raw, &mut arguments)?;
            }
            event::record(self.marks[2].0, raw)?;
            let source = mailbox + download.start as u64;
            result::memcpy_dtoh_async(&mut staging.host()[download], source, raw)?;
            event::record(self.marks[3].0, raw)?;
            Ok(sys::cuStreamAddCallback(raw, Some(notify), Box::into_raw(Box::new(done)).cast(), 0)
                .result()?)
        }
    }

    fn collect(&mut self) -> Result<Completed> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is live. It has been reached, so this only reports a fault.
        unsafe { event::synchronize(self.marks[3].0) }?;
        let (mut launch, staging) =
            self.running.take().zip(self.staging.as_mut()).context("no launch was submitted")?;
        launch.receive(staging.host());
        let (kernel_seconds, transfer_seconds) = (self.seconds(1)?, self.seconds(0)? + self.seconds(2)?);
        Ok(Completed { mailbox: launch.mailbox, kernel_seconds, transfer_seconds })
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

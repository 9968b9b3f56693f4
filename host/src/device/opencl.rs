//! OpenCL devices, through whichever loader the system has at run time.

use super::{Completed, Device, DeviceChoice, DeviceInfo, DeviceKind, Handle, Launch, Queue, host_memory};
use anyhow::{Context as _, Result, anyhow, ensure};
use memmap2::MmapMut;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue, enqueue_copy_buffer_rect};
use opencl3::context::Context;
use opencl3::device::{self, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU};
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{
    Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem,
};
use opencl3::platform::{Platform, get_platforms};
use opencl3::program::Program;
use opencl3::types::{CL_NON_BLOCKING, cl_event, cl_int};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// Without the second, OpenCL lets single-precision division and square root be a few bits off.
const BUILD_OPTIONS: &str = "-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt -w";

/// Every device of every platform. Drivers set themselves up on first use, and not all of them
/// can do that on two threads at once.
static FOUND: LazyLock<Vec<(Platform, device::Device)>> = LazyLock::new(|| {
    // PoCL would compile each kernel again at its first launch, outside our cache and limits.
    const SPECIALISE: &str = "POCL_WORK_GROUP_SPECIALIZATION";
    if std::env::var_os(SPECIALISE).is_none() {
        // SAFETY: Rust's own readers of the environment take a lock, and no driver has been loaded
        // yet. PoCL can be told this in no other way.
        unsafe { std::env::set_var(SPECIALISE, "0") };
    }
    let platforms = get_platforms().inspect_err(|error| tracing::debug!("no OpenCL platform: {error}"));
    let devices = |platform: Platform| {
        let ids = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        ids.into_iter().map(move |id| (platform, device::Device::new(id)))
    };
    platforms.unwrap_or_default().into_iter().flat_map(devices).collect()
});

pub(super) fn list() -> Vec<DeviceInfo> {
    let described =
        FOUND.iter().enumerate().map(|(number, (platform, device))| describe(number, platform, device));
    described
        .filter_map(|info| {
            info.inspect_err(|error| tracing::warn!("an OpenCL device does not answer: {error}")).ok()
        })
        .collect()
}

fn describe(number: usize, platform: &Platform, device: &device::Device) -> Result<DeviceInfo> {
    let (single, double) = (device.single_fp_config()?, device.double_fp_config().unwrap_or(0));
    let needs = [
        (device.available()?, "its driver reports it as unavailable"),
        (device.compiler_available()?, "its driver has no compiler"),
        (device.endian_little()?, "it is big-endian"),
        (double != 0, "it has no 64-bit floats"),
        (single & device::CL_FP_DENORM != 0, "it flushes subnormal 32-bit floats to zero"),
        (
            single & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
            "it cannot round 32-bit division exactly",
        ),
    ];
    Ok(DeviceInfo {
        id: DeviceChoice::OpenCl(Some(number)),
        name: device.name()?.trim().into(),
        driver: format!("{} {}", platform.name()?.trim(), device.driver_version()?.trim()),
        kind: if device.dev_type()? & CL_DEVICE_TYPE_CPU != 0 { DeviceKind::Cpu } else { DeviceKind::Gpu },
        compute_units: device.max_compute_units()?.max(1),
        memory: device.global_mem_size()?,
        unusable: needs.iter().find(|(met, _)| !met).map(|(_, reason)| (*reason).into()),
        max_allocation: device.max_mem_alloc_size()?,
    })
}

pub(super) struct OpenCl {
    info: DeviceInfo,
    context: Arc<Context>,
}

impl OpenCl {
    pub fn open(number: usize, info: DeviceInfo) -> Result<Self> {
        let context =
            Context::from_device(&FOUND[number].1).with_context(|| format!("cannot open device {info}"))?;
        Ok(Self { info, context: Arc::new(context) })
    }

    fn finish_program(&self, mut program: Program) -> Result<Program> {
        match program.build(self.context.devices(), BUILD_OPTIONS) {
            Ok(()) => Ok(program),
            Err(error) => {
                let log = program.get_build_log(self.context.default_device()).unwrap_or_default();
                Err(anyhow!("the driver could not build the kernel: {error}\n{}", log.trim()))
            }
        }
    }
}

/// `data_init` and `wasm_entry`. Their arguments are state, so one launch is set up at a time.
struct Kernels(Mutex<[Kernel; 2]>);

/// A buffer, and on a CPU the memory behind it, which is unmapped after the buffer is released.
struct Allocation {
    buffer: Buffer<u8>,
    _backing: Option<MmapMut>,
}

fn buffer_of(handle: &Handle) -> &Buffer<u8> {
    &handle.get::<Allocation>().buffer
}

fn allocate(context: &Context, bytes: usize) -> Result<Buffer<u8>> {
    // SAFETY: no host pointer is given.
    unsafe { Buffer::create(context, CL_MEM_READ_WRITE, bytes.max(1), null_mut()) }
        .with_context(|| format!("the device cannot allocate {bytes} bytes"))
}

impl Device for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn build(&self, source: &str) -> Result<Vec<u8>> {
        let program = self.finish_program(Program::create_from_source(&self.context, source)?)?;
        // Some drivers generate machine code only now.
        program.get_binaries()?.pop().filter(|binary| !binary.is_empty()).context("the driver gave no binary")
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        // SAFETY: the devices are the context's own, and the binary is one that `build` gave.
        let program =
            unsafe { Program::create_from_binary(&self.context, self.context.devices(), &[binary]) }?;
        let program = self.finish_program(program)?;
        let kernels = [Kernel::create(&program, "data_init")?, Kernel::create(&program, "wasm_entry")?];
        Ok(Handle::new(Kernels(Mutex::new(kernels))))
    }

    fn allocate(&self, bytes: u64) -> Result<Handle> {
        if self.info.kind != DeviceKind::Cpu {
            return Ok(Handle::new(Allocation {
                buffer: allocate(&self.context, bytes.try_into()?)?,
                _backing: None,
            }));
        }
        let mut memory = host_memory::map(bytes.try_into()?)?;
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
        // SAFETY: the memory outlives the buffer, and whoever enqueues a command holds both until it ends.
        let buffer =
            unsafe { Buffer::create(&self.context, flags, memory.len(), memory.as_mut_ptr().cast()) };
        let buffer = buffer.with_context(|| format!("the device cannot allocate {bytes} bytes"))?;
        Ok(Handle::new(Allocation { buffer, _backing: Some(memory) }))
    }

    fn upload(&self, content: &[u8]) -> Result<Handle> {
        let (flags, source) = (CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, content.as_ptr().cast_mut().cast());
        // SAFETY: the driver only reads `content`, and has copied it when the call returns.
        let buffer = unsafe { Buffer::<u8>::create(&self.context, flags, content.len(), source) };
        Ok(Handle::new(Allocation {
            buffer: buffer.context("the device has no room for the module")?,
            _backing: None,
        }))
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(OpenClQueue {
            queue: CommandQueue::create_default(&self.context, CL_QUEUE_PROFILING_ENABLE)?,
            mailbox: allocate(&self.context, 0)?,
            mailbox_bytes: 0,
            context: self.context.clone(),
            running: None,
            transfers: Vec::new(),
            kernels: Vec::new(),
        }))
    }
}

struct OpenClQueue {
    context: Arc<Context>,
    queue: CommandQueue,
    mailbox: Buffer<u8>,
    mailbox_bytes: usize,
    /// The driver reads and writes this launch's mailbox until its last event is complete.
    running: Option<Launch>,
    transfers: Vec<Event>,
    kernels: Vec<Event>,
}

type Done = Box<dyn FnOnce() + Send>;

extern "C" fn notify(_event: cl_event, _status: cl_int, done: *mut c_void) {
    // SAFETY: `submit` leaked this box for one callback, which the driver makes exactly once.
    let done = unsafe { Box::from_raw(done.cast::<Done>()) };
    done();
}

fn seconds(events: &[Event]) -> Result<f64> {
    let nanoseconds = |event: &Event| {
        let status = event.command_execution_status()?.0;
        ensure!(status == CL_COMPLETE, "the device failed: {}", ClError(status));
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
        Ok(Event::new(event.map_err(ClError)?).wait()?)
    }

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let launch = self.running.insert(launch);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut launch.mailbox);
        if launch.download.end > self.mailbox_bytes {
            self.mailbox_bytes = launch.download.end.next_power_of_two();
            self.mailbox = allocate(&self.context, self.mailbox_bytes)?;
        }
        let (upload, download) = (launch.upload.clone(), launch.download.clone());
        // SAFETY: `self.running` keeps the bytes in place until `collect` or `drop` has waited.
        self.transfers.push(unsafe {
            self.queue.enqueue_write_buffer(
                &mut self.mailbox,
                CL_NON_BLOCKING,
                upload.start,
                &bytes[upload],
                &[],
            )
        }?);
        let kernels = launch.kernel.get::<Kernels>().0.lock().unwrap_or_else(PoisonError::into_inner);
        for kernel in &kernels[usize::from(!launch.initialises)..] {
            let buffers = launch.buffers.iter().map(buffer_of);
            for (index, buffer) in (0..).zip([&self.mailbox].into_iter().chain(buffers)) {
                // SAFETY: every argument of both kernels is a buffer.
                unsafe { kernel.set_arg(index, &buffer.get()) }?;
            }
            // SAFETY: there is one dimension, and the mailbox has a record for each work-item.
            self.kernels.push(unsafe {
                self.queue.enqueue_nd_range_kernel(
                    kernel.get(),
                    1,
                    null(),
                    &launch.records,
                    &launch.warp,
                    &[],
                )
            }?);
        }
        // SAFETY: as for the write, which the queue finishes first.
        let last = unsafe {
            self.queue.enqueue_read_buffer(
                &self.mailbox,
                CL_NON_BLOCKING,
                download.start,
                &mut bytes[download],
                &[],
            )
        }?;
        last.set_callback(CL_COMPLETE, notify, Box::into_raw(Box::new(done)).cast())?;
        self.transfers.push(last);
        Ok(self.queue.flush()?)
    }

    fn collect(&mut self) -> Result<Completed> {
        self.queue.finish()?;
        let launch = self.running.take().context("no launch was submitted")?;
        let (kernels, transfers) = (std::mem::take(&mut self.kernels), std::mem::take(&mut self.transfers));
        Ok(Completed {
            mailbox: launch.mailbox,
            kernel_seconds: seconds(&kernels)?,
            transfer_seconds: seconds(&transfers)?,
        })
    }
}

impl Drop for OpenClQueue {
    fn drop(&mut self) {
        if self.queue.finish().is_err() {
            // The driver may still write to it.
            std::mem::forget(self.running.take());
        }
    }
}

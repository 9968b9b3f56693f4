//! OpenCL devices, through whichever loader the system has at run time.

mod icd;
mod queue;

use super::{Device, DeviceChoice, DeviceInfo, DeviceKind, Handle, Queue, host_memory};
use anyhow::{Context as _, Result, anyhow};
use memmap2::MmapMut;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{self, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU};
use opencl3::kernel::Kernel;
use opencl3::memory::{
    Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR,
};
use opencl3::platform::Platform;
use opencl3::program::Program;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

const BUILD_OPTIONS: &str = "-cl-std=CL1.2 -w";
/// These would fail the build on a device that lacks the capability.
const EXACT_OPTIONS: &str = " -cl-fp32-correctly-rounded-divide-sqrt -DROUNDS_EXACTLY";
/// Some drivers count the bytes of a fill in 32 bits.
const MAX_FILL_BYTES: usize = 1 << 30;

/// Every device of every platform. Drivers set themselves up on first use, and not all of them
/// can do that on two threads at once.
static FOUND: LazyLock<Vec<(Platform, device::Device)>> = LazyLock::new(|| {
    let devices = |platform: &Platform| {
        let (platform, ids) = (*platform, platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
        ids.into_iter().map(move |id| (platform, device::Device::new(id)))
    };
    icd::LOADED.platforms.iter().flat_map(devices).collect()
});

pub(super) fn advice() -> Vec<String> {
    let missing = FOUND
        .is_empty()
        .then(|| "No OpenCL device was found. Install your GPU's driver, or PoCL for the CPU.".into());
    missing.into_iter().chain(icd::LOADED.advice.clone()).collect()
}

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
        (device.available()?, "its driver reports it as unavailable; see whether another process holds it"),
        (device.compiler_available()?, "its driver has no compiler; install the full OpenCL runtime"),
        (device.endian_little()?, "it is big-endian; use another device"),
        (
            double != 0,
            "it has no 64-bit floats; use another device, or turn on the driver's emulation of them",
        ),
        (
            single & device::CL_FP_DENORM != 0,
            "it flushes subnormal 32-bit floats to zero; try a newer driver, or another device",
        ),
    ];
    let is_cpu = device.dev_type()? & CL_DEVICE_TYPE_CPU != 0;
    // PoCL reports the widths of the processor, even when it is told to build for a lesser one.
    let is_wide = device.native_vector_width_int()? >= 16 && !device.name()?.contains("haswell");
    Ok(DeviceInfo {
        id: DeviceChoice::OpenCl(Some(number)),
        name: device.name()?.trim().into(),
        driver: format!("{} {}", platform.name()?.trim(), device.driver_version()?.trim()),
        kind: if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu },
        compute_units: device.max_compute_units()?.max(1),
        memory: device.global_mem_size()?,
        unusable: needs.iter().find(|(met, _)| !met).map(|(_, reason)| (*reason).into()),
        max_allocation: device.max_mem_alloc_size()?,
        vector_lanes: is_cpu.then_some(if is_wide { 16 } else { 8 }),
    })
}

pub(super) struct OpenCl {
    info: DeviceInfo,
    context: Arc<Context>,
    filler: CommandQueue,
    build_options: String,
}

impl OpenCl {
    pub fn open(number: usize, info: DeviceInfo) -> Result<Self> {
        let context =
            Context::from_device(&FOUND[number].1).with_context(|| format!("cannot open device {info}"))?;
        let exact = FOUND[number].1.single_fp_config()? & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        let build_options = [BUILD_OPTIONS, if exact { EXACT_OPTIONS } else { "" }].concat();
        Ok(Self {
            info,
            filler: CommandQueue::create_default(&context, 0)?,
            context: Arc::new(context),
            build_options,
        })
    }

    /// A driver may commit a buffer only at its first use, so the fill also shows whether it has room.
    fn allocate_zeroes(&self, bytes: usize) -> Result<Handle> {
        let mut buffer = allocate(&self.context, bytes)?;
        for start in (0..bytes).step_by(MAX_FILL_BYTES) {
            let length = MAX_FILL_BYTES.min(bytes - start);
            // SAFETY: the range is in the buffer, and the driver has copied the pattern when the call returns.
            let filled = unsafe { self.filler.enqueue_fill_buffer(&mut buffer, &[0; 4], start, length, &[]) };
            filled
                .and_then(|event| event.wait())
                .with_context(|| format!("the device cannot allocate {bytes} bytes"))?;
        }
        Ok(Handle::new(Allocation { buffer, _backing: None }))
    }

    fn finish_program(&self, mut program: Program) -> Result<Program> {
        match program.build(self.context.devices(), &self.build_options) {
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

    fn allocate(&self, bytes: u64, dense: bool) -> Result<Handle> {
        if self.info.kind != DeviceKind::Cpu {
            return self.allocate_zeroes(bytes.next_multiple_of(4).max(4).try_into()?);
        }
        let mut memory = host_memory::map(bytes.try_into()?, dense)?;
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
        Ok(Box::new(queue::OpenClQueue::new(&self.context)?))
    }
}

//! OpenCL devices, through whichever loader the system has at run time.

mod icd;
mod owned;
mod processor_time;
mod queue;

pub(crate) use icd::place_driver_cache;

use super::{Device, DeviceChoice, DeviceInfo, DeviceKind, Handle, Queue, host_memory};
use crate::sync::lock;
use anyhow::{Context as _, Result, anyhow};
use memmap2::MmapMut;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::context::context::CL_CONTEXT_PLATFORM;
use opencl3::device::{self, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU};
use opencl3::error_codes::ClError;
use opencl3::kernel::Kernel;
use opencl3::memory::{
    Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem,
    set_mem_object_destructor_callback,
};
use opencl3::platform::Platform;
use opencl3::program::Program;
use opencl3::types::{cl_context_properties, cl_mem};
use owned::{Owned, own};
use processor_time::LaunchClock;
use std::ffi::c_void;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

/// Drivers add what these say to the options of every build.
const OPTION_VARIABLES: [&str; 3] =
    ["POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND"];
/// These would fail the build on a device that lacks the capability.
const EXACT_OPTIONS: &str = " -cl-fp32-correctly-rounded-divide-sqrt -DROUNDS_EXACTLY";
/// Some drivers count the bytes of a fill in 32 bits.
const MAX_FILL_BYTES: usize = 1 << 30;

/// Every device of every platform. Drivers set themselves up on first use, and not all of them
/// can do that on two threads at once.
static FOUND: LazyLock<Vec<(Platform, device::Device)>> = LazyLock::new(|| {
    let devices = |platform: &Platform| {
        let ids = platform
            .get_devices(CL_DEVICE_TYPE_ALL)
            .inspect_err(|error| tracing::info!("an OpenCL driver does not answer: {error}"));
        let (platform, ids) = (*platform, ids.unwrap_or_default());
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
    let is_cpu = device.dev_type()? & CL_DEVICE_TYPE_CPU != 0;
    let version = device.version()?;
    let needs = [
        (
            !version.starts_with("OpenCL 1.0") && !version.starts_with("OpenCL 1.1"),
            "its driver is older than OpenCL 1.2; try a newer driver, or another device",
        ),
        (device.available()?, "its driver reports it as unavailable; see whether another process holds it"),
        (device.compiler_available()?, "its driver has no compiler; install the full OpenCL runtime"),
        (device.endian_little()?, "it is big-endian; use another device"),
        (
            is_cpu || device.max_work_group_size()? >= 64,
            "its work-groups are smaller than 64 lanes; use another device",
        ),
    ];
    // PoCL reports the widths of the processor, even when it is told to build for a lesser one.
    let is_wide = device.native_vector_width_int()? >= 16 && !device.name()?.contains("haswell");
    let name = device.name()?.trim().to_owned();
    let driver = format!("{} {}", platform.name()?.trim(), device.driver_version()?.trim());
    Ok(DeviceInfo {
        id: DeviceChoice::OpenCl(Some(number)),
        compiler: format!("{name} / {driver}"),
        name,
        driver,
        kind: if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu },
        compute_units: device.max_compute_units()?.max(1),
        memory: device.global_mem_size()?,
        unusable: needs.iter().find(|(met, _)| !met).map(|(_, reason)| (*reason).into()),
        max_allocation: device.max_mem_alloc_size()?,
        vendor: device.vendor_id()?,
        may_have_watchdog: true,
        vector_lanes: is_cpu.then_some(if is_wide { 16 } else { 8 }),
        warp_lanes: None,
        has_subgroups: subgroup_standard(device)?.is_some(),
        // OpenCL 2.0 deprecates this query, and has no other.
        shares_host_memory: is_cpu || device.host_unified_memory().unwrap_or(false),
        soft_floats: Default::default(),
        misruns_nesting: false,
    })
}

/// The version of OpenCL C in which the device has subgroups, if any.
fn subgroup_standard(device: &device::Device) -> Result<Option<&'static str>> {
    let (version, extensions) = (device.version()?, device.extensions()?);
    let has = |wanted| extensions.split(' ').any(|name| name == wanted);
    Ok(if version.starts_with("OpenCL 3") && device.max_num_sub_groups().is_ok_and(|most| most > 0) {
        Some("CL3.0")
    } else if version.starts_with("OpenCL 2") && has("cl_khr_subgroups") {
        Some("CL2.0")
    } else {
        has("cl_intel_subgroups").then_some("CL1.2")
    })
}

fn build_options((platform, device): &(Platform, device::Device)) -> Result<String> {
    let exact = device.single_fp_config()? & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
    let standard = match subgroup_standard(device)? {
        None => "CL1.2".into(),
        Some("CL1.2") => "CL1.2 -DSUBGROUPS".into(),
        Some(later) => format!("{later} -cl-uniform-work-group-size -DSUBGROUPS"),
    };
    let trees = if platform.name()?.starts_with("rusticl") { " -DSWITCH_TREES" } else { "" };
    Ok(format!("-cl-std={standard} -w{trees}{}", if exact { EXACT_OPTIONS } else { "" }))
}

/// What a device's floats may depend on, besides its driver's version.
pub(super) fn settings(info: &DeviceInfo) -> String {
    let DeviceChoice::OpenCl(Some(number)) = info.id else { return String::new() };
    let found @ (_, device) = &FOUND[number];
    let flags = [device.single_fp_config(), device.double_fp_config()].map(Result::ok);
    format!("{flags:?} {:?} {:?}", build_options(found).ok(), OPTION_VARIABLES.map(std::env::var_os))
}

pub(super) struct OpenCl {
    info: DeviceInfo,
    context: Arc<Owned<Context>>,
    filler: Owned<CommandQueue>,
    build_options: String,
    /// `None` on a GPU.
    clock: Option<Arc<LaunchClock>>,
}

impl OpenCl {
    pub fn open(number: usize, info: DeviceInfo) -> Result<Self> {
        let name = info.to_string();
        Self::new(&FOUND[number], info).with_context(|| format!("cannot open device {name}"))
    }

    fn new(found @ (platform, device): &(Platform, device::Device), info: DeviceInfo) -> Result<Self> {
        // Without it, which platform is meant is the loader's guess.
        let properties = [CL_CONTEXT_PLATFORM, platform.id() as cl_context_properties, 0];
        let context = own(Context::from_devices(&[device.id()], &properties, None, null_mut())?);
        Ok(Self {
            clock: (info.kind == DeviceKind::Cpu).then(Arc::default),
            info,
            filler: own(CommandQueue::create_default(&context, 0)?),
            context: Arc::new(context),
            build_options: build_options(found)?,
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
                .and_then(|event| own(event).wait())
                .with_context(|| format!("the device cannot allocate {bytes} bytes"))?;
        }
        Ok(Handle::new(buffer))
    }

    fn finish_program(&self, program: Program) -> Result<Owned<Program>> {
        let mut program = own(program);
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
struct Kernels(Mutex<[Owned<Kernel>; 2]>);

extern "C" fn unmap(_buffer: cl_mem, memory: *mut c_void) {
    // SAFETY: `allocate` leaked this box for one callback, which comes when the driver is done with it.
    drop(unsafe { Box::from_raw(memory.cast::<MmapMut>()) });
}

fn buffer_of(handle: &Handle) -> &Buffer<u8> {
    handle.get::<Owned<Buffer<u8>>>()
}

fn allocate(context: &Context, bytes: usize) -> Result<Owned<Buffer<u8>>> {
    // SAFETY: no host pointer is given.
    unsafe { Buffer::create(context, CL_MEM_READ_WRITE, bytes.max(1), null_mut()) }
        .map(own)
        .with_context(|| format!("the device cannot allocate {bytes} bytes"))
}

impl Device for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn preferred_width(&self, kernel: &Handle) -> Option<u32> {
        let multiple =
            lock(&kernel.get::<Kernels>().0)[1].get_work_group_size_multiple(self.context.default_device());
        multiple.ok()?.try_into().ok()
    }

    fn build(&self, source: &str, _cache_dir: Option<&Path>) -> Result<Vec<u8>> {
        let program = Program::create_from_source(&self.context, source)
            .context("the driver cannot take the kernel")?;
        // Some drivers generate machine code only when they are asked for it.
        processor_time::leave_out(|| anyhow::Ok(self.finish_program(program)?.get_binaries()))?
            .context("the driver gave no binary")?
            .pop()
            .filter(|binary| !binary.is_empty())
            .context("the driver gave no binary")
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        // SAFETY: the devices are the context's own, and the binary is one that `build` gave.
        let program =
            unsafe { Program::create_from_binary(&self.context, self.context.devices(), &[binary]) }
                .context("the driver cannot load the kernel")?;
        let program = self.finish_program(program)?;
        let kernel =
            |name| Kernel::create(&program, name).map(own).context("the driver cannot load the kernel");
        let kernels = [kernel("data_init")?, kernel("wasm_entry")?];
        Ok(Handle::new(Kernels(Mutex::new(kernels))))
    }

    fn allocate(&self, bytes: u64, dense: bool) -> Result<Handle> {
        if self.info.kind != DeviceKind::Cpu {
            return self.allocate_zeroes(bytes.next_multiple_of(4).max(4).try_into()?);
        }
        let mut memory = host_memory::map(bytes.try_into()?, dense)?;
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
        // SAFETY: the memory stays mapped until the driver says that it has destroyed the buffer.
        let buffer =
            unsafe { Buffer::create(&self.context, flags, memory.len(), memory.as_mut_ptr().cast()) };
        let buffer = buffer.map(own).and_then(|buffer| {
            // SAFETY: `unmap` takes such a box. A release may return before the buffer is destroyed.
            unsafe {
                set_mem_object_destructor_callback(
                    buffer.get(),
                    unmap,
                    Box::into_raw(Box::new(memory)).cast(),
                )
            }
            .map_err(ClError)?;
            Ok(buffer)
        });
        Ok(Handle::new(buffer.with_context(|| format!("the device cannot allocate {bytes} bytes"))?))
    }

    fn upload(&self, content: &[u8]) -> Result<Handle> {
        let (flags, source) = (CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, content.as_ptr().cast_mut().cast());
        // SAFETY: the driver only reads `content`, and has copied it when the call returns.
        let buffer = unsafe { Buffer::<u8>::create(&self.context, flags, content.len(), source) };
        Ok(Handle::new(own(buffer.context("the device has no room for the module")?)))
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        let queue = queue::OpenClQueue::new(&self.context, self.clock.clone());
        Ok(Box::new(queue.context("the driver cannot make a queue")?))
    }
}

//! NVIDIA GPUs, through the driver API, which is loaded at run time.

mod queue;

use super::nvrtc::Nvrtc;
use super::{Device, DeviceChoice, DeviceInfo, DeviceKind, Handle, Queue};
use crate::sync::lock;
use anyhow::{Context as _, Result, anyhow};
use cudarc::driver::result::{self, DriverError, device};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use gpuwasm_cl::Target;
use std::marker::PhantomData;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

const NVIDIA: u32 = 0x10de;

/// How many devices there are, or `None` if there is no driver. Any other call would then panic.
static COUNT: LazyLock<Option<Result<i32, DriverError>>> = LazyLock::new(|| {
    // SAFETY: this only loads NVIDIA's library.
    unsafe { sys::is_culib_present() }.then(|| result::init().and_then(|()| device::get_count()))
});

/// Why there is no device.
pub(super) fn why_no_device() -> Option<String> {
    if COUNT.is_none() { Some("NVIDIA's driver (libcuda.so.1) is not installed".into()) } else { advice() }
}

/// Most machines have no NVIDIA GPU, so a missing driver is not worth a word.
pub(super) fn advice() -> Option<String> {
    let error = (*COUNT)?.err()?;
    Some(format!(
        "CUDA does not start ({:?}); see whether nvidia-smi works, and CUDA_VISIBLE_DEVICES",
        error.0
    ))
}

/// The same, but only if there may be a GPU. Clusters install the driver on machines without one too.
pub(super) fn why_gpu_is_unseen() -> Option<String> {
    use sys::CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
    advice()
        .filter(|_| !matches!(*COUNT, Some(Err(DriverError(CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY)))))
}

pub(super) fn list() -> Vec<DeviceInfo> {
    let numbers = 0..COUNT.and_then(Result::ok).unwrap_or(0);
    numbers.map(|number| describe(number).unwrap_or_else(|error| unresponsive(number, &error))).collect()
}

fn unresponsive(number: i32, error: &anyhow::Error) -> DeviceInfo {
    DeviceInfo {
        id: DeviceChoice::Cuda(Some(number as usize)),
        name: "NVIDIA GPU".into(),
        driver: "CUDA".into(),
        compiler: String::new(),
        kind: DeviceKind::Gpu,
        compute_units: 1,
        memory: 0,
        unusable: Some(format!("it does not answer ({error}); see whether nvidia-smi works")),
        max_allocation: 0,
        vendor: NVIDIA,
        may_have_watchdog: true,
        vector_lanes: None,
        warp_lanes: None,
        has_subgroups: false,
        shares_host_memory: false,
        soft_floats: Default::default(),
        misruns_nesting: false,
    }
}

fn attribute(device: sys::CUdevice, attribute: Attribute) -> Result<i32> {
    // SAFETY: the device is one that `device::get` gave.
    Ok(unsafe { device::get_attribute(device, attribute) }?)
}

fn architecture(device: sys::CUdevice) -> Result<i32> {
    let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok(10 * major + attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

/// Major and minor.
fn driver_version() -> Result<(i32, i32)> {
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok((version / 1000, version % 1000 / 10))
}

fn describe(number: i32) -> Result<DeviceInfo> {
    let (device, (major, minor)) = (device::get(number)?, driver_version()?);
    let architecture = architecture(device)?;
    let compiler = Nvrtc::find(architecture, major);
    let compiler_name = compiler.as_ref().map_or("no NVRTC".into(), Nvrtc::to_string);
    // SAFETY: the device is one that `device::get` gave.
    let memory = unsafe { device::total_mem(device) }? as u64;
    Ok(DeviceInfo {
        id: DeviceChoice::Cuda(Some(number as usize)),
        name: device::get_name(device)?,
        driver: format!("CUDA {major}.{minor}, {compiler_name}"),
        compiler: format!("{compiler_name} for sm_{architecture}"),
        kind: DeviceKind::Gpu,
        compute_units: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as u32,
        memory,
        unusable: compiler.err().map(|error| error.to_string()),
        max_allocation: memory,
        vendor: NVIDIA,
        may_have_watchdog: !matches!(
            attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT),
            Ok(0)
        ),
        vector_lanes: None,
        warp_lanes: Some(Target::WIDTH),
        has_subgroups: false,
        shares_host_memory: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        soft_floats: Default::default(),
        misruns_nesting: false,
    })
}

/// A handle of the driver's.
#[derive(Clone, Copy)]
struct Raw<T>(*mut T);

// SAFETY: the driver API is thread-safe, and a handle is good on any thread whose context is its own.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

/// The device's primary context. Whatever is made in it holds it.
struct Context {
    device: sys::CUdevice,
    raw: Raw<sys::CUctx_st>,
}

impl Context {
    /// Every use starts with this, since a thread's current context can be any.
    fn enter(&self) -> Result<Entered> {
        // SAFETY: the context is retained.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw.0) }.result().context("the device is out of reach")?;
        Ok(Entered(PhantomData))
    }
}

/// Gives the thread its earlier context back, which may be that of another library on another GPU.
#[must_use]
struct Entered(PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes the one push, on the same thread.
        _ = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes the one retain.
        _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

/// Plain device memory, never managed memory.
struct Buffer {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
}

impl Buffer {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the context is current. A size of 0 would be an error.
        let address = unsafe { result::malloc_sync(bytes.max(1)) };
        Ok(Self {
            context: context.clone(),
            address: address.with_context(|| format!("the device cannot allocate {bytes} bytes"))?,
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: whoever enqueues a command holds its buffers until it has ended.
        _ = self.context.enter().map(|_entered| unsafe { result::free_sync(self.address) });
    }
}

struct Kernels {
    context: Arc<Context>,
    module: Raw<sys::CUmod_st>,
    /// `data_init` and `wasm_entry`.
    functions: [Raw<sys::CUfunc_st>; 2],
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: a launch holds its kernels until it has ended.
        _ = self.context.enter().map(|_entered| unsafe { result::module::unload(self.module.0) });
    }
}

pub(super) struct Cuda {
    info: DeviceInfo,
    device: sys::CUdevice,
    compiler: Nvrtc,
    /// Made at first use. It takes much of the device's memory, and a build helper needs none.
    context: Mutex<Option<Arc<Context>>>,
}

impl Cuda {
    pub fn open(number: usize, info: DeviceInfo) -> Result<Self> {
        let open = || {
            let device = device::get(number as i32)?;
            anyhow::Ok((device, Nvrtc::find(architecture(device)?, driver_version()?.0)?))
        };
        let (device, compiler) = open().with_context(|| format!("cannot open device {info}"))?;
        Ok(Self { info, device, compiler, context: Mutex::default() })
    }

    fn context(&self) -> Result<Arc<Context>> {
        let mut slot = lock(&self.context);
        let context = match &mut *slot {
            Some(context) => context,
            none => {
                // SAFETY: the device is one that `device::get` gave.
                let raw = unsafe { result::primary_ctx::retain(self.device) };
                let raw = raw.map_err(|error| anyhow!("cannot open device {}: {error}", self.info))?;
                none.insert(Arc::new(Context { device: self.device, raw: Raw(raw) }))
            }
        };
        Ok(context.clone())
    }

    /// A memset, or a copy from pageable memory, may return before it is done. Our streams do not
    /// wait for the default one, on which it runs, so this does.
    fn filled(
        &self,
        bytes: usize,
        fill: impl FnOnce(sys::CUdeviceptr) -> Result<(), DriverError>,
    ) -> Result<Handle> {
        let buffer = Buffer::new(&self.context()?, bytes)?;
        let _entered = buffer.context.enter()?;
        fill(buffer.address)
            // SAFETY: the context is current, and has a default stream.
            .and_then(|()| unsafe { result::stream::synchronize(null_mut()) })
            .context("the device cannot fill a buffer")?;
        Ok(Handle::new(buffer))
    }
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn free_memory(&self) -> u64 {
        let ask = || {
            let _entered = self.context()?.enter()?;
            anyhow::Ok(result::mem_get_info()?.0 as u64)
        };
        // A device that does not answer will fail the next allocation too, with a better message.
        ask().unwrap_or(self.info.memory)
    }

    fn resident_lanes(&self, kernel: &Handle, target: Target) -> Option<u64> {
        let (kernels, threads) = (kernel.get::<Kernels>(), target.work_group());
        let _entered = kernels.context.enter().ok()?;
        // SAFETY: the function is loaded in the current context.
        let blocks = unsafe {
            result::occupancy::max_active_block_per_multiprocessor(kernels.functions[1].0, threads as i32, 0)
        };
        let blocks = u64::try_from(blocks.ok()?).ok().filter(|&blocks| blocks > 0)?;
        Some(blocks * u64::from(threads) * u64::from(self.info.compute_units))
    }

    fn build(&self, source: &str, _cache_dir: Option<&Path>) -> Result<Vec<u8>> {
        Ok(self.compiler.compile(source)?.0)
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        let context = self.context()?;
        let _entered = context.enter()?;
        // SAFETY: the context is current, and the binary is a whole cubin that `build` gave.
        let module = Raw(unsafe { result::module::load_data(binary.as_ptr().cast()) }
            .context("the driver cannot load the kernel")?);
        let mut kernels = Kernels { context, module, functions: [Raw(null_mut()); 2] };
        for (function, name) in kernels.functions.iter_mut().zip([c"data_init", c"wasm_entry"]) {
            // SAFETY: the module is loaded.
            *function = Raw(unsafe { result::module::get_function(module.0, name.into()) }
                .context("the driver cannot load the kernel")?);
        }
        Ok(Handle::new(kernels))
    }

    fn allocate(&self, bytes: u64, _dense: bool) -> Result<Handle> {
        let bytes = bytes.try_into()?;
        // SAFETY: the range is the buffer.
        self.filled(bytes, |address| unsafe { result::memset_d8_sync(address, 0, bytes) })
    }

    fn upload(&self, content: &[u8]) -> Result<Handle> {
        // SAFETY: the buffer is as long as the content.
        self.filled(content.len(), |address| unsafe { result::memcpy_htod_sync(address, content) })
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(queue::Stream::new(self.context()?).context("the driver cannot make a queue")?))
    }
}

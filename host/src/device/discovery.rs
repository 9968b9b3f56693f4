//! Finds the devices of every driver, ranks them, and opens those that are asked for.

use super::{Device, DeviceChoice, DeviceInfo, DeviceKind, cpu, cuda, opencl, probe};
use anyhow::{Result, bail, ensure};
use std::sync::Arc;

const SEE_DEVICES: &str = "`gpuwasm devices` lists those there are";

/// Every device, best first. The first is the one that [`DeviceChoice::Auto`] picks.
/// Like [`crate::EngineBuilder::build`], it may set environment variables.
pub fn devices() -> Vec<DeviceInfo> {
    let mut found = candidates(DeviceChoice::Auto, false);
    open_working_gpu(&mut found);
    found
}

/// What keeps a driver from offering its devices, and how to mend that.
pub fn driver_advice() -> Vec<String> {
    let no_compiler =
        cpu::why_no_compiler().map(|why| format!("The device cpu only interprets, since {why}."));
    opencl::advice().into_iter().chain(cuda::advice()).chain(no_compiler).collect()
}

/// The devices that a choice could mean, best first. No other driver is loaded.
fn candidates(choice: DeviceChoice, as_gpu: bool) -> Vec<DeviceInfo> {
    let mut found = match choice {
        DeviceChoice::Auto | DeviceChoice::Gpus | DeviceChoice::Several(_) => {
            [opencl::list(), cuda::list(), vec![cpu::info(), cpu::simulator_info()]].concat()
        }
        DeviceChoice::OpenCl(_) => opencl::list(),
        DeviceChoice::Cuda(_) => cuda::list(),
        DeviceChoice::Cpu => vec![cpu::info()],
        DeviceChoice::Sim => vec![cpu::simulator_info()],
    };
    if let DeviceChoice::OpenCl(Some(_)) | DeviceChoice::Cuda(Some(_)) = choice {
        found.retain(|info| info.id == choice);
    }
    for info in found.iter_mut().filter(|info| as_gpu && matches!(info.id, DeviceChoice::OpenCl(_))) {
        (info.kind, info.vector_lanes) = (DeviceKind::Gpu, None);
    }
    found.sort_by_key(rank);
    found
}

/// CUDA comes first because it has warp votes, which OpenCL 1.2 lacks. `cpu` starts sooner and runs faster than an OpenCL
/// CPU, unless it lacks lockstep. With no compiler it is no better than the simulator.
fn rank(info: &DeviceInfo) -> impl Ord + use<> {
    let (kind, place) = match info.id {
        DeviceChoice::Cuda(_) => (info.kind, 0),
        DeviceChoice::Cpu if info.vector_lanes.is_some() => (info.kind, 0),
        DeviceChoice::Cpu if info.can_compile() => (info.kind, 2),
        DeviceChoice::Cpu => (DeviceKind::Simulator, 2),
        _ => (info.kind, 1),
    };
    (info.unusable.is_some(), kind as u8, place, std::cmp::Reverse(info.memory))
}

/// Opens the best GPU that can build a kernel. Better ones that cannot become unusable, and are ranked anew.
fn open_working_gpu(found: &mut [DeviceInfo]) -> Option<Arc<dyn Device>> {
    while let Some(best) =
        found.first_mut().filter(|info| info.kind == DeviceKind::Gpu && info.unusable.is_none())
    {
        match open_probed(best.clone()) {
            Ok(device) => return Some(device),
            Err(error) => {
                tracing::info!("{best} is passed over: {error:#}");
                best.unusable = Some(format!("{error:#}"));
            }
        }
        found.sort_by_key(rank);
    }
    None
}

pub(crate) struct Opened {
    /// At least one.
    pub devices: Vec<Arc<dyn Device>>,
    /// See [`crate::Engine::fallback_notice`].
    pub fallback_notice: Option<String>,
}

/// `threads` is for `cpu` and the simulator. With `as_gpu`, any OpenCL device is treated as a GPU.
pub(crate) fn open(choice: DeviceChoice, threads: usize, as_gpu: bool) -> Result<Opened> {
    match choice {
        DeviceChoice::Gpus => open_gpus(candidates(choice, as_gpu)),
        DeviceChoice::Several(list) => {
            let (mut devices, mut fallback_notice) = (Vec::<Arc<dyn Device>>::new(), None);
            for choice in list.devices() {
                let (device, notice) = open_one(choice, threads, as_gpu)?;
                fallback_notice = fallback_notice.or(notice.filter(|_| choice == DeviceChoice::Cpu));
                let id = device.info().id;
                ensure!(devices.iter().all(|other| other.info().id != id), "device {id} is named twice");
                devices.push(device);
            }
            Ok(Opened { devices, fallback_notice })
        }
        _ => {
            let (device, fallback_notice) = open_one(choice, threads, as_gpu)?;
            Ok(Opened { devices: vec![device], fallback_notice })
        }
    }
}

/// Several drivers may offer the same card. So of each maker's cards, only those of one driver are taken:
/// the driver of the best card that works.
fn open_gpus(mut found: Vec<DeviceInfo>) -> Result<Opened> {
    let (mut devices, mut reasons) = (Vec::<Arc<dyn Device>>::new(), Vec::new());
    found.retain(|info| info.kind == DeviceKind::Gpu);
    for info in found {
        if devices
            .iter()
            .any(|taken| taken.info().vendor == info.vendor && taken.info().driver != info.driver)
        {
            continue;
        }
        let opened = match &info.unusable {
            Some(reason) => Err(reason.clone()),
            None => open_probed(info.clone()).map_err(|error| format!("{error:#}")),
        };
        match opened {
            Ok(device) => devices.push(device),
            Err(reason) => reasons.push(format!("{} ({}) is unusable: {reason}", info.id, info.name)),
        }
    }
    let fallback_notice = reasons.into_iter().next();
    if devices.is_empty() {
        let why = fallback_notice.or_else(cuda::why_gpu_is_unseen);
        bail!("there is no usable GPU: {}", why.as_deref().unwrap_or(SEE_DEVICES));
    }
    Ok(Opened { devices, fallback_notice })
}

/// Opens a GPU, and fails unless it can build a kernel.
fn open_probed(info: DeviceInfo) -> Result<Arc<dyn Device>> {
    open_listed(info, 1).and_then(|device| probe::can_build(&device).map(|()| device))
}

/// Opens the best device that a choice can mean. The text is that of [`Opened::fallback_notice`].
pub(crate) fn open_one(
    choice: DeviceChoice,
    threads: usize,
    as_gpu: bool,
) -> Result<(Arc<dyn Device>, Option<String>)> {
    let mut found = candidates(choice, as_gpu);
    if let Some(device) = (choice == DeviceChoice::Auto).then(|| open_working_gpu(&mut found)).flatten() {
        return Ok((device, None));
    }
    let Some(best) = found.first() else {
        let why = if matches!(choice, DeviceChoice::Cuda(_)) { cuda::why_no_device() } else { None };
        bail!("there is no device {choice}: {}", why.as_deref().unwrap_or(SEE_DEVICES));
    };
    if let Some(reason) = &best.unusable {
        bail!("device {best} is unusable: {reason}");
    }
    Ok((open_listed(best.clone(), threads)?, fallback_notice(choice, &found)))
}

/// `found` is ranked, and its first device is the one that was taken.
fn fallback_notice(choice: DeviceChoice, found: &[DeviceInfo]) -> Option<String> {
    let taken = found.first().filter(|taken| taken.kind != DeviceKind::Gpu)?;
    let gpu = found.iter().find(|info| info.kind == DeviceKind::Gpu);
    let listed = gpu
        .and_then(|gpu| Some(format!("{} ({}) is unusable: {}", gpu.id, gpu.name, gpu.unusable.as_ref()?)));
    let is_auto = choice == DeviceChoice::Auto;
    let passed_over = listed.or_else(|| is_auto.then(cuda::why_gpu_is_unseen).flatten());
    let passed_over = passed_over.map(|why| format!("jobs run on the CPU ({}), since {why}", taken.id));
    let why_interpreted =
        (!taken.can_compile() && choice != DeviceChoice::Sim).then(cpu::why_no_compiler).flatten();
    let interpreted = why_interpreted.map(|why| format!("hot code stays interpreted, since {why}"));
    passed_over.into_iter().chain(interpreted).reduce(|first, second| format!("{first}; {second}"))
}

fn open_listed(info: DeviceInfo, threads: usize) -> Result<Arc<dyn Device>> {
    match info.id {
        DeviceChoice::OpenCl(Some(number)) => Ok(Arc::new(opencl::OpenCl::open(number, info)?)),
        DeviceChoice::Cuda(Some(number)) => Ok(Arc::new(cuda::Cuda::open(number, info)?)),
        DeviceChoice::Cpu | DeviceChoice::Sim => {
            Ok(Arc::new(cpu::Cpu::new(DeviceInfo { compute_units: threads as u32, ..info })?))
        }
        _ => {
            unreachable!("a listed device has its number")
        }
    }
}

//! Finds the devices of every driver, ranks them, and opens those that are asked for.

use super::{Device, DeviceChoice, DeviceInfo, DeviceKind, OpenOptions, cpu, cuda, opencl, probe};
use anyhow::{Context, Result, bail, ensure};
use std::sync::Arc;

const SEE_DEVICES: &str = "`gpuwasm devices` lists those there are";

/// Every device, best first. The first is the one that [`DeviceChoice::Auto`] picks.
/// Like [`crate::EngineBuilder::build`], it may set environment variables. It probes each OpenCL device that the
/// cache does not know.
pub fn devices() -> Vec<DeviceInfo> {
    let mut options = OpenOptions { retries_slow_probes: true, ..OpenOptions::with_threads(1) };
    // An engine would report it.
    _ = options.read_environment();
    let mut found = candidates(DeviceChoice::Auto, &options);
    for info in found.iter_mut().filter(|info| info.unusable.is_none()) {
        if let Err(error) = probe(info, &options) {
            info.unusable = Some(format!("{error:#}"));
        }
    }
    found.sort_by_key(rank);
    open_working(&mut found, &options);
    found
}

/// What keeps a driver from offering its devices, and how to mend that.
pub fn driver_advice() -> Vec<String> {
    let no_compiler =
        cpu::why_no_compiler().map(|why| format!("The device cpu only interprets, since {why}."));
    opencl::advice().into_iter().chain(cuda::advice()).chain(no_compiler).collect()
}

/// The devices that a choice could mean, best first. No other driver is loaded.
fn candidates(choice: DeviceChoice, options: &OpenOptions) -> Vec<DeviceInfo> {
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
    found.iter_mut().for_each(|info| options.apply(info));
    found.sort_by_key(rank);
    found
}

/// CUDA comes first because it has warp votes, which OpenCL 1.2 lacks. `cpu` starts sooner and runs faster than an OpenCL
/// CPU, unless it lacks lockstep. With no compiler it is no better than the simulator. A GPU that may only interpret comes
/// after every CPU that compiles.
fn rank(info: &DeviceInfo) -> impl Ord + use<> {
    let (kind, place) = match info.id {
        _ if info.misruns_nesting => (DeviceKind::Cpu, 3),
        DeviceChoice::Cuda(_) => (info.kind, 0),
        DeviceChoice::Cpu if info.vector_lanes.is_some() => (info.kind, 0),
        DeviceChoice::Cpu if info.can_compile() => (info.kind, 2),
        DeviceChoice::Cpu => (DeviceKind::Simulator, 2),
        _ => (info.kind, 1),
    };
    (info.unusable.is_some(), kind as u8, place, std::cmp::Reverse(info.memory))
}

/// Opens the best device, if that has a driver and works. Better ones that do not become unusable, and are ranked anew.
fn open_working(found: &mut [DeviceInfo], options: &OpenOptions) -> Option<Arc<dyn Device>> {
    let has_driver = |info: &DeviceInfo| !matches!(info.id, DeviceChoice::Cpu | DeviceChoice::Sim);
    while let Some(best) = found.first_mut().filter(|info| has_driver(info) && info.unusable.is_none()) {
        match open_tried(best.clone(), options) {
            Ok(device) if device.info().misruns_nesting && !best.misruns_nesting => {
                best.misruns_nesting = true
            }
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
    /// Whether they are a GPU that has floats in software, and the CPU, which takes the jobs that would suffer from that.
    pub has_standby: bool,
}

pub(crate) fn open(choice: DeviceChoice, options: &OpenOptions) -> Result<Opened> {
    match choice {
        DeviceChoice::Gpus => open_gpus(candidates(choice, options), options),
        DeviceChoice::Several(list) => {
            let (mut devices, mut fallback_notice) = (Vec::<Arc<dyn Device>>::new(), None);
            for choice in list.devices() {
                let (device, notice) = open_one(choice, options)?;
                fallback_notice = fallback_notice.or(notice.filter(|_| choice == DeviceChoice::Cpu));
                let id = device.info().id;
                ensure!(devices.iter().all(|other| other.info().id != id), "device {id} is named twice");
                devices.push(device);
            }
            Ok(Opened { devices, fallback_notice, has_standby: false })
        }
        _ => {
            let (device, fallback_notice) = open_one(choice, options)?;
            let info = device.info();
            let emulates = choice == DeviceChoice::Auto
                && info.kind == DeviceKind::Gpu
                && !info.emulated_floats().is_empty();
            let standby = emulates.then(cpu::info).filter(DeviceInfo::can_compile);
            let standby = standby.map(|cpu| open_listed(cpu, options.threads)).transpose()?;
            let has_standby = standby.is_some();
            Ok(Opened {
                devices: [device].into_iter().chain(standby).collect(),
                fallback_notice,
                has_standby,
            })
        }
    }
}

/// Several drivers may offer the same card. So of each maker's cards, only those of one driver are taken:
/// the driver of the best card that works.
fn open_gpus(mut found: Vec<DeviceInfo>, options: &OpenOptions) -> Result<Opened> {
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
            None => open_tried(info.clone(), options).map_err(|error| format!("{error:#}")),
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
    Ok(Opened { devices, fallback_notice, has_standby: false })
}

/// Opens a device. If it is a GPU, it fails unless that can build a kernel.
fn open_tried(mut info: DeviceInfo, options: &OpenOptions) -> Result<Arc<dyn Device>> {
    probe(&mut info, options)?;
    let device = open_listed(info, options.threads)?;
    if device.info().kind == DeviceKind::Gpu {
        probe::can_build(&device)?;
    }
    Ok(device)
}

/// Adds what only a kernel can tell of an OpenCL device. Under CUDA all floats are exact, and all warps alike.
fn probe(info: &mut DeviceInfo, options: &OpenOptions) -> Result<()> {
    if let DeviceChoice::OpenCl(_) = info.id {
        let cache = options.cache();
        let findings = match cache.as_ref().and_then(|cache| probe::cached(info, cache)) {
            Some(findings) => findings,
            None => {
                if let Some(cache) = cache.as_ref().filter(|_| !options.retries_slow_probes) {
                    probe::check_slow_failure(info, cache)?;
                }
                probe::run(&open_listed(info.clone(), 1)?, cache.as_ref())?
            }
        };
        if !options.trusts_floats {
            info.soft_floats = info.soft_floats.union(findings.soft_floats);
        }
        info.misruns_nesting = findings.misruns_nesting && !options.compiles_anyway;
        info.warp_lanes = info.warp_lanes.or((info.kind == DeviceKind::Gpu).then_some(findings.warp_lanes));
    }
    Ok(())
}

/// Opens the best device that a choice can mean. The text is that of [`Opened::fallback_notice`].
fn open_one(choice: DeviceChoice, options: &OpenOptions) -> Result<(Arc<dyn Device>, Option<String>)> {
    let mut found = candidates(choice, options);
    let device = match (choice == DeviceChoice::Auto).then(|| open_working(&mut found, options)).flatten() {
        Some(device) => device,
        None => {
            let mut best = best_of(choice, &found)?.clone();
            let unusable = format!("device {best} is unusable");
            probe(&mut best, options).context(unusable)?;
            open_listed(best, options.threads)?
        }
    };
    Ok((device, fallback_notice(choice, &found)))
}

/// For a device that needs no probe, or that is only to build the source that it is given.
pub(crate) fn open_unprobed(choice: DeviceChoice, threads: usize) -> Result<Arc<dyn Device>> {
    open_listed(best_of(choice, &candidates(choice, &OpenOptions::default()))?.clone(), threads)
}

fn best_of(choice: DeviceChoice, found: &[DeviceInfo]) -> Result<&DeviceInfo> {
    let Some(best) = found.first() else {
        let why = if matches!(choice, DeviceChoice::Cuda(_)) { cuda::why_no_device() } else { None };
        bail!("there is no device {choice}: {}", why.as_deref().unwrap_or(SEE_DEVICES));
    };
    if let Some(reason) = &best.unusable {
        bail!("device {best} is unusable: {reason}");
    }
    Ok(best)
}

/// `found` is ranked, and its first device is the one that was taken.
fn fallback_notice(choice: DeviceChoice, found: &[DeviceInfo]) -> Option<String> {
    let taken = found.first().filter(|taken| taken.kind != DeviceKind::Gpu)?;
    let gpu = found.iter().find(|info| info.kind == DeviceKind::Gpu);
    let listed = gpu.and_then(|gpu| match &gpu.unusable {
        Some(reason) => Some(format!("{} ({}) is unusable: {reason}", gpu.id, gpu.name)),
        None => gpu.misruns_nesting.then(|| format!("{} ({}) can only interpret", gpu.id, gpu.name)),
    });
    let is_auto = choice == DeviceChoice::Auto;
    let passed_over = listed.or_else(|| is_auto.then(cuda::why_gpu_is_unseen).flatten());
    let passed_over = passed_over.map(|why| format!("jobs run on the CPU ({}), since {why}", taken.id));
    let why_interpreted =
        (taken.compiler.is_empty() && choice != DeviceChoice::Sim).then(cpu::why_no_compiler).flatten();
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

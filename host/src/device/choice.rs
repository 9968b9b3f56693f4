//! Finds the devices of every driver, ranks them, and opens the one that is asked for.

use super::{Device, DeviceInfo, DeviceKind, cuda, opencl, probe, sim};
use anyhow::{Context, Result, bail};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Which device to run on. It parses from, and prints as, what `--device` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// An NVIDIA GPU through CUDA, else a GPU through OpenCL, else an OpenCL CPU, else the simulator.
    /// A GPU whose driver cannot build a kernel is passed over.
    #[default]
    Auto,
    /// The OpenCL device with this number, or the best one.
    OpenCl(Option<usize>),
    /// The CUDA device with this number, or the best one.
    Cuda(Option<usize>),
    /// The interpreter on host threads, which needs no driver.
    Sim,
}

impl FromStr for DeviceChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        let (name, number) = match text.split_once(':') {
            Some((name, number)) => (name, Some(number.parse().context("a number must follow the colon")?)),
            None => (text.as_str(), None),
        };
        match (name, number) {
            ("auto", None) => Ok(Self::Auto),
            ("opencl", _) => Ok(Self::OpenCl(number)),
            ("cuda", _) => Ok(Self::Cuda(number)),
            ("sim", None) => Ok(Self::Sim),
            _ => bail!("expected auto, opencl, opencl:N, cuda, cuda:N or sim"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::OpenCl(None) => f.pad("opencl"),
            Self::OpenCl(Some(number)) => f.pad(&format!("opencl:{number}")),
            Self::Cuda(None) => f.pad("cuda"),
            Self::Cuda(Some(number)) => f.pad(&format!("cuda:{number}")),
            Self::Sim => f.pad("sim"),
        }
    }
}

/// Every device, best first. The first is the one that [`DeviceChoice::Auto`] picks.
/// Like [`crate::EngineBuilder::build`], it may set environment variables.
pub fn devices() -> Vec<DeviceInfo> {
    let mut found = candidates(DeviceChoice::Auto, false);
    open_working_gpu(&mut found);
    found
}

/// What keeps a driver from offering its devices, and how to mend that.
pub fn driver_advice() -> Vec<String> {
    opencl::advice().into_iter().chain(cuda::advice()).collect()
}

/// The devices that a choice could mean, best first. No other driver is loaded.
fn candidates(choice: DeviceChoice, as_gpu: bool) -> Vec<DeviceInfo> {
    let mut found = match choice {
        DeviceChoice::Auto => [opencl::list(), cuda::list(), vec![sim::info()]].concat(),
        DeviceChoice::OpenCl(_) => opencl::list(),
        DeviceChoice::Cuda(_) => cuda::list(),
        DeviceChoice::Sim => vec![sim::info()],
    };
    if let DeviceChoice::OpenCl(Some(_)) | DeviceChoice::Cuda(Some(_)) = choice {
        found.retain(|info| info.id == choice);
    }
    for info in found.iter_mut().filter(|info| as_gpu && info.kind == DeviceKind::Cpu) {
        (info.kind, info.vector_lanes) = (DeviceKind::Gpu, None);
    }
    found.sort_by_key(rank);
    found
}

/// CUDA comes first because it has warp votes, which OpenCL 1.2 lacks.
fn rank(info: &DeviceInfo) -> impl Ord + use<> {
    let is_cuda = matches!(info.id, DeviceChoice::Cuda(_));
    (info.unusable.is_some(), info.kind as u8, !is_cuda, std::cmp::Reverse(info.memory))
}

/// Opens the best GPU that can build a kernel. Better ones that cannot become unusable, and are ranked anew.
fn open_working_gpu(found: &mut [DeviceInfo]) -> Option<Arc<dyn Device>> {
    while let Some(best) =
        found.first_mut().filter(|info| info.kind == DeviceKind::Gpu && info.unusable.is_none())
    {
        match open_listed(best.clone(), 1).and_then(|device| probe::can_build(&device).map(|()| device)) {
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
    pub device: Arc<dyn Device>,
    /// See [`crate::Engine::fallback_notice`].
    pub fallback_notice: Option<String>,
}

/// `threads` is for the simulator. With `as_gpu`, any OpenCL device is treated as a GPU.
pub(crate) fn open(choice: DeviceChoice, threads: usize, as_gpu: bool) -> Result<Opened> {
    let mut found = candidates(choice, as_gpu);
    if let Some(device) = (choice == DeviceChoice::Auto).then(|| open_working_gpu(&mut found)).flatten() {
        return Ok(Opened { device, fallback_notice: None });
    }
    let Some(best) = found.first() else {
        let why = if matches!(choice, DeviceChoice::Cuda(_)) { cuda::why_no_device() } else { None };
        bail!(
            "there is no device {choice}: {}",
            why.unwrap_or("`gpuwasm devices` lists those there are".into())
        );
    };
    if let Some(reason) = &best.unusable {
        bail!("device {best} is unusable: {reason}");
    }
    Ok(Opened {
        device: open_listed(best.clone(), threads)?,
        fallback_notice: fallback_notice(choice, &found),
    })
}

/// `found` is ranked, and its first device is the one that was taken.
fn fallback_notice(choice: DeviceChoice, found: &[DeviceInfo]) -> Option<String> {
    let taken = found.first().filter(|taken| taken.kind != DeviceKind::Gpu)?;
    let gpu = found.iter().find(|info| info.kind == DeviceKind::Gpu);
    let listed = gpu
        .and_then(|gpu| Some(format!("{} ({}) is unusable: {}", gpu.id, gpu.name, gpu.unusable.as_ref()?)));
    let is_auto = choice == DeviceChoice::Auto;
    match listed.or_else(|| is_auto.then(cuda::why_gpu_is_unseen).flatten()) {
        Some(why) => Some(format!("jobs run on the CPU ({}), since {why}", taken.id)),
        None => (is_auto && taken.kind == DeviceKind::Simulator).then(|| {
            "no usable OpenCL or CUDA device, so the simulator (sim) interprets on host threads".into()
        }),
    }
}

fn open_listed(info: DeviceInfo, threads: usize) -> Result<Arc<dyn Device>> {
    match info.id {
        DeviceChoice::OpenCl(Some(number)) => Ok(Arc::new(opencl::OpenCl::open(number, info)?)),
        DeviceChoice::Cuda(Some(number)) => Ok(Arc::new(cuda::Cuda::open(number, info)?)),
        DeviceChoice::Sim => {
            Ok(Arc::new(sim::Sim::new(DeviceInfo { compute_units: threads as u32, ..info })?))
        }
        DeviceChoice::Auto | DeviceChoice::OpenCl(None) | DeviceChoice::Cuda(None) => {
            unreachable!("a listed device has its number")
        }
    }
}

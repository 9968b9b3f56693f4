//! Finds the devices of every driver, ranks them, and opens the one that is asked for.

use super::{Device, DeviceInfo, DeviceKind, cuda, opencl, sim};
use anyhow::{Context, Result, bail};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Which device to run on. It parses from, and prints as, what `--device` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// A GPU through OpenCL, else through CUDA, else an OpenCL CPU, else the simulator.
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
    candidates(DeviceChoice::Auto)
}

/// What keeps a driver from offering its devices, and how to mend that.
pub fn driver_advice() -> Vec<String> {
    opencl::advice().into_iter().chain(cuda::advice()).collect()
}

/// The devices that a choice could mean, best first. No other driver is loaded.
fn candidates(choice: DeviceChoice) -> Vec<DeviceInfo> {
    let mut found = match choice {
        DeviceChoice::Auto => [opencl::list(), cuda::list(), vec![sim::info()]].concat(),
        DeviceChoice::OpenCl(_) => opencl::list(),
        DeviceChoice::Cuda(_) => cuda::list(),
        DeviceChoice::Sim => vec![sim::info()],
    };
    if let DeviceChoice::OpenCl(Some(_)) | DeviceChoice::Cuda(Some(_)) = choice {
        found.retain(|info| info.id == choice);
    }
    found.sort_by_key(rank);
    found
}

fn rank(info: &DeviceInfo) -> impl Ord + use<> {
    let is_cuda = matches!(info.id, DeviceChoice::Cuda(_));
    (info.unusable.is_some(), info.kind as u8, is_cuda, std::cmp::Reverse(info.memory))
}

/// `threads` is for the simulator. With `as_gpu`, any OpenCL device is treated as a GPU.
pub(crate) fn open(choice: DeviceChoice, threads: usize, as_gpu: bool) -> Result<Arc<dyn Device>> {
    let Some(mut info) = candidates(choice).into_iter().next() else {
        let why = if matches!(choice, DeviceChoice::Cuda(_)) { cuda::absence() } else { None };
        bail!(
            "there is no device {choice}: {}",
            why.unwrap_or("`gpuwasm devices` lists those there are".into())
        );
    };
    if let Some(reason) = &info.unusable {
        bail!("device {info} is unusable: {reason}");
    }
    if as_gpu && info.kind == DeviceKind::Cpu {
        (info.kind, info.vector_lanes) = (DeviceKind::Gpu, None);
    }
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

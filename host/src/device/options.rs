//! What an engine asks of the devices that it opens.

use super::{DeviceChoice, DeviceInfo, DeviceKind};
use crate::cache::{Cache, cache_dir};
use anyhow::{Result, bail};
use gpuwasm_cl::{SoftFloats, Target};
use std::path::PathBuf;

const SOFT_FLOATS: &str = "GPUWASM_SOFT_FLOATS";

#[derive(Clone, Debug, Default)]
pub(crate) struct OpenOptions {
    /// For `cpu` and the simulator.
    pub threads: usize,
    /// For the probe's findings, if it is not the default.
    pub cache_dir: Option<PathBuf>,
    /// What a driver is to compute in software, even if its own floats are exact.
    pub soft_floats: SoftFloats,
    /// Whether to wait again for a driver whose probe has lately been slow to fail.
    pub retries_slow_probes: bool,
    /// For tests: any OpenCL CPU is treated as a GPU with this many lanes in a warp, and memory of its own.
    pub as_gpu: Option<u32>,
    /// For tests whose code is shallow: hot code is compiled even by a driver that misruns deep code.
    pub compiles_anyway: bool,
    /// For tests that need a wrong device: its own floats are used, whatever the probe finds.
    pub trusts_floats: bool,
}

impl OpenOptions {
    pub fn with_threads(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }

    /// Adds what the user's variable names, and what the tests' variables do.
    pub fn read_environment(&mut self) -> Result<()> {
        let is_set = |name| cfg!(feature = "unstable") && std::env::var_os(name).is_some();
        self.as_gpu = self.as_gpu.or(is_set("GPUWASM_TEST_AS_GPU").then_some(Target::WIDTH));
        self.compiles_anyway = is_set("GPUWASM_TEST_COMPILES_ANYWAY");
        self.trusts_floats = is_set("GPUWASM_TEST_TRUSTS_FLOATS");
        let named = std::env::var_os(SOFT_FLOATS).unwrap_or_default().to_string_lossy().to_lowercase();
        for name in named.split([',', ' ']).filter(|name| !name.is_empty()) {
            match name {
                "f32" => self.soft_floats.f32 = true,
                "f64" => self.soft_floats.f64 = true,
                "fma" => self.soft_floats.fma = true,
                _ => bail!("{SOFT_FLOATS} names {name:?}, and can name only f32, f64 and fma"),
            }
        }
        Ok(())
    }

    pub(super) fn cache(&self) -> Option<Cache> {
        self.cache_dir.clone().map_or_else(cache_dir, Ok).and_then(|dir| Cache::open(&dir)).ok()
    }

    pub(super) fn apply(&self, info: &mut DeviceInfo) {
        if let DeviceChoice::OpenCl(_) | DeviceChoice::Cuda(_) = info.id {
            info.soft_floats = self.soft_floats;
        }
        if let (DeviceChoice::OpenCl(_), DeviceKind::Cpu, Some(lanes)) = (info.id, info.kind, self.as_gpu) {
            (info.kind, info.vector_lanes, info.warp_lanes) = (DeviceKind::Gpu, None, Some(lanes));
            info.shares_host_memory = false;
        }
    }
}

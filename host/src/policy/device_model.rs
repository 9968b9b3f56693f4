//! The properties of a device that policy depends on. Outside `device/`, only this file asks what kind it is.

use crate::model::{DeviceChoice, DeviceInfo, DeviceKind, Layout};
use gpuwasm_cl::{SoftFloats, Target};

/// Lanes that one of a GPU's multiprocessors is taken to hold, where the driver does not say.
const GPU_LANES_PER_UNIT: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceModel {
    kind: DeviceKind,
    /// Without one it has the interpreter built in, and the host's compiler builds hot code in parts.
    pub has_driver: bool,
    pub can_compile: bool,
    /// Its cores, or multiprocessors.
    pub compute_units: u64,
    /// The bytes that a run may find free.
    pub memory: u64,
    pub max_allocation: u64,
    pub may_have_watchdog: bool,
    /// How many lanes run at the same time.
    pub resident_lanes: u64,
    /// The lanes that it can run in lockstep, if it is a CPU with a compiler.
    pub vector_lanes: Option<u32>,
    /// The lanes of a warp, where it runs warps.
    pub warp_lanes: u32,
    pub soft_floats: SoftFloats,
    /// Whether its buffers take the host's memory, as those of a CPU and of an integrated GPU do.
    pub shares_host_memory: bool,
}

impl DeviceModel {
    pub fn new(info: &DeviceInfo) -> Self {
        let (kind, compute_units) = (info.kind, u64::from(info.compute_units));
        Self {
            kind,
            has_driver: !matches!(info.id, DeviceChoice::Cpu | DeviceChoice::Sim),
            can_compile: info.can_compile(),
            compute_units,
            memory: info.memory,
            max_allocation: info.max_allocation,
            may_have_watchdog: info.may_have_watchdog,
            resident_lanes: compute_units * if kind == DeviceKind::Gpu { GPU_LANES_PER_UNIT } else { 1 },
            vector_lanes: info.vector_lanes,
            warp_lanes: info.warp_lanes.unwrap_or(Target::WIDTH),
            soft_floats: info.soft_floats,
            shares_host_memory: info.shares_host_memory,
        }
    }

    /// A GPU runs all warps of a launch side by side. Any other device runs them in turn on the host's cores.
    pub fn is_gpu(&self) -> bool {
        self.kind == DeviceKind::Gpu
    }

    /// The kernel's target for a layout.
    pub fn target(&self, layout: Layout) -> Target {
        let target = match self.vector_lanes {
            Some(lanes) if layout == Layout::Lockstep => Target::lockstep(lanes),
            _ => target_on(self.kind, self.has_driver, layout, self.warp_lanes),
        };
        Target { soft_floats: self.soft_floats, ..target }
    }

    /// The same on an NVIDIA GPU, whatever this device is.
    pub fn gpu_target(layout: Layout) -> Target {
        target_on(DeviceKind::Gpu, true, layout, Target::WIDTH)
    }
}

/// An OpenCL CPU that is asked for the interleaved layout runs the very code that a GPU does.
fn target_on(kind: DeviceKind, has_driver: bool, layout: Layout, warp: u32) -> Target {
    let warps = |interleave| Target { warp, ..Target::warps(interleave) };
    let target = match (kind, layout) {
        (DeviceKind::Gpu, Layout::Contiguous) => warps(1),
        (DeviceKind::Gpu, _) => warps(warp),
        (_, Layout::Interleaved) if has_driver => warps(warp),
        (_, Layout::Interleaved | Layout::Lockstep) => Target::scalar(Target::WIDTH),
        _ => Target::scalar(1),
    };
    Target { paged: layout == Layout::Paged, ..target }
}

/// Three devices for the tables in tests.
#[cfg(test)]
impl DeviceModel {
    pub const H100: Self = Self {
        kind: DeviceKind::Gpu,
        has_driver: true,
        can_compile: true,
        compute_units: 132,
        memory: 85_000_000_000,
        max_allocation: 85_000_000_000,
        may_have_watchdog: false,
        resident_lanes: 135_168,
        vector_lanes: None,
        warp_lanes: 32,
        soft_floats: SoftFloats::NONE,
        shares_host_memory: false,
    };
    /// Through OpenCL, where a buffer can take only a quarter of the memory.
    pub const LAPTOP_GPU: Self = Self {
        compute_units: 20,
        memory: 4 << 30,
        max_allocation: 1 << 30,
        may_have_watchdog: true,
        resident_lanes: 20_480,
        ..Self::H100
    };
    pub const CPU: Self = Self {
        kind: DeviceKind::Cpu,
        has_driver: false,
        can_compile: true,
        compute_units: 8,
        memory: 32 << 30,
        max_allocation: 8 << 30,
        may_have_watchdog: true,
        resident_lanes: 8,
        vector_lanes: Some(8),
        warp_lanes: 32,
        soft_floats: SoftFloats::NONE,
        shares_host_memory: true,
    };
}

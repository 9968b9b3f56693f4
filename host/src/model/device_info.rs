//! What is known of a device before it is opened.

use super::DeviceChoice;
use gpuwasm_cl::{SoftFloats, Target};
use std::fmt;

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU or another accelerator.
    Gpu,
    /// The host's processor, through a driver or the host's C compiler.
    Cpu,
    /// The host's processor, which only interprets.
    Simulator,
}

/// A device that was found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The choice that selects it.
    pub id: DeviceChoice,
    /// What its driver calls it.
    pub name: String,
    /// The driver and its version.
    pub driver: String,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// Its cores, or multiprocessors.
    pub compute_units: u32,
    /// Its memory, in bytes.
    pub memory: u64,
    /// Why it cannot be used and what might mend that, if it cannot.
    pub unusable: Option<String>,
    /// The size of its largest buffer.
    pub(crate) max_allocation: u64,
    /// The PCI id of its maker, or 0.
    pub(crate) vendor: u32,
    /// Whether the system may end a kernel that runs for seconds, as it does on a GPU that drives a display.
    /// It is true where the driver does not say.
    pub(crate) may_have_watchdog: bool,
    /// Devices with the same compiler can load one another's kernels. It is empty if there is none.
    pub(crate) compiler: String,
    /// The lanes that it can run in lockstep, if it is a CPU with a compiler.
    pub(crate) vector_lanes: Option<u32>,
    /// How many lanes it runs together, if it is a GPU that can be used.
    pub warp_lanes: Option<u32>,
    /// Whether those vote through OpenCL's subgroups.
    pub has_subgroups: bool,
    /// Whether its lanes take the host's memory, and so count towards [`crate::Batch::host_memory`].
    pub shares_host_memory: bool,
    pub(crate) soft_floats: SoftFloats,
    /// Whether its driver gets deeply nested branches wrong, and so may only interpret.
    pub misruns_nesting: bool,
}

impl DeviceInfo {
    /// Whether it can compile hot code. The simulator cannot, nor can `cpu` where the host has no C compiler, nor a
    /// device that [misruns nesting](Self::misruns_nesting).
    pub fn can_compile(&self) -> bool {
        !self.compiler.is_empty() && !self.misruns_nesting
    }

    /// Those of `f32`, `f64` and `fma` (fused multiply-add) that it computes in software, which is as exact and much slower.
    pub fn emulated_floats(&self) -> Vec<&'static str> {
        self.soft_floats.names()
    }

    /// The same target with the floats that this device needs.
    pub(crate) fn target(&self, target: Target) -> Target {
        Target { soft_floats: self.soft_floats, ..target }
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            DeviceKind::Simulator => self.id.fmt(f),
            _ => write!(f, "{} ({}, {})", self.id, self.name, self.driver),
        }
    }
}

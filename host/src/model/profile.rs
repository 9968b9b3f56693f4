//! Where the jobs of a run spent their work.

use super::Frame;

/// An estimate from samples of the jobs' stacks. Work is fuel, weighted by the tier that spent it,
/// so it is close to time on the device. Each list has its largest item first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// How many samples it rests on.
    pub samples: u64,
    /// The functions that samples found.
    pub functions: Vec<HotFunction>,
    /// Each stack's names, outermost first, and its work. A stack that was cut starts with `...`.
    pub stacks: Vec<(Vec<String>, u64)>,
    /// Where some lanes of a warp ran while others waited, and the share of all lanes' time, from 0
    /// to 1, that was lost there. `None` if lanes did not run in warps.
    pub divergence: Option<Vec<(Frame, f64)>>,
    /// Whether compiled code ran in a GPU's warps. Lanes also wait within that, which is not measured.
    pub has_unmeasured_divergence: bool,
    /// The imports that were called.
    pub hypercalls: Vec<Hypercalls>,
}

/// One function's part in a [`Profile`]. Shares are from 0 to 1.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HotFunction {
    /// As in a [`Frame`].
    pub name: String,
    /// The share of all work that its own code did.
    pub own: f64,
    /// The same with what it called.
    pub total: f64,
    /// The share of its own work that was compiled.
    pub compiled: f64,
}

/// The calls to one import, counted exactly.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Hypercalls {
    /// As in a [`Frame`].
    pub name: String,
    /// Those that took a round trip to the host.
    pub on_host: u64,
    /// Those that the device answered from what the host had prepared.
    pub on_device: u64,
}

//! Where a run's time went.

use serde::Serialize;

/// Counts and times of a run so far. The times overlap within `wall_seconds`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The device, or each of several.
    pub device: String,
    /// The most jobs that were on the devices at once.
    pub lanes: u64,
    /// Jobs that have ended.
    pub jobs: u64,
    /// Those that ran again under [`crate::Batch::verify`].
    pub verified: u64,
    /// Kernel launches, of `data_init` and `wasm_entry` together.
    pub launches: u64,
    /// Calls to imports that the host serviced.
    pub hypercalls: u64,
    /// Times that a job was moved off its lane: to grow, to make room while it waited, or to leave lockstep.
    pub evictions: u64,
    /// The longest that the kernels of one round trip took.
    pub longest_launch_ms: f64,
    /// The most device memory that was allocated for lanes at once.
    pub device_bytes: u64,
    /// Fuel that all jobs have been charged. Each is charged for a shared start.
    pub fuel: u64,
    /// The fuel of the start that jobs shared, which ran once.
    pub shared_fuel: u64,
    /// Fuel that jobs used by themselves before they first read stdin. [`crate::Batch::fork_at`] might share it.
    pub fuel_before_stdin: u64,
    /// The same for the start section and `_initialize`, and [`crate::Batch::init`].
    pub fuel_in_initialize: u64,
    /// Of the fuel that the devices ran, the part from 0 to 1 that compiled code used.
    pub compiled_share: f64,
    /// The part of that fuel that lanes used while they were in lockstep.
    pub lockstep_share: f64,
    /// Of the work that warps had room for while they ran, the part that their jobs did. It is NaN, and
    /// `null` in JSON, once a GPU's warps have run compiled code, in which lanes part and rejoin unseen.
    pub active_share: f64,
    /// Since the run began.
    pub wall_seconds: f64,
    /// Building and loading kernels.
    pub build_seconds: f64,
    /// Running kernels.
    pub device_seconds: f64,
    /// Moving mailboxes.
    pub transfer_seconds: f64,
    /// Servicing the lanes that have stopped.
    pub host_seconds: f64,
}

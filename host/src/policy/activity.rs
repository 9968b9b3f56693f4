//! What the lanes of a launch have reported, for profiles to take in.

use gpuwasm_cl::abi::{CallCount, INTERPRETER_WEIGHT, Jump};

/// What one launch did. On a GPU it is an estimate from a sample of the lanes.
#[derive(Default)]
pub(crate) struct Activity {
    /// The `pc` of each sample, and the fuel that it stands for.
    pub samples: Vec<(u32, f64)>,
    /// Where lanes stood whose slices ran out.
    pub stops: Vec<u32>,
    pub misses: Vec<u64>,
    /// What the lanes that counted their calls found, and the fuel that they used.
    pub calls: Vec<CallCount>,
    pub jumps: Vec<Jump>,
    pub counted_fuel: i64,
    pub fuel: i64,
    pub interpreted: i64,
    /// The time of all the cores that it used.
    pub seconds: f64,
}

impl Activity {
    /// That of its fuel, as if none ran in lockstep.
    pub fn work(&self) -> f64 {
        (self.fuel as f64 + f64::from(INTERPRETER_WEIGHT - 1) * self.interpreted as f64).max(1.0)
    }

    /// An estimate, from the fuel of each tier.
    pub fn interpreted_seconds(&self) -> f64 {
        self.seconds * (self.interpreted as f64 * f64::from(INTERPRETER_WEIGHT) / self.work()).clamp(0.0, 1.0)
    }
}

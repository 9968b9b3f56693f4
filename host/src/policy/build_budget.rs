//! What a build is likely to cost, and how much building a module has earned.
//!
//! Nobody knows how long a module will go on being used. Spending on builds in step with what the interpreter has
//! taken keeps the loss small, whether that use ends now or never.

use super::{DeviceModel, Merge};
use gpuwasm_cl::Target;
use gpuwasm_compiler::MAX_LOCKSTEP_SIZE;
use serde::{Deserialize, Serialize};

/// Seconds of building for each second of interpreting.
const BUILD_SECONDS_PER_INTERPRETED: f64 = 2.0;

/// A compiler's processor seconds, as they were measured on a recent x86-64 core.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BuildCost {
    /// For a kernel, or a part, with no hot code. A driver builds the interpreter anew each time.
    pub fixed: f64,
    /// For each instruction of bytecode in a small function.
    per_instruction: f64,
    /// In a function of this size, each takes twice as long.
    doubling_size: f64,
    /// Whether the kernel is made of parts, so that what has been built is kept.
    pub has_parts: bool,
    pub is_lockstep: bool,
}

impl BuildCost {
    pub fn new(device: &DeviceModel, target: Target) -> Self {
        let (fixed, per_instruction, doubling_size) = match (device.has_driver, target) {
            (false, Target { lockstep: true, .. }) => (0.2, 1.5e-3, 700.0),
            (false, _) => (0.1, 0.5e-3, 2500.0),
            (true, Target { lockstep: true, .. }) => (8.0, 4e-3, 700.0),
            (true, Target { warp: 1, .. }) => (4.0, 1e-3, 10_000.0),
            (true, _) => (4.0, 3e-3, 10_000.0),
        };
        Self {
            fixed,
            per_instruction,
            doubling_size,
            has_parts: !device.has_driver,
            is_lockstep: target.lockstep,
        }
    }

    /// For lockstep: the most that a set of small functions can take.
    pub fn of_largest_lockstep_set(self) -> f64 {
        self.fixed + self.per_instruction * MAX_LOCKSTEP_SIZE as f64
    }

    /// For a function with this many instructions.
    pub fn of_function(self, size: usize) -> f64 {
        self.per_instruction * size as f64 * (1.0 + size as f64 / self.doubling_size)
    }
}

/// What a module's runs on one kind of device have earned and spent, in all layouts together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BuildBudget {
    /// Of the cores on a CPU, and of the device on a GPU.
    interpreted_seconds: f64,
    build_seconds: f64,
    /// Of building, which the user has allowed besides.
    granted_seconds: f64,
    /// The first two as they were when this was last read or saved.
    #[serde(skip)]
    saved: [f64; 2],
}

impl BuildBudget {
    pub fn earn(&mut self, interpreted_seconds: f64) {
        self.interpreted_seconds += interpreted_seconds;
    }

    /// Grants do not add up.
    pub fn grant(&mut self, seconds: f64) {
        self.granted_seconds = self.granted_seconds.max(seconds);
    }

    /// The seconds that a build may take now.
    pub fn available(self) -> f64 {
        BUILD_SECONDS_PER_INTERPRETED * self.interpreted_seconds + self.granted_seconds - self.build_seconds
    }

    pub fn spend(&mut self, seconds: f64) {
        self.build_seconds += seconds;
    }
}

impl Merge for BuildBudget {
    fn merge(&mut self, theirs: Self) {
        self.earn(theirs.interpreted_seconds - self.saved[0]);
        self.spend(theirs.build_seconds - self.saved[1]);
        self.grant(theirs.granted_seconds);
        self.saved = [theirs.interpreted_seconds, theirs.build_seconds];
    }

    fn mark_saved(&mut self) {
        self.saved = [self.interpreted_seconds, self.build_seconds];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_processes_earn_and_spend_side_by_side_adds_up() {
        let mut first = BuildBudget::default();
        first.earn(10.0);
        first.mark_saved();
        let mut second = first;
        first.earn(1.0);
        first.spend(5.0);
        second.earn(2.0);
        second.merge(first);
        second.merge(first);
        assert_eq!(second.available(), 2.0 * 13.0 - 5.0);
    }
}

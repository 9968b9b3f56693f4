//! Learns a hot set on one device and builds it for another, which may be too slow or too scarce to learn on.

use super::Kernels;
use crate::policy::{Allowance, HotSet};
use anyhow::{Result, ensure};
use gpuwasm_compiler::CallRates;

impl Kernels {
    pub fn start_training(&mut self) {
        self.is_training = true;
        // The set is for any device, so it keeps to a driver's limits.
        self.profile().has_parts = false;
    }

    /// The set that [`crate::Tier::Auto`] settles on, for the jobs that have run.
    pub fn trained_set(&mut self) -> HotSet {
        let mut profile = self.profile();
        let allowance = Allowance { wait: f64::MIN_POSITIVE, ..Allowance::UNLIMITED };
        while let Some(set) = profile.next_set(&self.program, self.cost, allowance) {
            let kernel = profile.kernel_for(&self.program, set, false);
            profile.want(kernel);
        }
        profile.wanted.set.clone()
    }

    pub fn compiled_functions(&self) -> usize {
        self.compiled.functions
    }

    pub fn rebuilds(&self) -> u32 {
        self.compiled.kernel.rebuilds
    }

    pub fn trained_call_rates(&self) -> CallRates {
        self.profile().calls.all_rates()
    }

    /// What gives the most within this many instructions of bytecode. It must come before [`Kernels::trained_set`].
    pub fn best_set_within(&self, size: usize) -> HotSet {
        self.profile().extended(&self.program, size, |_, _| true)
    }

    /// Builds a set as if it had been learnt here, and caches the kernel and the profile.
    pub fn adopt(&mut self, set: HotSet, trained: &Self) -> Result<()> {
        ensure!(!set.is_empty(), "nothing is hot");
        let (theirs, mut ours) = (trained.profile(), self.profile());
        (ours.job_stats, ours.calls, ours.functions, ours.branches) =
            (theirs.job_stats, theirs.calls.clone(), theirs.functions.clone(), theirs.branches.clone());
        if !ours.wanted.set.is_subset(&set) {
            ours.want(Default::default());
        }
        let kernel = ours.kernel_for(&self.program, set, ours.marks_pay());
        drop((theirs, ours));
        self.build_now(kernel, true)
    }
}

//! Learns a hot set on one device and builds it for another, which may be too slow or too scarce to learn on.

use super::Kernels;
use crate::policy::HotSet;
use anyhow::{Result, ensure};
use gpuwasm_compiler::CallRates;

impl Kernels {
    pub fn start_training(&mut self) {
        self.is_training = true;
    }

    /// The set that [`crate::Tier::Auto`] settles on, for the jobs that have run.
    pub fn trained_set(&mut self) -> HotSet {
        let mut profile = self.profile.lock();
        while let Some(set) = profile.next_set(&self.program, 0.0) {
            let kernel = profile.kernel_for(&self.program, set, false);
            profile.want(kernel);
        }
        profile.wanted.set.clone()
    }

    pub fn rebuilds(&self) -> u32 {
        self.compiled.rebuilds
    }

    pub fn trained_call_rates(&self) -> CallRates {
        self.profile.lock().calls.rates_for(&self.program, &(0..self.program.function_count()).collect())
    }

    /// What gives the most within this many instructions of bytecode. It must come before [`Kernels::trained_set`].
    pub fn best_set_within(&self, size: usize) -> HotSet {
        self.profile.lock().extended(&self.program, size)
    }

    /// Builds a set as if it had been learnt here, and caches the kernel and the profile.
    pub fn adopt(&mut self, set: HotSet, trained: &Self) -> Result<()> {
        let (theirs, mut ours) = (trained.profile.lock(), self.profile.lock());
        (ours.job_stats, ours.calls, ours.functions) =
            (theirs.job_stats, theirs.calls.clone(), theirs.functions.clone());
        drop((theirs, ours));
        let marks = self.profile.lock().marks_pay();
        self.request(set.clone(), marks);
        self.finish_build(true);
        ensure!(!set.is_empty() && self.compiled.set == set, "the hot set was not built");
        Ok(())
    }
}

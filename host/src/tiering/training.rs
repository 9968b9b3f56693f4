//! Learns a hot set on one device and builds it for another, which may be too slow or too scarce to learn on.

use super::profile::HotSet;
use super::{Habits, Tiers};
use anyhow::{Result, ensure};

impl Tiers {
    pub fn start_training(&mut self) {
        self.is_training = true;
    }

    /// The set that [`crate::Tier::Auto`] settles on, for the jobs that have run.
    pub fn trained_set(&mut self) -> HotSet {
        while let Some(set) = self.profile.next_set(&self.program, 0.0) {
            self.profile.want(&set);
        }
        self.profile.wanted.clone()
    }

    /// What gives the most within this many instructions of bytecode. It must come before [`Tiers::trained_set`].
    pub fn best_set_within(&self, size: usize) -> HotSet {
        self.profile.extended(&self.program, size)
    }

    /// Builds a set as if it had been learnt here, and caches the kernel and the profile.
    pub fn adopt(&mut self, set: HotSet, habits: Option<Habits>) -> Result<()> {
        self.profile.habits = habits;
        let gain = self.profile.habits.map_or(0.0, |habits| habits.gain_from_marks());
        self.request(set.clone(), gain > 1.0);
        self.finish_build(true);
        ensure!(!set.is_empty() && self.compiled == set, "the hot set was not built");
        Ok(())
    }
}

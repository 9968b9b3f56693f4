//! Every choice that changes speed or memory and no result: how many lanes, how long a slice, what to compile.
//!
//! All of it is pure. It has no lock, clock, random number or device, so each rule can be tested with a table.

mod activity;
mod branch_profile;
mod build_budget;
mod built_kernel;
mod call_profile;
mod device_model;
mod float_choice;
mod function_profile;
mod hot_set;
mod job_stats;
mod lockstep;
mod mailbox;
mod memory;
mod pace;
mod pilot;
mod shape;
mod sizing;
mod tier_profile;

pub(crate) use activity::Activity;
pub(crate) use build_budget::{BuildBudget, BuildCost};
pub(crate) use built_kernel::{BuiltKernel, HotSet, part_seconds};
pub(crate) use device_model::DeviceModel;
pub(crate) use float_choice::{FloatChoice, Preference};
pub(crate) use hot_set::Allowance;
pub(crate) use job_stats::{JobStats, JobTotals};
pub(crate) use lockstep::{LockstepLaunch, LockstepRules, PoorLaunches, Rate};
pub(crate) use mailbox::{LaunchHints, MailboxLimits};
pub(crate) use memory::{BYTES_PER_JOB, MemoryShares};
pub(crate) use pace::{LaunchLoad, Pace};
pub(crate) use pilot::Pilot;
pub(crate) use shape::{BUFFERS, POOL_BUFFER, Shape};
pub(crate) use sizing::{Demand, GROUPS, Revision, Sizing};
pub(crate) use tier_profile::TierProfile;

/// What several processes keep in one entry of the cache.
pub(crate) trait Merge {
    /// Takes in what another has saved.
    fn merge(&mut self, theirs: Self);
    /// Notes that the entry now holds just this.
    fn mark_saved(&mut self);
}

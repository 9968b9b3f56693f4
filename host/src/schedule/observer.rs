//! The hooks through which the profiler and the timeline follow a run.

use super::GroupId;
use crate::launch::{Group, LaunchReport};
use crate::model::Profile;
use anyhow::Result;
use gpuwasm_cl::abi::WarpEntry;
use std::collections::BTreeMap;
use std::time::Instant;

pub(crate) struct EndedLaunch<'a> {
    pub group: GroupId,
    pub submitted: Instant,
    pub ended: Instant,
    pub report: &'a LaunchReport,
}

pub(crate) trait Observer: Send {
    /// Sees each warp of a launch before it is submitted, and may shorten its slice.
    fn adjust_warp(&mut self, _group: GroupId, _entry: &mut WarpEntry) {}
    /// The group's tasks have their reports, and are not serviced yet.
    fn before_service(&mut self, launch: &EndedLaunch, group: &mut Group);
    /// `hypercalls` counts, by name, the calls that the host has just serviced.
    fn after_service(&mut self, launch: &EndedLaunch, group: &mut Group, hypercalls: &BTreeMap<String, u64>);
    /// No launch will follow.
    fn end_run(&mut self) -> Result<()> {
        Ok(())
    }
    /// Where the work has gone so far, if it keeps track of that.
    fn profile(&self) -> Option<Profile> {
        None
    }
}

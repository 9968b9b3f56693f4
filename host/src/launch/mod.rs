//! A [`Group`] of lanes on a device, and its round trips.
//!
//! A lane's state stays on the device. The host sends a *command* to a lane only to change something, and
//! a lane sends a *report* only when it has news. For a lane that just keeps running, nothing travels but one
//! bit of its warp's entry, and the host does not look at its task.

mod group;
mod lane_table;
mod mailbox;
mod plan;
mod prepared_replies;
mod service_pool;
mod storage;

pub(crate) use group::{Group, LaunchParams};
pub(crate) use lane_table::{LaneId, Lanes};
pub(crate) use mailbox::LaunchReport;
pub(crate) use prepared_replies::PreparedReplies;
pub(crate) use service_pool::{Phase, ServicePool};

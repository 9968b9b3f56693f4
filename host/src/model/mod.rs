//! The values that users give and get. Every other folder may import these.

mod access;
mod choices;
mod device_choice;
mod device_info;
mod job;
mod outcome;
mod profile;
mod shared_input;
mod stats;
mod tuning;
mod value;

pub(crate) use access::AccessCallback;
pub use access::{Access, FileAccess, FileUse};
pub use choices::{ForkPoint, Layout, Tier, TierStatus};
pub use device_choice::{DeviceChoice, DeviceList};
pub use device_info::{DeviceInfo, DeviceKind};
pub(crate) use job::Stdio;
pub use job::{Job, START_INDEX};
pub use outcome::{Frame, Outcome, Status, Trap};
pub use profile::{HotFunction, Hypercalls, Profile};
pub use shared_input::SharedInput;
pub(crate) use shared_input::SharedReader;
pub use stats::Stats;
pub(crate) use tuning::Tuning;
pub use value::{FunctionType, Value, ValueKind};

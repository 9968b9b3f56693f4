//! What a run is asked to do: the guest's module, and the options that hold for all of its jobs.

mod canceller;
mod guest_module;
mod host_function;
mod imports;
mod inspection;
mod intrinsic;
mod module_bytes;
mod run_spec;
mod symbols;

pub use canceller::Canceller;
pub(crate) use guest_module::GuestModule;
pub use host_function::{Address, Caller, IntoHostFunction};
pub(crate) use host_function::{HostFunction, Memory, checked_range};
pub(crate) use imports::{HostImport, link_function, unknown_import};
pub(crate) use intrinsic::{Intrinsic, Vote};
pub(crate) use module_bytes::{binary, read};
pub(crate) use run_spec::{MAX_TOGETHER, RunSpec};

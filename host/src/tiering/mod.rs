//! Builds, loads and swaps the kernels that a module runs in.
//!
//! A module starts in the best kernel that is cached, else in the interpreter's. Samples of the interpreter
//! feed its profile, which now and then asks for a larger hot set (`policy/hot_set.rs`). Once the module has earned
//! that (`policy/build_budget.rs`), it is built in the background and swapped in between two launches.
//!
//! | Type | One for each |
//! |---|---|
//! | [`DeviceContext`] | Open device |
//! | [`ModuleKernels`] | Module and device |
//! | [`Kernels`] | Module, device and layout |
//! | `History` | Module and kind of device. All GPUs are one kind. |

mod build;
mod build_log;
mod candidate;
mod context;
mod helper;
mod history;
mod kernels;
mod layout_choice;
mod module_kernels;
mod requests;
mod saved;
#[cfg(feature = "unstable")]
mod training;

pub(crate) use build_log::BuildLog;
pub(crate) use context::{DeviceContext, Settings};
pub use helper::serve_build;
pub(crate) use kernels::{Kernels, Loaded, SharedKernels};
pub(crate) use layout_choice::LayoutChoice;
pub(crate) use module_kernels::ModuleKernels;

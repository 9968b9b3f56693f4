//! Runs thousands of copies of one WASI program on an OpenCL or CUDA device.
//!
//! An [`Engine`] is a device. A [`Module`] is a program that is ready for it. A [`Job`] is one
//! fresh instance of that program with its own input, and ends in an [`Outcome`].
//!
//! ```
//! # fn main() -> gpuwasm::Result<()> {
//! let engine = gpuwasm::Engine::auto()?;
//! let module = gpuwasm::Module::from_bytes(
//!     &engine,
//!     r#"(module (func (export "square") (param i32) (result i32)
//!          (i32.mul (local.get 0) (local.get 0))))"#,
//! )?;
//! let jobs = (0..100).map(|n| gpuwasm::Job::new().args([n.to_string()]));
//! for (n, outcome) in (0..).zip(module.batch().invoke("square").run(jobs)) {
//!     assert_eq!(outcome?.values, [gpuwasm::Value::I32(n * n)]);
//! }
//! # Ok(())
//! # }
//! ```

// The command is written as a user of this crate.
#[cfg(feature = "embedded-cli")]
extern crate self as gpuwasm;

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
mod manual {}

mod access;
mod batch;
mod cache;
mod check;
#[cfg(feature = "embedded-cli")]
#[doc(hidden)]
pub mod cli;
mod device;
mod engine;
mod entry;
mod host_function;
mod inspection;
mod instances;
mod intrinsic;
mod job;
mod module;
mod outcome;
mod outcomes;
mod profile;
mod reorder;
mod scheduler;
mod stats;
mod symbols;
mod tiering;
mod timeline;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable;
mod value;
mod verify;
mod wasi;

pub use access::{Access, FileAccess, FileUse};
pub use anyhow::{Error, Result};
pub use batch::Batch;
pub use cache::{cache_dir, clear_cache};
pub use check::{Footprint, Problem};
#[cfg(feature = "embedded-cli")]
#[doc(hidden)]
pub use device::nvrtc::set_python_path;
pub use device::{DeviceChoice, DeviceInfo, DeviceKind, devices, driver_advice};
pub use engine::{Engine, EngineBuilder, Layout, Tier};
pub use host_function::{Address, Caller, IntoHostFunction};
pub use instances::Instances;
pub use job::Job;
pub use module::{Module, Stage};
pub use outcome::{Frame, Outcome, Status, Trap};
pub use outcomes::Outcomes;
pub use profile::{HotFunction, Hypercalls, Profile};
pub use stats::Stats;
pub use tiering::serve_build;
pub use value::Value;
pub use wasi::SharedInput;

/// Nothing here is left half changed by a panic, so a poisoned lock is as good as any.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

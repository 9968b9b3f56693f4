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

// Each folder imports only from those that are listed before it. `docs/architecture.md` is a tour.
mod sync;

mod model;

mod policy;

mod memory;

mod cache;

mod device;

mod wasi;

mod spec;

mod tiering;

mod service;

mod launch;

mod schedule;

mod inspect;

mod api;

#[cfg(feature = "embedded-cli")]
#[doc(hidden)]
pub mod cli;

#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable;

pub use anyhow::{Error, Result};
pub use api::{
    Batch, Engine, EngineBuilder, Footprint, Instances, Module, Outcomes, Problem, ReusableBatch, Stage,
};
pub use cache::{cache_dir, clear_cache};
#[cfg(feature = "embedded-cli")]
#[doc(hidden)]
pub use device::nvrtc::set_python_path;
pub use device::{devices, driver_advice};
pub use model::{
    Access, DeviceChoice, DeviceInfo, DeviceKind, DeviceList, FileAccess, FileUse, ForkPoint, Frame,
    FunctionType, HotFunction, Hypercalls, Job, Layout, Outcome, Profile, START_INDEX, SharedInput, Stats,
    Status, Tier, TierStatus, Trap, Value, ValueKind,
};
pub use spec::{Address, Caller, Canceller, IntoHostFunction};
pub use tiering::serve_build;

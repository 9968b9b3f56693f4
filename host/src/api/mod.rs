//! The library's public objects. They check what they are given, and hand the work to the other folders.

mod batch;
mod check;
mod engine;
mod instances;
mod module;
mod outcomes;
mod reusable;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use check::{Footprint, Problem};
pub use engine::{Engine, EngineBuilder};
pub use instances::Instances;
pub use module::{Module, Stage};
pub use outcomes::Outcomes;
pub use reusable::ReusableBatch;

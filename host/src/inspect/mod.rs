//! Tools that look into a run. The scheduler knows them only as observers, or not at all.

mod profiler;
mod timeline;
mod verify;

pub(crate) use profiler::Profiler;
pub(crate) use timeline::{Timeline, TimelineObserver};
pub(crate) use verify::Verifier;

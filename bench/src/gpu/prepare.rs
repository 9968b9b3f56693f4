//! Fills the cache with the profiles and kernels of guests, so that a GPU's time is not spent on them.

use super::train;
use crate::workload::Workload;
use crate::{BINARY, CACHE};
use anyhow::Result;
use gpuwasm::{Engine, Layout, Module, Tier, unstable};
use rayon::prelude::*;

/// In instructions of bytecode. NVRTC's time and memory grow faster than this does.
const MAX_SIZE: usize = 28_000;

/// Builds for the device that `GPUWASM_DEVICE` names, which runs nothing and so may be the emulator.
pub fn fill_cache(guests: &[&str]) -> Result<()> {
    let engine = |tier, layout| {
        let builder = Engine::builder().tier(tier).layout(layout).cache_dir(CACHE);
        builder.build_helper(BINARY, ["build-kernel"]).build()
    };
    guests.par_iter().with_max_len(1).try_for_each(|guest| {
        let workload = Workload::new(guest)?;
        let module = |tier, layout| Module::from_file(&engine(tier, layout)?, &workload.path);
        let trained = train(&module(Tier::Auto, Layout::Auto)?, &workload)?;
        let set = trained.best_set_within(MAX_SIZE);
        for layout in [Layout::Interleaved, Layout::Paged] {
            unstable::build_interpreter(&module(Tier::Interpret, layout)?)?;
            trained.compile_set(&module(Tier::Auto, layout)?, set.clone())?;
        }
        println!("{guest}: {} hot functions are built", set.len());
        Ok(())
    })
}

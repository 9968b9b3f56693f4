//! Fills the cache with the profiles and kernels of guests, so that a GPU's time is not spent on them.

use super::train;
use crate::workload::Workload;
use crate::{BINARY, CACHE};
use anyhow::Result;
use gpuwasm::{Engine, Layout, Module, Tier, unstable};
use rayon::prelude::*;

/// In instructions of bytecode. NVRTC takes more than ten minutes over the paged kernel of a set that is much larger.
const MAX_PAGED_SIZE: usize = 12_000;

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
        let (set, flat) = (trained.hot_set(), module(Tier::Auto, Layout::Interleaved)?);
        let size: usize =
            set.iter().map(|&function| unstable::program(&flat).function_code(function).len()).sum();
        for layout in [Layout::Interleaved, Layout::Paged] {
            unstable::build_interpreter(&module(Tier::Interpret, layout)?)?;
        }
        trained.compile(&flat)?;
        let is_paged_too = size <= MAX_PAGED_SIZE;
        if is_paged_too {
            trained.compile(&module(Tier::Auto, Layout::Paged)?)?;
        }
        let layouts = if is_paged_too { "both layouts" } else { "the interleaved layout alone" };
        println!("{guest}: {} hot functions of {size} instructions are built for {layouts}", set.len());
        Ok(())
    })
}

//! What floats in software cost an OpenCL device: a guest's throughput with both types in software ÷ its usual one.

use crate::peer::Peer;
use crate::throughput::ratio;
use crate::workload::Workload;
use anyhow::Result;
use gpuwasm::unstable::{self, SoftFloats};
use gpuwasm::{DeviceChoice, Tier};

/// How long wasmtime takes over the jobs.
const SECONDS: f64 = 1.5;

pub fn report() -> Result<()> {
    for (name, share_of_jobs) in
        [("pbkdf2", 2.0), ("align", 2.0), ("queens", 1.0), ("tree", 1.0), ("nbody", 0.1)]
    {
        let workload = Workload::new(name)?;
        let peer = Peer::new(&workload)?;
        let jobs = peer.rate()? * SECONDS * share_of_jobs;
        let [usual, soft] = [SoftFloats::NONE, SoftFloats { f32: true, f64: true, fma: true }].map(|types| {
            let builder = crate::builder(Tier::Auto).device(DeviceChoice::OpenCl(None));
            // The two would else share one profile.
            let builder = builder.cache_dir(format!("{}/floats-{}", crate::CACHE, types.names().len()));
            ratio(&peer, &unstable::soft_floats(builder, types), jobs)
        });
        let [(usual, usual_stats), (soft, soft_stats)] = [usual?, soft?];
        println!(
            "{name} with floats in software: {:.3}× its usual speed; {soft:.3}× wasmtime against {usual:.3}×; \
             {:.0}% in lockstep against {:.0}%",
            soft / usual,
            100.0 * soft_stats.lockstep_share,
            100.0 * usual_stats.lockstep_share
        );
    }
    Ok(())
}

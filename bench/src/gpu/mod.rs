//! What is measured on a GPU, or counted on the emulator. `docs/gpu.md` says how these are run.

pub mod figures;
pub mod prepare;
mod straight;
pub mod sweep;
pub mod warps;

use crate::throughput::run;
use crate::timed;
use crate::workload::Workload;
use anyhow::{Context, Result};
use gpuwasm::{Module, Stats, unstable};
use std::str::FromStr;
use std::time::Instant;

/// The jobs from which the simulator learns what is hot.
const TRAINING_JOBS: usize = 64;

fn train(module: &Module, workload: &Workload) -> Result<unstable::Trained> {
    unstable::train(module, (0..TRAINING_JOBS).map(|index| workload.job(index)))
}

/// The numbers in an environment variable, or in `default`.
fn numbers<T: FromStr>(variable: &str, default: &str) -> Result<Vec<T>> {
    let text = std::env::var(variable).unwrap_or(default.into());
    let parsed: Option<Vec<T>> = text.split_whitespace().map(|word| word.parse().ok()).collect();
    parsed.filter(|numbers| !numbers.is_empty()).with_context(|| format!("{variable} must list numbers"))
}

struct Timed {
    outputs: Vec<Vec<u8>>,
    stats: Stats,
    seconds: f64,
}

/// Runs the jobs until a run is warm: not the first, and with no build under way. Their number decides
/// the layout, so no other run will do for warming. Past `deadline`, the last run is taken as it is.
fn warm_run(module: &Module, workload: &Workload, jobs: usize, deadline: Instant) -> Result<(Timed, bool)> {
    let mut is_first = true;
    loop {
        let ((outputs, stats), seconds) = timed(|| run(module.batch(), workload, jobs))?;
        let is_warm = !std::mem::take(&mut is_first) && stats.build_seconds < 1e-3;
        if is_warm || deadline.saturating_duration_since(Instant::now()).as_secs_f64() < seconds {
            return Ok((Timed { outputs, stats, seconds }, is_warm));
        }
    }
}

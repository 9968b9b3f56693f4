//! One guest's throughput with each setting changed in turn, from which a GPU's defaults are chosen.

use super::{numbers, train};
use crate::peer::Peer;
use crate::throughput::run;
use crate::workload::Workload;
use crate::{BINARY, CACHE, timed};
use anyhow::{Result, ensure};
use gpuwasm::unstable::{self, Target};
use gpuwasm::{Engine, Layout, Module, Stats};
use rayon::prelude::*;

const JOBS: &str = "262144";
const USUAL: Target = Target::warps(Target::WIDTH);
/// The jobs whose outputs wasmtime checks.
const CHECKED: usize = 33;

fn targets() -> Vec<(String, Target)> {
    let mut targets = vec![("the defaults".into(), USUAL), ("paged heaps".into(), USUAL.paged())];
    // A multiprocessor has 65,536 registers, and holds at most 32 blocks.
    for (resident_warps, block_warps) in [(8, 1), (16, 1), (24, 1), (32, 2), (32, 4), (48, 2), (64, 2)] {
        let registers = (65536 / 32 / resident_warps / 8 * 8).min(255);
        let target = Target { resident_warps: Some(resident_warps), block_warps, ..USUAL };
        targets.push((format!("{registers} registers, blocks of {}", 32 * block_warps), target));
    }
    targets.extend([1, 8].map(|width| (format!("interleave {width}"), Target::warps(width))));
    targets
}

/// The variable `JOBS` gives another number of jobs.
pub fn report(guest: &str) -> Result<()> {
    let (workload, jobs) = (Workload::new(guest)?, numbers::<usize>("JOBS", JOBS)?[0]);
    let step = (jobs / CHECKED) | 1;
    let expected = Peer::new(&workload)?.run_every(step, jobs)?;
    let module = |target: Target| {
        let layout = if target.paged { Layout::Paged } else { Layout::Interleaved };
        let builder =
            Engine::builder().layout(layout).cache_dir(CACHE).build_helper(BINARY, ["build-kernel"]);
        Module::from_file(&unstable::target(builder, target).build()?, &workload.path)
    };
    let (trained, targets) = (train(&module(USUAL)?, &workload)?, targets());
    let build = |target| module(target).and_then(|module| trained.compile(&module).map(|()| module));
    let modules: Vec<_> = targets.par_iter().with_max_len(1).map(|&(_, target)| build(target)).collect();

    println!(
        "| {guest}, {jobs} jobs | Lanes | Jobs/s | Launches | Longest, ms | Compiled | Building, s |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    let row = |label: &str, module: &Module, slice: Option<u32>| {
        let batch = || slice.into_iter().fold(module.batch(), unstable::slice);
        run(batch(), &workload, jobs)?;
        let ((outputs, stats), seconds) = timed(|| run(batch(), &workload, jobs))?;
        ensure!(outputs.iter().step_by(step).eq(&expected), "the outputs differ from wasmtime's");
        let (rate, longest) = (jobs as f64 / seconds, stats.longest_launch_ms);
        let Stats { lanes, launches, build_seconds, .. } = stats;
        let compiled = stats.compiled_share * 100.0;
        println!(
            "| {label} | {lanes} | {rate:.0} | {launches} | {longest:.1} | {compiled:.0}% | {build_seconds:.1} |"
        );
        Ok(())
    };
    let mut failures = 0;
    for ((label, target), module) in targets.iter().zip(modules) {
        let rows = module.and_then(|module| {
            row(label, &module, None)?;
            let mut slices = [1 << 16, 1 << 18, 1 << 20, 1 << 22].into_iter().filter(|_| *target == USUAL);
            slices.try_for_each(|work| row(&format!("slices of {work}"), &module, Some(work)))
        });
        if let Err(error) = rows {
            println!("| {label} | failed: {error:#} |");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} settings failed");
    Ok(())
}

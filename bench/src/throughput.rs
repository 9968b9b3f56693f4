//! Throughput beside wasmtime's, on the same jobs.

use crate::peer::Peer;
use crate::workload::Workload;
use crate::{engine, timed};
use anyhow::{Result, ensure};
use gpuwasm::{Module, Stats, Tier};

/// Each side is timed this often, in turn, and its best time counts.
const ROUNDS: usize = 3;
/// How long wasmtime takes over the jobs that each tier is timed on.
const DEFAULT_SECONDS: f64 = 1.0;
const INTERPRETED_SECONDS: f64 = 0.15;

pub fn table(names: &[&str]) -> Result<()> {
    println!("| Guest | wasmtime, jobs/s | Default | Interpreted | Fuel compiled |\n|---|--:|--:|--:|--:|");
    let mut logarithms = [0.0; 2];
    for name in names {
        let workload = Workload::new(name)?;
        let peer = Peer::new(&workload)?;
        let rate = peer.rate()?;
        let (default, stats) = ratio(&peer, Tier::Auto, rate * DEFAULT_SECONDS)?;
        let (interpreted, _) = ratio(&peer, Tier::Interpret, rate * INTERPRETED_SECONDS)?;
        println!(
            "| {name} | {rate:.0} | {default:.2} | {interpreted:.3} | {:.1}% |",
            stats.compiled_share * 100.0
        );
        logarithms = [logarithms[0] + default.ln(), logarithms[1] + interpreted.ln()];
    }
    let [default, interpreted] = logarithms.map(|sum| (sum / names.len() as f64).exp());
    println!("| **geometric mean** | | **{default:.2}** | **{interpreted:.3}** | |\n");
    Ok(())
}

/// Each job's stdout.
pub fn run(module: &Module, workload: &Workload, jobs: usize) -> Result<(Vec<Vec<u8>>, Stats)> {
    let mut outcomes = module.batch().run((0..jobs).map(|index| workload.job(index)));
    let mut outputs = Vec::new();
    for outcome in &mut outcomes {
        let outcome = outcome?;
        ensure!(outcome.ok(), "a job failed: {outcome:?}");
        outputs.push(outcome.stdout);
    }
    Ok((outputs, outcomes.stats()))
}

/// Runs until the cache is warm: until a run neither waits for a build nor starts one.
pub fn warm_module(workload: &Workload, tier: Tier, jobs: usize) -> Result<Module> {
    loop {
        // Dropping a module waits for its build.
        let module = Module::from_file(&engine(tier)?, &workload.path)?;
        run(&module, workload, 1)?;
        if run(&module, workload, jobs)?.1.build_seconds < 1e-3 {
            return Ok(module);
        }
    }
}

/// Timing starts afresh if a build begins, since that takes a core from both sides.
pub fn ratio(peer: &Peer, tier: Tier, jobs: f64) -> Result<(f64, Stats)> {
    let (workload, jobs) = (peer.workload, (jobs as usize).max(4 * rayon::current_num_threads()));
    'warming: loop {
        let module = warm_module(workload, tier, jobs)?;
        let (mut theirs, mut ours, mut last) = (f64::INFINITY, f64::INFINITY, Stats::default());
        for _ in 0..ROUNDS {
            let (expected, peer_seconds) = timed(|| peer.run(jobs))?;
            let ((outputs, stats), seconds) = timed(|| run(&module, workload, jobs))?;
            ensure!(outputs == expected, "the outputs of {} differ from wasmtime's", workload.name);
            if stats.build_seconds >= 1e-3 {
                continue 'warming;
            }
            (theirs, ours, last) = (theirs.min(peer_seconds), ours.min(seconds), stats);
        }
        return Ok((theirs / ours, last));
    }
}

//! Throughput beside wasmtime's, on the same jobs.

use crate::peer::Peer;
use crate::workload::Workload;
use crate::{engine, timed};
use anyhow::{Result, ensure};
use gpuwasm::{Batch, Module, Stats, Tier};

/// Each side is timed this often, in turn, and its best time counts.
const ROUNDS: usize = 3;
/// How long wasmtime takes over the jobs that each tier is timed on.
const DEFAULT_SECONDS: f64 = 1.5;
const INTERPRETED_SECONDS: f64 = 0.15;

/// Throughputs, each divided by wasmtime's.
pub struct Row {
    pub name: String,
    pub default: f64,
    pub interpreted: f64,
    /// That of wasmtime itself, on the same source built with `-msimd128`.
    pub simd: Option<f64>,
}

pub fn table(title: &str, names: &[&str]) -> Result<Vec<Row>> {
    println!("| {title} | wasmtime, jobs/s | Default | Ran as | Interpreted | wasmtime, `-msimd128` |");
    println!("|---|--:|--:|---|--:|--:|");
    let rows = names.iter().map(|name| row(name)).collect::<Result<Vec<_>>>()?;
    let [default, interpreted] = [mean(&rows, |row| row.default), mean(&rows, |row| row.interpreted)];
    let simd = mean(&rows, |row| row.simd.unwrap_or(1.0));
    println!("| **geometric mean** | | **{default:.2}** | | **{interpreted:.3}** | **{simd:.2}** |\n");
    Ok(rows)
}

pub fn mean(rows: &[Row], ratio: impl Fn(&Row) -> f64) -> f64 {
    (rows.iter().map(|row| ratio(row).ln()).sum::<f64>() / rows.len() as f64).exp()
}

fn row(name: &str) -> Result<Row> {
    let workload = Workload::new(name)?;
    let peer = Peer::new(&workload)?;
    let rate = peer.rate()?;
    let (default, stats) = ratio(&peer, Tier::Auto, rate * DEFAULT_SECONDS)?;
    let (interpreted, _) = ratio(&peer, Tier::Interpret, rate * INTERPRETED_SECONDS)?;
    let simd = workload.with_simd().map(|simd| peer_ratio(&peer, &Peer::new(&simd)?, rate)).transpose()?;
    let tier = match stats.lockstep_share > 0.5 {
        true => format!("lockstep, {:.0}% active", stats.active_share * 100.0),
        false => "scalar".into(),
    };
    let simd_text = simd.map_or(String::new(), |simd| format!("{simd:.2}"));
    println!("| {name} | {rate:.0} | {default:.2} | {tier} | {interpreted:.3} | {simd_text} |");
    Ok(Row { name: name.into(), default, interpreted, simd })
}

fn peer_ratio(plain: &Peer, other: &Peer, rate: f64) -> Result<f64> {
    let mut best = [f64::INFINITY; 2];
    for _ in 0..ROUNDS {
        for (best, peer) in best.iter_mut().zip([plain, other]) {
            *best = best.min(timed(|| peer.run(enough(rate * INTERPRETED_SECONDS)))?.1);
        }
    }
    Ok(best[0] / best[1])
}

/// At least a few jobs for each core.
fn enough(jobs: f64) -> usize {
    (jobs as usize).max(4 * rayon::current_num_threads())
}

/// Each job's stdout.
pub fn run(batch: Batch, workload: &Workload, jobs: usize) -> Result<(Vec<Vec<u8>>, Stats)> {
    let mut outcomes = batch.run((0..jobs).map(|index| workload.job(index)));
    let mut outputs = Vec::new();
    for outcome in &mut outcomes {
        let outcome = outcome?;
        ensure!(outcome.ok(), "a job failed: {outcome:?}");
        outputs.push(outcome.stdout);
    }
    Ok((outputs, outcomes.stats()))
}

/// Runs until the cache is warm: until a run neither waits for a build nor starts one.
fn warm_module(workload: &Workload, tier: Tier, jobs: usize) -> Result<Module> {
    loop {
        // Dropping a module waits for its build.
        let module = Module::from_file(&engine(tier)?, &workload.path)?;
        // This run loads whichever kernels so many jobs use.
        run(module.batch(), workload, jobs)?;
        if run(module.batch(), workload, jobs)?.1.build_seconds < 1e-3 {
            return Ok(module);
        }
    }
}

/// Timing starts afresh if a build begins, since that takes a core from both sides.
pub fn ratio(peer: &Peer, tier: Tier, jobs: f64) -> Result<(f64, Stats)> {
    let (workload, jobs) = (peer.workload, enough(jobs));
    'warming: loop {
        let module = warm_module(workload, tier, jobs)?;
        let (mut theirs, mut ours, mut last) = (f64::INFINITY, f64::INFINITY, Stats::default());
        for _ in 0..ROUNDS {
            let (expected, peer_seconds) = timed(|| peer.run(jobs))?;
            let ((outputs, stats), seconds) = timed(|| run(module.batch(), workload, jobs))?;
            ensure!(outputs == expected, "the outputs of {} differ from wasmtime's", workload.name);
            if stats.build_seconds >= 1e-3 {
                continue 'warming;
            }
            (theirs, ours, last) = (theirs.min(peer_seconds), ours.min(seconds), stats);
        }
        return Ok((theirs / ours, last));
    }
}

//! Throughput beside wasmtime's, on the same jobs.

use crate::ahead_of_time::AheadOfTime;
use crate::peer::Peer;
use crate::workload::{PROGRAMS, Workload};
use crate::{builder, engine, timed};
use anyhow::{Result, ensure};
use gpuwasm::{Batch, DeviceChoice, DeviceKind, EngineBuilder, Module, Stats, Tier};

/// Each side is timed this often, in turn, and its best time counts.
const ROUNDS: usize = 3;
/// How long wasmtime takes over the jobs that each tier is timed on.
const DEFAULT_SECONDS: f64 = 1.5;
const INTERPRETED_SECONDS: f64 = 0.15;
const OTHER_PEER_SECONDS: f64 = 0.5;
/// One job in so many is also a sample to compile by.
const JOBS_PER_SAMPLE: usize = 8;

/// Throughputs, each divided by wasmtime's.
pub struct Row {
    pub name: String,
    pub default: f64,
    pub interpreted: f64,
    /// For a sample, that of an OpenCL CPU, if the default device is `cpu` and there is one.
    opencl: Option<f64>,
    wasm2c: Option<f64>,
    /// That of wasmtime itself, on the same source built with `-msimd128`.
    pub simd: Option<f64>,
}

pub fn table(title: &str, names: &[&str]) -> Result<Vec<Row>> {
    println!(
        "| {title} | wasmtime, jobs/s | Default | Ran as | OpenCL | Interpreted | wasm2c | wasmtime, `-msimd128` |"
    );
    println!("|---|--:|--:|---|--:|--:|--:|--:|");
    let rows = names.iter().map(|name| row(name)).collect::<Result<Vec<_>>>()?;
    let [default, interpreted] = [mean(&rows, |row| row.default), mean(&rows, |row| row.interpreted)];
    let columns: [fn(&Row) -> Option<f64>; 3] = [|row| row.opencl, |row| row.wasm2c, |row| row.simd];
    let [opencl, wasm2c, simd] = columns.map(|column| {
        let whole = Some(mean(&rows, |row| column(row).unwrap_or(f64::NAN))).filter(|mean| mean.is_finite());
        whole.map_or(String::new(), |mean| format!("**{mean:.2}**"))
    });
    println!(
        "| **geometric mean** | | **{default:.2}** | | {opencl} | **{interpreted:.3}** | {wasm2c} | {simd} |\n"
    );
    Ok(rows)
}

pub fn mean(rows: &[Row], ratio: impl Fn(&Row) -> f64) -> f64 {
    (rows.iter().map(|row| ratio(row).ln()).sum::<f64>() / rows.len() as f64).exp()
}

fn row(name: &str) -> Result<Row> {
    let workload = Workload::new(name)?;
    let peer = Peer::new(&workload)?;
    let rate = peer.rate()?;
    let (default, stats) = ratio(&peer, &builder(Tier::Auto), rate * DEFAULT_SECONDS)?;
    // A driver takes many minutes over a real program.
    let opencl = opencl_cpu()?
        .filter(|_| !PROGRAMS.contains(&name))
        .map(|device| ratio(&peer, &builder(Tier::Auto).device(device), rate * DEFAULT_SECONDS));
    let opencl = opencl.transpose()?.map(|(ratio, _)| ratio);
    let (interpreted, _) = ratio(&peer, &builder(Tier::Interpret), rate * INTERPRETED_SECONDS)?;
    let wasm2c =
        AheadOfTime::new(&workload)?.map(|other| peer_ratio(&peer, |jobs| Ok(other.run(jobs)), rate));
    let simd = workload.with_simd().map(|simd| {
        let other = Peer::new(&simd)?;
        peer_ratio(&peer, |jobs| other.run(jobs), rate)
    });
    let (wasm2c, simd) = (wasm2c.transpose()?, simd.transpose()?);
    let tier = match stats.lockstep_share > 0.5 {
        true => format!("lockstep, {:.0}% active", stats.active_share * 100.0),
        false => "scalar".into(),
    };
    let cells =
        [opencl, wasm2c, simd].map(|ratio| ratio.map_or(String::new(), |ratio| format!("{ratio:.2}")));
    println!(
        "| {name} | {rate:.0} | {default:.2} | {tier} | {} | {interpreted:.3} | {} | {} |",
        cells[0], cells[1], cells[2]
    );
    Ok(Row { name: name.into(), default, interpreted, opencl, wasm2c, simd })
}

/// There is none to compare with where `GPUWASM_DEVICE` names the one device to measure.
fn opencl_cpu() -> Result<Option<DeviceChoice>> {
    if std::env::var_os("GPUWASM_DEVICE").is_some() || engine(Tier::Auto)?.device().id != DeviceChoice::Cpu {
        return Ok(None);
    }
    let cpus = gpuwasm::devices().into_iter().filter(|device| device.kind == DeviceKind::Cpu);
    Ok(cpus.map(|device| device.id).find(|id| matches!(id, DeviceChoice::OpenCl(_))))
}

/// `other` runs so many jobs, and gives the stdout of each.
fn peer_ratio(plain: &Peer, other: impl Fn(usize) -> Result<Vec<Vec<u8>>>, rate: f64) -> Result<f64> {
    let (jobs, mut theirs, mut others) = (enough(rate * OTHER_PEER_SECONDS), f64::INFINITY, f64::INFINITY);
    for _ in 0..ROUNDS {
        let ((expected, plain_seconds), (outputs, seconds)) =
            (timed(|| plain.run(jobs))?, timed(|| other(jobs))?);
        ensure!(outputs == expected, "a peer's outputs of {} differ from wasmtime's", plain.workload.name);
        (theirs, others) = (theirs.min(plain_seconds), others.min(seconds));
    }
    Ok(theirs / others)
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

/// Compiles by sample jobs, as `gpuwasm compile` does, and then runs until a run neither waits for a build nor starts one.
fn warm_module(workload: &Workload, builder: &EngineBuilder, jobs: usize) -> Result<Module> {
    loop {
        // Dropping a module waits for its build.
        let module = Module::from_file(&builder.clone().build()?, &workload.path)?;
        if run(workload.batch(&module).sample(true), workload, enough((jobs / JOBS_PER_SAMPLE) as f64))?
            .1
            .compiled_share
            == 0.0
        {
            module.compile_hot_code()?;
        }
        // This run loads whichever kernels so many jobs use.
        run(workload.batch(&module), workload, jobs)?;
        if run(workload.batch(&module), workload, jobs)?.1.build_seconds < 1e-3 {
            return Ok(module);
        }
    }
}

/// Timing starts afresh if a build begins, since that takes a core from both sides.
pub fn ratio(peer: &Peer, builder: &EngineBuilder, jobs: f64) -> Result<(f64, Stats)> {
    let (workload, jobs) = (peer.workload, enough(jobs));
    'warming: loop {
        let module = warm_module(workload, builder, jobs)?;
        let (mut theirs, mut ours, mut last) = (f64::INFINITY, f64::INFINITY, Stats::default());
        for _ in 0..ROUNDS {
            let (expected, peer_seconds) = timed(|| peer.run(jobs))?;
            let ((outputs, stats), seconds) = timed(|| run(workload.batch(&module), workload, jobs))?;
            ensure!(outputs == expected, "the outputs of {} differ from wasmtime's", workload.name);
            if stats.build_seconds >= 1e-3 {
                continue 'warming;
            }
            (theirs, ours, last) = (theirs.min(peer_seconds), ours.min(seconds), stats);
        }
        return Ok((theirs / ours, last));
    }
}

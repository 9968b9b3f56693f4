//! Runs the samples on gpuwasm and on wasmtime, checks that the outputs are equal, and prints the
//! ratios of their throughput. Run it from the repository's root, with `make bench`.
//!
//! Its arguments name samples or give the paths of other modules; with none it takes all samples.
//! `--sweep` before them measures what matters on a GPU instead.

mod peer;
mod straight;
mod sweep;

use anyhow::{Context, Result, ensure};
use gpuwasm::{Engine, Job, Module, Stats, Tier};
use peer::Peer;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

const SAMPLES: [&str; 9] =
    ["hello", "pbkdf2", "montecarlo", "nbody", "edges", "align", "mandelbrot", "json", "queens"];
const CACHE: &str = "target/bench-cache";
const BINARY: &str = "target/release/gpuwasm";
/// Each side is timed this often, in turn, and its best time counts.
const ROUNDS: usize = 3;
/// How long wasmtime takes over the jobs that each tier is timed on.
const DEFAULT_SECONDS: f64 = 1.0;
const INTERPRETED_SECONDS: f64 = 0.15;

fn main() -> Result<()> {
    let mut names: Vec<_> = std::env::args().skip(1).collect();
    let sweeps = names.extract_if(.., |word| word == "--sweep").count() > 0;
    if names.is_empty() {
        names = SAMPLES.map(Into::into).into();
    }
    println!(
        "Throughput ÷ wasmtime on {} cores; {}\n",
        rayon::current_num_threads(),
        engine(Tier::Auto)?.device()
    );
    if sweeps {
        return sweep::sweep(&names);
    }
    println!("| Sample | wasmtime, jobs/s | Default | Interpreted | Fuel compiled |\n|---|--:|--:|--:|--:|");
    let mut logarithms = [0.0; 2];
    for name in &names {
        let path = path_of(name);
        let peer = Peer::new(&path)?;
        let rate = peer_rate(&peer)?;
        let (default, stats) = ratio(&path, &peer, Tier::Auto, rate * DEFAULT_SECONDS)?;
        let (interpreted, _) = ratio(&path, &peer, Tier::Interpret, rate * INTERPRETED_SECONDS)?;
        println!(
            "| {name} | {rate:.0} | {default:.2} | {interpreted:.3} | {:.1}% |",
            stats.compiled_share * 100.0
        );
        logarithms = [logarithms[0] + default.ln(), logarithms[1] + interpreted.ln()];
    }
    let [default, interpreted] = logarithms.map(|sum| (sum / names.len() as f64).exp());
    println!("| **geometric mean** | | **{default:.2}** | **{interpreted:.3}** | |\n");
    start_up()
}

fn path_of(name: &str) -> PathBuf {
    if name.contains('.') { name.into() } else { format!("target/samples/{name}.wasm").into() }
}

fn engine(tier: Tier) -> Result<Engine> {
    Engine::builder().tier(tier).cache_dir(CACHE).build()
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}

fn peer_rate(peer: &Peer) -> Result<f64> {
    let mut jobs = 4 * rayon::current_num_threads();
    loop {
        match timed(|| peer.run(jobs))?.1 {
            seconds if seconds > 0.2 => return Ok(jobs as f64 / seconds),
            _ => jobs *= 2,
        }
    }
}

fn run(module: &Module, jobs: usize) -> Result<(Vec<Vec<u8>>, Stats)> {
    let mut outcomes =
        module.batch().run((0..jobs).map(|index| Job::new().env("GPUWASM_INDEX", index.to_string())));
    let mut outputs = Vec::new();
    for outcome in &mut outcomes {
        let outcome = outcome?;
        ensure!(outcome.ok(), "a job failed: {outcome:?}");
        outputs.push(outcome.stdout);
    }
    Ok((outputs, outcomes.stats()))
}

/// Runs until the cache is warm: until a run neither waits for a build nor starts one.
fn warm_module(path: &Path, tier: Tier, jobs: usize) -> Result<Module> {
    loop {
        // Dropping a module waits for its build.
        let module = Module::from_file(&engine(tier)?, path)?;
        run(&module, 1)?;
        if run(&module, jobs)?.1.build_seconds < 1e-3 {
            return Ok(module);
        }
    }
}

fn ratio(path: &Path, peer: &Peer, tier: Tier, jobs: f64) -> Result<(f64, Stats)> {
    let jobs = (jobs as usize).max(4 * rayon::current_num_threads());
    let module = warm_module(path, tier, jobs)?;
    let (mut theirs, mut ours, mut last) = (f64::INFINITY, f64::INFINITY, Stats::default());
    for _ in 0..ROUNDS {
        let (expected, peer_seconds) = timed(|| peer.run(jobs))?;
        let ((outputs, stats), seconds) = timed(|| run(&module, jobs))?;
        ensure!(outputs == expected, "the outputs of {} differ from wasmtime's", path.display());
        (theirs, ours, last) = (theirs.min(peer_seconds), ours.min(seconds), stats);
    }
    Ok((theirs / ours, last))
}

fn start_up() -> Result<()> {
    let hello = path_of("hello");
    let command = || {
        let mut command = Command::new(BINARY);
        let output =
            command.arg("run").arg(&hello).args(["--lanes", "16"]).env("GPUWASM_CACHE_DIR", CACHE).output();
        ensure!(output.context(BINARY)?.status.success(), "{command:?} failed");
        Ok(())
    };
    let mut seconds = (0..11).map(|_| Ok(timed(command)?.1)).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    println!("`gpuwasm run hello.wasm --lanes 16`, warm: {:.0} ms, the median of 11", seconds[5] * 1e3);
    let stats = run(&Module::from_file(&engine(Tier::Auto)?, &hello)?, 4096)?.1;
    println!("4,096 hello jobs: {} launches", stats.launches);
    Ok(())
}

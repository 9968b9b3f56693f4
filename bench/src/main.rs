//! Runs guests on gpuwasm and on wasmtime, checks that the outputs are equal, and prints the ratios
//! of their throughput. Run it from the repository's root, with `make bench`.
//!
//! Its arguments name samples or programs, or give the paths of other modules; `tables`, `uniform`,
//! `programs`, `first-run`, `start-up`, `batches`, `forks`, `components`, `soft-floats`, `hypercalls` and `h100`
//! name parts of the whole, which is what it does with none.
//! A guest such as `nbody:100` has jobs of that size. `--figures GUEST`, `--sweep GUEST`, `--prepare GUEST...`
//! and `--warps [GUEST...]` are for GPUs, and each has its file in `gpu/`. `--instances` serves `python/speed.py`.

mod ahead_of_time;
mod batches;
mod chart;
mod components;
mod first_run;
mod forks;
mod gpu;
mod h100;
mod instances;
mod peer;
mod soft_floats;
mod start_up;
mod throughput;
mod workload;

use anyhow::Result;
use gpuwasm::{Engine, EngineBuilder, Tier};
use std::process::Command;
use std::time::Instant;
use throughput::{mean, table};
use workload::{DIVERGENT, PROGRAMS, UNIFORM};

const CACHE: &str = "target/bench-cache";
const CHART: &str = "target/throughput.svg";
const BINARY: &str = "target/release/gpuwasm";

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match words[..] {
        [peer::ONE_JOB, module, index] => peer::one_job(module, index.parse()?),
        ["--instances", module, count, rounds] => {
            instances::time_rounds(module, count.parse()?, rounds.parse()?)
        }
        ["--figures", guest] => gpu::figures::report(guest),
        ["--sweep", guest] => gpu::sweep::report(guest),
        ["--prepare", ref guests @ ..] => gpu::prepare::fill_cache(guests),
        ["--warps", ref guests @ ..] => gpu::warps::report(guests),
        _ => beside_wasmtime(&words),
    }
}

fn beside_wasmtime(words: &[&str]) -> Result<()> {
    let cores = rayon::current_num_threads();
    println!("Throughput ÷ wasmtime on {cores} cores; {}\n", engine(Tier::Auto)?.device());
    match words[..] {
        [] => {
            tables(cores)?;
            first_run::report()?;
            start_up::report()?;
            batches::report()?;
            forks::report()?;
            components::report()?;
            soft_floats::report()?;
            h100::report()
        }
        ["first-run"] => first_run::report(),
        ["start-up"] => start_up::report(),
        ["batches"] => batches::report(),
        ["forks"] => forks::report(),
        ["components"] => components::report(),
        ["soft-floats"] => soft_floats::report(),
        ["hypercalls"] => batches::hypercalls(),
        ["h100"] => h100::report(),
        ["tables"] => tables(cores),
        ["uniform"] => table("Uniform", &UNIFORM).map(drop),
        ["programs"] => table("Programs", &PROGRAMS).map(drop),
        ref names => table("Guest", names).map(drop),
    }
}

fn tables(cores: usize) -> Result<()> {
    let mut rows = table("Uniform", &UNIFORM)?;
    rows.extend(table("Divergent", &DIVERGENT)?);
    println!("All samples, interpreted: {:.3}\n", mean(&rows, |row| row.interpreted));
    rows.extend(table("Programs", &PROGRAMS)?);
    chart::draw(CHART, &format!("Throughput ÷ wasmtime on {cores} cores"), &rows)
}

fn engine(tier: Tier) -> Result<Engine> {
    builder(tier).build()
}

fn builder(tier: Tier) -> EngineBuilder {
    Engine::builder().tier(tier).cache_dir(CACHE)
}

fn gpuwasm(command: &str) -> Command {
    let mut process = Command::new(BINARY);
    process.arg(command).env("GPUWASM_CACHE_DIR", CACHE);
    process
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}

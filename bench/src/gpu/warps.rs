//! What one warp of each sample's jobs executes on the emulator, beside its straight kernel.

use super::{straight, train};
use crate::CACHE;
use crate::peer::Peer;
use crate::throughput::run;
use crate::workload::Workload;
use anyhow::{Context, Result, ensure};
use gpuwasm::{Engine, Layout, Module};
use serde_json::Value;
use std::fs;

/// Large enough that starting and printing are a small part of a job.
const UNIFORM: [&str; 6] =
    ["pbkdf2:200", "montecarlo:100", "nbody:30", "edges:96", "align:250", "mandelbrot:16"];
const DIVERGENT: [&str; 4] = ["sort:500", "tree:1000", "json:100", "queens:9"];
const WARP: usize = 32;

#[derive(Default)]
struct Counts {
    instructions: u64,
    active_lanes: u64,
    registers: u64,
}

impl Counts {
    /// Of the launches that `work` makes.
    fn of<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let log = std::env::var("SASS_LOG").context("`make bench-warps` runs this on the emulator")?;
        fs::write(&log, "")?;
        let (result, mut counts) = (work()?, Self::default());
        for line in fs::read_to_string(log)?.lines() {
            let launch: Value = serde_json::from_str(line)?;
            let number = |key: &str| launch[key].as_u64().unwrap_or(0);
            counts.instructions += number("instructions");
            counts.active_lanes += number("active_lanes");
            counts.registers = counts.registers.max(number("registers"));
        }
        ensure!(counts.instructions > 0, "the emulator ran nothing");
        Ok((result, counts))
    }

    fn cells(&self) -> String {
        let active = 100.0 * self.active_lanes as f64 / (WARP as u64 * self.instructions) as f64;
        format!("{} | {active:.0}% | {}", self.instructions, self.registers)
    }

    fn divided_by(&self, other: &Self) -> f64 {
        self.instructions as f64 / other.instructions as f64
    }
}

pub fn report(guests: &[&str]) -> Result<()> {
    println!("Warp instructions for {WARP} jobs, emulated, with the hot set compiled\n");
    println!(
        "| Sample | Ours | Active | Registers | Straight | Active | Registers | Straight ÷ ours | Paged ÷ ours |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    if !guests.is_empty() {
        return guests.iter().try_for_each(|guest| row(guest).map(drop));
    }
    let logarithms = UNIFORM.map(|guest| Ok(row(guest)?.context("there is no straight kernel")?.ln()));
    let mean = (logarithms.into_iter().sum::<Result<f64>>()? / UNIFORM.len() as f64).exp();
    println!("| **geometric mean** | | | | | | | **{mean:.2}** | |");
    DIVERGENT.iter().try_for_each(|guest| row(guest).map(drop))
}

/// Gives the straight kernel's instructions divided by ours.
fn row(guest: &str) -> Result<Option<f64>> {
    let workload = Workload::new(guest)?;
    let expected = Peer::new(&workload)?.run(WARP)?;
    let engine = |layout| Engine::builder().layout(layout).cache_dir(CACHE).build();
    let trained = train(&Module::from_file(&engine(Layout::Auto)?, &workload.path)?, &workload)?;
    let count = |layout| {
        let module = Module::from_file(&engine(layout)?, &workload.path)?;
        trained.compile(&module)?;
        let ((outputs, _), counts) = Counts::of(|| run(module.batch(), &workload, WARP))?;
        ensure!(outputs == expected, "the outputs of {guest} differ from wasmtime's");
        Ok(counts)
    };
    let (ours, paged) = (count(Layout::Interleaved)?, count(Layout::Paged)?);

    let (mut ratio, mut straight_cells) = (None, " | | |".to_string());
    if let Some(mut kernel) = straight::build(&engine(Layout::Auto)?, &workload)? {
        let (numbers, counts) = Counts::of(|| kernel.run(WARP))?;
        straight::check(numbers, &expected)?;
        straight_cells = format!("{} | {:.2}", counts.cells(), ratio.insert(counts.divided_by(&ours)));
    }
    println!("| {guest} | {} | {straight_cells} | {:.2} |", ours.cells(), paged.divided_by(&ours));
    Ok(ratio)
}

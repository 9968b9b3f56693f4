//! Seeded modules give the same in every tier and layout as they do in another engine.

mod compare;
mod dense;
mod loops;
mod merge;
mod record;
mod reference;
mod smith;
mod tame;

pub use merge::Part;

use crate::support::*;
use compare::{Tally, compare};
use gpuwasm::{Module, Tier, unstable};
use gpuwasm_compiler::{MAX_LOCKSTEP_SIZE, Stores};
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

const FUEL: u64 = 20_000;
/// Seeds from here on are for `dense.rs`, and those below for `wasm-smith`.
const DENSE: u64 = 1_000_000;
/// Seeds from here on are for `loops.rs`.
const LOOPS: u64 = 2_000_000;

fn generate(seed: u64) -> Part {
    match seed {
        ..DENSE => smith::generate(seed),
        DENSE..LOOPS => dense::generate(seed),
        LOOPS.. => loops::generate(seed),
    }
}

/// The parts for each kernel: as many as are compiled whole, and in good time.
fn kernels(config: Config, parts: impl Iterator<Item = Part>) -> Vec<Vec<Part>> {
    let room = if config.2 == gpuwasm::Layout::Lockstep { MAX_LOCKSTEP_SIZE * 4 / 5 } else { 8000 };
    let (mut full, mut open) = (Vec::new(), BTreeMap::<_, (usize, Vec<_>)>::new());
    for part in parts {
        let module =
            Module::from_bytes(&SIM.engine_without_helper(), merge::merge(std::slice::from_ref(&part)).wasm);
        let module = module.unwrap();
        let program = unstable::program(&module);
        // One would stop all the others.
        if program.instantiation_trap().is_some() {
            continue;
        }
        let (size, parts) = open.entry(part.has_exceptions).or_default();
        if *size > 0 && *size + program.code().len() > room {
            full.push(std::mem::take(parts));
            *size = 0;
        }
        *size += program.code().len();
        parts.push(part);
    }
    full.into_iter().chain(open.into_values().map(|(_, parts)| parts)).collect()
}

/// Goes on after a difference, and fails at the end.
fn run_seeds(config: Config, seeds: Range<u64>) {
    let (mut tally, mut failed, mut kernel_count) = (Tally::default(), Vec::new(), 0);
    let mut run = |parts: &[Part]| {
        let run = std::panic::AssertUnwindSafe(|| compare(config, parts, FUEL, &mut tally));
        failed.extend(std::panic::catch_unwind(run).err().map(|_| parts[0].seed));
    };
    let parts = seeds.clone().map(generate);
    if config.1 == Tier::Compile {
        for parts in kernels(config, parts).iter() {
            kernel_count += 1;
            run(parts);
        }
    } else {
        parts.for_each(|part| run(&[part]));
    }
    // Not `eprintln!`, which the test runner would hide.
    let summary = format!("generated {seeds:?}, {config:?}, {kernel_count} kernels built: {tally:?}\n");
    std::io::stderr().write_all(summary.as_bytes()).unwrap();
    assert!(failed.is_empty(), "differences in the modules that start with these seeds: {failed:?}");
    assert!(tally.returned > tally.calls / 3 && tally.fuel > 10 * tally.calls, "too little has run");
}

/// Each as a module of its own, with enough fuel for loops.
pub fn compare_each(config: Config, parts: impl Iterator<Item = Part>) {
    let mut tally = Tally::default();
    parts.for_each(|part| compare(config, &[part], 10 * FUEL, &mut tally));
    assert!(tally.returned > tally.calls / 3, "{tally:?}");
}

#[test]
fn interpreted() {
    for (number, &config) in (0..).zip(&INTERPRETERS) {
        run_seeds(config, number * 50..(number + 1) * 50);
        run_seeds(config, DENSE + number * 30..DENSE + (number + 1) * 30);
    }
}

#[test]
fn compiled() {
    run_seeds(COMPILED, 600..640);
    run_seeds(COMPILED, DENSE..DENSE + 10);
}

#[test]
fn on_cpu() {
    run_seeds(CPU, 660..700);
    run_seeds(CPU, DENSE + 14..DENSE + 20);
    run_seeds(CPU_LOCKSTEP, 700..712);
    run_seeds(CPU_LOCKSTEP, LOOPS + 40..LOOPS + 44);
}

#[test]
#[ignore = "builds large kernels"]
fn many_on_cpu() {
    run_seeds(CPU, 1400..1800);
    run_seeds(CPU_PAGED, 1800..1850);
    run_seeds(CPU_INTERLEAVED, 1850..1900);
    run_seeds(CPU_LOCKSTEP, 1900..2000);
    run_seeds(CPU, DENSE + 50..DENSE + 90);
    run_seeds(CPU_LOCKSTEP, DENSE + 90..DENSE + 110);
}

#[test]
fn loops_in_warps() {
    run_seeds(COMPILED_WARPS, LOOPS..LOOPS + 24);
}

#[test]
fn loops_in_paged_warps() {
    run_seeds(COMPILED_PAGED_WARPS, LOOPS + 24..LOOPS + 36);
}

/// The compiler checks its rules after each pass, so this needs no driver and can take many more modules.
#[test]
fn every_pass_satisfies_the_verifier() {
    let generated = [0, DENSE, LOOPS]
        .into_iter()
        .flat_map(|first| first..first + 150)
        .map(|seed| merge::merge(&[generate(seed)]).wasm);
    let real = ["zlib", "lua"]
        .map(|name| std::fs::read(root().join(format!("target/corpus/{name}/{name}.wasm"))).unwrap());
    for wasm in generated.chain(real) {
        let module = Module::from_bytes(&SIM.engine_without_helper(), &wasm).unwrap();
        let (program, calls, misses) = (unstable::program(&module), Default::default(), Default::default());
        let all = 0..program.function_count();
        let compiled = program.compile(all.clone(), &calls, Stores::Marked).functions;
        assert_eq!(compiled, all.clone().filter(|&function| !program.is_import(function)).count());
        for stores in [Stores::Marked, Stores::Paged] {
            assert_eq!(
                program.compile_for_warps(all.clone(), &calls, stores, &misses, &[]).functions,
                compiled
            );
        }
        let suited = all.clone().filter(|&function| program.suits_lockstep(function)).count();
        assert_eq!(program.compile_lockstep(all, &calls, &misses).functions, suited);
    }
}

#[test]
fn in_lockstep() {
    run_seeds(LOCKSTEP, LOOPS + 36..LOOPS + 40);
    run_seeds(LOCKSTEP, 640..656);
    run_seeds(LOCKSTEP, DENSE + 10..DENSE + 14);
}

#[test]
#[ignore = "builds large kernels"]
fn many_contiguous() {
    run_seeds(COMPILED, 1000..1200);
    run_seeds(LOCKSTEP, 1200..1300);
    run_seeds(LOCKSTEP, DENSE + 20..DENSE + 40);
}

#[test]
#[ignore = "builds large kernels"]
fn many_interleaved() {
    run_seeds(COMPILED_WARPS, 1300..1330);
    run_seeds(COMPILED_PAGED_WARPS, 1330..1360);
    run_seeds(COMPILED_WARPS, DENSE + 40..DENSE + 50);
    run_seeds(COMPILED_WARPS, LOOPS + 100..LOOPS + 160);
    run_seeds(COMPILED_PAGED_WARPS, LOOPS + 200..LOOPS + 220);
}

/// `GPUWASM_TEST_SEEDS` holds words such as `SIM_PAGED=0..1000`.
#[test]
#[ignore = "for `make differential`"]
fn by_hand() {
    macro_rules! named {
        ($($name:ident)*) => { BTreeMap::from([$((stringify!($name), $name)),*]) };
    }
    let configs = named!(SIM SIM_INTERLEAVED SIM_PAGED INTERPRETED INTERPRETED_WARPS INTERPRETED_PAGED_WARPS
        COMPILED COMPILED_WARPS COMPILED_PAGED_WARPS LOCKSTEP CPU CPU_INTERLEAVED CPU_PAGED CPU_LOCKSTEP);
    for word in std::env::var("GPUWASM_TEST_SEEDS").unwrap().split_whitespace() {
        let (name, seeds) = word.split_once('=').unwrap();
        let (start, end) = seeds.split_once("..").unwrap();
        run_seeds(configs[name], start.parse().unwrap()..end.parse().unwrap());
    }
}

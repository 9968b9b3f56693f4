//! Seeded modules from `wasm-smith` give the same values, traps, fuel and memory in every tier.

use crate::support::*;
use gpuwasm::{Batch, Value, unstable};
use gpuwasm_cl::Type;
use gpuwasm_compiler::{Export, ValueType};
use rayon::prelude::*;

fn generate(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let entropy: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(20_000).collect();
    let config = wasm_smith::Config {
        max_imports: 0,
        min_types: 4,
        min_funcs: 24,
        max_funcs: 24,
        max_instructions: 400,
        min_memories: 1,
        max_memory32_bytes: 4 << 16,
        max_table_elements: 100,
        max_tables: 3,
        export_everything: true,
        allow_start_export: false,
        // Most accesses would trap at once, so half of the modules guard them.
        disallow_traps: seed.is_multiple_of(2),
        simd_enabled: !seed.is_multiple_of(3),
        relaxed_simd_enabled: !seed.is_multiple_of(3),
        exceptions_enabled: !seed.is_multiple_of(3),
        gc_enabled: false,
        threads_enabled: false,
        memory64_enabled: false,
        wide_arithmetic_enabled: false,
        custom_page_sizes_enabled: false,
        compact_imports_enabled: false,
        ..wasm_smith::Config::default()
    };
    wasm_smith::Module::new(config, &mut arbitrary::Unstructured::new(&entropy)).unwrap().to_bytes()
}

fn argument(ty: ValueType, random: &mut fastrand::Rng) -> Value {
    let bits = random.u64(..) >> random.u32(..64);
    match ty {
        ValueType::Number(Type::I32) => Value::I32(bits as i32),
        ValueType::Number(Type::I64 | Type::Upper) => Value::I64(bits as i64),
        ValueType::Number(Type::F32) => Value::F32(f32::from_bits(!bits as u32)),
        ValueType::Number(Type::F64) => Value::F64(f64::from_bits(!bits)),
        ValueType::V128 => Value::V128(random.u128(..)),
        ValueType::ExnRef => Value::ExnRef(None),
        ValueType::FuncRef => Value::FuncRef(None),
        ValueType::ExternRef => Value::ExternRef(Some(7)),
    }
}

/// Calls each exported function, with other arguments in each lane, and then reads globals and memory.
fn transcript(config: Config, wasm: &[u8], lanes: usize, tune: impl Fn(Batch) -> Batch) -> Vec<String> {
    let module = config.module(wasm);
    let program = unstable::program(&module);
    let sections = wasmparser::Parser::new(0).parse_all(wasm).filter_map(|payload| match payload.unwrap() {
        wasmparser::Payload::ExportSection(exports) => Some(exports),
        _ => None,
    });
    let exports: Vec<_> = sections.flatten().map(|export| export.unwrap().name).collect();
    let globals: Vec<_> = exports
        .iter()
        .filter_map(|name| {
            if let Some(Export::Global(slot, ty)) = program.export(name) { Some((slot, ty)) } else { None }
        })
        .take(8)
        .collect();
    let batch = tune(module.batch().fuel(200_000).max_stack(8 << 10).max_memory(1 << 20));
    let (mut random, mut lines, mut instance) =
        (fastrand::Rng::with_seed(wasm.len() as u64), Vec::new(), None);
    for name in &exports {
        let Some(Export::Function(function)) = program.export(name) else { continue };
        let params = &program.signature(function).params;
        let args = |_| params.iter().map(|&ty| argument(ty, &mut random)).collect::<Vec<_>>();
        let running = instance.get_or_insert_with(|| unstable::instantiate(batch.clone(), lanes).unwrap().0);
        let outcomes = running.call(name, args).unwrap();
        let (mut values, mut digests): (Vec<_>, _) =
            (outcomes.iter().flat_map(|outcome| outcome.values.clone()).collect(), Vec::new());
        // Where a lane stands when it is found to be out of fuel is not defined.
        if outcomes.iter().any(|outcome| outcome.status == gpuwasm::Status::OutOfFuel) {
            instance = None;
        } else {
            values
                .extend(globals.iter().flat_map(|&(slot, ty)| unstable::globals(running, slot, ty).unwrap()));
            digests = memories(running);
        }
        let bits: Vec<_> = values.into_iter().map(unstable::bits).collect();
        lines.extend(outcomes.iter().map(|outcome| format!("{name:?} {}", essence(outcome))));
        lines.push(format!("{name:?} {bits:x?} {digests:x?}"));
    }
    lines
}

fn compare(config: Config, seeds: std::ops::Range<u64>) {
    compare_each(config, generate, seeds);
}

pub fn compare_each(config: Config, generate: fn(u64) -> Vec<u8>, seeds: std::ops::Range<u64>) {
    // One vector is full, and the next is not.
    let lanes = if config == LOCKSTEP { 19 } else { 2 };
    let compared = seeds.clone().into_par_iter().map(|seed| {
        let wasm = generate(seed);
        let expected = transcript(SIM, &wasm, lanes, |batch| batch);
        let stuttering = |batch| unstable::alternate_tiers(unstable::slice(batch, 300));
        for actual in
            [transcript(config, &wasm, lanes, |batch| batch), transcript(config, &wasm, lanes, stuttering)]
        {
            actual
                .iter()
                .zip(&expected)
                .for_each(|(actual, expected)| assert_eq!(actual, expected, "seed {seed} in {config:?}"));
            assert_eq!(actual.len(), expected.len(), "seed {seed} in {config:?}");
        }
        expected.len()
    });
    assert!(compared.sum::<usize>() > 10 * seeds.count(), "most modules must run");
}

#[test]
fn a_few() {
    compare(SIM_PAGED, 0..30);
    compare(INTERPRETED_WARPS, 0..12);
    compare(COMPILED, 0..6);
}

#[test]
#[ignore = "builds a kernel for each module"]
fn many_contiguous() {
    compare(COMPILED, 6..40);
}

#[test]
#[ignore = "builds a kernel for each module"]
fn many_interleaved() {
    compare(COMPILED_WARPS, 40..44);
    compare(COMPILED_PAGED_WARPS, 44..48);
}

#[test]
#[ignore = "builds a kernel for each module"]
fn many_in_lockstep() {
    compare(LOCKSTEP, 48..60);
}

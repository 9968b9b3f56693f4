//! A small `wasm-smith` module for each seed, under a configuration that the seed chooses too.

use super::merge::Part;
use wasm_smith::{InstructionKind as Kind, InstructionKinds};

/// The proposals that a seed's module may use, beyond those that all may.
pub struct Family {
    pub simd: bool,
    /// Where it has SIMD too, that includes relaxed SIMD, in which wasmi makes other choices.
    pub exceptions: bool,
}

impl Family {
    pub fn of(seed: u64) -> Self {
        Self { simd: matches!(seed % 8, 2 | 5 | 7), exceptions: matches!(seed % 8, 3 | 7) }
    }
}

pub fn generate(seed: u64) -> Part {
    let (mut random, family) = (fastrand::Rng::with_seed(seed), Family::of(seed));
    let mut entropy = vec![0; 1 << 14];
    random.fill(&mut entropy);
    // Left alone, most accesses are out of bounds, and those that `wasm-smith` guards are skipped.
    let (is_guarded, is_tamed) = match random.u32(..6) {
        0 => (false, false),
        1 => (true, false),
        _ => (false, true),
    };
    // Numeric instructions would crowd out the rest.
    let mut kinds = vec![Kind::Variable, Kind::Parametric];
    kinds.extend(random.choice([Kind::NumericInt, Kind::Numeric, Kind::Numeric]));
    for kind in [Kind::Control, Kind::Memory, Kind::Vector, Kind::Table, Kind::Reference] {
        kinds.extend((random.u32(..5) > 0).then_some(kind));
    }
    let functions = random.usize(1..=5);
    let config = wasm_smith::Config {
        allowed_instructions: InstructionKinds::new(&kinds),
        max_imports: 0,
        min_types: random.usize(1..=4),
        max_types: 6,
        min_funcs: functions,
        max_funcs: functions,
        max_instructions: random.usize(30..=450) / functions,
        min_globals: random.usize(..4),
        max_globals: 6,
        min_memories: 1,
        max_memory32_bytes: random.u64(1..=3) << 16,
        memory_max_size_required: true,
        min_data_segments: random.usize(..2),
        min_tables: random.u32(..3),
        max_tables: 3,
        max_table_elements: 100,
        table_max_size_required: true,
        min_element_segments: random.usize(..3),
        min_tags: usize::from(family.exceptions),
        export_everything: true,
        allow_start_export: false,
        disallow_traps: is_guarded,
        tail_call_enabled: random.bool(),
        simd_enabled: family.simd,
        relaxed_simd_enabled: family.simd && family.exceptions,
        exceptions_enabled: family.exceptions,
        gc_enabled: false,
        threads_enabled: false,
        memory64_enabled: false,
        wide_arithmetic_enabled: false,
        compact_imports_enabled: false,
        ..wasm_smith::Config::default()
    };
    let module = wasm_smith::Module::new(config, &mut arbitrary::Unstructured::new(&entropy)).unwrap();
    // At the start, across two blocks, and across the end of the first page.
    let window = random.choice([0, 0, 4000, 65240]).filter(|_| is_tamed);
    Part { seed, wasm: module.to_bytes(), window, has_exceptions: family.exceptions }
}

//! Several memories, and memories and tables of 64 bits: seeded calls at their edges give what they do in wasmi.

use crate::support::*;
use gpuwasm::{Job, Value};
use std::fmt::Write;

const PAGE: i64 = 65536;
/// Each memory's type of address, and its limits. Those that cannot grow let the next have a fixed place.
const LAYOUTS: [&[(&str, &str)]; 4] = [
    &[("i32", "1 4"), ("i64", "0 3"), ("i32", "1 5")],
    &[("i32", "1 1"), ("i32", "2 6")],
    &[("i64", "1 4")],
    &[("i64", "1 1"), ("i64", "1 3")],
];

/// Every export takes three numbers and gives one. It also gives their names.
fn module(memories: &[(&str, &str)]) -> (String, Vec<String>) {
    let arg = |number: u32, ty: &str| {
        format!("(local.get {number}) {}", if ty == "i32" { "i32.wrap_i64" } else { "" })
    };
    let widen = |ty| if ty == "i32" { "i64.extend_i32_s" } else { "" };
    let (mut fields, mut bodies) = (String::new(), Vec::new());
    for (m, &(ty, limits)) in memories.iter().enumerate() {
        writeln!(fields, "(memory {ty} {limits})").unwrap();
        if !limits.starts_with('0') {
            writeln!(fields, r#"(data (memory {m}) ({ty}.const 65530) "end {m}")"#).unwrap();
        }
        let at = arg(0, ty);
        bodies.extend([
            format!("{at} i64.load {m}"),
            format!("{at} i64.load8_s {m} offset=65535"),
            format!("{at} v128.load {m} offset=3 i64x2.extract_lane 1"),
            format!("{at} (i64x2.splat (local.get 1)) v128.load16_lane {m} 1 i64x2.extract_lane 0"),
            format!("{at} (local.get 1) i64.store {m} offset=1 (i64.const 0)"),
            format!("{at} (i64x2.splat (local.get 1)) v128.store {m} (i64.const 0)"),
            format!("{at} {} {} memory.fill {m} (i64.const 0)", arg(1, "i32"), arg(2, ty)),
            format!("{at} {} {} memory.init {m} $bytes (i64.const 0)", arg(1, "i32"), arg(2, "i32")),
            format!("{} memory.grow {m} {}", arg(2, ty), widen(ty)),
            format!("memory.size {m} {}", widen(ty)),
        ]);
        for (source, &(other, _)) in memories.iter().enumerate() {
            let length = arg(2, if other == ty { ty } else { "i32" });
            bodies.push(format!("{at} {} {length} memory.copy {m} {source} (i64.const 0)", arg(1, other)));
        }
    }
    let [first, second, third] = [0, 1, 2].map(|number| arg(number, "i64"));
    bodies.extend([
        format!("{third} call_indirect $wide (result i64)"),
        format!("{third} (ref.func $seven) table.set $wide (i64.const 0)"),
        format!("(ref.null func) {third} table.grow $wide"),
        format!("{second} (ref.func $seven) {third} table.fill $wide (table.size $wide)"),
        format!("{third} {} {} table.copy $wide $narrow (i64.const 0)", arg(1, "i32"), arg(2, "i32")),
        format!("{first} {second} i64.mul_wide_s (local.get 2) (local.get 0) i64.sub128 i64.xor"),
        format!("{first} {second} i64.mul_wide_u (local.get 0) (local.get 2) i64.add128 i64.xor"),
    ]);
    for (number, body) in bodies.iter().enumerate() {
        writeln!(fields, r#"(func (export "{number}") (param i64 i64 i64) (result i64) {body})"#).unwrap();
    }
    let shared = r#"(table $wide i64 2 9 funcref) (table $narrow 4 funcref) (elem (table $narrow) (i32.const 1) func $seven)
        (func $seven (result i64) (i64.const 7)) (data $bytes "0123456789")"#;
    (format!("(module {shared} {fields})"), bodies)
}

fn edge(random: &mut fastrand::Rng) -> i64 {
    match random.u32(..16) {
        0 => random.i64(..),
        1 => (1 << 32) + random.i64(-9..9),
        2..8 => PAGE * random.i64(1..4) + random.i64(-20..4),
        _ => random.i64(0..4),
    }
}

fn as_in_wasmi(config: Config) {
    let layouts = if config.1 == gpuwasm::Tier::Compile { &LAYOUTS[..2] } else { &LAYOUTS };
    for (seed, memories) in (0..).zip(layouts) {
        let (source, bodies) = module(memories);
        let wasm = wat::parse_str(source).unwrap();
        let engine = wasmi::Engine::new(wasmi::Config::default().wasm_wide_arithmetic(true));
        let (reference, mut store) =
            (wasmi::Module::new(&engine, &wasm).unwrap(), wasmi::Store::new(&engine, ()));
        let theirs = [(); 5].map(|()| wasmi::Instance::new(&mut store, &reference, &[]).unwrap());
        let mut ours = config.module(&wasm).batch().instantiate(theirs.len()).unwrap();
        let (mut random, mut returned) = (fastrand::Rng::with_seed(seed), 0);
        for _ in 0..600 {
            let (export, args) =
                (random.usize(..bodies.len()), theirs.map(|_| [(); 3].map(|()| edge(&mut random))));
            let outcomes = ours.call(&export.to_string(), |lane| args[lane].map(Value::I64)).unwrap();
            for ((outcome, instance), args) in outcomes.iter().zip(theirs).zip(args) {
                let function =
                    instance.get_typed_func::<(i64, i64, i64), i64>(&store, &export.to_string()).unwrap();
                let expected = function.call(&mut store, args.into()).ok().map(Value::I64);
                assert_eq!(
                    outcome.values.first().copied(),
                    expected,
                    "{} on {args:?} in {memories:?}",
                    bodies[export]
                );
                assert_eq!(outcome.trap.is_some(), expected.is_none());
                returned += usize::from(outcome.ok());
            }
        }
        assert!(returned > 1000, "{returned}");
    }
}
test_in!(as_in_wasmi: SIM, SIM_PAGED, INTERPRETED_WARPS, CPU, CPU_LOCKSTEP, #[ignore = "slow"] COMPILED,
    #[ignore = "slow"] COMPILED_PAGED_WARPS, #[ignore = "slow"] LOCKSTEP);

#[test]
fn the_host_sees_only_the_exported_memory() {
    let source = r#"(module (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (memory $other 1) (memory $seen (export "memory") 1)
        (data (memory $other) (i32.const 0) "secret") (data (memory $seen) (i32.const 16) "seen")
        (func (export "grow") (drop (memory.grow $other (i32.const 2))) (drop (memory.grow $seen (i32.const 1))))
        (func (export "print") (param $at i32)
          (i32.store $seen (i32.const 0) (local.get $at)) (i32.store $seen (i32.const 4) (i32.const 4))
          (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;
    for config in [SIM, INTERPRETED_PAGED_WARPS] {
        let batch = config.module(source).batch();
        let outcomes = run(batch.clone().init("grow").invoke("print"), with_each([16, 2 * PAGE]));
        assert_eq!((text(&outcomes[0].stdout), text(&outcomes[1].stdout)), ("seen", ""));
        assert_eq!(outcomes[1].trap.as_ref().unwrap().kind, "out of bounds memory access");
        assert!(run_one(batch.clone().invoke("print"), Job::new().args([PAGE.to_string()])).trap.is_some());
        let mut instances = batch.instantiate(1).unwrap();
        for _ in 0..2 {
            assert_eq!(instances.memory_size(0).unwrap(), PAGE as u64);
            instances.call("grow", |_| []).unwrap();
            instances.call("print", |_| [Value::I32(16)]).unwrap();
            assert_eq!(instances.memory_size(0).unwrap(), 2 * PAGE as u64);
            instances.reset();
        }
    }
}

#[test]
fn max_memory_counts_all_memories() {
    let source = r#"(module (memory 2) (memory i64 1) (func (export "grow") (param i64) (result i64) (memory.grow 1 (local.get 0))))"#;
    let batch = SIM.module(source).batch().invoke("grow").max_memory(5 * PAGE as u64);
    let sizes: Vec<_> =
        run(batch, with_each([2_i64, 3, 1 << 32])).iter().map(|outcome| outcome.values[0]).collect();
    assert_eq!(sizes, [1, -1, -1].map(Value::I64));
}

//! How a component is put together, and what is refused.

use super::*;
use gpuwasm::Module;

/// It exports the function `run` of the core instance `$main`.
fn command(fields: &str) -> String {
    format!(
        r#"(component {fields} (func $run (result (result)) (canon lift (core func $main "run")))
             (instance $command (export "run" (func $run))) (export "wasi:cli/run@0.2.9" (instance $command)))"#
    )
}

const MAIN: &str = r#"(core module $Main (func (export "run") (result i32) (i32.const 0))) (core instance $main (instantiate $Main))"#;

/// What `check` prints.
fn problems(source: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, source).unwrap();
    let finished = gpuwasm(&format!("check {} --device sim", file.path().display())).finish();
    assert_eq!(finished.code, 125, "{finished:?}");
    finished.stdout + &finished.stderr
}

#[test]
fn instances_have_their_own_state_and_start_in_order() {
    let source = command(
        r#"(core module $Counter (memory (export "memory") 1) (table (export "table") 1 funcref)
             (func $count (i32.store8 (i32.const 1) (i32.add (i32.load8_u (i32.const 0)) (i32.const 1)))
               (i32.store8 (i32.const 0) (i32.const 5)) (i32.store8 (i32.const 2) (ref.is_null (table.get (i32.const 0)))))
             (func (export "read") (result i32) (i32.load (i32.const 0))) (start $count))
           (core module $Filler (import "" "memory" (memory 1)) (import "" "table" (table 1 funcref))
             (data (i32.const 0) "\07") (func $any) (elem (i32.const 0) $any))
           (core instance $first (instantiate $Counter)) (core instance $second (instantiate $Counter))
           (core instance (instantiate $Filler (with "" (instance $second))))
           (core module $Main (import "a" "read" (func $a (result i32))) (import "b" "read" (func $b (result i32)))
             (func (export "run") (result i32)
               (i32.or (i32.ne (call $a) (i32.const 0x010105)) (i32.ne (call $b) (i32.const 0x010107)))))
           (core instance $main (instantiate $Main (with "a" (instance $first)) (with "b" (instance $second))))"#,
    );
    for config in [SIM, CPU] {
        assert_eq!(ending(&run_one(config.module(&source).batch(), Job::new())), "exit 0");
    }
}

#[test]
fn check_names_all_that_is_refused() {
    let listed = problems(
        r#"(component (import "wasi:cli/stdout@0.3.0" (instance)) (core module (type (struct)) (memory 1 1 shared))
             (core func (canon task.cancel)) (instance $none) (export "wasi:http/incoming-handler@0.2.0" (instance $none)))"#,
    );
    for part in [
        "(GC)",
        "threads",
        "async components",
        "wasi:cli/stdout@0.3.0",
        "wasm32-wasip2",
        "incoming-handler",
        "5 reason",
    ] {
        assert!(listed.contains(part), "{part}: {listed}");
    }
    let listed = problems(&command(
        r#"(import "my:app/log" (instance $log (export "a" (func)) (export "b" (func (param "n" u32)))))
           (core func $a (canon lower (func $log "a"))) (core func $b (canon lower (func $log "b")))
           (core module $Main (import "" "a" (func)) (import "" "b" (func (param i32))) (func (export "run") (result i32) (i32.const 0)))
           (core instance $main (instantiate $Main (with "" (instance (export "a" (func $a)) (export "b" (func $b))))))"#,
    ));
    assert!(listed.contains(r#""my:app/log" "a""#) && listed.contains(r#""my:app/log" "b""#), "{listed}");
    let listed = problems(&command(
        r#"(import "wasi:cli/exit@0.2.0" (instance $exit (export "exit" (func)))) (core func $exit (canon lower (func $exit "exit")))
           (core module $Main (import "" "exit" (func)) (func (export "run") (result i32) (i32.const 0)))
           (core instance $main (instantiate $Main (with "" (instance (export "exit" (func $exit))))))"#,
    ));
    assert!(listed.contains("incompatible import type"), "{listed}");
}

#[test]
fn limits_are_named() {
    let nested = |levels, times| {
        let level = |n| {
            format!("(component $c{n} {})", format!("(instance (instantiate $c{}))", n - 1).repeat(times))
        };
        let all: String = (1..=levels).map(level).collect();
        command(&format!("(component $c0) {all} (instance (instantiate $c{levels})) {MAIN}"))
    };
    Module::from_bytes(&SIM.engine(), nested(31, 1)).unwrap();
    assert!(problems(&nested(32, 1)).contains("limit of 32 nested"));
    assert!(problems(&nested(30, 2)).contains("limit of 1000 instances"));
    let memories =
        format!("(core module $M (memory 0)) {} {MAIN}", "(core instance (instantiate $M))".repeat(101));
    assert!(problems(&command(&memories)).contains("limit of 100 memories"));
}

#[test]
fn an_instance_that_many_paths_lead_to_is_searched_once() {
    let level =
        |n| format!(r#"(instance $i{n} (export "a" (instance $i{0})) (export "b" (instance $i{0})))"#, n - 1);
    let (levels, again): (String, _) =
        ((1..=17).map(level).collect(), r#"(alias export $i17 "a" (instance))"#.repeat(900));
    let inner = format!(
        r#"(component $Inner (instance $i0) {levels} {again} {MAIN} (func (export "f") (result u32) (canon lift (core func $main "run"))))"#
    );
    let calls = (0..100).map(|n| {
        format!(r#"(instance $c{n} (instantiate $Inner)) (core func (canon lower (func $c{n} "f")))"#)
    });
    let source = command(&format!("{inner} {} {MAIN}", calls.collect::<String>()));
    assert_eq!(ending(&run_one(SIM.module(source).batch(), Job::new())), "exit 0");
}

#[test]
fn what_the_canonical_abi_forbids_traps() {
    let catches = |call| {
        format!(
            r#"(func (export "run") (result i32) (block $caught (try_table (catch_all $caught) {call})) (i32.const 0))"#
        )
    };
    let with_import = |lowered: &str, params, call| {
        command(&format!(
            r#"(core module $Libc (memory (export "memory") 1) (tag $tag) (func (export "destroy") (param i32) (throw $tag))
                 (func (export "realloc") (param i32 i32 i32 i32) (result i32) (throw $tag)))
               (core instance $libc (instantiate $Libc)) {lowered}
               (core module $Main (import "" "f" (func $f {params})) (import "" "new" (func $new (param i32) (result i32))) {})
               (type $Unused (resource (rep i32))) (core func $other (canon resource.new $Unused))
               (core instance $main (instantiate $Main (with "" (instance (export "f" (func $f)) (export "new" (func {}))))))"#,
            catches(call),
            if lowered.contains("$new") { "$new" } else { "$other" }
        ))
    };
    let cases = [
        (
            r#"(import "wasi:random/random@0.2.1+local" (instance $i (export "get-random-bytes" (func (param "len" u64) (result (list u8))))))
               (core func $f (canon lower (func $i "get-random-bytes") (memory (core memory $libc "memory")) (realloc (core func $libc "realloc"))))"#,
            "(param i64 i32)",
            "(call $f (i64.const 4) (i32.const 0))",
            "uncaught exception",
        ),
        (
            r#"(type $Own (resource (rep i32) (dtor (core func $libc "destroy"))))
               (core func $new (canon resource.new $Own)) (core func $f (canon resource.drop $Own))"#,
            "(param i32)",
            "(call $f (call $new (i32.const 7)))",
            "uncaught exception",
        ),
        // Its core type is right, but it gives no memory for the result.
        (
            r#"(import "wasi:clocks/wall-clock@0.2.0" (instance $i (export "now" (func (param "to" u32)))))
               (core func $f (canon lower (func $i "now")))"#,
            "(param i32)",
            "(call $f (i32.const 64320))",
            "unreachable",
        ),
    ];
    for (lowered, params, call, trap) in cases {
        let ending = ending(&run_one(SIM.module(with_import(lowered, params, call)).batch(), Job::new()));
        assert!(ending.contains(trap), "{call}: {ending}");
    }
}

/// Toolchains link a destructor through a table, before the module that defines it.
#[test]
fn a_destructor_that_is_linked_late_may_not_throw() {
    let source = command(
        r#"(core module $Shim (table (export "table") 1 funcref)
             (func (export "destroy") (param i32) (call_indirect (param i32) (local.get 0) (i32.const 0))))
           (core instance $shim (instantiate $Shim)) (type $Own (resource (rep i32) (dtor (core func $shim "destroy"))))
           (core func $new (canon resource.new $Own)) (core func $drop (canon resource.drop $Own))
           (core module $Main (import "" "new" (func $new (param i32) (result i32))) (import "" "drop" (func $drop (param i32)))
             (import "shim" "table" (table 1 funcref)) (tag $tag) (func $destroy (param i32) (throw $tag)) (elem (i32.const 0) $destroy)
             (func (export "run") (result i32)
               (block $caught (try_table (catch_all $caught) (call $drop (call $new (i32.const 7))))) (i32.const 0)))
           (core instance $main (instantiate $Main (with "shim" (instance $shim))
             (with "" (instance (export "new" (func $new)) (export "drop" (func $drop))))))"#,
    );
    assert_eq!(ending(&run_one(SIM.module(source).batch(), Job::new())), "uncaught exception");
}

#[test]
fn a_damaged_component_is_refused_or_runs() {
    let (whole, engine) = (wat::parse_bytes(&guest("component")).unwrap().to_vec(), SIM.engine());
    let cut = Module::from_bytes(&engine, &whole[..whole.len() / 2]).unwrap_err();
    assert!(format!("{cut:#}").contains("truncated"), "{cut:#}");
    let (mut random, mut ran) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20 * rounds() {
        let mut bytes = whole.clone();
        let at = random.usize(8..bytes.len());
        bytes[at] = if random.bool() { random.u8(..8) } else { bytes[at] ^ 1 };
        if let Ok(module) = Module::from_bytes(&engine, bytes) {
            let batch = module.batch().trap_unknown_imports(true).fuel(100_000);
            ran += batch.run([Job::new().stdin(".")]).flatten().count();
        }
    }
    assert!(ran > 0);
}

//! Arguments, environment, memory and random bytes.

use super::script::{batch, reports};
use crate::support::*;
use gpuwasm::{Batch, Job};

#[test]
fn a_module_must_export_its_memory() {
    let source = r#"(module (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
      (memory 1) (func (export "_start") (drop (call $yield))))"#;
    assert_eq!(
        run_one(INTERPRETED.module(source).batch(), Job::new()).trap.unwrap().kind,
        "missing required memory export"
    );
}

#[test]
fn each_job_has_its_own_input() {
    let input = |index: usize| format!("{index},").repeat(index * index * 7);
    let job = |index: usize| {
        Job::new().args([format!("ü{index}"), String::new()]).env("K", index.to_string()).stdin(input(index))
    };
    for config in ALL {
        let batch = config.module(guest("echo")).batch().env("K", "batch").env("ALL", "1");
        for (index, outcome) in run(batch, (0..120).map(job)).iter().enumerate() {
            assert!(
                text(&outcome.stdout) == format!("main.wasm\nü{index}\n\nALL=1\nK={index}\n{}", input(index)),
                "{config:?}"
            );
        }
    }
}

/// The job's random bytes in hex, which it asks for in pieces of these sizes.
fn random(config: Config, pieces: &[usize], set_up: impl Fn(Batch) -> Batch, job: Job) -> String {
    let script: String = pieces.iter().map(|bytes| format!("random_get @0 {bytes}\n")).collect();
    let outcome = set_up(batch(config, &script)).run([job]).next().unwrap().unwrap();
    let reports = reports(&outcome.stdout);
    let bytes = reports.iter().zip(pieces).flat_map(|(report, &bytes)| &report.area[..bytes]);
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn unseeded_random_bytes_differ() {
    let draw = || random(INTERPRETED, &[16], |batch| batch, Job::new());
    assert_ne!(draw(), draw());
}

/// People store results that depend on these. They are from PyPI's `blake3`, given what docs/wasi.md says.
#[test]
fn seeded_random_bytes_never_change() {
    let cases = [
        (42, Job::new(), "6bc9b47aa0ea1af2"),
        (43, Job::new(), "bf16277e6db8349c"),
        (42, Job::new().index(7), "7ff84941fa54c4ea"),
        (42, Job::new().index(7).repeat(3), "7ff84941fa54c4ea"),
        (42, Job::new().id(""), "ed81fac010a9b72b"),
        (42, Job::new().id("a.txt"), "3d0b966c781c71d2"),
        (42, Job::new().id("a.txt").index(7), "3d0b966c781c71d2"),
        (42, Job::new().id("a.txt").repeat(3), "15a98e4dcf2992ec"),
    ];
    for config in [SIM, INTERPRETED] {
        for (seed, job, expected) in &cases {
            assert_eq!(random(config, &[8], |batch| batch.seed(*seed), job.clone()), *expected, "{job:?}");
        }
    }
}

#[test]
fn seeded_random_bytes_are_one_stream() {
    let draw = |pieces| random(SIM, pieces, |batch| batch.seed(1), Job::new());
    assert_eq!(draw(&[1, 0, 62, 9]), draw(&[72]));
}

#[test]
fn a_job_with_bad_pointers_touches_no_other() {
    // It asks for random bytes, and then gives every bit that is set in its memory.
    let source = r#"(module
      (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
      (memory (export "memory") 1)
      (func (export "f") (param $at i32) (param $bytes i32) (result i64) (local $sum i64)
        (drop (call $random (local.get $at) (local.get $bytes)))
        (loop $next
          (local.set $sum (i64.or (local.get $sum) (i64.load (local.get $at))))
          (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (i32.const 65536))))
        (local.get $sum)))"#;
    let cases = [["0", "0"], ["65535", "64"], ["0", "0"], ["65536", "65536"], ["0", "0"], ["-64", "128"]];
    for config in INTERPRETERS {
        let jobs = cases.iter().cycle().take(96).map(|&args| Job::new().args(args));
        for pair in run(config.module(source).batch().invoke("f"), jobs).chunks(2) {
            assert_eq!(pair[0].values, [gpuwasm::Value::I64(0)]);
            assert_eq!(pair[1].trap.as_ref().unwrap().kind, "out of bounds memory access");
        }
    }
}

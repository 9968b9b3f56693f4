//! `--verify`, which reruns jobs on the simulator.

use super::*;

/// Reads a clock, random bytes and stdin, and prints them. With `nan` it shows whether a NaN equals itself.
const READER: &str = r#"(module
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\20\00\00\00\02\00\00\00")
  (func (export "noisy") (param $end i32) (result i64)
    (drop (call $clock (i32.const 0) (i64.const 1) (i32.const 16)))
    (drop (call $random (i32.const 24) (i32.const 8)))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
    (drop (call $write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))
    (if (i32.eq (local.get $end) (i32.const 1)) (then (call $exit (i32.const 3))))
    (if (i32.eq (local.get $end) (i32.const 2)) (then unreachable))
    (loop (br_if 0 (i32.eq (local.get $end) (i32.const 3))))
    (i64.xor (i64.load (i32.const 16)) (i64.load (i32.const 24))))
  (func (export "nan") (param $x f32) (param $how i32) (result i32) (local $odd i32)
    (local.set $odd (f32.ne (local.get $x) (local.get $x)))
    (if (i32.eq (local.get $how) (i32.const 1)) (then (call $exit (local.get $odd))))
    (i32.store (i32.const 32) (local.get $odd))
    (if (local.get $how) (then (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))
    (local.get $odd)))"#;

#[test]
fn a_sound_device_passes_and_nothing_happens_twice() {
    let folder = Folder::new(READER);
    for config in [SIM, INTERPRETED] {
        let words = "run m.wat --lanes 20 --verify 25 --invoke noisy 0";
        let finished = folder.command(words).args(config.flags()).finish_with(b"x\n");
        assert_eq!(
            (finished.code, finished.stderr),
            (0, "x\n".repeat(20) + "gpuwasm: 5 job(s) ran again on sim\n")
        );
        let finished =
            folder.on(config, "batch m.wat --verify 100 --fuel 9999 --results - --invoke noisy ::: 0 1 2 3");
        let statuses: Vec<_> = rows(&finished).iter().map(|row| row["status"].clone()).collect();
        assert_eq!(statuses, ["exit", "exit", "trap", "out_of_fuel"]);
        assert_has(&finished.stderr, &["4 job(s) ran again"]);
    }
    let voters = Folder::new(GUEST).run("run m.wat --invoke vote --lanes 10 --verify 50");
    assert_eq!((voters.code, &*voters.stderr), (0, "gpuwasm: 5 job(s) ran again on sim\n"));
    for words in ["--verify 1 --dir .", "--verify 101", "--verify nan"] {
        assert_eq!(folder.run(&format!("run m.wat --invoke noisy 0 {words}")).code, 2);
    }
}

/// PoCL is told to assume that there are no NaNs, and the probe is overruled, so it is a device that is really wrong.
#[test]
fn a_wrong_device_is_caught_at_its_first_difference() {
    let folder = Folder::new(READER);
    let mut command = folder.command("batch m.wat --verify 100 --results - --invoke nan ::: 1 nan ::: 0 1 2");
    command.args(COMPILED.flags()).env("POCL_EXTRA_BUILD_FLAGS", "-cl-finite-math-only");
    command.env("GPUWASM_TEST_TRUSTS_FLOATS", "1");
    let finished = command.env("GPUWASM_CACHE_DIR", folder.0.path().join("cache")).finish();
    let rows = rows(&finished);
    assert!(finished.code == 1 && rows[..3].iter().all(|row| row["ok"] == true), "{finished:?}");
    let differences = [
        "it returned (0), and on sim returned (1)",
        "its hypercall 1, proc_exit(0), was proc_exit(1) on sim",
        "its hypercall 1, fd_write(1, 0, 1, 8), passed other bytes on sim",
    ];
    for (row, difference) in rows[3..].iter().zip(differences) {
        assert_eq!((&row["status"], &row["ok"]), (&"error".into(), &false.into()), "{row}");
        assert_has(row["message"].as_str().unwrap(), &[difference]);
    }
    assert_has(&finished.stderr, &["3 jobs (3-5) ended with errors, the first: it returned (0)"]);
}

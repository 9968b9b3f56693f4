//! Lanes in lockstep give what they give alone, stay together, and are chosen by `auto`.

mod maze;

use crate::generated::compare_each;
use crate::support::*;
use gpuwasm::{Job, Layout, Module, Outcome, Stats, Status, Tier, unstable};
use std::time::Duration;

/// `work` hashes a row of memory. Where the row lies is a parameter, and so is guessed to be uniform.
const GUEST: &str = r#"(module
  (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
  (memory (export "memory") 1)
  (func $work (param $row i32) (param $rounds i32) (param $x i32) (result i32) (local $i i32)
    (loop $outer
      (local.set $i (i32.const 0))
      (loop $inner
        (local.set $x (i32.add (i32.mul (local.get $x) (i32.const 31))
                               (i32.load (i32.add (local.get $row) (local.get $i)))))
        (i32.store offset=4 (i32.add (local.get $row) (local.get $i)) (local.get $x))
        (br_if $inner (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 8))) (i32.const 2048))))
      (br_if $outer (local.tee $rounds (i32.sub (local.get $rounds) (i32.const 1)))))
    (local.get $x))
  (func (export "together") (param $x i32) (result i32)
    (local.set $x (call $work (i32.const 0) (i32.add (i32.and (local.get $x) (i32.const 7)) (i32.const 1)) (local.get $x)))
    (if (i32.and (local.get $x) (i32.const 1)) (then (drop (call $yield))))
    (call $work (i32.const 4096) (i32.const 400) (local.get $x)))
  (func (export "apart") (param $x i32) (result i32)
    (call $work (i32.shl (i32.and (local.get $x) (i32.const 15)) (i32.const 2)) (i32.const 400) (local.get $x)))
  (func (export "rounds") (param $rounds i32) (result i32)
    (call $work (i32.const 0) (i32.const 3) (call $work (i32.const 0) (local.get $rounds) (i32.const 1))))
  (type $void (func))
  (table 1 funcref)
  ;; The call never runs, and would return to where the block ends.
  (func (export "dead call") (param $x i32) (result i32)
    (block $out (drop (memory.grow (i32.const 0))) (block (br $out)) (call_indirect (type $void) (i32.const 0)))
    (i32.add (local.get $x) (i32.const 1)))
  (func (export "fuel at the end of a loop") (param $x i32) (result i32)
    (loop $again (local.get $x) (br_if $again (local.tee $x (i32.shr_u (local.get $x) (i32.const 1)))) (nop) (drop))
    (local.get $x)))"#;

fn essences(outcomes: &[Outcome]) -> Vec<String> {
    outcomes.iter().map(essence).collect()
}

#[test]
fn a_few_mazes() {
    compare_each(LOCKSTEP, (0..2).map(maze::generate));
    compare_each(CPU_LOCKSTEP, (16..18).map(maze::generate));
}

#[test]
#[ignore = "builds a kernel for each module"]
fn many_mazes() {
    compare_each(LOCKSTEP, (2..16).map(maze::generate));
    compare_each(CPU_LOCKSTEP, (18..32).map(maze::generate));
}

#[test]
fn lanes_rejoin_after_loops_hypercalls_and_the_ends_of_slices() {
    let expected = essences(&run(SIM.module(GUEST).batch().invoke("together"), with_each(0..32)));
    for (count, slice) in [(32, 100_000), (32, 3001), (21, 100_000), (1, 100_000)] {
        let batch = unstable::slice(LOCKSTEP.module(GUEST).batch().invoke("together"), slice);
        let (outcomes, stats) = run_with_stats(batch, with_each(0..count));
        assert_eq!(essences(&outcomes), expected[..count]);
        assert!(stats.lockstep_share > 0.99 && stats.active_share > 0.9, "{count} jobs: {stats:?}");
    }
}

#[test]
fn a_lane_that_spins_starves_nobody() {
    let batch =
        LOCKSTEP.module(GUEST).batch().invoke("rounds").timeout(Duration::from_secs(3600)).unordered(true);
    // With no rounds it goes round 2^32 times.
    let mut outcomes = unstable::slice(batch, 100_000).run(with_each([5, 0, 7]));
    for _ in 0..2 {
        assert_eq!(outcomes.next().unwrap().unwrap().status, Status::Exit);
    }
}

#[test]
fn instructions_that_make_no_code_change_nothing() {
    for export in ["dead call", "fuel at the end of a loop"] {
        let outcomes =
            |config: Config| run(config.module(GUEST).batch().invoke(export).fuel(10_000), with_each(0..9));
        assert_eq!(essences(&outcomes(LOCKSTEP)), essences(&outcomes(SIM)), "{export}");
    }
}

/// Runs the batch again and again, as builds arrive, until its statistics are as wanted.
fn run_until(module: &Module, export: &str, jobs: &[Job], wanted: impl Fn(&Stats) -> bool) {
    let expected = essences(&run(SIM.module(GUEST).batch().invoke(export), jobs.to_vec()));
    for _ in 0..600 {
        let (outcomes, stats) = run_with_stats(module.batch().invoke(export), jobs.to_vec());
        assert_eq!(essences(&outcomes), expected);
        if wanted(&stats) {
            return;
        }
        std::thread::sleep(Duration::from_millis(if stats.build_seconds > 1e-3 { 300 } else { 0 }));
    }
    panic!("{export} never ran as wanted");
}

fn auto_tries_lockstep_and_drops_a_wrong_guess(config: Config) {
    let (dir, jobs) = (tempfile::tempdir().unwrap(), with_each(0..128));
    let engine =
        config.builder().tier(Tier::Auto).layout(Layout::Auto).cache_dir(dir.path()).build().unwrap();
    let module = Module::from_bytes(&engine, GUEST).unwrap();
    run_until(&module, "apart", &jobs, |stats| stats.lockstep_share > 0.0 && stats.active_share < 0.7);
    run_until(&module, "apart", &jobs, |stats| stats.lockstep_share > 0.2 && stats.active_share > 0.9);
    // However fast lockstep is, it has nothing to offer one job, which in time gets scalar code.
    assert_eq!(run_with_stats(module.batch().invoke("apart"), with_each([1])).1.lockstep_share, 0.0);
    run_until(&module, "rounds", &with_each([100_000]), |stats| {
        stats.lockstep_share == 0.0 && stats.compiled_share > 0.9
    });
}
test_in!(auto_tries_lockstep_and_drops_a_wrong_guess: LOCKSTEP, CPU_LOCKSTEP);

#[test]
fn a_function_with_too_many_branches_stays_out_of_lockstep() {
    for (branches, suits) in [(200, true), (201, false)] {
        let body = "(block (br_if 0 (local.get 0)) (local.set 0 (i32.const 1)))".repeat(branches);
        let module = SIM.module(format!("(module (func (param i32) {body}))"));
        assert_eq!(unstable::program(&module).suits_lockstep(0), suits);
    }
}

/// PoCL's handler for SIGFPE would hide it if a lane that waits divided the least number by -1.
#[test]
fn lanes_that_wait_do_not_divide() {
    let dir = tempfile::tempdir().unwrap();
    let guest = r#"(module (import "gpuwasm" "index" (func $index (result i32))) (memory 1)
        (func $divide (param $a i32) (param $times i32) (result i32) (local $divisor i32)
          (loop
            (local.set $divisor (i32.sub (local.get $divisor) (i32.const 1)))
            (if (i32.ne (local.get $a) (i32.const 0x80000000))
              (then (local.set $a (i32.div_s (local.get $a) (local.get $divisor)))))
            (br_if 0 (local.tee $times (i32.sub (local.get $times) (i32.const 1)))))
          (local.get $a))
        (func (export "f") (result i32) (call $divide (i32.shl (call $index) (i32.const 30)) (i32.const 2))))"#;
    let path = dir.path().join("divide.wat");
    std::fs::write(&path, guest).unwrap();
    let stdout = |config: Config| {
        let mut command = gpuwasm("run --invoke f --lanes 16");
        let output =
            command.args(config.flags()).arg(&path).env("POCL_SIGFPE_HANDLER", "0").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    assert_eq!([stdout(LOCKSTEP), stdout(CPU_LOCKSTEP)], [stdout(SIM), stdout(SIM)]);
}

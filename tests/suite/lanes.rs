//! Any number of jobs of any size get through the lanes, apart and in order.

use crate::support::*;
use gpuwasm::unstable::{self, Target};
use gpuwasm::{Job, Module, Value};
use std::cell::Cell;

#[test]
fn any_count_comes_out_in_order() {
    for config in INTERPRETERS {
        let module = config.module(read("wasm-samples/hello.wat"));
        for count in [0, 1, 2, 31, 33, 1000] {
            let outputs: Vec<_> =
                run(module.batch(), indexed(count)).into_iter().map(|outcome| outcome.stdout).collect();
            let expected: Vec<_> =
                (0..count).map(|index| format!("Hello from job {index}\n").into_bytes()).collect();
            assert_eq!(outputs, expected, "{config:?}");
        }
    }
}

#[test]
fn small_jobs_travel_together() {
    let stats = run_with_stats(INTERPRETED.module(sample("hello")).batch(), indexed(4096)).1;
    assert!(stats.jobs == 4096 && stats.launches <= 100, "{stats:?}");
}

/// Each job traps if a new page holds anything, and counts the pages that kept what it wrote.
#[test]
fn jobs_of_mixed_sizes_share_a_small_device() {
    // The two groups hold 256 lanes at most, if earlier runs have taught them to expect one page.
    let sizes: Vec<i32> = (0..300).map(|index| if index % 74 == 5 { 300 } else { index % 9 + 1 }).collect();
    for config in FLAT {
        let batch = unstable::group_bytes(config.module(guest("troubles")).batch().invoke("grow"), 8 << 20);
        let (outcomes, stats) = run_with_stats(batch, with_each(&sizes));
        let marked: Vec<_> = outcomes.iter().flat_map(|outcome| outcome.values.clone()).collect();
        assert_eq!(marked, sizes.iter().map(|&pages| Value::I32(pages)).collect::<Vec<_>>(), "{config:?}");
        assert!(stats.evictions > 0 && stats.lanes <= 256, "{stats:?}");
    }
}

#[test]
fn a_lane_forgets_its_last_job() {
    let source = r#"(module
      (memory 1) (table 2 funcref) (global $seen (mut i32) (i32.const 5))
      (data (i32.const 8) "\07") (data $once "\01") (elem declare func $f)
      (func $dirty_frame (param i32) (local i64 i64) (local.set 1 (local.tee 2 (i64.const -1))))
      (func $fresh_frame (result i32) (local i32 i32 i32) (i32.or (local.get 1) (local.get 2)))
      (func $f (export "f") (result i32 i32 i32 i32 i32 i32 i32)
        (i32.load (i32.const 8)) (i32.load (i32.const 65532)) (global.get $seen) (table.size)
        (ref.is_null (table.get (i32.const 1))) (memory.size) (call $fresh_frame)
        (call $dirty_frame (i32.const 0))
        (memory.init $once (i32.const 8) (i32.const 0) (i32.const 1)) (data.drop $once)
        (i32.store (i32.const 65532) (i32.const 9)) (global.set $seen (i32.const 6))
        (table.set (i32.const 1) (ref.func $f)) (drop (table.grow (ref.func $f) (i32.const 100)))
        (drop (memory.grow (i32.const 1)))))"#;
    for config in ALL {
        let (outcomes, stats) = run_with_stats(
            unstable::group_bytes(config.module(source).batch().invoke("f"), 8 << 20),
            indexed(400),
        );
        assert!(stats.lanes < 400 || config.2 == gpuwasm::Layout::Paged);
        assert!(
            outcomes.iter().all(|outcome| outcome.values == [7, 0, 5, 2, 1, 1, 0].map(Value::I32)),
            "{config:?}"
        );
    }
}

#[test]
fn jobs_are_taken_only_as_they_are_needed() {
    let taken = Cell::new(0);
    let endless = std::iter::repeat_with(Job::new).inspect(|_| taken.set(taken.get() + 1));
    // In order, one group could rightly take jobs any number of times while job 0 is still in the other.
    let batch = INTERPRETED.module(read("wasm-samples/hello.wat")).batch().unordered(true);
    let mut outcomes = batch.run(endless);
    assert_eq!(outcomes.by_ref().take(10).filter(|outcome| outcome.as_ref().unwrap().ok()).count(), 10);
    assert!(taken.get() <= 2 * outcomes.stats().lanes + 1, "{} were taken", taken.get());
}

#[test]
fn output_that_waits_for_a_slow_job_comes_back_whole() {
    // 100 MiB waits behind job 0, which is more than is held in memory.
    let source = r#"(module
      (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
      (memory (export "memory") 17) (data (i32.const 0) "\00\01\00\00\00\00\10\00")
      (func (export "f") (param $byte i32) (local $left i32)
        (local.set $left (select (i32.const 1) (i32.const 20000) (local.get $byte)))
        (loop $wait
          (drop (call $read (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 8)))
          (br_if $wait (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
        (memory.fill (i32.const 256) (local.get $byte) (i32.const 0x100000))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;
    let last = Cell::new(None);
    let outcomes =
        INTERPRETED.module(source).batch().invoke("f").run(with_each(0..=100)).on_finish(|outcome| {
            last.set(Some(outcome.index));
            Ok(())
        });
    let whole =
        outcomes.map(Result::unwrap).filter(|outcome| outcome.stdout == vec![outcome.index as u8; 1 << 20]);
    assert_eq!((whole.count(), last.get()), (101, Some(0)));
}

/// Compiled code parts and rejoins within one turn, where only the emulator sees it: `emulated/warps.rs`.
#[test]
fn a_warp_rejoins_after_it_parts() {
    let batch = |config: Config| config.module(guest("troubles")).batch().invoke("part_and_rejoin");
    let expected = run(batch(SIM), with_each(0..64));
    for config in WARPS {
        let (outcomes, stats) = run_with_stats(unstable::slice(batch(config), 20_000), with_each(0..64));
        assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "{config:?}");
        let is_as_expected = match config.1 {
            gpuwasm::Tier::Compile => stats.active_share.is_nan(),
            _ => (0.9..1.0).contains(&stats.active_share),
        };
        assert!(is_as_expected && stats.launches > 10, "{config:?}: {stats:?}");
    }
}

/// What `bench --sweep` tries. Only CUDA has blocks of several warps.
#[test]
#[ignore = "for the emulator"]
fn blocks_and_rows_of_other_sizes() {
    let usual = Target::warps(Target::WIDTH);
    let batch = |module: Module| module.batch().invoke("mix");
    let expected = run(batch(SIM.module(guest("mixed"))), with_each(0..70));
    for target in [
        Target { block_warps: 4, ..usual },
        Target { resident_warps: Some(64), block_warps: 2, ..usual },
        Target::warps(8),
        Target::warps(128),
    ] {
        let engine = unstable::target(COMPILED_WARPS.builder(), target).build().unwrap();
        let module = Module::from_bytes(&engine, guest("mixed")).unwrap();
        let (outcomes, stats) = run_with_stats(batch(module), with_each(0..70));
        assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "{target:?}");
        COMPILED_WARPS.assert_tier(&stats);
    }
}

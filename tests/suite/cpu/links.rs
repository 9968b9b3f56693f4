//! Calls between parts, and recursion on the host's stack.

use super::*;
use gpuwasm::{Job, Module, Outcome, Tier, unstable};

/// Too large to be inlined, and large enough that no two share a part.
fn padding() -> String {
    "(global.set $unused (i32.eqz (global.get $unused)))".repeat(450)
}

/// `$even` and `$odd` call each other, one directly and one through a table that changes. `$hop` makes a tail call
/// that moves its link.
fn guest() -> String {
    let padding = format!("(if (global.get $never) (then {}))", padding());
    format!(
        r#"(module
  (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
  (type $step (func (param i32 f64) (result f64 i32)))
  (memory (export "memory") 1)
  (global $never (mut i32) (i32.const 0)) (global $unused (mut i32) (i32.const 0)) (global $via (mut i32) (i32.const 0))
  (table 5 funcref) (elem (i32.const 0) $even $hop $entry) (elem declare func $odd)
  (func $even (type $step) {padding}
    (if (i32.eqz (local.get 0)) (then (drop (call $yield)) (return (local.get 1) (i32.const 1))))
    (call $odd (i32.sub (local.get 0) (i32.const 1)) (f64.add (local.get 1) (f64.const 0.5)))
    (i32.add (local.get 0)))
  (func $odd (type $step) {padding}
    (if (i32.eqz (local.get 0)) (then (return (f64.load (i32.const 65535)) (i32.const 0))))
    (call_indirect (type $step) (i32.sub (local.get 0) (i32.const 1)) (local.get 1) (global.get $via))
    (i32.mul (i32.const 3)))
  (func $hop (type $step) {padding} (return_call $wide (local.get 0) (f64.neg (local.get 1)) (i32.const 0)))
  (func $entry (export "f") (param $depth i32) (param $via i32) (result f64 i32)
    (table.set (i32.const 4) (ref.func $odd))
    (global.set $via (local.get $via))
    (call $even (local.get $depth) (f64.const 1)))
  (func $wide (param i32 f64 i32) (result f64 i32) (call $even (local.get 0) (local.get 1)))
  (func (export "_start") (drop (drop (call $entry (i32.const 1000) (i32.const 0))))))"#
    )
}

/// Through each element of the table and past its end, to depths that end well, trap, pass what the host's
/// stack may hold, and pass the lane's own.
fn outcomes(module: &Module, slice: u32) -> (Vec<String>, f64) {
    let depths = [0, 1, 2, 7, 40, 150_000, 150_001, 10_000_000];
    let jobs = depths
        .into_iter()
        .flat_map(|depth| (0..6).map(move |via| Job::new().args([depth, via].map(|n| n.to_string()))));
    let (outcomes, stats) = run_with_stats(unstable::slice(module.batch().invoke("f"), slice), jobs);
    assert!(outcomes.iter().filter(|outcome| Outcome::ok(outcome)).count() > 10);
    (outcomes.iter().map(essence).collect(), stats.compiled_share)
}

#[test]
fn any_parts_give_the_same_outcomes() {
    let reference = SIM.module(guest());
    let (expected, trained) =
        (outcomes(&reference, 1 << 24).0, unstable::train(&reference, indexed(2)).unwrap());
    let cache = tempfile::tempdir().unwrap();
    let module = reference.on(CPU.builder().tier(Tier::Auto).cache_dir(cache.path()).build().unwrap());
    for set in [vec![1], vec![1, 2], vec![1, 2, 3, 4]] {
        trained.compile_set(&module, set.iter().copied().collect()).unwrap();
        for slice in [5000, 1 << 24] {
            let (outcomes, compiled_share) = outcomes(&module, slice);
            assert!(outcomes == expected && compiled_share > 0.1, "{set:?} in slices of {slice}");
        }
    }
}

fn a_whole_module_in_parts_gives_the_same_outcomes(config: Config) {
    assert_eq!(outcomes(&config.module(guest()), 1 << 24).0, outcomes(&SIM.module(guest()), 1 << 24).0);
}
test_in!(a_whole_module_in_parts_gives_the_same_outcomes: CPU, CPU_PAGED);

#[test]
fn parts_build_side_by_side() {
    let workshop = Workshop::new(&guest());
    let sources = workshop.path().join("sources");
    // The first build cannot end before a second has begun.
    let waits =
        format!("for _ in $(seq 300); do [ $(ls {0} | wc -l) -ge 2 ] || sleep 0.1; done", sources.display());
    workshop
        .set_compiler(&format!("{waits}; [ $(ls {} | wc -l) -ge 2 ] || exit 1", sources.display()), "clang");
    let (finished, stats) = workshop.run("run guest.wat --tier compile --threads 2");
    assert!(finished.stderr.is_empty() && stats["compiled_share"].as_f64() > Some(0.5), "{finished:?}");
    assert_eq!(workshop.sources().len(), 3);
}

#[test]
fn a_larger_hot_set_builds_only_what_is_new() {
    let workshop = Workshop::new(GUEST);
    for (export, function) in [("count", 0), ("collatz", 1)] {
        let finished = workshop
            .command(&format!("compile guest.wat --invoke {export} 100000 --layout contiguous"))
            .finish();
        assert!(finished.stderr.contains(&format!("compiled {} function(s)", function + 1)), "{finished:?}");
        let sources = workshop.sources();
        let has = |index| sources[function].contains(&format!("Exit function_{index}("));
        assert_eq!((sources.len(), has(function), has(1 - function)), (function + 1, true, false));
    }
    let (_, stats) = workshop.run("run guest.wat --invoke count 5");
    assert!(stats["compiled_share"] == 1.0 && workshop.sources().len() == 2, "{stats}");
}

//! What the guards of compiled code do besides letting right code pass, which `generated/loops.rs` covers.

use crate::support::*;
use gpuwasm::{Job, Module, Tier, unstable};
use gpuwasm_compiler::{Misses, Stores};

/// Each export adds up what it finds in the places that it then writes.
const SWEEPS: [(&str, i32, &str); 5] = [
    ("up", 4, ""),
    ("down", -24, ""),
    ("wide", 200, "offset=3000"),
    ("sparse", 4100, ""),
    ("still", 0, "offset=40"),
];

fn sweeps() -> String {
    let function = |(name, stride, second): &(&str, i32, &str)| {
        let replace = |offset| {
            format!(
                "(local.set $found (i32.add (local.get $found) (i32.load {offset} (local.get $at))))
                 (i32.store {offset} (local.get $at) (i32.const -7))"
            )
        };
        format!(
            r#"(func (export "{name}") (param $at i32) (param $iterations i32) (result i32) (local $found i32)
                 (loop {} {} (local.set $at (i32.add (local.get $at) (i32.const {stride})))
                   (br_if 0 (local.tee $iterations (i32.sub (local.get $iterations) (i32.const 1)))))
                 (local.get $found))"#,
            replace(""),
            replace(second)
        )
    };
    format!("(module (memory 8) {})", SWEEPS.iter().map(function).collect::<String>())
}

/// A block that was written and not marked would reach the lane's next job.
#[test]
fn a_round_marks_all_that_it_writes() {
    let modules = [SIM.module(sweeps()), COMPILED_WARPS.module(sweeps())];
    for (name, stride, _) in SWEEPS {
        // Each lane gets the same job twice.
        let iterations = |lane: i32| if stride > 1000 { 1 + lane } else { 1 + 19 * lane };
        let jobs = (0..64).map(|job| {
            Job::new().args([16380 - 28 * (job % 4), iterations(job % 32)].map(|n| n.to_string()))
        });
        let [(expected, _), (actual, stats)] = modules
            .each_ref()
            .map(|module| run_with_stats(module.batch().invoke(name).lanes(32), jobs.clone()));
        assert!(expected.iter().all(|outcome| outcome.ok()), "{name}");
        assert!(actual.iter().map(essence).eq(expected.iter().map(essence)), "{name}");
        COMPILED_WARPS.assert_tier(&stats);
    }
}

/// Each job calls `name` with two numbers, and must end as it does on the simulator.
fn compare(config: Config, source: &str, name: &str, args: impl Iterator<Item = [i32; 2]> + Clone) {
    let jobs = args.map(|args| Job::new().args(args.map(|n| n.to_string())));
    let [(expected, _), (actual, stats)] = [SIM, config]
        .map(|config| run_with_stats(config.module(source).batch().invoke(name).lanes(32), jobs.clone()));
    assert!(expected.iter().all(|outcome| outcome.ok()), "{name}");
    assert!(actual.iter().map(essence).eq(expected.iter().map(essence)), "{name}: {actual:?}");
    config.assert_tier(&stats);
}

/// `record` adds up the fields at `$at` and then writes them. `records` does that to `$count` of them, and `read` only adds.
fn records() -> String {
    let each = |text: &dyn Fn(u32) -> String| [0, 4, 24, 40, 44].map(text).concat();
    let loads = each(&|offset| {
        format!(
            "(local.set $sum (i32.add (i32.rotl (local.get $sum) (i32.const 3)) (i32.load offset={offset} (local.get $at))))"
        )
    });
    let stores = each(&|offset| {
        format!("(i32.store offset={offset} (local.get $at) (i32.add (local.get $at) (i32.const {offset})))")
    });
    let repeated = |body: &str| {
        format!(
            "(loop {body} (local.set $at (i32.add (local.get $at) (i32.const 12)))
               (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))"
        )
    };
    let function = |name, body: String| {
        format!(
            r#"(func ${name} (export "{name}") (param $at i32) (param $count i32) (result i32) (local $sum i32) {body} (local.get $sum))"#
        )
    };
    let read_back =
        "(local.set $sum (i32.xor (local.get $sum) (call $read (i32.const 3900) (i32.const 60))))";
    format!(
        r#"(module (memory 1) (data (i32.const 4050) "{}") {} {} {})"#,
        "initial content, in two blocks. ".repeat(3),
        function("read", repeated(&loads)),
        function("record", format!("{loads} {stores} {read_back}")),
        function("records", repeated(&(loads.clone() + &stores)) + read_back)
    )
}

/// Each lane gets the same job twice, around the end of a block.
fn around_a_blocks_end() -> impl Iterator<Item = [i32; 2]> + Clone {
    (0..64).map(|job| [4000 + 4 * (job % 32), 1 + job % 16])
}

#[test]
fn neighbouring_stores_mark_all_that_they_write() {
    let source = records();
    let hot = unstable::program(&SIM.module(&source)).compile([1], &Default::default(), Stores::Marked);
    assert!(hot.compiled.source.contains("MARK_RANGE") && !hot.compiled.source.contains("MARK("));
    compare(COMPILED, &source, "record", around_a_blocks_end());
}

#[test]
fn a_view_ends_with_its_page() {
    for name in ["record", "records"] {
        compare(COMPILED_PAGED_WARPS, &records(), name, around_a_blocks_end());
    }
}

#[test]
fn a_round_in_lockstep_ends_with_its_shortest_lane() {
    compare(LOCKSTEP, &records(), "records", (0..32).map(|job| [4000, 1 + (job * 37 + 20) % 300]));
}

/// At the call in `copied`, `$copy` is live and `$first` is not. In `joined`, the call returns to the end of a block.
#[test]
fn a_value_is_restored_from_a_slot_that_holds_it() {
    let source = r#"(module (table 1 funcref) (type $plain (func)) (elem (i32.const 0) $nothing) (func $nothing)
        (func $dispatched (table.set (i32.const 0) (ref.func $nothing)) (call_indirect (type $plain) (i32.const 0)))
        (func (export "copied") (param $a i32) (param $n i32) (result i32) (local $first i32) (local $copy i32)
          (local.set $first (i32.mul (local.get $a) (i32.const 7)))
          (loop $again
            (local.set $copy (local.get $first))
            (br_if $again (i32.gt_s (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (i32.const 0)))
            (call $dispatched)
            (return (local.get $copy)))
          (unreachable))
        (func (export "joined") (param $a i32) (param $n i32) (result i32)
          (table.set (i32.const 0) (ref.func $nothing))
          (block (br_if 0 (local.get $n)) (local.set $a (i32.const 5)) (call $dispatched))
          (local.get $a)))"#;
    for name in ["copied", "joined"] {
        compare(COMPILED, source, name, (0..6).map(|job| [job + 10, job % 3]));
    }
}

#[test]
fn a_counted_loop_has_no_check_or_mark_within_it_unless_its_function_has_missed() {
    let module = SIM.module(sweeps());
    let program = unstable::program(&module);
    let source = |misses| {
        program.compile_for_warps([0], &Default::default(), Stores::Marked, &misses, &[]).compiled.source
    };
    let (guessing, careful) = (source(Misses::new()), source([u64::from(program.entry(0)) + 1].into()));
    assert!(
        guessing.contains("MARK_RANGE") && !guessing.contains("MARK(") && !guessing.contains("CHECK_ACCESS(")
    );
    assert!(
        !careful.contains("RESIDUE") && !careful.contains("ROUND") && careful.contains("BEYOND_HEAP("),
        "{careful}"
    );
    assert_eq!(source([u64::from(program.entry(1))].into()), guessing);
}

#[test]
fn a_guest_whose_hints_are_wrong_gets_a_kernel_that_does_not_trust_them() {
    let cache = tempfile::tempdir().unwrap();
    let engine =
        Config(COMPILED_WARPS.0, Tier::Auto, COMPILED_WARPS.2).builder().cache_dir(cache.path()).build();
    let module = Module::from_bytes(&engine.unwrap(), sweeps()).unwrap();
    let run_at = |address: u32| {
        let jobs = vec![Job::new().args([address.to_string(), "100000".into()]); 32];
        let (outcomes, stats) = run_with_stats(module.batch().invoke("up"), jobs);
        assert!(
            outcomes.iter().all(|outcome| outcome.values == [gpuwasm::Value::I32(-700_000)]),
            "{outcomes:?}"
        );
        stats.compiled_share
    };
    assert!((0..3000).any(|_| run_at(4) > 0.9));
    (0..5).for_each(|_| _ = run_at(4));
    assert!(!unstable::has_dropped_guesses(&module));
    assert!((0..3000).any(|_| run_at(5) > 0.9 && unstable::has_dropped_guesses(&module)));
}

/// A label has the `pc` of the resume point ahead of it, so lanes that jump there come in by that point.
#[test]
fn a_guess_is_tested_again_on_each_way_to_a_resume_point() {
    let loads = |offsets: [u32; 3]| {
        offsets
            .map(|offset| {
                format!(
                    "(local.set $sum (i32.add (local.get $sum) (i32.load offset={offset} (local.get $p))))"
                )
            })
            .concat()
    };
    let function = |(name, resume_point)| {
        format!(
            r#"(func (export "{name}") (param $p i32) (result i32) (local $sum i32)
                 (block {} (br_if 0 (local.get $p)) (local.set $p (i32.shl (local.get $p) (i32.const 2))) {resume_point})
                 {} (local.get $sum))"#,
            loads([0, 4, 8]),
            loads([12, 16, 20])
        )
    };
    let ways = [("call", "(call $interpreted)"), ("loop", "(loop)")];
    let source = format!(
        r#"(module (memory 1) (table 1 funcref) (data (i32.const 0) "each byte differs: 0123456789")
             (type $plain (func)) (elem (i32.const 0) $nothing) (func $nothing)
             (func $interpreted (table.set (i32.const 0) (ref.func $nothing)) (call_indirect (type $plain) (i32.const 0))) {})"#,
        ways.map(function).concat()
    );
    let modules = [SIM.module(&source), COMPILED_WARPS.module(&source)];
    for (name, _) in ways {
        let [expected, actual] =
            modules.each_ref().map(|module| run(module.batch().invoke(name), with_each(0..6)));
        assert!(actual.iter().map(essence).eq(expected.iter().map(essence)), "{name}: {actual:?}");
    }
}

#[test]
fn guesses_do_not_make_a_large_function_much_larger() {
    let locals: String = (1..500).map(|local| format!("(global.set 0 (local.get {local}))")).collect();
    let arms = "(if (global.get 0) (then (global.set 0 (i32.load (local.get 0))) (br 1)))".repeat(300);
    let deep = format!("{}(global.set 0 (i32.load (local.get 0))){}", "(loop ".repeat(8), ")".repeat(8));
    let module = SIM.module(format!(
        "(module (memory 1) (global (mut i32) (i32.const 0)) (func (param i32) (local {}) (block {arms} {deep}) {locals}))",
        "i32 ".repeat(500)
    ));
    let (program, calls) = (unstable::program(&module), Default::default());
    let saves = |source: String| source.matches("SAVE(").count();
    let plain = saves(program.compile([0], &calls, Stores::Marked).compiled.source);
    let guessing =
        saves(program.compile_for_warps([0], &calls, Stores::Marked, &Misses::new(), &[]).compiled.source);
    assert!((plain + 1..=plain + 20_000).contains(&guessing), "{guessing} against {plain}");
}

#[test]
fn a_recursive_functions_source_grows_in_proportion_to_it() {
    let bytes = |count| {
        let body = "(if (local.get 0) (then (call 0 (i32.const 0)) (return)))".repeat(count);
        let module = SIM.module(format!("(module (func (param i32) {body}))"));
        unstable::program(&module).compile([0], &Default::default(), Stores::Marked).compiled.source.len()
    };
    assert!(bytes(400) < 5 * bytes(100), "{} against {}", bytes(400), bytes(100));
}

#[test]
fn guesses_and_joins_do_not_make_a_function_much_larger_in_lockstep() {
    let uses: String = (1..500).map(|local| format!("(global.set 0 (local.get {local}))")).collect();
    let chase = "(local.set 0 (i32.load (local.get 0)))".repeat(2000);
    let labels: String = (0..1000).map(|depth| format!("{depth} ")).collect();
    let switch = format!("{} (br_table {labels} (local.get 0)) {}", "(block ".repeat(1000), ")".repeat(1000));
    for body in [chase, switch] {
        let module = SIM.module(format!(
            "(module (memory 1) (global (mut i32) (i32.const 0)) (func (param i32) (local {}) {body} {uses}))",
            "i32 ".repeat(500)
        ));
        let hot = unstable::program(&module).compile_lockstep([0], &Default::default(), &Misses::new());
        assert!(hot.compiled.source.matches("SAVE(").count() < 21_000);
    }
}

/// A `nop` costs fuel and makes no instruction. Lockstep counts a turn's fuel in 32 bits.
#[test]
fn compiled_code_cannot_use_much_fuel_without_a_pause() {
    let counted_loop = |nops: usize| {
        format!(
            "(local.set 0 (i32.const 0))
             (loop {} (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const 200))))",
            "nop ".repeat(nops)
        )
    };
    let compile = |body: String| {
        let module = SIM.module(format!("(module (func (param i32) {body}))"));
        unstable::program(&module).compile_lockstep([0], &Default::default(), &Misses::new())
    };
    let pauses = |body| compile(body).compiled.source.matches("_pause:").count();
    assert_eq!([pauses(counted_loop(92)), pauses(counted_loop(10_000))], [0, 1]);
    // Each uses 20,000, and the function may use 1,048,576.
    assert_eq!(pauses(counted_loop(92).repeat(60)), 8);
    assert_eq!([1 << 19, 1 << 21].map(|nops| compile("nop ".repeat(nops)).functions), [1, 0]);
}

//! What kernels cost in warp instructions, and how well they keep a warp's lanes together. These are counts.

use super::*;

/// Runs the command with these options, and checks it against the simulator.
fn counted(words: &str, options: &str) -> (EmulatorLog, Finished) {
    let (log, (command, rest)) = (EmulatorLog::new(), words.split_once(' ').unwrap());
    let finished = log.record(&mut on_emulator(&format!("{command} {options} {rest}"))).finish();
    let expected = gpuwasm(&format!("{command} --device sim {rest}")).finish();
    assert_eq!((finished.code, &finished.stdout), (0, &expected.stdout), "{}", finished.stderr);
    (log, finished)
}

/// The limits are tight enough to show one address that is computed ahead of the `switch` for a single case.
#[test]
fn the_interpreter_takes_few_instructions_for_an_operation() {
    for (sample, limit) in [("pbkdf2.wasm 20", 30), ("nbody.wasm 3", 36)] {
        let (log, profile) = (EmulatorLog::new(), NamedTempFile::new().unwrap());
        let words = format!("run target/samples/{sample} --lanes 32 --tier interpret --layout interleaved");
        let mut command = on_emulator(&words);
        assert_eq!(log.record(&mut command).env("SASS_PROFILE", profile.path()).finish().code, 0);
        // Each operation passes through the one indirect branch of the interpreter's `switch`.
        let rows = std::fs::read_to_string(profile.path()).unwrap();
        let switches = rows.lines().filter(|row| row.contains("\twasm_entry\t") && row.contains("\tBRX "));
        let issues = switches.map(|row| row.split('\t').nth(3).unwrap().parse::<u64>().unwrap());
        let operations: u64 = issues.filter(|&issues| issues > 50_000).sum();
        assert!(
            log.instructions() <= limit * operations,
            "{sample}: {} for {operations}",
            log.instructions()
        );
    }
}

#[test]
fn a_paged_warp_stays_together_on_a_uniform_guest() {
    for sample in ["pbkdf2.wasm 20", "nbody.wasm 3", "align.wasm 60"] {
        let words = format!("run target/samples/{sample} --lanes 32");
        let share = counted(&words, "--tier interpret --layout paged").0.active_share();
        assert!(share >= 0.95, "{sample}: {share}");
    }
}

/// Its lanes come to each page at different times. Each run has a cache of its own: another test's profile would
/// size the pool, and lanes that find it empty fall behind.
#[test]
fn pages_cost_a_divergent_guest_no_active_lanes() {
    let words = "run target/samples/json.wasm 20 --lanes 32 --tier interpret --no-shared-start";
    let expected = gpuwasm(&format!("{words} --device sim")).finish().stdout;
    let [flat, paged] = ["interleaved", "paged"].map(|layout| {
        let (cache, log) = (tempfile::tempdir().unwrap(), EmulatorLog::new());
        let mut command = on_emulator(&format!("{words} --layout {layout}"));
        let finished = log.record(&mut command).env("GPUWASM_CACHE_DIR", cache.path()).finish();
        assert_eq!((finished.code, &finished.stdout), (0, &expected), "{}", finished.stderr);
        log.active_share()
    });
    assert!(paged > 0.97 * flat, "{paged} against {flat}");
}

fn with_32_jobs(export: &str, argument: impl Fn(u32) -> u32) -> String {
    let arguments: String = (0..32).map(|job| format!(" {}", argument(job))).collect();
    format!("batch tests/guests/troubles.wat --invoke {export} :::{arguments}")
}

#[test]
fn compiled_code_rejoins_after_it_parts_and_claims_no_figure_for_that() {
    let (log, finished) = counted(&with_32_jobs("part_and_rejoin", |job| job), "--tier compile --stats");
    assert!((0.8..0.999).contains(&log.active_share()), "{}", log.active_share());
    assert!(finished.stderr.contains("active lanes are not measured in compiled code"), "{finished:?}");
}

#[test]
fn compiled_code_rejoins_after_its_first_write_to_each_page() {
    let (log, finished) = counted(&with_32_jobs("grow", |_| 20), "--tier compile --layout paged");
    assert!(log.active_share() >= 0.95 && finished.stderr.is_empty(), "{} {finished:?}", log.active_share());
}

/// Each job runs `body` so many times, with the turn's number in `$turn` and its own in `$job`.
fn looping(turns: u32, body: &str, megahertz: u32) -> (EmulatorLog, Value) {
    let (dir, log) = (tempfile::tempdir().unwrap(), EmulatorLog::new());
    let source = format!(
        r#"(module (memory 1) (table 1 funcref)
             (func (export "run") (param $job i32) (result i32) (local $turn i32) (local $state i32) (local $left i32)
               (loop {body}
                 (br_if 0 (i32.ne (local.tee $turn (i32.add (local.get $turn) (i32.const 1))) (i32.const {turns}))))
               (local.get $state)))"#
    );
    let [module, stats] = ["guest.wat", "stats.json"].map(|name| dir.path().join(name));
    std::fs::write(&module, source).unwrap();
    let jobs: String = (0..32).map(|job| format!(" {job}")).collect();
    let words = format!("{} --invoke run :::{jobs}", module.display());
    let mut command = on_emulator(&format!("batch --tier compile --stats-json {} {words}", stats.display()));
    let finished = log.record(&mut command).env("SASS_MHZ", megahertz.to_string()).finish();
    assert_eq!(finished.parts(), gpuwasm(&format!("batch --device sim {words}")).finish().parts());
    (log, json_lines(&std::fs::read_to_string(stats).unwrap()).remove(0))
}

/// A loop of so many turns, which cannot be counted ahead.
fn mixing(turns: &str) -> String {
    format!(
        "(local.set $left {turns})
         (loop (local.set $state (i32.add (i32.mul (local.get $state) (i32.const 5)) (local.get $left)))
           (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.popcnt (i32.const 1))))))"
    )
}

/// One lane at a time leaves for an instruction that only the interpreter has, and waits in a rare loop.
#[test]
fn lanes_that_leave_compiled_code_soon_rejoin_the_others() {
    let is_ours =
        "(i32.eq (i32.rem_u (local.get $turn) (i32.const 1000)) (i32.mul (local.get $job) (i32.const 31)))";
    let rare = format!("(if {is_ours} (then (drop (table.size 0)) {}))", mixing("(i32.const 2)"));
    let (log, _) = looping(2000, &(mixing("(i32.const 100)") + &rare), 1700);
    assert!(log.active_share() > 0.7, "{}", log.active_share());
}

/// From some turn on, each lane has a branch to itself, so that the same work takes 32 times as long.
#[test]
fn a_launch_ends_on_time_when_the_lanes_part() {
    let cases: String = (0..32).map(|case| format!(" {case}")).collect();
    let which = "(select (local.get $job) (i32.const 0) (i32.gt_u (local.get $turn) (i32.const 6000)))";
    let mut body = format!("{}(br_table {cases} {which})", "(block ".repeat(33));
    (0..32).for_each(|case| {
        body += &format!(") {} (br {})", mixing(&format!("(i32.const {})", 40 + case)), 31 - case)
    });
    let (_, stats) = looping(8000, &(body + ")"), 100);
    assert!(
        stats["longest_launch_ms"].as_f64().unwrap() < 700.0 && stats["launches"].as_u64() > Some(8),
        "{stats}"
    );
}

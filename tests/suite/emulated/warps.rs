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

fn interpreted_share(sample: &str, layout: &str) -> f64 {
    let words = format!("run target/samples/{sample} --lanes 32");
    counted(&words, &format!("--tier interpret --layout {layout}")).0.active_share()
}

#[test]
fn the_interpreter_takes_at_most_44_instructions_for_an_operation() {
    let (log, profile) = (EmulatorLog::new(), NamedTempFile::new().unwrap());
    for sample in ["pbkdf2.wasm 20", "nbody.wasm 3"] {
        let mut command = on_emulator(&format!("run target/samples/{sample} --lanes 32 --tier interpret"));
        assert_eq!(log.record(&mut command).env("SASS_PROFILE", profile.path()).finish().code, 0);
    }
    // Each operation passes through the one indirect branch of the interpreter's `switch`.
    let rows = std::fs::read_to_string(profile.path()).unwrap();
    let switches = rows.lines().filter(|row| row.contains("\twasm_entry\t") && row.contains("\tBRX "));
    let issues = switches.map(|row| row.split('\t').nth(3).unwrap().parse::<u64>().unwrap());
    let operations: u64 = issues.filter(|&issues| issues > 50_000).sum();
    assert!(log.instructions() <= 44 * operations, "{} for {operations}", log.instructions());
}

#[test]
fn a_paged_warp_stays_together_on_a_uniform_guest() {
    for sample in ["pbkdf2.wasm 20", "nbody.wasm 3", "align.wasm 60"] {
        let share = interpreted_share(sample, "paged");
        assert!(share >= 0.95, "{sample}: {share}");
    }
}

/// Its lanes come to each page at different times.
#[test]
fn pages_cost_a_divergent_guest_no_active_lanes() {
    let [flat, paged] = ["interleaved", "paged"].map(|layout| interpreted_share("json.wasm 20", layout));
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

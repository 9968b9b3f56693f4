//! Other tests of this suite, with the emulator in the place of OpenCL.

use super::*;

/// Runs them in a process of their own, since a process finds its driver as it starts.
fn run_on_emulator(order: &str, tests: &[&str]) {
    let (mut suite, log) = (Command::new(std::env::current_exe().unwrap()), EmulatorLog::new());
    suite.args(["--include-ignored", "--exact"]).args(tests).env("GPUWASM_TEST_BUILT", "1");
    suite.env("LD_LIBRARY_PATH", emulator_dir()).env("GPUWASM_TEST_DEVICE", "cuda").env("SASS_ORDER", order);
    let output = log.record(&mut suite).output().unwrap();
    let report = [output.stdout, output.stderr].concat();
    let report = text(&report);
    assert!(output.status.success() && report.contains(&format!(" {} passed;", tests.len())), "{report}");
    assert!(log.instructions() > 10_000 && log.most_registers() <= 64);
}

/// Each line makes a test, from the order in which a split warp's lanes run and the tests to run so.
macro_rules! suites {
    ($($(#[$slow:meta])? $name:ident: $order:literal, $tests:expr;)*) => {$(
        #[test]
        $(#[$slow])?
        fn $name() {
            run_on_emulator($order, &$tests);
        }
    )*};
}

suites! {
    cases_interpreted: "lowest", ["cases::plain::INTERPRETED_WARPS", "cases::closed_stdout::INTERPRETED_WARPS"];
    cases_interpreted_and_paged: "highest", ["cases::plain::INTERPRETED_PAGED_WARPS"];
    cases_compiled: "lowest", ["cases::plain::COMPILED_WARPS"];
    many_lanes: "lowest", ["cases::many_lanes_memory::INTERPRETED_PAGED_WARPS"];
    a_compiled_sample: "random", ["samples::hot_set_of_pbkdf2"];

    #[ignore = "slow"]
    cases_compiled_and_paged: "random", ["cases::plain::COMPILED_PAGED_WARPS"];
    #[ignore = "slow"]
    many_flat_lanes: "random", ["cases::many_lanes_memory::INTERPRETED_WARPS"];
    #[ignore = "slow"]
    a_long_loop: "random", ["cases::long_loop_without_hypercalls::COMPILED_WARPS"];
    #[ignore = "slow"]
    spec_suite: "random", ["spec::whole::INTERPRETED_WARPS"];
    #[ignore = "slow"]
    samples_interpreted: "random", ["samples::whole::INTERPRETED_WARPS", "samples::whole::INTERPRETED_PAGED_WARPS"];
    #[ignore = "large builds"]
    samples_compiled: "random", ["samples::hot_sets::COMPILED_WARPS"];
    #[ignore = "large builds"]
    samples_compiled_and_paged: "random", ["samples::hot_sets::COMPILED_PAGED_WARPS"];
    #[ignore = "slow"]
    isolation: "random", ["isolation::tenants::INTERPRETED_PAGED_WARPS", "isolation::tenants::COMPILED_WARPS"];
    #[ignore = "slow"]
    counted_loops: "random", ["generated::loops_in_warps", "guards::a_round_marks_all_that_it_writes"];
    #[ignore = "slow"]
    page_views: "random", ["generated::loops_in_paged_warps", "guards::a_view_ends_with_its_page"];
    #[ignore = "slow"]
    other_settings: "random", ["lanes::blocks_and_rows_of_other_sizes"];
    #[ignore = "slow"]
    floats_and_resuming: "random", [
        "floats::a_nan_is_canonical_wherever_it_is_seen",
        "floats::constants_that_a_compiler_could_stumble_on",
        "resume::among_vectors_tail_calls_and_exceptions",
    ];
}

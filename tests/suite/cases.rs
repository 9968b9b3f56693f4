//! The modules of `tests/cases`, each of which exposes a kind of fault that other runtimes shipped.
//! A case exits with the number of the check that failed. Its header gives its stdin and stdout.

use crate::support::*;
use gpuwasm::{Job, Stats};
use std::io::Read;

fn check(config: Config, name: &str, lanes: usize) -> Stats {
    let source = read(&format!("tests/cases/{name}.wat"));
    let header = |key: &str| text(&source).lines().find_map(|line| line.strip_prefix(&format!(";; {key}: ")));
    assert_eq!(header("expect"), Some("exit 0"));
    let mut stdout = header("stdout").unwrap_or_default().to_owned();
    for part in header("stdout-repeat").into_iter().flat_map(|parts| parts.split(", then ")) {
        let (count, piece) = part.split_once(" x ").unwrap();
        stdout += &piece.trim_matches('"').repeat(count.parse().unwrap());
    }
    let job = Job::new().stdin(header("stdin").unwrap_or_default());
    let (outcomes, stats) = run_with_stats(config.module(&source).batch(), vec![job; lanes]);
    assert_eq!(outcomes.len(), lanes);
    for outcome in outcomes {
        assert_eq!((outcome.exit_code, outcome.trap), (Some(0), None), "{name} in {config:?}");
        assert!(text(&outcome.stdout) == stdout, "the output of {name} in {config:?}");
    }
    config.assert_tier(&stats);
    stats
}

test_in!(plain: SIM, SIM_INTERLEAVED, SIM_PAGED, INTERPRETED, INTERPRETED_WARPS, INTERPRETED_PAGED_WARPS, COMPILED,
    CPU, CPU_INTERLEAVED, CPU_PAGED, CPU_LOCKSTEP,
    #[ignore = "slow"] COMPILED_WARPS, #[ignore = "slow"] COMPILED_PAGED_WARPS, #[ignore = "slow"] LOCKSTEP);

macro_rules! test_with_conditions {
    ($($check:ident),*) => {$(
        test_in!($check: SIM, INTERPRETED, COMPILED, CPU, CPU_LOCKSTEP,
            #[ignore = "slow"] SIM_INTERLEAVED, #[ignore = "slow"] SIM_PAGED,
            #[ignore = "slow"] INTERPRETED_WARPS, #[ignore = "slow"] INTERPRETED_PAGED_WARPS,
            #[ignore = "slow"] COMPILED_WARPS, #[ignore = "slow"] COMPILED_PAGED_WARPS, #[ignore = "slow"] LOCKSTEP);
    )*};
}
test_with_conditions!(long_loop_without_hypercalls, many_lanes_memory, closed_stdout);

#[test]
fn offsets_in_interleaved_words() {
    check(COMPILED_WARPS, "unaligned_offsets", 5);
}

fn plain(config: Config) {
    let files = std::fs::read_dir(root().join("tests/cases")).unwrap().map(|entry| entry.unwrap().path());
    let (special, plain): (Vec<_>, Vec<_>) =
        files.partition(|path| std::fs::read_to_string(path).unwrap().contains(";; harness:"));
    assert_eq!(special.len(), 3, "each case with conditions has a function of its own below");
    assert!(plain.len() >= 8);
    for path in plain {
        check(config, path.file_stem().unwrap().to_str().unwrap(), 5);
    }
}

fn long_loop_without_hypercalls(config: Config) {
    let stats = check(config, "long_loop_without_hypercalls", 1);
    // No slice has more than 2^27 of fuel, however fast the device is.
    assert!(stats.fuel > 400_000_000 && stats.launches > 2 + (stats.fuel >> 27), "{stats:?}");
}

fn many_lanes_memory(config: Config) {
    for lanes in [1, 67, 1031] {
        check(config, "many_lanes_memory", lanes);
    }
}

fn closed_stdout(config: Config) {
    let mut child = gpuwasm("run tests/cases/closed_stdout.wat").args(config.flags()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), ""), "{config:?}");
}

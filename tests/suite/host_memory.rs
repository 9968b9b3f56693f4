//! A run stays within its budget of the host's memory, and no result depends on that.

use crate::support::*;
use gpuwasm::{Job, Status, Value};
use std::process::Command;

const MIB: u64 = 1 << 20;

/// A batch on the simulator, with a job for each row of its stdin.
fn batch(flags: &str) -> Command {
    gpuwasm(&format!("batch tests/guests/memory_user.wat --device sim --threads 2 --args-file - {flags}"))
}

/// Each job has an amount, a sleep in milliseconds, and a mark of its own.
fn rows(jobs: impl IntoIterator<Item = (u32, u32)>) -> Vec<u8> {
    let row = |(index, (amount, sleep))| format!("{amount},{sleep},{}\n", 65 + index % 26);
    jobs.into_iter().enumerate().map(row).collect::<String>().into()
}

/// It runs with the address space that `ulimit -v` would give it, and aborts if it takes more.
fn capped(mebibytes: u64, command: &Command) -> Command {
    let mut command = under(&["prlimit", &format!("--as={}", mebibytes * MIB)], command);
    command.env("MALLOC_ARENA_MAX", "1");
    command
}

#[test]
fn large_jobs_run_a_few_at_a_time_under_a_cap_also_behind_tiny_ones() {
    let sizes = || [0; 2000].into_iter().chain([6; 200]).chain([60; 24]);
    let finished = capped(700, &batch("--invoke fill")).finish_with(&rows(sizes().map(|size| (size, 0))));
    assert_eq!(finished.parts(), (0, &sizes().map(|size| format!("{size}\n")).collect::<String>()[..], ""));
}

#[test]
fn what_sleeping_jobs_hold_goes_to_disk() {
    let finished = capped(400, &batch("--invoke fill")).finish_with(&rows([(2, 1500); 300]));
    assert_eq!(finished.parts(), (0, &"2\n".repeat(300)[..], ""));

    let finished = capped(400, &batch("--invoke print")).finish_with(&rows([(16, 1500); 450]));
    let is_whole = |(index, output): (usize, &[u8])| *output == vec![65 + (index % 26) as u8; MIB as usize];
    let whole = finished.stdout.as_bytes().chunks(MIB as usize).enumerate().filter(|&job| is_whole(job));
    assert_eq!((finished.code, whole.count(), &finished.stderr[..]), (0, 450, ""));
}

#[test]
fn a_lone_job_passes_the_default_budget() {
    let finished = capped(1000, &batch("--invoke fill")).finish_with(&rows([(1, 0), (350, 0), (1, 0)]));
    assert_eq!(finished.parts(), (0, "1\n350\n1\n", ""));
}

#[test]
fn a_job_above_the_users_budget_fails_alone_and_resume_tries_it_again() {
    let dir = tempfile::tempdir().unwrap();
    let (results, jobs) = (dir.path().join("results.jsonl"), rows([(1, 0), (100, 0), (2, 0)]));
    let run = |flags: &str| {
        batch(&format!("--invoke fill --resume {flags}")).arg("--results").arg(&results).finish_with(&jobs)
    };
    let first = run("--host-memory 64MiB");
    assert!(
        first.stdout == "1\n2\n" && first.stderr.contains("above the limit of 67108864 (--host-memory)"),
        "{first:?}"
    );
    assert_eq!(run("").parts(), (0, "1\n100\n2\n", ""));
    assert_eq!(json_lines(&std::fs::read_to_string(&results).unwrap()).len(), 3);
}

#[test]
fn a_failed_allocation_fails_one_job() {
    let finished = capped(600, &batch("--invoke fill")).finish_with(&rows([(1, 0), (900, 0), (2, 0)]));
    assert!(finished.stdout == "1\n2\n" && finished.stderr.contains("cannot allocate"), "{finished:?}");
}

#[test]
fn stdin_counts_too() {
    let module = SIM.module(guest("echo"));
    let taken = std::cell::Cell::new(0);
    let jobs = (0..100)
        .map(|index| Job::new().stdin(vec![index; MIB as usize]))
        .inspect(|_| taken.set(taken.get() + 1));
    for (given, outcome) in module.batch().host_memory(64 * MIB).unordered(true).run(jobs).enumerate() {
        let outcome = outcome.unwrap();
        assert!(
            outcome.stdout.ends_with(&vec![outcome.index as u8; MIB as usize]) && taken.get() - given <= 20,
            "{}",
            taken.get()
        );
    }
    let too_large = run_one(module.batch().host_memory(4 * MIB), Job::new().stdin(vec![0; 5 * MIB as usize]));
    assert!(too_large.status == Status::Error && too_large.message.unwrap().contains("--host-memory"));
}

#[test]
fn large_writes_take_turns() {
    let mut command = batch("--results - --stdout-file /dev/null");
    let finished =
        capped(600, command.args(["--invoke", "print at once"])).finish_with(&rows([(400, 0); 32]));
    assert_eq!((finished.code, finished.stdout.lines().count(), &finished.stderr[..]), (0, 32, ""));
}

#[test]
fn a_tiny_budget_changes_no_output() {
    for config in [SIM, INTERPRETED_PAGED_WARPS] {
        let batch = || config.module(guest("memory_user")).batch().host_memory(16 * MIB);
        let jobs = (0..70).map(|index| Job::new().args([1 + index % 40, 0, index].map(|n| n.to_string())));
        for outcome in run(batch().invoke("print at once").profile(true), jobs) {
            let index = outcome.index as usize;
            assert!(
                outcome.stdout == vec![index as u8; (1 + index % 40) << 16],
                "{config:?}: {:?}",
                outcome.message
            );
        }

        let (outcome, both) = (
            run_one(batch().invoke("alternate"), Job::new().args(["200000"])),
            tempfile::NamedTempFile::new().unwrap(),
        );
        outcome.write_to(both.as_file(), both.as_file()).unwrap();
        assert!(
            std::fs::read(&both)
                .unwrap()
                .into_iter()
                .eq((1..=200_000).rev().flat_map(|times| [times as u8; 2]))
        );
    }
}

/// A sampled lane's stack then comes late, and must not be taken for a request.
#[test]
fn a_full_log_does_not_confuse_the_profiler() {
    let source = r#"(module
      (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_tell" (func $tell (param i32 i32) (result i32)))
      (memory (export "memory") 1) (data (i32.const 0) "\00\01\00\00\a0\0f\00\00")
      (func $spin (param $n i32) (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
      (func (export "f") (param $n i32) (result i32) (local $round i32) (local $errors i32)
        (loop $rounds
          (call $spin (i32.add (i32.const 1) (i32.rem_u (i32.mul (local.get $n) (local.get $round)) (i32.const 900))))
          (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
          (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
          (local.set $errors (i32.add (local.get $errors) (call $tell (i32.const 9) (i32.const 8))))
          (br_if $rounds (i32.lt_u (local.tee $round (i32.add (local.get $round) (i32.const 1))) (i32.const 10))))
        (local.get $errors)))"#;
    let batch =
        INTERPRETED_PAGED_WARPS.module(source).batch().invoke("f").host_memory(10 * MIB).profile(true);
    for outcome in run(batch, with_each(0..500)) {
        assert_eq!(
            (&outcome.values[..], outcome.stdout.len()),
            (&[Value::I32(80)][..], 80_000),
            "job {}",
            outcome.index
        );
    }
}

#[test]
fn jobs_that_keep_growing_do_not_all_move_at_each_size() {
    let jobs = (0..24).map(|mark| Job::new().args([48, 0, mark + 1].map(|n| n.to_string())));
    let batch = SIM.module(guest("memory_user")).batch().invoke("fill").host_memory(400 * MIB);
    let (outcomes, stats) = run_with_stats(gpuwasm::unstable::slice(batch, 1 << 20), jobs);
    assert!(outcomes.iter().all(|outcome| outcome.values == [Value::I32(48)]));
    // There are three sizes. How many jobs skip one depends on the order in which launches end.
    assert!((1..3 * 24).contains(&stats.evictions), "{stats:?}");
}

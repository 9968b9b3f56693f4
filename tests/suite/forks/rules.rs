//! What a shared start may do, through the library. `batch/forks.rs` has the same for the command.

use crate::support::*;
use gpuwasm::{Batch, Caller, ForkPoint, Job, START_INDEX, Status};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The steps of `tests/guests/steps.c`, and then those on each job's stdin.
fn steps(start: &str) -> Batch {
    SIM.module(sample("steps")).batch().share_start(true).args(start.split_whitespace().chain(["script"]))
}

fn forked(start: &str) -> Batch {
    steps(start).fork_at(ForkPoint::Stdin)
}

fn scripts(scripts: &[&str]) -> Vec<Job> {
    scripts.iter().map(|&script| Job::new().stdin(script)).collect()
}

/// Each job's words, or its message.
fn printed(batch: Batch, jobs: Vec<Job>) -> Vec<String> {
    let words =
        |outcome: gpuwasm::Outcome| text(&outcome.stdout).trim_end_matches([' ', '.', '\n']).to_string();
    run(batch, jobs)
        .into_iter()
        .map(|outcome| outcome.message.clone().unwrap_or_else(|| words(outcome)))
        .collect()
}

#[test]
fn without_a_flag_no_random_byte_or_clock_reading_is_shared() {
    for step in ["random", "time"] {
        let (outcomes, stats) =
            run_with_stats(steps(&format!("spin 9000 {step} spin 90000")).lanes(1), scripts(&[""; 5]));
        assert!((90_000..900_000).contains(&stats.shared_fuel), "{stats:?}");
        assert_eq!(outcomes.iter().map(|outcome| &outcome.stdout).collect::<HashSet<_>>().len(), 5, "{step}");
    }
}

#[test]
fn without_a_flag_each_job_uses_mounts_and_host_functions_itself() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        printed(steps("add /log x index").dir(folder.path(), "/"), scripts(&[""; 3])),
        ["0", "1", "2"]
    );
    assert_eq!(std::fs::read(folder.path().join("log")).unwrap(), b"xxx");

    let source = r#"(module (import "env" "f" (func $f)) (func (export "_initialize") call $f) (func (export "_start")))"#;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let note = move |caller: &mut Caller| {
        seen.lock().unwrap().push(caller.index());
        Ok(())
    };
    let batch = SIM.module(source).batch().share_start(true).lanes(1).import("env", "f", note);
    run(batch.clone(), vec![Job::new(); 2]);
    let reusable = batch.init("_initialize").reusable();
    for _ in 0..3 {
        assert!(reusable.run(vec![Job::new(); 2]).all(|outcome| outcome.unwrap().ok()));
    }
    assert_eq!(*calls.lock().unwrap(), [0, 1, START_INDEX]);
}

#[test]
fn without_a_flag_jobs_may_differ_in_anything() {
    let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "mine").unwrap();
    let jobs = vec![
        Job::new().stdin("say a"),
        Job::new().stdin("say b").env("K", "own"),
        Job::new().stdin("say c").args(["say", "more"]),
        Job::new().stdin("put /out/f x cat /out/f").output_dir(folder.path()),
        Job::new().stdin("cat /f").file("/f", file.path()),
    ];
    let expected = ["all a", "own b", "all c more", "all x", "all mine"];
    assert_eq!(printed(steps("env K").env("K", "all"), jobs), expected);
}

#[test]
fn the_start_draws_its_bytes_once_from_the_seed_alone() {
    let hex = |mut hasher: blake3::Hasher, number: &[u8]| {
        hasher.update(&5_u64.to_le_bytes()).update(number).finalize().to_hex()[..16].to_string()
    };
    let named = |name: &str| blake3::Hasher::new().update(name.as_bytes()).clone();
    let start = hex(named("gpuwasm start 1"), &[]);
    let expected =
        [0_u64, 1].map(|index| format!("{start} {}", hex(named("gpuwasm random 1"), &index.to_le_bytes())));
    assert_eq!(printed(forked("random").seed(5), scripts(&["random"; 2])), expected);

    for (step, lines) in [("random", 1), ("time", 0)] {
        let mut notices = Vec::new();
        let outcomes = forked(step).run(scripts(&[""; 3])).on_notice(|line| notices.push(line));
        assert_eq!(outcomes.map(|outcome| outcome.unwrap().stdout).collect::<HashSet<_>>().len(), 1);
        assert_eq!(notices.len(), lines);
    }
}

#[test]
fn jobs_are_charged_the_start_s_time() {
    let alone = printed(steps("nap 5000").share_start(false).virtual_clock(true), scripts(&["clock"]));
    assert_eq!(printed(forked("nap 5000").virtual_clock(true), scripts(&["clock"])), alone);
    for outcome in run(forked("nap 200"), scripts(&["clock"; 2])) {
        let nanoseconds: f64 = text(&outcome.stdout).trim_end_matches([' ', '.', '\n']).parse().unwrap();
        assert!(outcome.seconds >= 0.2 && nanoseconds >= 2e8, "{outcome:?}");
    }
    let late = run(forked("hang").timeout(Duration::from_millis(50)), scripts(&[""; 2]));
    assert!(late.iter().all(|outcome| outcome.status == Status::Timeout));
}

#[test]
fn open_files_and_folders_fork_with_their_offsets() {
    let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::create_dir(folder.path().join("sub")).unwrap();
    std::fs::write(folder.path().join("a"), "abcdef").unwrap();
    std::fs::write(folder.path().join("sub/b"), "below").unwrap();
    std::fs::write(&file, "mine").unwrap();
    let mounted = |start| forked(start).dir(folder.path(), "/d").lanes(1);
    let jobs = scripts(&["next 1 next 2", "next 9", "close next 1 cat /d/a", "cat /d/sub/b next 1"]);
    assert_eq!(
        printed(mounted("open /d/a next 2"), jobs),
        ["ab c de", "ab cdef", "ab E8 abcdef", "ab below c"]
    );
    let jobs = vec![Job::new().stdin("cat-in b"), Job::new().stdin("cat-in c").file("/d/sub/c", file.path())];
    assert_eq!(printed(mounted("open /d/sub"), jobs), ["below", "mine"]);
    printed(mounted("open-log /d/log emit start"), scripts(&["emit 1", "emit 2"]));
    assert_eq!(std::fs::read(folder.path().join("log")).unwrap(), b"start12");
}

#[test]
fn after_the_fork_each_job_has_its_own_index_output_folder_and_files() {
    let folder = tempfile::tempdir().unwrap();
    let job = |name: &str| {
        std::fs::write(folder.path().join(name), name).unwrap();
        let job = Job::new().stdin(format!("index cat /in put /out/f {name} ls /out"));
        job.file("/in", folder.path().join(name)).output_dir(folder.path().join(format!("{name}.out")))
    };
    assert_eq!(printed(forked("say go"), vec![job("a"), job("b")]), ["go 0 a f", "go 1 b f"]);
    assert_eq!(std::fs::read(folder.path().join("b.out/f")).unwrap(), b"b");
    assert_eq!(printed(forked("poll index"), scripts(&[""; 2])), ["0", "1"]);

    let plain = || Job::new().stdin("say ok");
    let cases = [
        ("index", plain(), "cannot call `gpuwasm.index`"),
        ("put /out/f x", job("a"), "cannot use /out"),
        ("cat /in", job("a"), "has looked for \"/in\""),
        ("ls /", job("a"), "has looked for \"/in\""),
        ("", plain().args(["own"]), "has read the arguments"),
        ("env K", plain().env("K", "V"), "has read the environment"),
        ("quit", plain(), "ended before it read stdin"),
    ];
    for (start, job, cause) in cases {
        let outcome = run_one(forked(start), job);
        assert!(
            outcome.status == Status::Error && outcome.message.as_ref().unwrap().contains(cause),
            "{outcome:?}"
        );
    }
    let mixed = printed(forked(""), vec![plain(), job("a"), plain().env("UNREAD", "1")]);
    assert!(
        mixed[0] == "ok" && mixed[1].contains("either every job has /out") && mixed[2] == "ok",
        "{mixed:?}"
    );
}

#[test]
fn a_failure_in_the_start_is_every_job_s_outcome() {
    for start in ["say a warn b fail", "say a no-such-step x y"] {
        let (expected, mut notices) = (run(steps(start).share_start(false), scripts(&[""; 3])), Vec::new());
        let outcomes = forked(start).run(scripts(&[""; 3])).on_notice(|line| notices.push(line));
        assert!(outcomes.map(|outcome| essence(&outcome.unwrap())).eq(expected.iter().map(essence)));
        assert!(!expected[0].ok() && notices[0].contains("failed before it read stdin"), "{notices:?}");
    }
}

#[test]
fn a_bad_init_is_named() {
    let module = SIM.module(
        r#"(module (import "gpuwasm" "sync" (func $sync))
          (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
          (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
          (memory (export "memory") 1)
          (func (export "_start") call $sync) (func (export "takes") (param i32)) (func (export "nothing"))
          (func (export "waits") call $sync) (func (export "exits") (call $exit (i32.const 0)))
          (func (export "reads") (drop (call $read (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0)))))"#,
    );
    let batch = |init| module.batch().count(2).init(init);
    assert!(run(batch("nothing"), vec![Job::new(); 2]).iter().all(|outcome| outcome.ok()));
    for (init, cause) in
        [("missing", "--init: it exports no function \"missing\""), ("takes", "no parameters")]
    {
        assert!(format!("{:#}", batch(init).check().unwrap_err()).contains(cause));
    }
    for (init, cause) in
        [("waits", "barrier"), ("exits", "before \"exits\" returned"), ("reads", "cannot read stdin")]
    {
        assert!(printed(batch(init), vec![Job::new(); 2])[0].contains(cause), "{init}");
    }
    let refusal = SIM.module("(module)").batch().fork_at(ForkPoint::Stdin).instantiate(1).unwrap_err();
    assert!(format!("{refusal:#}").contains("use --init"));
}

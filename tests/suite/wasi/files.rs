//! Mounts, a job's own files and output folder, and the host's descriptors.

use super::script::{assert_follows, batch, check, reports};
use super::transcripts::Folders;
use super::waiting::piped;
use crate::support::*;
use gpuwasm::{Job, Outcome, Status, unstable};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs;
use std::process::Command;
use std::task::{Poll, Waker};
use std::time::{Duration, UNIX_EPOCH};

#[track_caller]
fn assert_error(outcome: &Outcome, words: &str) {
    assert_eq!(outcome.status, Status::Error, "{outcome:?}");
    assert!(outcome.message.as_ref().unwrap().contains(words), "{outcome:?}");
}

#[test]
fn a_mount_that_cannot_be_opened_is_named() {
    let folders = Folders::new();
    for (name, cause) in [("missing", "No such file"), ("secret.txt", "Not a directory")] {
        let path = folders.path().join(name);
        let error = batch(SIM, "sched_yield").dir_ro(&path, "/").check().unwrap_err().to_string();
        assert!(error.starts_with(&format!("cannot mount {path:?}: {cause}")), "{error}");
    }
}

#[test]
fn odd_files_neither_panic_nor_hang() {
    let folders = Folders::new();
    let old = fs::File::create(folders.path().join("rw/old")).unwrap();
    old.set_modified(UNIX_EPOCH - Duration::from_secs(86400)).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folders.path().join("rw/pipe"), rustix::fs::Mode::RWXU).unwrap();
    let script = r#"path_filestat_get 3 0 "old" @0 / 48..56 => 0 0000000000000000
        path_open 3 0 "old" 0 2 0 0 @0 => 0 05000000
        fd_filestat_get 5 @0 / 48..56 => 0 0000000000000000
        path_open 3 0 "pipe" 0 2 0 0 @0 => 58
        path_open 3 0 "pipe" 0 0x40 0 0 @0 => 58
        path_filestat_set_times 3 1 "pipe" 0 0 5 => 58"#;
    check(script, |batch| (folders.mount(batch), Job::new()));
}

#[test]
fn a_path_may_be_as_long_as_the_system_allows() {
    let (longest, too_long) = ("./".repeat(2045) + "a.txt", "./".repeat(2046) + "a.txt");
    let script = format!(
        r#"path_link 3 0 "{too_long}" 3 "b" => 37
        path_rename 3 "one" 3 "{too_long}" => 37
        path_open 4 0 "{longest}" 0 2 0 0 @0 => 0 05000000"#
    );
    let folders = Folders::new();
    check(&script, |batch| (folders.mount(batch), Job::new()));
}

#[test]
fn given_files_form_a_read_only_tree() {
    let script = r#"fd_prestat_dir_name 3 @0 9 => 0 2f
        fd_prestat_get 4 @0 => 8
        path_open 3 1 "in.txt" 0 2 0 0 @0 => 0 04000000
        fd_read 4 <9 @0 => 0 05000000........616c706861
        fd_filestat_set_times 4 0 0 5 => 63
        path_filestat_get 3 0 "data/./deep/x" @0 / 16..17 32..33 => 0 04 01
        path_open 3 1 "data" 2 0 0 0 @0 => 0 05000000
        fd_readdir 5 @8 120 2 @0 / 0..16 24..36 => 0 1c000000........0300000000000000 040000000300000064656570
        path_open 5 0 "deep/x" 0 2 0 0 @0 => 0 06000000
        path_open 5 0 "../in.txt" 0 2 0 0 @0 => 63
        path_open 3 0 "../secret.txt" 0 2 0 0 @0 => 63
        path_open 3 0 "link" 0 2 0 0 @0 => 44
        path_open 3 0 "in" 0 2 0 0 @0 => 44
        path_open 3 0 "in.txt" 2 2 0 0 @0 => 54
        path_readlink 3 "in.txt" @8 9 @0 => 28
        path_open 3 0 "in.txt" 0 0x40 0 0 @0 => 63
        path_open 3 0 "new" 1 0x40 0 0 @0 => 63
        path_unlink_file 3 "in.txt" => 63"#;
    let folders = Folders::new();
    let host = |name| folders.path().join("rw").join(name);
    check(script, |batch| {
        (batch, Job::new().file("in.txt", host("link")).file("/data/deep/x", host("one/only")))
    });
}

#[test]
fn given_files_lie_over_mounts() {
    let script = r#"fd_prestat_get 5 @0 => 8
        path_filestat_get 3 0 "a.txt" @0 / 32..33 => 0 06
        path_filestat_get 4 0 "a.txt" @0 / 32..33 => 0 05
        path_open 3 0 "a.txt" 8 0x40 0 0 @0 => 63
        path_rename 3 "one/only" 3 "a.txt" => 63
        path_link 3 0 "one/extra" 3 "new" => 63
        path_open 3 0 "one" 2 0 0 0 @0 => 0 05000000
        fd_readdir 5 @8 120 2 @0 / 0..4 32..36 60.. => 0 39000000 6f6e6c79 6578747261
        path_open 5 0 "extra" 0 2 0 0 @0 => 0 06000000
        fd_filestat_set_times 6 0 0 5 => 63
        path_open 5 0 "only" 0 0x40 0 0 @0 => 0 07000000"#;
    let folders = Folders::new();
    let secret = folders.path().join("secret.txt");
    check(script, |batch| {
        (folders.mount(batch), Job::new().file("/rw/a.txt", &secret).file("/rw/one/extra", &secret))
    });
}

#[test]
fn a_given_file_that_is_wrong_fails_its_job_alone() {
    let folders = Folders::new();
    let [good, missing, folder] = ["secret.txt", "missing", "rw"].map(|name| folders.path().join(name));
    let cases = [
        (Job::new().file("a", &missing), format!("cannot read {missing:?}: No such file")),
        (Job::new().file("a", &folder), format!("cannot read {folder:?}: Is a directory")),
        (Job::new().file("../a", &good), r#""../a" cannot be the guest's path"#.into()),
        (Job::new().file("/", &good), r#""/" cannot be the guest's path"#.into()),
        (
            Job::new().file("a/b", &good).file("a.b", &good).file("a", &good),
            "both a file and a folder".into(),
        ),
    ];
    let jobs = cases.iter().map(|(job, _)| job.clone()).chain([Job::new().file("a", &good)]);
    let outcomes = run(batch(INTERPRETED, "sched_yield"), jobs);
    cases.iter().zip(&outcomes).for_each(|((_, words), outcome)| assert_error(outcome, words));
    assert!(outcomes[cases.len()].ok());
}

#[test]
fn the_output_folder_is_created_only_by_a_write() {
    let look = r#"fd_prestat_dir_name 3 @0 9 => 0 2f6f7574
        fd_filestat_get 3 @0 / 16..17 => 0 03
        path_open 3 0 "." 2 0 0 0 @0 => 0 04000000
        fd_readdir 4 @8 120 0 @0 / 0..4 => 0 33000000
        path_open 3 0 "result" 0 0x42 0 0 @0 => 44
        path_unlink_file 3 "result" => 44
        path_open 3 0 "../result" 1 0x40 0 0 @0 => 63"#;
    let write = format!(
        r#"{look}
        path_open 4 0 "draft" 1 0x40 0 0 @0 => 0 05000000
        fd_write 5 >done @0 => 0 04000000
        path_rename 3 "draft" 4 "result" => 0
        path_open 3 0 "../result" 1 0x40 0 0 @0 => 63"#
    );
    for config in [SIM, INTERPRETED] {
        let dir = tempfile::tempdir().unwrap();
        let job = Job::new().output_dir(dir.path().join("runs/7"));
        assert_follows(look, &run_one(batch(config, look), job.clone()));
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
        assert_follows(&write, &run_one(batch(config, &write), job));
        let result = dir.path().join("runs/7/result");
        assert_eq!(fs::read_to_string(&result).unwrap(), "done");
        let outcome = run_one(batch(config, &write), Job::new().output_dir(&result));
        assert_error(&outcome, &format!("cannot use the output folder {result:?}: Not a directory"));
    }
}

#[test]
fn a_link_in_a_writable_mount_does_not_lead_a_later_job_out() {
    let folders = Folders::new();
    let at = |path| folders.path().join(path);
    let jobs = [
        Job::new().output_dir(at("rw/top/new")),
        Job::new().stdin_file(at("rw/up")),
        Job::new().file("/rw/a", at("ro/../rw/top/secret.txt")),
        Job::new().output_dir(at("rw/../beside")).stdin_file(at("rw/link")).file("/rw/a", at("ro/up")),
    ];
    let outcomes = run(folders.mount(batch(INTERPRETED, r#"path_create_directory 5 "made""#)), jobs);
    outcomes[..3].iter().for_each(|outcome| assert_error(outcome, "leads out of a writable mount"));
    assert!(outcomes[3].ok() && at("beside/made").exists() && !at("new").exists());
}

#[test]
fn links_in_an_output_folder_only_lead_down() {
    let script = r#"path_symlink "../x" 5 "up" => 63
        path_symlink "a/../../x" 5 "up" => 63
        path_symlink "a/..b" 5 "down" => 0
        path_rename 5 "down" 5 "moved" => 0
        path_rename 3 "up" 5 "up" => 75
        path_rename 3 "one" 5 "one" => 75
        path_link 3 0 "up" 5 "up" => 75
        path_rename 5 "moved" 3 "moved" => 0"#;
    let folders = Folders::new();
    let jobs = [folders.path().join("out"), folders.path().into()].map(|path| Job::new().output_dir(path));
    let outcomes = run(folders.mount(batch(SIM, script)), jobs);
    assert_follows(script, &outcomes[0]);
    assert_error(&outcomes[1], "holds a writable mount");
}

#[test]
fn jobs_that_append_to_one_file_lose_nothing() {
    let folders = Folders::new();
    let script = "path_open 3 0 \"log\" 1 0x40 0 1 @0\nfd_write 5 >abc @0\nfd_write 5 >def @0";
    run(folders.mount(batch(INTERPRETED, script)), vec![Job::new(); 200]);
    assert_eq!(fs::read(folders.path().join("rw/log")).unwrap().len(), 1200);
}

/// Runs `test` in a process of its own that can have only this many descriptors.
fn with_descriptors(limit: u64, test: impl FnOnce()) {
    const INSIDE: &str = "GPUWASM_TEST_FEW_DESCRIPTORS";
    if std::env::var_os(INSIDE).is_some() {
        setrlimit(Resource::Nofile, Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) }).unwrap();
        return test();
    }
    let mut alone = Command::new(std::env::current_exe().unwrap());
    let output =
        alone.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1").output().unwrap();
    assert!(text(&output.stdout).contains(" 1 passed"), "{}{}", text(&output.stdout), text(&output.stderr));
}

/// Stdin ends only when `together` jobs are in flight, so a job that reads it keeps its files open until then.
fn crowd(count: usize, together: usize, job: impl Fn(usize) -> Job) -> impl Iterator<Item = Job> {
    let (input, writer) = piped();
    let mut writer = Some(writer);
    (0..count).map(move |index| {
        writer.take_if(|_| index == together);
        job(index).shared_stdin(&input)
    })
}

#[test]
fn twenty_thousand_jobs_read_one_file_with_1024_descriptors() {
    let script = r#"path_open 4 0 "one" 2 0 0 0 @0 => 0 06000000
        path_open 4 0 "a.txt" 0 2 0 0 @0 => 0 07000000
        path_open 5 0 "given" 0 2 0 0 @0 => 0 08000000
        fd_read 7 <2 @0 => 0 02000000........616c
        fd_read 0 <1 @0 => 0 00000000
        fd_read 7 <9 @0 => 0 03000000........706861"#;
    with_descriptors(1024, || {
        let folders = Folders::new();
        let job = |_| Job::new().file("given", folders.path().join("secret.txt"));
        let outcomes = run(folders.mount(batch(INTERPRETED, script)), crowd(20_000, 1500, job));
        assert_eq!(outcomes.iter().inspect(|outcome| assert_follows(script, outcome)).count(), 20_000);
    });
}

#[test]
fn jobs_that_each_write_files_take_turns_at_the_descriptors() {
    let script = r#"path_open 3 0 "a" 1 0x40 0 0 @0 => 0 04000000
        fd_read 0 <1 @0 => 0 00000000
        path_open 3 0 "b" 1 0x40 0 0 @0 => 0 05000000
        path_open 3 0 "c" 1 0x40 0 0 @0 => 0 06000000
        fd_write 4 >abc @0 => 0 03000000"#;
    with_descriptors(128, || {
        let dir = tempfile::tempdir().unwrap();
        let job = |index: usize| Job::new().output_dir(dir.path().join(index.to_string()));
        run(batch(INTERPRETED, script), crowd(400, 300, job))
            .iter()
            .for_each(|outcome| assert_follows(script, outcome));
        assert_eq!(fs::read(dir.path().join("399/a")).unwrap(), b"abc");
    });
}

/// Opens `/a` so many times, makes `/b`, and sleeps.
const HOLDER: &str = r#"(module
  (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "ab")
  (func $hold (param $name i32)
    (if (call $open (i32.const 3) (i32.const 0) (local.get $name) (i32.const 1) (i32.const 1)
      (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 8)) (then unreachable)))
  (func (export "f") (param $count i32) (param $nanoseconds i64)
    (loop $more (call $hold (i32.const 0)) (br_if $more (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (call $hold (i32.const 1))
    (i64.store (i32.const 88) (local.get $nanoseconds))
    (if (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 8)) (then unreachable))))"#;

#[test]
fn the_job_with_the_descriptors_gets_a_lane_back_from_those_that_wait_for_them() {
    with_descriptors(64, || {
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let dir = tempfile::tempdir().unwrap();
            let batch = SIM.module(HOLDER).batch().invoke("f").dir(dir.path(), "/");
            let mut count = 0;
            let next = |waker: &Waker| {
                if count == 1 && !dir.path().join("b").exists() {
                    waker.wake_by_ref();
                    return Poll::Pending;
                }
                count += 1;
                let args = if count == 1 { ["36", "500000000"] } else { ["1", "0"] };
                Poll::Ready((count <= 40).then(|| Job::new().args(args)))
            };
            let batch = unstable::resting_bytes(unstable::group_bytes(batch, 1), 200 << 10);
            sender.send(batch.run_polled(next, None).filter(|outcome| outcome.as_ref().unwrap().ok()).count())
        });
        assert_eq!(receiver.recv_timeout(Duration::from_secs(60)), Ok(40));
    });
}

#[test]
fn staggered_sleepers_each_sleep_their_time() {
    let dir = tempfile::tempdir().unwrap();
    let batch = SIM.module(HOLDER).batch().invoke("f").dir(dir.path(), "/").timeout(Duration::from_secs(2));
    let sleeps = (0..100_u64).map(|index| index * 37 % 100 * 2_000_000).chain([u64::MAX / 4]);
    let jobs = sleeps.clone().map(|sleep| Job::new().args(["1".into(), sleep.to_string()]));
    for (outcome, sleep) in run(unstable::group_bytes(batch, 1 << 20), jobs).iter().zip(sleeps) {
        let seconds = sleep as f64 / 1e9;
        assert_eq!(outcome.status, if seconds < 2.0 { Status::Exit } else { Status::Timeout });
        assert!(outcome.seconds >= 0.9 * seconds.min(2.0), "{outcome:?}");
    }
}

#[test]
fn a_job_cannot_open_without_bound() {
    with_descriptors(128, || {
        let folders = Folders::new();
        let open = |rights| {
            let script = format!("path_open 3 0 \"a.txt\" 0 {rights} 0 0 @0\n").repeat(1025);
            run_one(folders.mount(batch(SIM, &script)), Job::new())
        };
        let errnos: Vec<_> = reports(&open("2").stdout).iter().map(|report| report.errno).collect();
        assert_eq!(errnos, [vec![0; 1024], vec![33]].concat());
        assert_error(&open("0x40"), "too many open files");
    });
}

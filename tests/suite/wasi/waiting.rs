//! A job that sleeps, polls or waits for stdin holds up no other.

use super::script::{assert_follows, batch, check};
use crate::support::*;
use gpuwasm::{Job, SharedInput, Status};
use std::io::Write;
use std::time::Duration;

/// A stream that gives nothing until the test writes it.
pub fn piped() -> (SharedInput, std::io::PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    (SharedInput::new(reader), writer)
}

/// The first jobs wait for input that is written only when the last has ended.
fn check_that_others_run(script: &str) {
    for config in INTERPRETERS {
        let (input, mut writer) = piped();
        let jobs = vec![Job::new().shared_stdin(&input); 300].into_iter().chain([Job::new().stdin("input")]);
        let mut outcomes = batch(config, script).unordered(true).run(jobs).map(Result::unwrap);
        assert_eq!(outcomes.next().unwrap().index, 300);
        // A read is not short, though its bytes come in pieces.
        ["in", "put"].iter().for_each(|piece| writer.write_all(piece.as_bytes()).unwrap());
        assert_eq!(outcomes.inspect(|outcome| assert_follows(script, outcome)).count(), 300);
    }
}

#[test]
fn hundreds_wait_to_read_while_another_runs() {
    check_that_others_run("fd_read 0 <5 @0 => 0 05000000........696e707574");
}

#[test]
fn hundreds_sleep_in_a_poll_while_another_runs() {
    check_that_others_run(
        "poll_oneoff [clock:1:3600000000000:0,read:0] @8 2 @0 / 0..9 => 0 01000000........02",
    );
}

#[test]
fn a_poll_of_idle_stdin_ends_at_its_timeout() {
    let (input, _writer) = piped();
    let script = "poll_oneoff [read:0,clock:1:1000000:0] @8 2 @0 / 0..9 => 0 01000000........02";
    check(script, |batch| (batch, Job::new().shared_stdin(&input)));
}

#[test]
fn input_takes_no_virtual_time_to_come() {
    let script = "poll_oneoff [read:0,clock:1:1000000:0] @8 2 @0 / 0..9 => 0 01000000........01";
    let (input, writer) = piped();
    let jobs = [Job::new().shared_stdin(&input), Job::new()];
    let mut outcomes = batch(INTERPRETED, script).virtual_clock(true).unordered(true).run(jobs);
    assert_eq!(outcomes.next().unwrap().unwrap().index, 1);
    drop(writer);
    assert_follows(script, &outcomes.next().unwrap().unwrap());
}

#[test]
fn a_sleep_counts_towards_the_timeout() {
    for config in [SIM, INTERPRETED] {
        for nanoseconds in ["3600000000000", "-1"] {
            let batch = batch(config, &format!("poll_oneoff [clock:1:{nanoseconds}:0] @8 1 @0"));
            assert_eq!(run_one(batch.timeout(Duration::from_millis(50)), Job::new()).status, Status::Timeout);
        }
    }
}

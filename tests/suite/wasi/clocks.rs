//! Real and virtual clocks.

use super::script::{batch, reports};
use crate::support::*;
use gpuwasm::{Job, Outcome};
use std::time::{SystemTime, UNIX_EPOCH};

const HOUR: u64 = 3_600_000_000_000;

fn words(outcome: &Outcome) -> Vec<u64> {
    assert!(outcome.ok(), "{outcome:?}");
    reports(&outcome.stdout).iter().map(|report| report.word()).collect()
}

#[test]
fn real_clocks_are_the_hosts_and_a_sleep_is_never_short() {
    let script = "clock_time_get 0 1 @0
        clock_res_get 1 @0
        clock_time_get 1 1 @0
        poll_oneoff [clock:1:30000000:0] @8 1 @0
        clock_time_get 1 1 @0";
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    for config in [SIM, INTERPRETED] {
        let (before, outcome, after) = (now(), run_one(batch(config, script), Job::new()), now());
        let [real, resolution, asleep, _, awake] = words(&outcome)[..] else { panic!("{outcome:?}") };
        assert!((before..=after).contains(&real));
        assert!((1..=1_000_000_000).contains(&resolution));
        assert!(awake - asleep >= 30_000_000);
        assert!(awake <= after - before, "the monotonic clock starts with the job");
    }
}

#[test]
fn virtual_clocks_count_fuel_and_sleeps() {
    let script = format!(
        "clock_res_get 0 @0
        clock_time_get 1 1 @0
        clock_time_get 0 1 @0
        poll_oneoff [clock:1:{}:0,clock:0:{HOUR}:0] @8 2 @0
        clock_time_get 1 1 @0
        poll_oneoff [clock:0:{}:1] @8 1 @0
        clock_time_get 1 1 @0",
        2 * HOUR,
        5 * HOUR
    );
    let timeout = std::time::Duration::from_secs(600);
    let outcomes = INTERPRETERS
        .map(|config| run_one(batch(config, &script).virtual_clock(true).timeout(timeout), Job::new()));
    let [resolution, first, second, _, third, _, fourth] = words(&outcomes[0])[..] else { panic!() };
    // The fuel from one call to the next. A poll has one more argument.
    let (clock_call, poll_call) = (second - first, second - first + 1);
    assert_eq!(resolution, 1);
    assert!(first < second && second < outcomes[0].fuel);
    assert_eq!(third, second + poll_call + HOUR + clock_call);
    assert_eq!(fourth, 5 * HOUR + clock_call);
    assert!(outcomes.iter().all(|outcome| essence(outcome) == essence(&outcomes[0])));
}

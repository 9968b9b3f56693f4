//! The WASI calls that a device answers itself.

use crate::support::*;
use gpuwasm::{Job, Status, unstable};

#[test]
fn an_ordinary_job_needs_no_round_trip_before_its_end() {
    let jobs = || (0..40).map(|n| Job::new().args(["-"]).env("A", "b").stdin(format!("[{n}, {{}}]")));
    for config in INTERPRETERS {
        let batch = config.module(sample("json")).batch();
        let (outcomes, stats) = run_with_stats(unstable::slice(batch.clone(), 10_000_000), jobs());
        assert_eq!(
            text(&outcomes[39].stdout),
            "1 objects, 1 arrays, 0 strings, 1 numbers with the sum 39.000\n"
        );
        assert_eq!(stats.hypercalls, 0, "{config:?}");
        let (by_host, stats) = run_with_stats(unstable::no_replay(batch), jobs());
        assert!(by_host.iter().map(essence).eq(outcomes.iter().map(essence)) && stats.hypercalls > 200);
    }
}

/// Copies stdin to stdout and stderr in turn, in pieces of changing length.
const RELAY: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 2)
  (func (export "_start") (local $turn i32) (local $first i32)
    (loop $more
      (local.set $turn (i32.add (local.get $turn) (i32.const 1)))
      (local.set $first (i32.rem_u (i32.mul (local.get $turn) (i32.const 37)) (i32.const 101)))
      (i32.store (i32.const 0) (i32.const 4001)) (i32.store (i32.const 4) (local.get $first))
      (i32.store (i32.const 8) (i32.add (i32.const 4001) (local.get $first)))
      (i32.store (i32.const 12) (i32.shl (i32.const 1) (i32.and (local.get $turn) (i32.const 15))))
      (drop (call $read (i32.const 0) (i32.const 0) (i32.const 2) (i32.const 20)))
      (i32.store (i32.const 16) (i32.const 4001))
      (drop (call $write (i32.add (i32.const 1) (i32.eqz (i32.rem_u (local.get $turn) (i32.const 3)))) (i32.const 16) (i32.const 1) (i32.const 24)))
      (br_if $more (i32.load (i32.const 20))))))"#;

#[test]
fn it_does_not_matter_who_answers() {
    let input: Vec<_> = (0..300_000_u32).map(|n| (n % 251) as u8).collect();
    let jobs = || [0, 1, 70_000, 300_000].map(|length| Job::new().stdin(&input[..length]));
    let limits = [(u64::MAX, u64::MAX), (1500, u64::MAX), (u64::MAX, 4099)];
    for ((fuel, output), last) in
        limits.into_iter().zip([Status::Exit, Status::OutOfFuel, Status::OutputLimit])
    {
        let batch = |config: Config| config.module(RELAY).batch().fuel(fuel).max_output(output);
        let expected = run(unstable::no_replay(batch(SIM)), jobs());
        assert_eq!(expected[3].status, last);
        if last == Status::Exit {
            let whole = std::cell::RefCell::new(Vec::new());
            expected[3].write_to(Shared(&whole), Shared(&whole)).unwrap();
            assert!(*whole.borrow() == input);
        }
        for config in ALL {
            for batch in [batch(config), unstable::slice(batch(config), 700)] {
                assert!(
                    run(batch, jobs()).iter().map(essence).eq(expected.iter().map(essence)),
                    "{config:?} {last}"
                );
            }
        }
    }
}

struct Shared<'a>(&'a std::cell::RefCell<Vec<u8>>);

impl std::io::Write for Shared<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

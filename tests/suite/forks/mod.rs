//! Jobs that share a start give what they would have given alone.

mod instances;
mod rules;

use crate::support::*;
use gpuwasm::{Batch, ForkPoint, Job, Module, Outcome, Stats, unstable};

/// One module serves every configuration, since each builds a kernel for it.
fn forked(config: Config) -> Module {
    config.module(guest("forked"))
}

fn numbered(count: u32) -> Vec<Job> {
    (0..count).map(|number| Job::new().stdin((number * 13).to_le_bytes())).collect()
}

#[track_caller]
fn assert_gives(batch: Batch, jobs: &[Job], expected: &[Outcome]) -> Stats {
    let (outcomes, stats) = run_with_stats(batch, jobs.to_vec());
    assert_eq!(outcomes.len(), expected.len());
    for (outcome, expected) in outcomes.iter().zip(expected) {
        assert_eq!(essence(outcome), essence(expected));
    }
    // The statistics lack the last few instructions before a trap.
    let slack = 50 * expected.iter().filter(|outcome| outcome.trap.is_some()).count() as u64;
    assert!(stats.fuel.abs_diff(expected.iter().map(|outcome| outcome.fuel).sum()) <= slack, "{stats:?}");
    stats
}

test_in!(all_state_forks: SIM, SIM_INTERLEAVED, SIM_PAGED, INTERPRETED, INTERPRETED_WARPS, INTERPRETED_PAGED_WARPS,
    COMPILED, COMPILED_WARPS, COMPILED_PAGED_WARPS, LOCKSTEP, CPU, CPU_PAGED, CPU_LOCKSTEP);

fn all_state_forks(config: Config) {
    let (module, jobs) = (forked(config), numbered(100));
    let (expected, alone) = run_with_stats(forked(SIM).batch(), jobs.clone());
    assert!(
        alone.shared_fuel == 0 && expected[0].stdout.starts_with(b"ready\n") && expected[5].trap.is_some()
    );
    // With few lanes, each has several jobs. With little room, jobs that grow leave theirs.
    let shared = || module.batch().share_start(true);
    for batch in
        [shared().lanes(32), unstable::group_bytes(shared(), 24 << 20), unstable::slice(shared(), 3000)]
    {
        let stats = assert_gives(batch, &jobs, &expected);
        assert_eq!(stats.shared_fuel * 100, alone.fuel_before_stdin);
        config.assert_tier(&stats);
    }
    assert_gives(module.batch().fork_at(ForkPoint::Stdin).lanes(32), &jobs, &expected);
    let stats = assert_gives(module.batch().init("_initialize").lanes(32), &jobs, &expected);
    assert_eq!(stats.shared_fuel * 100, alone.fuel_in_initialize);

    // The start has read the arguments, so these jobs begin from the module's own, smaller image.
    let own_args = |(number, job): (usize, &Job)| job.clone().args((number % 3 == 1).then_some("own"));
    let jobs: Vec<_> = jobs.iter().enumerate().map(own_args).collect();
    let expected = run(forked(SIM).batch(), jobs.clone());
    for batch in [shared().lanes(32), unstable::group_bytes(shared(), 24 << 20)] {
        assert!(assert_gives(batch, &jobs, &expected).shared_fuel > 0);
    }
    instances::check(&module, config);
}

#[test]
fn a_job_that_is_evicted_keeps_what_differs_from_the_image() {
    let own_args = |(number, job): (usize, Job)| job.args((number % 2 == 1).then_some("own"));
    let jobs: Vec<_> = numbered(40).into_iter().enumerate().map(own_args).collect();
    let expected = run(forked(SIM).batch(), jobs.clone());
    for config in [SIM, SIM_PAGED] {
        let batch = unstable::group_bytes(forked(config).batch().share_start(true), 1 << 20);
        assert!(assert_gives(batch, &jobs, &expected).evictions > 0, "{config:?}");
    }
}

#[test]
fn init_is_called_once_and_goes_with_a_fork_at_stdin() {
    let (module, jobs) = (forked(SIM), numbered(5));
    let (plain, prepared) =
        (run(module.batch(), jobs.clone()), run(module.batch().init("prepare"), jobs.clone()));
    assert!(plain.iter().zip(&prepared).all(|(plain, prepared)| plain.stdout != prepared.stdout));
    assert_gives(module.batch().init("prepare").fork_at(ForkPoint::Stdin), &jobs, &prepared);
    let mut instance = module.batch().instantiate(1).unwrap();
    instance.call("prepare", |_| []).unwrap();
    let gpuwasm::Value::I64(digest) = instance.call("digest", |_| []).unwrap()[0].values[0] else { panic!() };
    assert_eq!(prepared[3].stdout[6..14], digest.to_le_bytes());
}

#[test]
fn limits_count_the_start() {
    let (module, jobs) = (forked(SIM), numbered(4));
    let start = run_with_stats(module.batch().fork_at(ForkPoint::Stdin), jobs.clone()).1.shared_fuel;
    let limits: [&dyn Fn(Batch) -> Batch; 7] = [
        &|batch| batch.fuel(start - 1),
        &|batch| batch.fuel(start),
        &|batch| batch.fuel(start + 500),
        &|batch| batch.max_output(8),
        &|batch| batch.max_output(15),
        &|batch| batch.max_memory(2 << 16),
        &|batch| batch.max_stack(256),
    ];
    for limit in limits {
        let expected = run(limit(module.batch()), jobs.clone());
        assert!(!expected[0].ok() || expected[0].memory_limit_hit);
        for batch in [module.batch().share_start(true), module.batch().fork_at(ForkPoint::Stdin)] {
            let outcomes = run(limit(batch), jobs.clone());
            assert!(
                outcomes.iter().map(essence).eq(expected.iter().map(essence)),
                "{outcomes:?}\n{expected:?}"
            );
        }
    }
}

/// Its loop takes 6 fuel each time round.
const COUNTS_DOWN: &str = r#"(module (func (export "count") (param $n i32) (result i32 f64)
  (loop $l (br_if $l (local.tee $n (i32.sub (local.get $n) (i32.const 1))))) (i32.const 4) (f64.const 0.5)))"#;

#[test]
fn a_guest_with_no_input_runs_once_up_to_a_limit() {
    let (module, jobs) = (CPU.module(COUNTS_DOWN), vec![Job::new(); 3]);
    for (rounds, shared) in [(1000, 6000..6010), (1 << 28, 1 << 30..5 << 28)] {
        let batch = module.batch().invoke("count").args([rounds.to_string()]);
        let expected = run(batch.clone(), jobs.clone());
        let stats = assert_gives(unstable::slice(batch.share_start(true), 1 << 20), &jobs, &expected);
        assert!(shared.contains(&stats.shared_fuel), "{stats:?}");
    }
    // The first job's parameters are no other's.
    let (batch, jobs) = (module.batch().invoke("count"), with_each([5, 5, 9]));
    let expected = run(batch.clone(), jobs.clone());
    assert_eq!(assert_gives(batch.share_start(true), &jobs, &expected).shared_fuel, 0);
}

#[test]
fn paged_lanes_share_the_image_and_take_what_they_write() {
    const GUEST: &str = r#"(module (memory 1)
      (func (export "fill") (drop (memory.grow (i32.const 127))) (memory.fill (i32.const 0) (i32.const 9) (i32.const 0x800000)))
      (func (export "touch") (param $n i32) (result i32)
        (memory.fill (i32.const 0x10000) (local.get $n) (i32.const 0x41000))
        (i32.add (i32.load8_u (i32.const 0x50000)) (i32.load8_u (i32.const 0x7fffff)))))"#;
    for config in [SIM_PAGED, INTERPRETED_PAGED_WARPS] {
        let batch = config.module(GUEST).batch().init("fill").invoke("touch");
        let (outcomes, stats) = run_with_stats(batch, with_each((0..512).map(|number| number % 256)));
        assert!(
            outcomes
                .iter()
                .all(|outcome| outcome.values == [gpuwasm::Value::I32(outcome.index as i32 % 256 + 9)])
        );
        assert!(stats.lanes > 400 && stats.device_bytes / stats.lanes <= 0x41000 + (64 << 10), "{stats:?}");
    }
}

#[test]
fn the_samples_are_the_same_with_sharing_on_and_off() {
    for (name, args) in
        [("hello", &[][..]), ("queens", &["5"]), ("factor", &[]), ("json", &["3"]), ("tree", &["50"])]
    {
        let batch = SIM.module(sample(name)).batch().args(args.iter().copied()).virtual_clock(true).seed(1);
        let jobs: Vec<_> =
            indexed(5).zip(12..).map(|(job, number)| job.stdin(format!("{number}\n"))).collect();
        let expected = run(batch.clone(), jobs.clone());
        assert!(assert_gives(batch.share_start(true), &jobs, &expected).shared_fuel > 0, "{name}");
    }
}

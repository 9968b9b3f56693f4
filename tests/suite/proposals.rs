//! SIMD, tail calls and exceptions, where the spec tests do not look.

use crate::support::*;
use gpuwasm::{Job, Value};

#[test]
fn tail_calls_take_no_stack() {
    for config in ALL {
        let batch = config.module(guest("proposals")).batch().invoke("count").max_stack(256);
        assert_eq!(run_one(batch, Job::new().args(["100000"])).values, [Value::I32(9)], "{config:?}");
    }
}

#[test]
fn an_uncaught_exception_is_a_trap_at_its_throw() {
    for config in ALL {
        let mut instance = config.module(guest("proposals")).batch().instantiate(1).unwrap();
        let trap = instance.call("uncaught", |_| []).unwrap().remove(0).trap.unwrap();
        assert_eq!((trap.kind, &*trap.frames[0].function), ("uncaught exception", "thrower"), "{config:?}");
        assert_eq!(instance.call("count", |_| [Value::I32(3)]).unwrap()[0].values, [Value::I32(9)]);
    }
}

#[test]
fn exceptions_that_are_dropped_take_no_more_room() {
    let bytes = |times: i32| {
        let batch = SIM.module(guest("exception_boxes")).batch().invoke("churn");
        let (outcomes, stats) = run_with_stats(batch, with_each([times]));
        assert_eq!(outcomes[0].values, [Value::I32((times / 2).wrapping_mul(times + 1))]);
        stats.device_bytes
    };
    assert_eq!(bytes(1000), bytes(1_000_000));
}

fn exceptions_that_are_kept_stay_whole(config: Config) {
    let (batch, counts) =
        (config.module(guest("exception_boxes")).batch().invoke("keep"), [1, 30, 700, 5000, 2]);
    for batch in [batch.clone(), gpuwasm::unstable::slice(batch, 500)] {
        let values: Vec<_> =
            run(batch, with_each(counts)).into_iter().map(|outcome| outcome.values).collect();
        assert_eq!(values, counts.map(|n| [Value::I32(n * (n + 1) / 2), Value::I32(3 * 39 * 20)]));
    }
}
test_in!(exceptions_that_are_kept_stay_whole: SIM, SIM_PAGED, INTERPRETED_WARPS, COMPILED, CPU, CPU_LOCKSTEP,
    #[ignore = "slow"] COMPILED_PAGED_WARPS, #[ignore = "slow"] LOCKSTEP);

#[test]
fn relaxed_instructions_are_deterministic() {
    // From wasmtime, with its deterministic relaxed SIMD.
    let expected = [
        0x7fc00000_7fc00000_00000000_34800000,
        0,
        0x00010004_00010003_00010002_00010001,
        0xffffffff_80000000_7fffffff_00000000,
    ]
    .map(Value::V128);
    for config in ALL {
        let batch = config.module(guest("proposals")).batch().invoke("relaxed");
        assert_eq!(run_one(batch, Job::new().args(["128"])).values, expected, "{config:?}");
    }
}

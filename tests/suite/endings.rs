//! A trap, an exit or a limit ends its job alone, and in the same way everywhere.

use crate::support::*;
use gpuwasm::{Batch, Job, Status, Value, unstable};
use gpuwasm_compiler::{Export, Stores};
use std::time::Duration;

fn troubles(config: Config, export: &str) -> Batch {
    config.module(guest("troubles")).batch().invoke(export)
}

#[test]
fn each_job_ends_in_its_own_way() {
    let batch = |config| troubles(config, "end").fuel(300_000).max_output(1003).max_stack(64 << 10);
    let outcomes = run(batch(SIM), with_each(0..8));
    let summary = outcomes.iter().map(|outcome| match &outcome.trap {
        Some(trap) => format!("{} in {} {:?}", trap.kind, trap.frames[0].function, trap.address),
        None => format!("{} {:?} {:?}", outcome.status, outcome.exit_code, outcome.values),
    });
    let expected = [
        "exit Some(0) [I32(42)]",
        "exit Some(3) []",
        "integer divide by zero in divide None",
        "out of bounds memory access in end Some(65533)",
        "call stack exhausted in bottomless None",
        "out_of_fuel None []",
        "output_limit None []",
        "uninitialized element in end None",
    ];
    assert_eq!(summary.collect::<Vec<_>>(), expected);
    assert!(outcomes.iter().all(|outcome| outcome.stdout.starts_with(b"tick\n")));
    assert_eq!(outcomes[5].fuel, 300_000);
    assert_eq!(
        (text(&outcomes[6].stdout), outcomes[6].stderr.len()),
        (&*("tick\n".repeat(100) + "tic"), 500)
    );
    let (wasm, offset) = (
        wat::parse_bytes(&guest("troubles")).unwrap().to_vec(),
        outcomes[2].trap.as_ref().unwrap().frames[0].offset,
    );
    assert_eq!(wasm[offset as usize], 0x6d, "the offset is that of `i32.div_s`");

    let jobs = with_each((0..70).map(|index| index % 8));
    let expected: Vec<_> = run(batch(SIM), jobs.clone()).iter().map(essence).collect();
    for config in ALL {
        assert_eq!(
            run(batch(config), jobs.clone()).iter().map(essence).collect::<Vec<_>>(),
            expected,
            "{config:?}"
        );
    }
}

#[test]
fn fuel_counts_instructions() {
    for config in ALL {
        let count = |batch| run_one(batch, Job::new().args(["1000"]));
        assert_eq!(count(troubles(config, "count")).fuel, 6001, "{config:?}");
        assert!(count(troubles(config, "count").fuel(6001)).ok());
        let short = count(troubles(config, "count").fuel(6000));
        assert_eq!((short.status, short.fuel), (Status::OutOfFuel, 6000));
        // 2 to reach `tick`, 6 in it, 8 blocks and 2 to branch, 2 to reach `divide`, and 3 in it.
        assert_eq!(run_one(troubles(config, "end"), Job::new().args(["2"])).fuel, 23);
    }
}

#[test]
fn nothing_is_written_past_the_fuel_limit() {
    for config in ALL {
        let written = |fuel| run_one(troubles(config, "end").fuel(fuel), Job::new().args(["0"])).stdout;
        assert_eq!((text(&written(6)), text(&written(7))), ("", "tick\n"), "{config:?}");
    }
}

#[test]
fn a_timeout_spares_the_neighbours() {
    for config in ALL {
        let batch = troubles(config, "end").timeout(Duration::from_millis(300));
        let outcomes = run(batch, with_each([0, 5, 0, 5, 0]));
        let statuses: Vec<_> = outcomes.iter().map(|outcome| outcome.status).collect();
        assert_eq!(
            statuses,
            [Status::Exit, Status::Timeout, Status::Exit, Status::Timeout, Status::Exit],
            "{config:?}"
        );
        assert!(outcomes[1].seconds > 0.3);
    }
}

#[test]
fn recursion_goes_as_deep_as_the_limit_allows() {
    for config in ALL {
        let depth = |batch, depth: i32| run_one(batch, Job::new().args([depth.to_string()]));
        assert_eq!(depth(troubles(config, "depth"), 300_000).values, [Value::I32(300_000)], "{config:?}");
        // Each call takes 2 slots of 8 bytes, and the last takes 4.
        assert!(depth(troubles(config, "depth").max_stack(1632), 100).ok());
        assert_eq!(
            depth(troubles(config, "depth").max_stack(1631), 100).trap.unwrap().kind,
            "call stack exhausted"
        );
    }
}

#[test]
fn memory_grows_up_to_the_limit() {
    for config in ALL {
        let outcomes = run(troubles(config, "grow").max_memory(10 << 16), with_each([9, 10]));
        let seen: Vec<_> =
            outcomes.iter().map(|outcome| (outcome.values[0], outcome.memory_limit_hit)).collect();
        assert_eq!(seen, [(Value::I32(9), false), (Value::I32(9), true)], "{config:?}");
    }
}

#[test]
fn a_segment_out_of_bounds_traps_before_any_code_runs() {
    let module =
        INTERPRETED.module(r#"(module (memory 1) (data (i32.const 65535) "ab") (func (export "_start")))"#);
    // Such jobs never get a lane, and still they are taken only as they are needed.
    let outcomes: Vec<_> =
        module.batch().run(std::iter::repeat_with(Job::new)).take(5000).map(Result::unwrap).collect();
    assert_eq!((outcomes.len(), run(module.batch(), indexed(5000)).len()), (5000, 5000));
    for outcome in outcomes {
        let trap = outcome.trap.unwrap();
        assert_eq!((trap.kind, trap.frames.len(), outcome.fuel), ("out of bounds memory access", 0, 0));
    }
}

#[test]
fn a_job_that_cannot_start_fails_alone() {
    let outcomes = run(troubles(INTERPRETED, "count"), with_each(["1", "many", "1"]));
    let statuses: Vec<_> = outcomes.iter().map(|outcome| outcome.status).collect();
    assert_eq!(statuses, [Status::Exit, Status::Error, Status::Exit]);
    assert_eq!(outcomes[1].message.as_deref(), Some("\"many\" is not a valid i32"));
}

#[test]
fn one_that_spins_starves_nobody() {
    for config in ALL {
        // The spinner is in a deeper frame than its neighbours, and so comes first in its warp.
        let batch = unstable::slice(troubles(config, "end"), 5000);
        let finished = batch.run(with_each([0, 0, 0, 0, 0, 0, 0, 5].repeat(2))).take(7);
        assert_eq!(finished.filter(|outcome| outcome.as_ref().unwrap().ok()).count(), 7);
    }
    // Here the others wait at a loop for many slices' worth of turns.
    for config in WARPS {
        let batch = unstable::slice(troubles(config, "spin_or_count"), 5000);
        assert!(batch.run(with_each([3000, 0, 0, 0])).next().unwrap().unwrap().ok());
    }
}

/// Compiled code checks these accesses at once, so the interpreter must find which is the bad one.
#[test]
fn a_merged_bounds_check_moves_no_trap() {
    const EXPORT: &str = "nearby_accesses";
    let module = SIM.module(guest("troubles"));
    let Some(Export::Function(function)) = unstable::program(&module).export(EXPORT) else { panic!() };
    let code = unstable::program(&module).compile([function], &Default::default(), Stores::Marked).compiled;
    assert!(code.source.contains("if (BEYOND_HEAP("), "the checks are not merged");

    let expected = [
        (100, 1, Ok(3)),
        (0, 0, Ok(1)),
        (0, 1, Err(0xffff_fffc)),
        (-4, 0, Err(0x1_0000_0004)),
        (65524, 0, Ok(1)),
        (65524, 1, Err(65536)),
        (65525, 0, Err(65533)),
        (65529, 0, Err(65533)),
    ];
    let jobs =
        expected.map(|(pointer, far, _)| Job::new().args([pointer, far].map(|arg: i32| arg.to_string())));
    let reference = run(troubles(SIM, EXPORT), jobs.clone());
    let seen = reference.iter().map(|outcome| {
        outcome.trap.as_ref().map_or_else(|| Ok(outcome.values[0]), |trap| Err(trap.address.unwrap()))
    });
    assert_eq!(seen.collect::<Vec<_>>(), expected.map(|(.., result)| result.map(Value::I32)));
    for config in [COMPILED, COMPILED_WARPS, COMPILED_PAGED_WARPS, CPU] {
        let module = config.module(guest("troubles"));
        assert!(
            run(module.batch().invoke(EXPORT), jobs.clone())
                .iter()
                .map(essence)
                .eq(reference.iter().map(essence))
        );
        let mut instance = module.batch().instantiate(1).unwrap();
        assert!(instance.call(EXPORT, |_| [Value::I32(65525), Value::I32(0)]).unwrap()[0].trap.is_some());
        assert_eq!(
            instance.call("peek", |_| [Value::I32(65529)]).unwrap()[0].values,
            [Value::I32(1)],
            "the first store happened"
        );
    }
}

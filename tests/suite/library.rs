//! Host functions, warm instances, and the choices that a batch offers.

use crate::support::*;
use gpuwasm::{Caller, Job, Status, Value, unstable};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

const REPORTER: &str = r#"(module
  (import "env" "shout" (func $shout (param i32 i32) (result i64 f32)))
  (memory 1) (data (i32.const 100) "abcdefghijklmnopqrstuvwxyz")
  (func (export "f") (param $n i32) (result i64 f32 i32)
    (drop (drop (call $shout (i32.const 100) (i32.const 1))))
    (call $shout (i32.add (i32.const 101) (local.get $n)) (i32.add (i32.const 1) (i32.and (local.get $n) (i32.const 3))))
    (i32.load8_u offset=101 (local.get $n))))"#;

#[test]
fn a_host_function_reads_and_writes_its_own_caller() {
    for config in ALL {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        let shout = move |caller: &mut Caller, at: u32, length: i32| {
            let mut word = vec![0; length as usize];
            caller.read(at, &mut word)?;
            caller.write(at, &word.to_ascii_uppercase())?;
            // It sees its own write, in a read that no earlier call has made likely.
            let mut around = vec![0; word.len() + 1];
            caller.read(at - 1, &mut around)?;
            log.lock().unwrap().push((caller.index(), String::from_utf8(around)?));
            Ok((caller.index(), 0.5_f32))
        };
        let batch = config.module(REPORTER).batch().invoke("f").import("env", "shout", shout);
        for (n, outcome) in (0..).zip(run(batch, with_each(0..20))) {
            assert_eq!(
                outcome.values,
                [Value::I64(n.into()), Value::F32(0.5), Value::I32(66 + n)],
                "{config:?}"
            );
        }
        let heard = heard.lock().unwrap();
        assert_eq!(heard.len(), 40);
        assert!(
            [(0, "AB"), (6, "gHIJ"), (6, "\0A")]
                .iter()
                .all(|&(index, word)| heard.contains(&(index, word.into())))
        );
    }
}

#[test]
fn a_host_function_fails_its_job_alone() {
    let shout = |caller: &mut Caller, _: i32, _: i32| {
        caller.read(if caller.index() == 1 { 65535 } else { 0 }, &mut [0; 2])?;
        Ok((0_i64, 0_f32))
    };
    let outcomes =
        run(INTERPRETED.module(REPORTER).batch().invoke("f").import("env", "shout", shout), with_each(0..3));
    assert_eq!(
        outcomes.iter().map(|outcome| outcome.status).collect::<Vec<_>>(),
        [Status::Exit, Status::Error, Status::Exit]
    );
    assert!(outcomes[1].message.as_ref().unwrap().starts_with("2 bytes at address 65535 are out of bounds"));
}

#[test]
fn imports_are_checked_before_any_job() {
    let batch = SIM.module(REPORTER).batch().invoke("f");
    let refusal = |batch: gpuwasm::Batch| format!("{:#}", batch.check().unwrap_err());
    assert!(refusal(batch.clone()).contains(r#"unknown import "env" "shout""#));
    let mistyped = batch.clone().import("env", "shout", |_: &mut Caller| Ok(1_i32));
    assert!(refusal(mistyped).ends_with("as (i32, i32) -> (i64, f32), not () -> (i32)"));
    let trap = run_one(batch.trap_unknown_imports(true), Job::new().args(["0"])).trap.unwrap();
    assert_eq!((trap.kind, &*trap.frames[0].function), ("unknown import", "shout"));
}

const COUNTER: &str = r#"(module
  (memory 1) (global $total (mut i32) (i32.const 0))
  (func (export "_initialize") (global.set $total (i32.const 1000)))
  (func (export "add") (param $at i32) (param $divisor i32) (result i32)
    (global.set $total (i32.add (global.get $total) (i32.div_u (i32.load (local.get $at)) (local.get $divisor))))
    (i32.store offset=4 (local.get $at) (global.get $total))
    (global.get $total))
  (func (export "grow") (param i32) (drop (memory.grow (local.get 0)))))"#;

#[test]
fn instances_keep_their_state_even_where_they_do_not_all_fit() {
    for config in ALL {
        for room in [1 << 30, 7 << 20] {
            let mut instances =
                unstable::group_bytes(config.module(COUNTER).batch(), room).instantiate(150).unwrap();
            let mut evictions = 0;
            for round in 1..=3 {
                (0..150).for_each(|index| instances.write(index, 16, &(index as u32).to_le_bytes()).unwrap());
                let outcomes =
                    instances.call("add", |index| [Value::I32(16), Value::I32((index != 7).into())]).unwrap();
                assert_eq!(outcomes[7].trap.as_ref().unwrap().kind, "integer divide by zero");
                let stats = instances.take_stats();
                assert_eq!((stats.jobs, stats.fuel > 1000), (150, true), "{config:?}");
                config.assert_tier(&stats);
                for (index, outcome) in outcomes.iter().enumerate().filter(|&(index, _)| index != 7) {
                    let (expected, mut stored) = (1000 + round * index as i32, [0; 4]);
                    instances.read(index, 20, &mut stored).unwrap();
                    assert_eq!(
                        (&outcome.values[..], i32::from_le_bytes(stored)),
                        (&[Value::I32(expected)][..], expected)
                    );
                    assert_eq!(outcome.fuel, outcomes[0].fuel, "fuel counts each call alone");
                }
                instances.call("grow", |index| [Value::I32(2 * (index as i32 % 2))]).unwrap();
                let after = instances.take_stats();
                assert!(after.launches < 100, "reads travel together: {after:?}");
                evictions += stats.evictions + after.evictions;
            }
            assert_eq!(
                (instances.memory_size(0).unwrap(), instances.memory_size(1).unwrap()),
                (1 << 16, 7 << 16)
            );
            assert!(config.2 == gpuwasm::Layout::Paged || (evictions > 0) == (room < 1 << 30), "{config:?}");
        }
    }
}

#[test]
fn instances_refuse_what_does_not_fit_them() {
    let mut instances = SIM.module(COUNTER).batch().instantiate(2).unwrap();
    let why = |error: gpuwasm::Error| format!("{error:#}");
    assert_eq!(why(instances.write(2, 0, &[0]).unwrap_err()), "there is no instance 2 among 2");
    assert!(
        why(instances.write(0, -1, &[0]).unwrap_err()).contains("at address 4294967295 are out of bounds")
    );
    assert!(why(instances.read(0, 65533, &mut [0; 4]).unwrap_err()).contains("out of bounds"));
    assert!(why(instances.call("nothing", |_| []).unwrap_err()).ends_with(r#"no function "nothing""#));
    assert!(why(instances.call("grow", |_| [Value::F32(1.0)]).unwrap_err()).contains("was given [F32(1.0)]"));
    assert!(instances.call("grow", |_| [Value::I32(0)]).unwrap().iter().all(|outcome| outcome.ok()));

    let mut holder =
        SIM.module(r#"(module (func (export "f") (param funcref)))"#).batch().instantiate(1).unwrap();
    assert!(
        why(holder.call("f", |_| [Value::FuncRef(Some(1))]).unwrap_err()).contains("a reference to nothing")
    );
    let trapping = SIM.module("(module (func $f unreachable) (start $f))").batch().instantiate(3);
    assert_eq!(why(trapping.unwrap_err()), "main.wasm: instance 0 trapped: unreachable");
    assert!(SIM.module(COUNTER).batch().instantiate(0).unwrap().is_empty());
}

#[test]
fn settling_leaves_the_compiler_out_of_what_is_timed() {
    let module =
        Config(INTERPRETED.0, gpuwasm::Tier::Auto, INTERPRETED.2).module(read("wasm-samples/math.wat"));
    let mut instances = module.batch().instantiate(8).unwrap();
    instances.call("fib", |_| [Value::I32(18)]).unwrap();
    instances.settle().unwrap();
    instances.take_stats();
    assert_eq!(
        instances.call("fib", |index| [Value::I32(12 + index as i32)]).unwrap()[7].values,
        [Value::I64(4181)]
    );
    let stats = instances.take_stats();
    assert!(stats.compiled_share == 1.0 && stats.build_seconds == 0.0 && stats.jobs == 8, "{stats:?}");
}

#[test]
fn halting_cancels_what_is_in_flight_and_takes_no_more() {
    let source = r#"(module (func (export "f") (param i32) (loop $l (br_if $l (local.get 0))) unreachable))"#;
    let jobs = with_each([1, 1, 0].into_iter().chain([1; 1000]));
    let outcomes = run(INTERPRETED.module(source).batch().invoke("f").halt(true).lanes(5), jobs);
    let statuses: Vec<_> = outcomes.iter().map(|outcome| outcome.status.to_string()).collect();
    assert_eq!(statuses, ["cancelled", "cancelled", "trap", "cancelled", "cancelled"]);
}

#[test]
fn a_source_with_nothing_at_hand_holds_up_no_outcome() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let waker = Arc::new(Mutex::new(Waker::noop().clone()));
    let source = |wake: &Waker| {
        *waker.lock().unwrap() = wake.clone();
        receiver.try_recv().map_or(Poll::Pending, Poll::Ready)
    };
    let mut outcomes =
        INTERPRETED.module(read("wasm-samples/math.wat")).batch().invoke("fib").run_polled(source, None);
    for (n, expected) in [(10, 55), (20, 6765)] {
        sender.send(Some(Job::new().args([n.to_string()]).index(n))).unwrap();
        waker.lock().unwrap().wake_by_ref();
        let outcome = outcomes.next().unwrap().unwrap();
        assert_eq!((outcome.index, &outcome.values[..]), (n, &[Value::I64(expected)][..]));
    }
    sender.send(None).unwrap();
    waker.lock().unwrap().wake_by_ref();
    assert!(outcomes.next().is_none());
}

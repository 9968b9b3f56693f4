//! Snapshots, resets, calls on some instances, and globals.

use crate::support::*;
use gpuwasm::{Canceller, Instances, Module, Status, Value, unstable};
use std::time::Duration;

/// Enough for more than one warp.
const COUNT: usize = 40;

fn digests(instances: &mut Instances) -> Vec<Value> {
    instances.call("digest", |_| []).unwrap().iter().map(|outcome| outcome.values[0]).collect()
}

/// Some of these calls trap, after they have changed much.
fn change(instances: &mut Instances, round: usize) -> Vec<Value> {
    instances.call("change", |index| [Value::I32((index * 3 + round) as i32)]).unwrap();
    digests(instances)
}

/// `module` is `forked.wat`.
pub fn check(module: &Module, config: Config) {
    let mut plain = super::forked(SIM).batch().instantiate(COUNT).unwrap();
    let (first, second, third) = (digests(&mut plain), change(&mut plain, 1), change(&mut plain, 2));
    let small = unstable::group_bytes(module.batch().share_start(true), 24 << 20);
    for batch in [module.batch(), module.batch().share_start(true), small] {
        let instances = &mut batch.instantiate(COUNT).unwrap();
        change(instances, 7);
        instances.reset();
        assert_eq!((digests(instances), change(instances, 1)), (first.clone(), second.clone()), "{config:?}");
        instances.snapshot().unwrap();
        for _ in 0..2 {
            assert_eq!(
                (digests(instances), change(instances, 2)),
                (second.clone(), third.clone()),
                "{config:?}"
            );
            instances.reset_on([3, 39]).unwrap();
            let expected =
                (0..COUNT).map(|index| if [3, 39].contains(&index) { second[index] } else { third[index] });
            assert!(expected.eq(digests(instances)), "{config:?}");
            instances.reset();
        }
    }
}

#[test]
fn instances_that_have_no_lane_are_saved_and_reset_too() {
    let mut plain = super::forked(SIM).batch().instantiate(COUNT).unwrap();
    let (second, third) = (change(&mut plain, 1), change(&mut plain, 2));
    let instances =
        &mut unstable::group_bytes(super::forked(SIM).batch(), 2 << 20).instantiate(COUNT).unwrap();
    change(instances, 1);
    (0..COUNT).for_each(|index| instances.write(index, 600, &[index as u8]).unwrap());
    instances.snapshot().unwrap();
    instances.take_stats();
    for _ in 0..2 {
        assert_eq!((digests(instances), change(instances, 2)), (second.clone(), third.clone()));
        (0..COUNT).for_each(|index| instances.write(index, 600, b"x").unwrap());
        instances.reset();
        let read = instances.read_each((0..COUNT).map(|index| (index, 600, 1))).unwrap();
        assert!(read.concat().into_iter().eq(0..COUNT as u8));
    }
    assert!(instances.take_stats().evictions > 0);
}

#[test]
fn some_are_called_in_any_order_and_show_their_globals() {
    let mut instances = super::forked(SIM).batch().instantiate(5).unwrap();
    let before = 7 * 1_000_003 + 42;
    let outcomes = instances.call_on([4, 1], "change", |index| [Value::I32(index as i32)]).unwrap();
    assert!(outcomes.iter().map(|outcome| outcome.index).eq([4, 1]));
    let globals: Vec<_> = (0..5).map(|index| instances.global(index, "g").unwrap()).collect();
    assert_eq!(
        globals,
        [before, before * 1_000_003 + 1, before, before, before * 1_000_003 + 4].map(Value::I64)
    );
    assert_eq!([0, 4].map(|index| instances.memory_size(index).unwrap() >> 16), [3, 7]);
    let ranges = [(2, 518, 4), (0, 512, 0), (2, 512, 5)];
    assert_eq!(instances.read_each(ranges).unwrap(), [&b"note"[..], b"", b"ready"]);
    assert_eq!(instances.call("digest", |_| []).unwrap().len(), 5);
    instances.reset();
    assert_eq!(
        (instances.global(4, "g").unwrap(), instances.memory_size(4).unwrap()),
        (Value::I64(before), 3 << 16)
    );

    let errors = [
        (instances.call_on([1, 1], "digest", |_| []).unwrap_err(), "instance 1 is named twice"),
        (instances.call_on([5], "digest", |_| []).unwrap_err(), "no instance 5 among 5"),
        (instances.reset_on([0, 9]).unwrap_err(), "no instance 9"),
        (instances.global(0, "digest").unwrap_err(), "exports no global \"digest\""),
        (instances.global(5, "g").unwrap_err(), "no instance 5"),
        (instances.read_each([(3, 3 << 16, 1)]).unwrap_err(), "instance 3: 1 bytes at address 196608"),
    ];
    for (error, cause) in errors {
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}

const WORLDLY: &str = r#"(module
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 256) "\10\01\00\00\01\00\00\00a")
  (func (export "_initialize") (drop (call $random (i32.const 512) (i32.const 8))))
  (func (export "first") (result i64) (i64.load (i32.const 512)))
  (func (export "random") (result i64) (drop (call $random (i32.const 0) (i32.const 8))) (i64.load (i32.const 0)))
  (func (export "clock") (result i64) (drop (call $clock (i32.const 1) (i64.const 0) (i32.const 0))) (i64.load (i32.const 0)))
  (func (export "open") (result i32)
    (drop (call $open (i32.const 3) (i32.const 0) (i32.const 264) (i32.const 1) (i32.const 0) (i64.const 2) (i64.const 0)
      (i32.const 0) (i32.const 0)))
    (i32.load (i32.const 0)))
  (func (export "next") (result i32 i32)
    (call $read (i32.const 4) (i32.const 256) (i32.const 1) (i32.const 0)) (i32.load8_u (i32.const 272)))
  (func (export "spin") (loop $l (br $l)))
  (func (export "sleep")
    (i64.store (i32.const 1048) (i64.const 3600000000000))
    (drop (call $poll (i32.const 1024) (i32.const 1088) (i32.const 1) (i32.const 0)))))"#;

fn values(instances: &mut Instances, export: &str) -> Vec<Value> {
    instances.call(export, |_| []).unwrap().into_iter().flat_map(|outcome| outcome.values).collect()
}

#[test]
fn a_reset_rewinds_files_the_virtual_clock_and_seeded_bytes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "xyz").unwrap();
    let batch = SIM.module(WORLDLY).batch().share_start(true).dir_ro(folder.path(), "/");
    let instances = &mut batch.clone().seed(1).virtual_clock(true).instantiate(2).unwrap();
    let probe =
        |instances: &mut _| ["first", "clock", "random", "open", "next"].map(|name| values(instances, name));
    let first = probe(instances);
    assert!(
        first[0][0] != first[0][1]
            && first[3] == [Value::I32(4); 2]
            && first[4][1] == Value::I32(b'x'.into())
    );
    instances.reset();
    assert_eq!(probe(instances), first);
    instances.snapshot().unwrap();
    let second = probe(instances);
    assert!(second[3] == [Value::I32(5); 2] && second[4][3] == Value::I32(b'y'.into()), "{second:?}");
    instances.reset();
    assert_eq!(probe(instances), second);

    let instances = &mut batch.clone().instantiate(2).unwrap();
    let first = probe(instances);
    instances.reset();
    let second = probe(instances);
    assert!(first[0] == second[0] && first[0][0] != first[0][1] && first[2] != second[2]);
    let instances = &mut batch.init("_initialize").instantiate(2).unwrap();
    let [first, _, own, ..] = probe(instances);
    assert!(first[0] == first[1] && own[0] != own[1] && instances.notices()[0].contains("drew random bytes"));
}

#[test]
fn a_canceller_ends_calls_and_leaves_the_instances() {
    for config in [SIM, INTERPRETED_PAGED_WARPS] {
        let (module, canceller) = (config.module(WORLDLY), Canceller::default());
        let cancel_soon = || {
            canceller.set(false);
            let canceller = canceller.clone();
            std::thread::spawn(move || (std::thread::sleep(Duration::from_millis(100)), canceller.set(true)))
        };
        let mut instances = module.batch().canceller(&canceller).instantiate(COUNT).unwrap();
        let _others = module.batch().canceller(&canceller).instantiate(1).unwrap();
        for export in ["spin", "sleep"] {
            cancel_soon();
            let outcomes = instances.call(export, |_| []).unwrap();
            assert!(
                outcomes.len() == COUNT && outcomes.iter().all(|outcome| outcome.status == Status::Cancelled)
            );
        }
        canceller.set(false);
        assert_eq!(values(&mut instances, "random").len(), COUNT);
        cancel_soon();
        let error = module.batch().canceller(&canceller).init("spin").instantiate(2).unwrap_err();
        assert!(error.to_string().contains("cancelled"), "{error}");
    }
}

#[test]
fn a_reset_keeps_what_a_last_host_call_of_the_set_up_wrote() {
    for set_up in ["(func (export \"_initialize\") (call $write))", "(start $write)"] {
        let source = format!(r#"(module (import "host" "write" (func $write)) (memory 1) {set_up})"#);
        for shares in [true, false] {
            let batch = SIM.module(&source).batch().share_start(shares);
            let write = |caller: &mut gpuwasm::Caller, _: &[Value]| {
                caller.write(0, &[caller.index() as u8 + 1]).map(|()| Vec::new())
            };
            let mut instances = batch.import_untyped("host", "write", write).instantiate(2).unwrap();
            instances.reset();
            assert_eq!(instances.read_each([(0, 0, 1), (1, 0, 1)]).unwrap(), [[1], [2]], "{set_up} {shares}");
        }
    }
}

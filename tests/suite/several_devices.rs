//! Several devices take jobs from one batch.

use crate::support::*;
use gpuwasm::{Module, Value, unstable};

fn module(as_gpu: bool, source: Vec<u8>) -> Module {
    let config = if as_gpu { INTERPRETED_WARPS } else { INTERPRETED };
    let builder = config.builder().device("opencl,sim".parse().unwrap());
    let engine = if as_gpu { unstable::as_gpu(builder) } else { builder }.build().unwrap();
    assert_eq!(engine.devices().len(), 2);
    Module::from_bytes(&engine, source).unwrap()
}

/// Some of the jobs outgrow their lanes, and may go on on the other device.
#[test]
fn outcomes_are_those_of_one_device_in_the_same_order() {
    let sizes = || with_each((0..400).map(|index| if index % 74 == 5 { 300 } else { index % 9 + 1 }));
    let expected = run(SIM.module(guest("troubles")).batch().invoke("grow"), sizes());
    for as_gpu in [false, true] {
        let batch = module(as_gpu, guest("troubles")).batch().invoke("grow");
        let (outcomes, stats) = run_with_stats(unstable::group_bytes(batch, 8 << 20), sizes());
        assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "as a GPU: {as_gpu}");
        assert!(
            stats.evictions > 0 && stats.device.contains("sim") && stats.device.contains("opencl"),
            "{stats:?}"
        );
    }
}

#[test]
fn warm_instances_are_spread_over_them() {
    let source = r#"(module (global $sum (mut i32) (i32.const 0))
      (func (export "add") (param i32) (result i32)
        (global.set $sum (i32.add (global.get $sum) (local.get 0))) (global.get $sum)))"#;
    let mut instances = module(true, source.into()).batch().instantiate(300).unwrap();
    for round in 1..=3 {
        let outcomes = instances.call("add", |index| [Value::I32(index as i32)]).unwrap();
        assert!(
            outcomes
                .iter()
                .map(|outcome| outcome.values[0])
                .eq((0..300).map(|index| Value::I32(round * index)))
        );
    }
}

#[test]
fn a_barrier_holds_across_them() {
    let run = |devices| {
        let words = format!(
            "run target/samples/median.wasm --lanes 96 --block 48 --tier interpret --device {devices}"
        );
        gpuwasm(&words).finish()
    };
    let expected = run("sim");
    assert!(expected.code == 0 && !expected.stdout.is_empty());
    assert_eq!(run("opencl,sim"), expected);
}

#[test]
fn a_list_is_checked_and_a_bad_one_is_explained() {
    let checked = gpuwasm("check wasm-samples/hello.wat --device opencl,sim").finish();
    assert_eq!(checked.stdout.matches("lanes fit").count(), 2, "{checked:?}");
    for (devices, code, cause) in [
        ("sim,sim", 2, "sim is named twice"),
        ("opencl,opencl:0", 125, "opencl:0 is named twice"),
        ("sim,opencl:99", 125, "there is no device opencl:99"),
    ] {
        let finished = gpuwasm(&format!("run wasm-samples/hello.wat --device {devices}")).finish();
        assert!(finished.code == code && finished.stderr.contains(cause), "{devices}: {finished:?}");
    }
}

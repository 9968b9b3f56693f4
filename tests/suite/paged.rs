//! Heaps that take room only for what they write.

use crate::support::*;
use gpuwasm::{Layout, Tier, Value, unstable};

const PAGED: [Config; 3] = [SIM_PAGED, INTERPRETED_PAGED_WARPS, COMPILED_PAGED_WARPS];

#[test]
fn twenty_thousand_lanes_with_large_stacks_are_resident_and_small() {
    let stats = tempfile::NamedTempFile::new().unwrap();
    let expected: String = (0..20_000).map(|index| format!("Hello from job {index}\n")).collect();
    for (device, variable) in [("sim", "A"), ("opencl", "A"), ("opencl", "GPUWASM_TEST_AS_GPU")] {
        let mut command =
            gpuwasm("run target/samples/hello-16MiB.wasm --lanes 20000 --layout paged --tier interpret");
        let finished =
            command.args(["--device", device, "--stats-json"]).arg(stats.path()).env(variable, "1").finish();
        assert!(finished.parts() == (0, &expected, ""), "{device}: {}", finished.stderr);
        let stats = &json_lines(&std::fs::read_to_string(&stats).unwrap())[0];
        assert!(
            stats["lanes"] == 20_000 && stats["device_bytes"].as_u64().unwrap() <= 20_000 * (128 << 10),
            "{stats}"
        );
    }
}

#[test]
fn a_gpu_that_flat_lanes_would_not_fill_gets_paged_ones() {
    let lanes_and_bytes = |name, layout| {
        let builder = Config(INTERPRETED.0, Tier::Interpret, layout).builder();
        let module =
            gpuwasm::Module::from_bytes(&unstable::as_gpu(builder).build().unwrap(), sample(name)).unwrap();
        let (outcomes, stats) =
            run_with_stats(unstable::group_bytes(module.batch(), 600 << 20), indexed(256));
        assert_eq!(text(&outcomes[255].stdout), "Hello from job 255\n");
        (stats.lanes, stats.device_bytes / stats.lanes)
    };
    // The pilot's 32 lanes are flat.
    assert!(matches!(lanes_and_bytes("hello-16MiB", Layout::Auto), (224.., _)));
    assert!(matches!(lanes_and_bytes("hello-16MiB", Layout::Interleaved), (64, 16_000_000..)));
    assert!(matches!(lanes_and_bytes("hello", Layout::Auto), (128.., 131_073..)), "lanes that fit stay flat");
}

/// Reads what it is about to write, all over a heap that has initial data in places, with stores
/// that lie across blocks. Then it sums the whole heap.
const SCRIBBLER: &str = r#"(module
  (memory 8) (data (i32.const 4090) "across two blocks") (data (i32.const 300000) "far")
  (func (export "f") (param $n i32) (result i64) (local $at i32) (local $sum i64)
    (memory.copy (i32.mul (local.get $n) (i32.const 1021)) (i32.const 4000) (i32.const 5000))
    (loop $write
      (local.set $at (i32.sub (i32.mul (i32.add (local.get $n) (i32.const 1)) (i32.const 4096)) (i32.const 3)))
      (i64.store (local.get $at) (i64.add (i64.load (local.get $at)) (i64.const 0x0101010101010101)))
      (br_if $write (i32.ge_s (local.tee $n (i32.sub (local.get $n) (i32.const 2))) (i32.const 0))))
    (local.set $at (i32.const 0))
    (loop $read
      (local.set $sum (i64.add (i64.rotl (local.get $sum) (i64.const 1)) (i64.xor (i64.load (local.get $at)) (i64.load offset=4088 (local.get $at)))))
      (br_if $read (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4096))) (i32.const 524288))))
    (local.get $sum)))"#;

fn scribbles() -> Vec<gpuwasm::Job> {
    with_each((0..600).map(|index| index * 37 % 120))
}

fn sums(config: Config, room: u64) -> (Vec<Vec<Value>>, gpuwasm::Stats) {
    let batch = unstable::group_bytes(config.module(SCRIBBLER).batch().invoke("f"), room);
    let (outcomes, stats) = run_with_stats(batch, scribbles());
    (outcomes.into_iter().map(|outcome| outcome.values).collect(), stats)
}

#[test]
fn a_dry_pool_changes_no_result() {
    let expected = sums(SIM, 1 << 30).0;
    for config in PAGED {
        let (values, stats) = sums(config, 1 << 30);
        assert!(values == expected && stats.evictions == 0 && stats.lanes == 600, "{config:?}: {stats:?}");
        config.assert_tier(&stats);
        let (values, stats) = sums(config, 24 << 20);
        assert!(values == expected && stats.evictions > 0, "{config:?}: {stats:?}");
    }
}

#[test]
fn a_lane_is_reset_whatever_its_last_job_wrote() {
    let alone =
        |n: i32| run(SIM.module(SCRIBBLER).batch().invoke("f"), with_each([n * 37 % 120])).remove(0).values;
    let expected: Vec<_> = (0..120).map(alone).collect();
    for config in ALL {
        let outcomes = run(config.module(SCRIBBLER).batch().invoke("f").lanes(50), scribbles());
        let values = outcomes.iter().map(|outcome| &outcome.values);
        assert!(values.eq(expected.iter().cycle().take(600)), "{config:?}");
    }
}

//! A Criterion benchmark that times calls alone: no instantiation, input or compiler.
//!
//! `cargo run --release --example warm_instances -- --bench` measures. Without `--bench` it runs once.

use criterion::{Criterion, Throughput};
use gpuwasm::{Engine, Module, Result, Value};

const INSTANCES: usize = 256;
const BYTES: usize = 4096;
const GUEST: &str = r#"(module (memory 1)
  (func (export "hash") (param $length i32) (result i32) (local $at i32) (local $hash i32)
    (loop $bytes
      (local.set $hash (i32.add (i32.mul (local.get $hash) (i32.const 31)) (i32.load8_u (local.get $at))))
      (br_if $bytes (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $length))))
    (local.get $hash)))"#;

fn input(index: usize) -> Vec<u8> {
    (0..BYTES).map(|at| (at * index + at / 256) as u8).collect()
}

fn main() -> Result<()> {
    let module = Module::from_bytes(&Engine::auto()?, GUEST)?;
    let mut instances = module.batch().instantiate(INSTANCES)?;
    for index in 0..INSTANCES {
        instances.write(index, 0, &input(index))?;
    }
    let args = |_| [Value::I32(BYTES as i32)];

    // The first call carries the writes, shows what is hot, and is checked.
    for (index, outcome) in instances.call("hash", args)?.iter().enumerate() {
        let hash =
            input(index).iter().fold(0_i32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        assert_eq!(outcome.values, [Value::I32(hash)]);
    }
    instances.settle()?;
    instances.take_stats();

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("warm");
    group.throughput(Throughput::Bytes((INSTANCES * BYTES) as u64));
    group.bench_function("hash", |bencher| {
        bencher.iter(|| instances.call("hash", args).expect("the device works"))
    });
    group.finish();
    let stats = instances.take_stats();
    println!("{:.0}% compiled, on {}", stats.compiled_share * 100.0, stats.device);
    Ok(())
}

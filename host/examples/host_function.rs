//! Supplies an import that reads and writes the memory of the job that calls it.

use gpuwasm::{Caller, Engine, Job, Module, Result, Value};

/// Asks the host for the two numbers that a key stands for, and multiplies them.
const GUEST: &str = r#"(module
  (import "env" "look_up" (func $look_up (param $key i32) (param $pair i32)))
  (memory 1)
  (data (i32.const 0) "side")
  (func (export "area") (result i32)
    (call $look_up (i32.const 0) (i32.const 8))
    (i32.mul (i32.load (i32.const 8)) (i32.load (i32.const 12)))))"#;

fn look_up(caller: &mut Caller, key: u32, pair: u32) -> Result<()> {
    let mut name = [0; 4];
    caller.read(key, &mut name)?;
    if &name != b"side" {
        // This ends only the job that called.
        return Err(gpuwasm::Error::msg("there is no such key"));
    }
    let side = caller.index() as u32;
    caller.write(pair, [side, side + 1].map(u32::to_le_bytes).as_flattened())
}

fn main() -> Result<()> {
    let module = Module::from_bytes(&Engine::auto()?, GUEST)?;
    let batch = module.batch().import("env", "look_up", look_up).invoke("area");
    let outcomes = batch.run(vec![Job::new(); 1000]).collect::<Result<Vec<_>>>()?;
    for (side, outcome) in (0..1000).zip(&outcomes) {
        assert_eq!(outcome.values, [Value::I32(side * (side + 1))]);
    }
    println!("the last area is {}", outcomes[999].values[0]);
    Ok(())
}

//! A harness in Rust, which `python/speed.py` compares with the same in Python.

use crate::{engine, timed};
use anyhow::{Result, bail};
use gpuwasm::{Instances, Module, Outcome, Tier, Value};
use std::io::Write;

const INPUT_ADDRESS: i32 = 1024;
const INPUT_BYTES: usize = 64;

/// Prints the seconds that the rounds took, and then the bytes that the last one read.
pub fn time_rounds(module: &str, count: usize, rounds: u32) -> Result<()> {
    let mut instances = Module::from_file(&engine(Tier::Compile)?, module)?.batch().instantiate(count)?;
    let words = |round: u32| (0..(count * INPUT_BYTES / 4) as u32).map(move |word| word + (round << 16));
    let inputs: Vec<Vec<_>> =
        (0..rounds).map(|round| words(round).flat_map(u32::to_le_bytes).collect()).collect();
    round(&mut instances, &inputs[0])?;
    instances.settle()?;
    let (last, seconds) =
        timed(|| inputs.iter().try_fold(Vec::new(), |_, input| round(&mut instances, input)))?;
    println!("{seconds}");
    Ok(std::io::stdout().write_all(&last.concat())?)
}

fn round(instances: &mut Instances, input: &[u8]) -> Result<Vec<Vec<u8>>> {
    instances.reset();
    for (index, row) in input.chunks(INPUT_BYTES).enumerate() {
        instances.write(index, INPUT_ADDRESS, row)?;
    }
    let outcomes = instances.call("hash", |_| [Value::I32(INPUT_ADDRESS), Value::I32(INPUT_BYTES as i32)])?;
    let range = |outcome: &Outcome| match outcome.values[..] {
        [Value::I32(address)] => Ok((outcome.index as usize, address, 8)),
        _ => bail!("a call failed: {outcome:?}"),
    };
    instances.read_each(outcomes.iter().map(range).collect::<Result<Vec<_>>>()?)
}

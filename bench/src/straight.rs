//! A sample's C built straight as a kernel, which is the limit that gpuwasm aims for.

use anyhow::{Context, Result, ensure};
use gpuwasm::Engine;
use gpuwasm::unstable::StraightKernel;
use std::fs::read_to_string;

/// Those that need no heap.
const SAMPLES: [&str; 4] = ["pbkdf2", "montecarlo", "nbody", "mandelbrot"];

pub fn build(engine: &Engine, name: &str) -> Result<Option<StraightKernel>> {
    if !SAMPLES.contains(&name) {
        return Ok(None);
    }
    let sample =
        read_to_string("wasm-samples/random.h")? + &read_to_string(format!("wasm-samples/{name}.c"))?;
    let sample = sample.replace("#include", "//").replace("static const", "TABLE");
    let sample = sample
        .replace("static inline", "INLINE")
        .replace("static", "INLINE")
        .replace("int main", "INLINE int main");
    let job = "INLINE f64 straight(u32 index) { f64 last = 0; sample(index, &last); return last; }";
    StraightKernel::new(engine, &[include_str!("straight.h"), &sample, job].concat()).map(Some)
}

/// A sample's output ends in a rounded number, or in eight hexadecimal digits.
pub fn check(number: f64, output: &[u8]) -> Result<()> {
    let word = std::str::from_utf8(output)?.split_whitespace().last().context("there is no output")?;
    let expected = if word.contains('.') {
        word.parse()?
    } else {
        f64::from(u32::from_str_radix(&word[word.len() - 8..], 16)?)
    };
    ensure!((number - expected).abs() <= 1e-4, "the straight kernel gives {number}, and wasmtime {word}");
    Ok(())
}

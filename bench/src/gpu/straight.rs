//! A sample's C built straight as a kernel, which is the limit that gpuwasm aims for.

use crate::workload::Workload;
use anyhow::{Context, Result, ensure};
use gpuwasm::unstable::StraightKernel;
use gpuwasm::{DeviceChoice, Engine};
use std::fs::read_to_string;

/// `None` for a sample that needs more of the C library than `straight.h` has, and for any other guest.
pub fn build(engine: &Engine, workload: &Workload) -> Result<Option<StraightKernel>> {
    let (name, Some(size)) = (&*workload.name, workload.size) else { return Ok(None) };
    let is_cuda = matches!(engine.device().id, DeviceChoice::Cuda(_));
    let source = || read_source(&format!("{name}.c"));
    let job = match name {
        "pbkdf2" | "montecarlo" | "nbody" | "mandelbrot" => as_functions(&source()?),
        "edges" if is_cuda => as_class(&source()?, 3 * (size * size + 8)),
        "align" if is_cuda => as_class(&source()?, 10 * size + 48),
        "queens" if is_cuda => as_class(&source()?, 8),
        _ => return Ok(None),
    };
    let random = read_source("random.h")?.replace("static inline", "INLINE");
    let source = [&format!("#define SIZE {size}\n"), include_str!("straight.h"), &random, &job].concat();
    StraightKernel::new(engine, &source).map(Some)
}

fn read_source(file: &str) -> Result<String> {
    Ok(read_to_string(format!("wasm-samples/{file}"))?.replace("#include", "//"))
}

/// For a sample that has no heap and no global variables.
fn as_functions(sample: &str) -> String {
    sample.replace("static const", "TABLE").replace("static", "INLINE").replace("int main", "INLINE int main")
        + "INLINE f64 straight(u32 index) { f64 last = 0; sample(index, &last); return last; }"
}

/// In CUDA's C++, the global variables can be members of a job, whose heap is an array of its own.
fn as_class(sample: &str, heap_bytes: usize) -> String {
    let member = |line: &str| match line.strip_prefix("static ") {
        Some(function) if function.contains('(') => format!("__device__ {function}\n"),
        Some(variable) => format!("{variable}\n"),
        None => line.replace("int main", "__device__ int main") + "\n",
    };
    let members: String = sample.lines().map(member).collect();
    format!(
        "struct Job : Heap {{ u32 index; {members} }};
        INLINE f64 straight(u32 index) {{
          u64 heap[{heap_bytes} / 8];
          f64 last = 0;
          Job job;
          job.index = index, job.next = heap;
          job.sample(index, &last);
          return last;
        }}"
    )
}

/// The last number in a sample's output is rounded, or whole, or ends in eight hexadecimal digits.
pub fn check(numbers: impl IntoIterator<Item = f64>, outputs: &[Vec<u8>]) -> Result<()> {
    for (number, output) in numbers.into_iter().zip(outputs) {
        let mut words = std::str::from_utf8(output)?.split_whitespace();
        let word = words.rfind(|word| word.contains(char::is_numeric)).context("there is no number")?;
        let expected = match word.len() {
            8.. if !word.contains('.') => f64::from(u32::from_str_radix(&word[word.len() - 8..], 16)?),
            _ => word.parse()?,
        };
        ensure!((number - expected).abs() <= 1e-4, "the straight kernel gives {number}, and wasmtime {word}");
    }
    Ok(())
}

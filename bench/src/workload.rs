//! A program and its jobs, each of which has its own input.

use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;

pub const SAMPLES: [&str; 9] =
    ["hello", "pbkdf2", "montecarlo", "nbody", "edges", "align", "mandelbrot", "json", "queens"];
/// Those of `tests/corpus`.
pub const PROGRAMS: [&str; 5] = ["zlib", "bzip2", "lua", "sqlite", "cmark"];
/// It reads a line and prints a line.
pub const TINY: &str = "factor";

pub struct Workload {
    pub name: String,
    pub path: PathBuf,
    pub args: Vec<String>,
    inputs: Vec<Vec<u8>>,
}

impl Workload {
    /// A sample, a program, or the path of any module.
    pub fn new(name: &str) -> Result<Self> {
        let path =
            if name.contains('.') { name.into() } else { format!("target/samples/{name}.wasm").into() };
        let mut workload = Self { name: name.into(), path, args: Vec::new(), inputs: Vec::new() };
        if PROGRAMS.contains(&name) {
            let dir = PathBuf::from("target/corpus").join(name);
            let case: serde_json::Value = serde_json::from_slice(&fs::read(dir.join("case.json"))?)?;
            workload.path = dir.join(name).with_extension("wasm");
            workload.args = serde_json::from_value(case["args"].clone())?;
            let count =
                fs::read_dir(dir.join("inputs")).context("`make corpus-bench` makes the inputs")?.count();
            let inputs = (0..count).map(|number| fs::read(dir.join(format!("inputs/{number}"))));
            workload.inputs = inputs.collect::<Result<_, _>>()?;
        }
        Ok(workload)
    }

    /// Samples make their input from the job's index. A program's inputs come round again, with
    /// a last line that differs and that Lua and SQL take for a comment.
    pub fn stdin(&self, index: usize) -> Vec<u8> {
        match index.checked_rem(self.inputs.len()) {
            Some(number) => [&self.inputs[number], format!("\n-- {index}\n").as_bytes()].concat(),
            None if self.name == TINY => format!("{}\n", index + 2).into(),
            None => Vec::new(),
        }
    }

    pub fn job(&self, index: usize) -> gpuwasm::Job {
        gpuwasm::Job::new().args(&self.args).env("GPUWASM_INDEX", index.to_string()).stdin(self.stdin(index))
    }
}

//! A program and its jobs, each of which has its own input.

use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;

pub const UNIFORM: [&str; 6] = ["pbkdf2", "montecarlo", "nbody", "edges", "align", "mandelbrot"];
pub const DIVERGENT: [&str; 4] = ["sort", "tree", "json", "queens"];
/// Those of `tests/corpus`.
pub const PROGRAMS: [&str; 5] = ["zlib", "bzip2", "lua", "sqlite", "cmark"];
/// It reads a line and prints a line.
pub const TINY: &str = "factor";

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub path: PathBuf,
    pub args: Vec<String>,
    inputs: Vec<Vec<u8>>,
}

impl Workload {
    /// A sample, a program, or the path of any module.
    pub fn new(name: &str) -> Result<Self> {
        if name.contains('.') {
            return Ok(Self::from_path(name, &[]));
        }
        let mut workload =
            Self { name: name.into(), ..Self::from_path(&format!("target/samples/{name}.wasm"), &[]) };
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

    pub fn from_path(path: &str, args: &[&str]) -> Self {
        let args = args.iter().map(ToString::to_string).collect();
        Self { name: path.into(), path: path.into(), args, inputs: Vec::new() }
    }

    /// The same jobs for the same source built with `-msimd128`, unless it was given by its path.
    pub fn with_simd(&self) -> Option<Self> {
        let path = format!("target/simd/{0}/{0}.wasm", self.name).into();
        (!self.name.contains('.')).then(|| Self { path, ..self.clone() })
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

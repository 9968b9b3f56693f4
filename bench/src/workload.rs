//! A program and its jobs, each of which has its own input.

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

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
    /// For a sample, its argument. For Lua, the script's variable `size`. For another program, bytes of input.
    pub size: Option<usize>,
    /// Whether its jobs run under `--fork-at stdin`.
    pub forks: bool,
    inputs: Vec<Vec<u8>>,
}

impl Workload {
    /// A sample or a program, each perhaps with `:SIZE` after it, or the path of any module.
    pub fn new(guest: &str) -> Result<Self> {
        if guest.contains('.') {
            return Ok(Self::from_path(guest, &[]));
        }
        let (name, size) = guest.split_once(':').map_or((guest, None), |(name, size)| (name, Some(size)));
        let mut workload = Self {
            name: name.into(),
            size: size.map(str::parse).transpose().context("a size must follow the colon")?,
            ..Self::from_path(&format!("target/samples/{name}.wasm"), size.as_slice())
        };
        if PROGRAMS.contains(&name) {
            let dir = PathBuf::from("target/corpus").join(name);
            let case: serde_json::Value = serde_json::from_slice(&fs::read(dir.join("case.json"))?)?;
            workload.path = dir.join(name).with_extension("wasm");
            workload.args = serde_json::from_value(case["args"].clone())?;
            workload.inputs = match size {
                Some(_) => vec![fs::read(dir.join("stdin"))?],
                None => whole_inputs(&dir)?,
            };
        }
        Ok(workload)
    }

    pub fn from_path(path: &str, args: &[&str]) -> Self {
        let args = args.iter().map(ToString::to_string).collect();
        Self { name: path.into(), path: path.into(), args, size: None, forks: false, inputs: Vec::new() }
    }

    /// Each job gets a line of its own.
    pub fn on_lines(path: &str, args: &[&str]) -> Self {
        Self { name: TINY.into(), ..Self::from_path(path, args) }
    }

    /// CPython, forked, on scripts that come round again.
    pub fn python(scripts: Vec<Vec<u8>>) -> Self {
        let plain = Self::from_path("target/packaged/python.wasm", &["-"]);
        Self { name: "python.wasm".into(), forks: true, inputs: scripts, ..plain }
    }

    /// The same jobs for the same source built with `-msimd128`, unless it was given by its path.
    pub fn with_simd(&self) -> Option<Self> {
        let path = format!("target/simd/{0}/{0}.wasm", self.name).into();
        (!self.name.contains('.')).then(|| Self { path, ..self.clone() })
    }

    /// Samples make their input from the job's index. A program's inputs come round again, with
    /// a last line that differs and that Lua and SQL take for a comment.
    pub fn stdin(&self, index: usize) -> Vec<u8> {
        if let (Some(size), [whole]) = (self.size, &self.inputs[..]) {
            return self.sized_stdin(whole, size, index);
        }
        match index.checked_rem(self.inputs.len()) {
            Some(number) if self.forks => {
                [format!("seed = {index}\n").as_bytes(), &self.inputs[number]].concat()
            }
            Some(number) => [&self.inputs[number], format!("\n-- {index}\n").as_bytes()].concat(),
            None if self.name == TINY => format!("{}\n", index + 2).into(),
            None => Vec::new(),
        }
    }

    /// Lua's script with another first line, or a part of the text that starts elsewhere for each job.
    fn sized_stdin(&self, whole: &[u8], size: usize, index: usize) -> Vec<u8> {
        if self.name == "lua" {
            let script = whole.splitn(2, |&byte| byte == b'\n').last().unwrap_or_default();
            return [format!("local seed, size = {}, {size}\n", index + 1).as_bytes(), script].concat();
        }
        let size = size.min(whole.len());
        let start = index * 7919 % (whole.len() - size + 1);
        [&whole[start..][..size], format!("\n{index}\n").as_bytes()].concat()
    }

    pub fn batch(&self, module: &gpuwasm::Module) -> gpuwasm::Batch {
        if self.forks {
            module.batch().args(&self.args).fork_at(gpuwasm::ForkPoint::Stdin)
        } else {
            module.batch()
        }
    }

    pub fn job(&self, index: usize) -> gpuwasm::Job {
        if self.forks {
            return gpuwasm::Job::new().stdin(self.stdin(index));
        }
        gpuwasm::Job::new().args(&self.args).env("GPUWASM_INDEX", index.to_string()).stdin(self.stdin(index))
    }
}

fn whole_inputs(dir: &Path) -> Result<Vec<Vec<u8>>> {
    let count = fs::read_dir(dir.join("inputs")).context("`make corpus-bench` makes the inputs")?.count();
    (0..count).map(|number| Ok(fs::read(dir.join(format!("inputs/{number}")))?)).collect()
}

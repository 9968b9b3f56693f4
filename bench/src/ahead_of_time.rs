//! The ahead-of-time peer: a guest that wasm2c and clang have made a library of, with `wasm2c-host.c`.

use crate::workload::Workload;
use anyhow::{Context, Result};
use libloading::Library;
use rayon::prelude::*;

#[repr(C)]
struct Bytes {
    start: *const u8,
    length: usize,
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len() }
    }
}

pub struct AheadOfTime<'a> {
    workload: &'a Workload,
    run_job: unsafe extern "C" fn(Bytes, Bytes, Bytes) -> Bytes,
}

impl<'a> AheadOfTime<'a> {
    /// `None` for a module that was given by its path.
    pub fn new(workload: &'a Workload) -> Result<Option<Self>> {
        if workload.name.contains('.') {
            return Ok(None);
        }
        let path = format!("target/wasm2c/{}/guest.so", workload.name);
        // SAFETY: `make bench` has built it, and the function has this type. It stays loaded, since threads keep its memories.
        let run_job = unsafe {
            let library = Library::new(&path).with_context(|| format!("`make bench` builds {path}"))?;
            *Box::leak(Box::new(library)).get(b"run_job")?
        };
        Ok(Some(Self { workload, run_job }))
    }

    /// Each job's stdout, from all cores.
    pub fn run(&self, jobs: usize) -> Vec<Vec<u8>> {
        (0..jobs).into_par_iter().with_max_len(1 + jobs / 256).map(|index| self.job(index)).collect()
    }

    fn job(&self, index: usize) -> Vec<u8> {
        let Workload { name, args, .. } = self.workload;
        let args: String = [name].into_iter().chain(args).flat_map(|word| [word, "\0"]).collect();
        let (env, stdin) = (format!("GPUWASM_INDEX={index}\0"), self.workload.stdin(index));
        // SAFETY: the inputs outlive the call, and the output is ours to free.
        unsafe {
            let output = (self.run_job)(args.as_bytes().into(), env.as_bytes().into(), stdin[..].into());
            let stdout = std::slice::from_raw_parts(output.start, output.length).to_vec();
            libc::free(output.start.cast_mut().cast());
            stdout
        }
    }
}

//! The peer: wasmtime in this process, at its best for many short instances.

use anyhow::anyhow;
use rayon::prelude::*;
use std::path::Path;
use wasmtime::{Config, Engine, InstancePre, Linker, Module, PoolingAllocationConfig, Result, Store};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

pub struct Peer {
    engine: Engine,
    instance: InstancePre<WasiP1Ctx>,
}

impl Peer {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        Self::compile(path).map_err(|error| anyhow!("wasmtime: {error:#}"))
    }

    fn compile(path: &Path) -> Result<Self> {
        let instances = 2 * rayon::current_num_threads() as u32;
        let mut pool = PoolingAllocationConfig::new();
        pool.total_core_instances(instances).total_memories(instances).total_tables(instances);
        // Resetting a small memory by hand is much cheaper than having the system do it.
        pool.linear_memory_keep_resident(4 << 20).table_keep_resident(64 << 10);
        let engine = Engine::new(Config::new().allocation_strategy(pool))?;
        let mut linker = Linker::new(&engine);
        p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
        let instance = linker.instantiate_pre(&Module::from_file(&engine, path)?)?;
        Ok(Self { engine, instance })
    }

    /// Each job's stdout, from all cores.
    pub fn run(&self, jobs: usize) -> anyhow::Result<Vec<Vec<u8>>> {
        (0..jobs)
            .into_par_iter()
            .with_max_len(1 + jobs / 256)
            .map(|index| self.job(index).map_err(|error| anyhow!("wasmtime, job {index}: {error:#}")))
            .collect()
    }

    fn job(&self, index: usize) -> Result<Vec<u8>> {
        let stdout = MemoryOutputPipe::new(64 << 20);
        let mut wasi = WasiCtxBuilder::new();
        wasi.arg("sample").env("GPUWASM_INDEX", index.to_string()).stdout(stdout.clone());
        let mut store = Store::new(&self.engine, wasi.build_p1());
        let start = self.instance.instantiate(&mut store)?.get_typed_func::<(), ()>(&mut store, "_start")?;
        match start.call(&mut store, ()) {
            Err(error) if !matches!(error.downcast_ref(), Some(I32Exit(0))) => Err(error),
            _ => Ok(stdout.contents().into()),
        }
    }
}

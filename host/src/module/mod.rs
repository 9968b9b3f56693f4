//! A program that is ready to run on an engine.

mod bytes;
mod imports;

pub(crate) use bytes::{binary, read};
pub(crate) use imports::{HostImport, link_function, unknown_import};

use crate::batch::Batch;
use crate::engine::Engine;
use crate::intrinsic::Intrinsic;
use crate::lock;
use crate::symbols::Symbols;
use crate::tiering::SharedTiers;
use anyhow::{Context, Result};
use gpuwasm_cl::Target;
use gpuwasm_compiler::{Export, Import, ImportKind, Linked, Program};
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// A form of a module that [`Module::emit`] can print. The text may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The register IR that both tiers start from.
    Ir,
    /// What the interpreter runs.
    Bytecode,
    /// The source of the kernel that [`crate::Tier::Compile`] builds.
    OpenCl,
    /// The same for an NVIDIA GPU, whatever the engine's device is.
    Cuda,
}

/// A valid WebAssembly module, and the kernels that have been built for it. Clones share them.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub engine: Engine,
    pub program: Arc<Program>,
    pub symbols: Arc<Symbols>,
    pub hash: blake3::Hash,
    /// A guest's `argv[0]`.
    pub name: String,
    /// Whether it exports its memory as `memory`, without which each WASI call traps.
    pub exports_memory: bool,
    /// The imports that are not WASI's, in the order of their hypercall numbers.
    pub host_imports: Vec<HostImport>,
    has_barrier: bool,
    tiers: Mutex<HashMap<Target, SharedTiers>>,
}

impl Module {
    /// Reads a module in the binary or the text format. Its jobs get the file's name as `argv[0]`.
    pub fn from_file(engine: &Engine, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (name, bytes) = read(path)?;
        Self::new(engine, &name, bytes, &mut unknown_import).with_context(|| path.display().to_string())
    }

    /// Takes a module in the binary or the text format. Its jobs get `main.wasm` as `argv[0]`.
    pub fn from_bytes(engine: &Engine, bytes: impl AsRef<[u8]>) -> Result<Self> {
        Self::new(engine, "main.wasm", bytes.as_ref().to_vec(), &mut unknown_import)
    }

    /// `link_state` supplies the imports that are not functions.
    pub(crate) fn new(
        engine: &Engine,
        name: &str,
        bytes: Vec<u8>,
        link_state: &mut dyn FnMut(Import) -> Result<Linked>,
    ) -> Result<Self> {
        let wasm = binary(bytes)?;
        let hash = blake3::hash(&wasm);
        let mut host_imports: Vec<HostImport> = Vec::new();
        let program = Program::new(wasm, &mut |import| match import.kind {
            ImportKind::Function(signature) => link_function(import, signature, &mut host_imports),
            _ => link_state(import),
        })?;
        let exports_memory = program.export("memory") == Some(Export::Memory);
        let (engine, program, name) = (engine.clone(), Arc::new(program), name.into());
        Ok(Self(Arc::new(Shared {
            engine,
            symbols: Arc::new(Symbols::new(Arc::clone(&program))),
            program,
            hash,
            name,
            exports_memory,
            has_barrier: host_imports
                .iter()
                .any(|import| matches!(import.intrinsic, Some(Intrinsic::Barrier(_)))),
            host_imports,
            tiers: Mutex::default(),
        })))
    }

    /// The same module for another engine, without reading it again.
    pub fn on(&self, engine: Engine) -> Self {
        let Shared { program, symbols, name, host_imports, .. } = &*self.0;
        let (program, symbols, name, host_imports) =
            (program.clone(), symbols.clone(), name.clone(), host_imports.clone());
        Self(Arc::new(Shared {
            engine,
            program,
            symbols,
            name,
            host_imports,
            tiers: Mutex::default(),
            ..*self.0
        }))
    }

    /// Whether it imports one of the barriers of module `gpuwasm`, and so needs a [`Batch::count`].
    pub fn has_barrier(&self) -> bool {
        self.0.has_barrier
    }

    /// Starts to describe a run of many jobs.
    pub fn batch(&self) -> Batch {
        Batch::new(self.clone())
    }

    /// The BLAKE3 hash of the module in the binary format.
    pub fn hash(&self) -> [u8; 32] {
        *self.0.hash.as_bytes()
    }

    /// Builds the kernel that [`crate::Tier::Compile`] would, so that later runs start compiled,
    /// and says how many functions are in it. A large module has none until it has run once.
    pub fn compile(&self) -> Result<usize> {
        self.usual_tiers().lock().compile_now()
    }

    /// Prints a stage of compilation.
    pub fn emit(&self, stage: Stage) -> String {
        let target = match stage {
            Stage::Ir => return self.0.program.ir_listing(),
            Stage::Bytecode => return self.0.program.bytecode_listing(),
            Stage::OpenCl => self.0.engine.0.target,
            Stage::Cuda => crate::engine::target(crate::DeviceKind::Gpu, self.0.engine.0.layout),
        };
        self.tiers(target).lock().source()
    }

    pub(crate) fn tiers(&self, target: Target) -> SharedTiers {
        let Shared { engine, program, hash, tiers, .. } = &*self.0;
        let new = || SharedTiers::new(engine.clone(), program.clone(), hash, target);
        lock(tiers).entry(target).or_insert_with(new).clone()
    }

    /// The kernels of the engine's own layout.
    pub(crate) fn usual_tiers(&self) -> SharedTiers {
        self.tiers(self.0.engine.0.target)
    }

    pub(crate) fn all_tiers(&self) -> Vec<SharedTiers> {
        lock(&self.0.tiers).values().cloned().collect()
    }

    pub(crate) fn build_seconds(&self) -> f64 {
        self.all_tiers().iter().map(|tiers| tiers.lock().build_seconds()).sum()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.0.name).finish_non_exhaustive()
    }
}

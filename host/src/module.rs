//! A program that is ready to run on an engine.

use crate::batch::Batch;
use crate::engine::Engine;
use crate::intrinsic::Intrinsic;
use crate::lock;
use crate::symbols::Symbols;
use crate::tiering::SharedTiers;
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Input, WASI_MODULE, Wasi};
use gpuwasm_cl::{Target, Type};
use gpuwasm_compiler::{
    Export, Import, ImportKind, Linked, MAX_MODULE_BYTES, Program, Signature, ValueType, check_module_bytes,
};
use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// Parsing takes some tens of bytes for each.
const MAX_TEXT_BYTES: usize = 256 << 20;
/// A message may quote a line of the file, which can be as long as the file.
const MAX_QUOTED_CHARS: usize = 600;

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
    /// WASI needs that.
    pub exports_memory: bool,
    /// The imports that are not WASI's, in the order of their hypercall numbers.
    pub host_imports: Vec<HostImport>,
    has_barrier: bool,
    tiers: Mutex<HashMap<Target, SharedTiers>>,
}

#[derive(Clone)]
pub(crate) struct HostImport {
    pub module: String,
    pub name: String,
    pub signature: Signature,
    /// What it is, if we supply it.
    pub intrinsic: Option<Intrinsic>,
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

    /// Those of the engine's own layout.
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

/// A file's name and content.
pub(crate) fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let whole = || -> Result<_> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        check_module_bytes(file.metadata()?.len())?;
        // A pipe has no length, and may have no end.
        file.take(MAX_MODULE_BYTES + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = whole().with_context(|| format!("cannot read {}", path.display()))?;
    Ok((path.file_name().unwrap_or_default().to_string_lossy().into(), bytes))
}

pub(crate) fn binary(bytes: Vec<u8>) -> Result<Vec<u8>> {
    check_module_bytes(bytes.len() as u64)?;
    ensure!(!bytes.is_empty(), "not a WebAssembly module: it is empty");
    // A file that ends within the magic number is a truncated binary.
    if b"\0asm".starts_with(&bytes[..bytes.len().min(4)]) {
        return Ok(bytes);
    }
    ensure!(
        bytes.len() <= MAX_TEXT_BYTES,
        "it has no wasm header, and is larger than the limit of 256 MiB for a module as text"
    );
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "not a WebAssembly module: it has no wasm header and is not text");
    wat::parse_str(text).or_else(|error| {
        let message: String = error.to_string().chars().take(MAX_QUOTED_CHARS).collect();
        bail!("not a WebAssembly module: it has no wasm header, and as text it is invalid: {message}")
    })
}

pub(crate) fn unknown_import(import: Import) -> Result<Linked> {
    bail!("unknown import {:?} {:?}: only functions can be imported", import.module, import.name)
}

pub(crate) fn link_function(
    import: Import,
    signature: &Signature,
    host_imports: &mut Vec<HostImport>,
) -> Result<Linked> {
    let known = Wasi::ALL.iter().find(|call| import.module == WASI_MODULE && import.name == call.name());
    let Some(&call) = known else {
        let intrinsic = Intrinsic::named(import.module, import.name);
        intrinsic
            .iter()
            .try_for_each(|intrinsic| check_type(import.name, &intrinsic.signature(), signature))?;
        host_imports.push(HostImport {
            module: import.module.into(),
            name: import.name.into(),
            signature: signature.clone(),
            intrinsic,
        });
        return Ok(Linked::Hypercall(HYPERCALL_HOST + host_imports.len() as u32 - 1, Input::Nothing));
    };
    let expected = Signature {
        params: call.param_types().map(ValueType::Number).collect(),
        results: call.returns().then_some(ValueType::Number(Type::I32)).into_iter().collect(),
    };
    check_type(call.name(), &expected, signature)?;
    Ok(Linked::Hypercall(call.number(), call.input()))
}

fn check_type(name: &str, expected: &Signature, signature: &Signature) -> Result<()> {
    ensure!(signature == expected, "incompatible import type: {name} is {expected}, not {signature}");
    Ok(())
}

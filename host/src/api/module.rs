//! A program that is ready to run on an engine.

use super::{Batch, Engine};
use crate::model::{FunctionType, TierStatus, ValueKind};
use crate::policy::DeviceModel;
use crate::service::exported_function;
use crate::spec::{GuestModule, read, unknown_import};
use crate::tiering::{LayoutChoice, ModuleKernels};
use anyhow::{Context, Result, bail};
use gpuwasm_compiler::{Export, Import, Linked, ValueType};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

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
pub struct Module {
    pub(super) engine: Engine,
    pub(crate) guest: Arc<GuestModule>,
    /// For each of the engine's devices.
    pub(crate) kernels: Arc<[Arc<ModuleKernels>]>,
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
        Ok(Self::of_guest(engine.clone(), GuestModule::new(name, bytes, link_state)?.into()))
    }

    fn of_guest(engine: Engine, guest: Arc<GuestModule>) -> Self {
        Self { kernels: ModuleKernels::on_devices(&guest, &engine.contexts).into(), engine, guest }
    }

    /// The same module for another engine, without reading it again.
    pub fn on(&self, engine: Engine) -> Self {
        Self::of_guest(engine, self.guest.clone())
    }

    /// Whether it imports one of the barriers of module `gpuwasm`, and so needs a [`Batch::count`].
    pub fn has_barrier(&self) -> bool {
        self.guest.has_barrier
    }

    /// The type of the function that it exports as `name`.
    pub fn export_type(&self, name: &str) -> Result<FunctionType> {
        let function =
            exported_function(&self.guest.program, name).with_context(|| self.guest.name.clone())?;
        Ok(FunctionType::new(self.guest.program.signature(function)))
    }

    /// The type of the global that it exports as `name`.
    pub fn global_type(&self, name: &str) -> Result<ValueKind> {
        self.exported_global(name).map(|(_, ty)| ValueKind::of(ty))
    }

    /// Its static slot and its type.
    pub(super) fn exported_global(&self, name: &str) -> Result<(u32, ValueType)> {
        match self.guest.program.export(name) {
            Some(Export::Global(slot, ty)) => Ok((slot, ty)),
            _ => bail!("{}: it exports no global {name:?}", self.guest.name),
        }
    }

    /// The type of a function that it imports, unless that is WASI's.
    pub fn import_type(&self, module: &str, name: &str) -> Option<FunctionType> {
        let import =
            self.guest.host_imports.iter().find(|import| import.module == module && import.name == name)?;
        Some(FunctionType::new(&import.signature))
    }

    /// Starts to describe a run of many jobs.
    pub fn batch(&self) -> Batch {
        Batch::new(self.clone())
    }

    /// The BLAKE3 hash of the module in the binary format.
    pub fn hash(&self) -> [u8; 32] {
        *self.guest.hash.as_bytes()
    }

    /// Builds the kernel that [`crate::Tier::Compile`] would, so that later runs start compiled,
    /// and says how many functions are in it. A large module has none until it has run once.
    pub fn compile(&self) -> Result<usize> {
        self.kernels.iter().try_fold(0, |most, kernels| {
            let functions = kernels.usual().lock().compile_now()?;
            if let Some(choice) = LayoutChoice::new(kernels) {
                choice.grant_build();
            }
            Ok(functions.max(most))
        })
    }

    /// Builds all that this module's runs have shown to be hot, those of [`Batch::sample`] included, so that later runs
    /// start compiled. On a CPU that is for lockstep too, where it could be. It says how many functions are compiled.
    pub fn compile_hot_code(&self) -> Result<usize> {
        self.kernels.iter().try_fold(0, |most, kernels| {
            let functions = kernels.usual().lock().compile_hot_code(true)?;
            LayoutChoice::new(kernels).map_or(Ok(()), |choice| choice.compile_hot_code())?;
            Ok(functions.max(most))
        })
    }

    /// Whether its jobs are interpreted or compiled just now, and whether a build is under way. With several
    /// devices, it is the least advanced of each. It never waits for a build, so any thread may ask during a run.
    pub fn tier_status(&self) -> TierStatus {
        let most = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::max);
        self.kernels.iter().map(|kernels| kernels.status()).fold(TierStatus::default(), |all, one| {
            TierStatus {
                interpreted_share: most(all.interpreted_share, one.interpreted_share),
                build_seconds_left: most(all.build_seconds_left, one.build_seconds_left),
                build_outlives_process: all.build_outlives_process || one.build_outlives_process,
            }
        })
    }

    /// Prints a stage of compilation.
    pub fn emit(&self, stage: Stage) -> String {
        let kernels = &self.kernels[0];
        let target = match stage {
            Stage::Ir => return self.guest.program.ir_listing(),
            Stage::Bytecode => return self.guest.program.bytecode_listing(),
            Stage::OpenCl => kernels.context.target,
            Stage::Cuda => DeviceModel::gpu_target(kernels.context.layout),
        };
        kernels.for_target(target).lock().source()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.guest.name).finish_non_exhaustive()
    }
}

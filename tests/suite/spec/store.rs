//! A script's instances. An imported function is a host function that calls the exporter, and
//! any other import is a copy.

use super::script::Setup;
use super::twin::Twin;
use anyhow::{Context, Result, bail, ensure};
use gpuwasm::unstable;
use gpuwasm::{Batch, Instances, Layout, Outcome, Tier, Value};
use gpuwasm_compiler::{Export, Import, ImportKind, Limits, Linked, MAX_LOCKSTEP_SIZE, Signature, ValueType};
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use wasmparser::{Parser, Payload, RefType, TypeRef};

const SPECTEST: &str = r#"(module
  (global (export "global_i32") i32 (i32.const 666))
  (global (export "global_i64") i64 (i64.const 666))
  (global (export "global_f32") f32 (f32.const 666.6))
  (global (export "global_f64") f64 (f64.const 666.6))
  (table (export "table") 10 20 funcref)
  (memory (export "memory") 1 2)
  (func (export "print"))
  (func (export "print_i32") (param i32))
  (func (export "print_i64") (param i64))
  (func (export "print_f32") (param f32))
  (func (export "print_f64") (param f64))
  (func (export "print_i32_f32") (param i32 f32))
  (func (export "print_f64_f64") (param f64 f64)))"#;

/// The scripts that recurse without end reach any limit, and this one soon.
const MAX_STACK: u64 = 256 << 10;

fn limited(batch: Batch) -> Batch {
    batch.max_stack(MAX_STACK).max_memory(4 << 30)
}

#[derive(Debug)]
pub struct Trapped(pub String);

impl std::fmt::Display for Trapped {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "trap: {}", self.0)
    }
}

impl std::error::Error for Trapped {}

struct Instance {
    batch: Batch,
    module: gpuwasm::Module,
    lanes: usize,
    surface: Surface,
    /// Made when first needed, since in the compiled tier that takes a build.
    running: Mutex<Option<Instances>>,
    twin: Option<Mutex<Twin>>,
}

impl Instance {
    fn with<T>(&self, action: impl FnOnce(&mut Instances) -> Result<T>) -> Result<T> {
        let mut running = self.running.lock().unwrap();
        if running.is_none() {
            let (instances, outcomes) = unstable::instantiate(self.batch.clone(), self.lanes)?;
            self.agreed(outcomes)?;
            *running = Some(instances);
        }
        action(running.as_mut().unwrap())
    }

    fn call(&self, export: &str, args: &[Value]) -> Result<Vec<Value>> {
        match unstable::program(&self.module).export(export) {
            Some(Export::Global(slot, ty)) => {
                self.with(|instances| Ok(unstable::globals(instances, slot, ty)?[..1].to_vec()))
            }
            _ => match &self.twin {
                Some(twin) => {
                    result(&self.with(|instances| twin.lock().unwrap().call(instances, export, args))?)
                }
                None => self.agreed(self.with(|instances| instances.call(export, |_| args))?),
            },
        }
    }

    fn agreed(&self, outcomes: Vec<Outcome>) -> Result<Vec<Value>> {
        let gist = |outcome: &Outcome| format!("{:?}", (&outcome.values, &outcome.trap, outcome.fuel));
        ensure!(
            outcomes.len() == self.lanes && outcomes.iter().all(|other| gist(other) == gist(&outcomes[0])),
            "{outcomes:?}"
        );
        result(&outcomes[0])
    }
}

fn result(outcome: &Outcome) -> Result<Vec<Value>> {
    match outcome {
        Outcome { trap: Some(trap), .. } => Err(Trapped(trap.kind.into()).into()),
        // A trap in an imported function comes back as its error.
        Outcome { message: Some(message), .. } => {
            Err(Trapped(message.strip_prefix("trap: ").context(message.clone())?.into()).into())
        }
        outcome => Ok(outcome.values.clone()),
    }
}

/// What linking needs to know of a module that the compiler does not keep.
#[derive(Default)]
struct Surface {
    mutable_globals: Vec<bool>,
    tables: Vec<(bool, Limits)>,
    memories: Vec<Limits>,
    /// The index of each export.
    exported: HashMap<String, usize>,
    instructions: BTreeSet<String>,
}

impl Surface {
    fn read(wasm: &[u8]) -> Result<Self> {
        let table = |ty: wasmparser::TableType| (ty.element_type != RefType::EXTERNREF, ty.into());
        let mut surface = Self::default();
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::ImportSection(imports) => {
                    imports.into_imports().flatten().for_each(|import| match import.ty {
                        TypeRef::Global(ty) => surface.mutable_globals.push(ty.mutable),
                        TypeRef::Table(ty) => surface.tables.push(table(ty)),
                        TypeRef::Memory(ty) => surface.memories.push(ty.into()),
                        _ => {}
                    })
                }
                Payload::GlobalSection(globals) => surface
                    .mutable_globals
                    .extend(globals.into_iter().flatten().map(|global| global.ty.mutable)),
                Payload::TableSection(tables) => {
                    surface.tables.extend(tables.into_iter().flatten().map(|defined| table(defined.ty)))
                }
                Payload::MemorySection(memories) => {
                    surface.memories.extend(memories.into_iter().flatten().map(Limits::from))
                }
                Payload::ExportSection(exports) => {
                    surface.exported.extend(
                        exports
                            .into_iter()
                            .flatten()
                            .map(|export| (export.name.into(), export.index as usize)),
                    );
                }
                Payload::CodeSectionEntry(body) => {
                    let names = body
                        .get_operators_reader()?
                        .into_iter()
                        .flatten()
                        .map(|operator| format!("{operator:?}"));
                    surface.instructions.extend(names.map(|name| name.split(' ').next().unwrap().to_owned()));
                }
                _ => {}
            }
        }
        Ok(surface)
    }
}

pub struct Store {
    setup: Setup,
    /// By the name that a script gives them. `None` is the latest.
    named: HashMap<Option<String>, Arc<Instance>>,
    registered: HashMap<String, Arc<Instance>>,
    instructions: BTreeSet<String>,
}

impl Store {
    pub fn new(setup: Setup) -> Self {
        let mut store =
            Self { setup, named: HashMap::new(), registered: HashMap::new(), instructions: BTreeSet::new() };
        let spectest = store.link(wat::parse_str(SPECTEST).unwrap()).unwrap();
        store.registered.insert("spectest".into(), Arc::new(spectest));
        store
    }

    pub fn define(&mut self, name: Option<&str>, wasm: Vec<u8>) -> Result<()> {
        self.named.remove(&None);
        let instance = Arc::new(self.link(wasm)?);
        if self.setup.config.1 == Tier::Interpret || unstable::program(&instance.module).start().is_some() {
            instance.with(|_| Ok(()))?;
        }
        self.named.extend([name, None].map(|name| (name.map(Into::into), instance.clone())));
        Ok(())
    }

    pub fn register(&mut self, as_name: &str, name: Option<&str>) -> Result<()> {
        self.registered.insert(as_name.into(), self.instance(name)?);
        Ok(())
    }

    pub fn instantiate(&self, wasm: Vec<u8>) -> Result<()> {
        self.link(wasm)?.with(|_| Ok(()))
    }

    /// Whether the module is turned down before its imports are looked at.
    pub fn refuses(&self, wasm: Vec<u8>) -> bool {
        let mut linked = false;
        let mut link = |_: Import| {
            linked = true;
            bail!("an import")
        };
        unstable::module(&self.setup.config.engine_without_helper(), wasm, &mut link).is_err() && !linked
    }

    pub fn call(&mut self, name: Option<&str>, export: &str, args: &[Value]) -> Result<Vec<Value>> {
        let instance = self.instance(name)?;
        if !instance.surface.instructions.is_subset(&self.instructions) {
            self.instructions.extend(instance.surface.instructions.iter().cloned());
        }
        let values = instance.call(export, args)?;
        // A failed build would leave the tests to the interpreter, which passes them too.
        if self.setup.config.1 == Tier::Compile && !self.setup.stop_everywhere {
            let program = unstable::program(&instance.module);
            let is_due = |&function: &u32| match self.setup.config.2 {
                Layout::Lockstep => {
                    program.code().len() <= MAX_LOCKSTEP_SIZE && program.suits_lockstep(function)
                }
                _ => !program.is_import(function),
            };
            let due = (0..program.function_count()).filter(is_due).count();
            ensure!(unstable::compiled_functions(&instance.module) >= due, "not all is compiled");
        }
        Ok(values)
    }

    /// The instructions in the modules that were called.
    pub fn finish(self) -> BTreeSet<String> {
        self.instructions
    }

    fn instance(&self, name: Option<&str>) -> Result<Arc<Instance>> {
        self.named.get(&name.map(Into::into)).cloned().context("the module was not made")
    }

    fn exporter(&self, module: &str, name: &str) -> Result<(Arc<Instance>, Export)> {
        let instance = self.registered.get(module).context("unknown import")?;
        Ok((instance.clone(), unstable::program(&instance.module).export(name).context("unknown import")?))
    }

    fn link(&self, wasm: Vec<u8>) -> Result<Instance> {
        let surface = Surface::read(&wasm)?;
        let twin = (self.setup.config.2 == Layout::Lockstep)
            .then(|| Twin::new(&wasm, self.setup.lanes, limited))
            .flatten();
        let module = unstable::module(&self.setup.config.engine_without_helper(), wasm, &mut |import| {
            self.copy(import)
        })?;
        let mut batch = unstable::import(limited(module.batch()), |module, name, wanted: &Signature| {
            let (exporter, export) = self.exporter(module, name)?;
            let program = unstable::program(&exporter.module);
            ensure!(
                matches!(export, Export::Function(index) if program.signature(index) == wanted),
                "incompatible import type"
            );
            let name = name.to_owned();
            Ok(move |args: &[Value]| exporter.call(&name, args))
        })?;
        if self.setup.stop_everywhere {
            batch = unstable::alternate_tiers(unstable::slice(batch, 1));
        }
        Ok(Instance {
            batch,
            module,
            lanes: self.setup.lanes,
            surface,
            running: Mutex::new(None),
            twin: twin.map(Mutex::new),
        })
    }

    fn copy(&self, import: Import) -> Result<Linked> {
        let (exporter, export) = self.exporter(import.module, import.name)?;
        let (offered, wanted) = match (import.kind, export) {
            (ImportKind::Tag(wanted), Export::Tag(tag))
                if unstable::program(&exporter.module).tag_signature(tag) == wanted =>
            {
                return Ok(Linked::Tag);
            }
            (ImportKind::Global { ty, mutable }, Export::Global(_, offered))
                if ty == offered
                    && mutable
                        == exporter.surface.mutable_globals[exporter.surface.exported[import.name]] =>
            {
                return Ok(Linked::Global(unstable::bits(exporter.call(import.name, &[])?[0])));
            }
            (ImportKind::Memory(wanted), Export::Memory) => {
                (exporter.surface.memories[exporter.surface.exported[import.name]], wanted)
            }
            (ImportKind::Table { element, limits }, Export::Table) => {
                let (of_functions, offered) = exporter.surface.tables[exporter.surface.exported[import.name]];
                ensure!(of_functions == (element == ValueType::FuncRef), "incompatible import type");
                (offered, limits)
            }
            _ => bail!("incompatible import type"),
        };
        let within_maximum =
            wanted.maximum.is_none_or(|wanted| offered.maximum.is_some_and(|offered| offered <= wanted));
        let is_alike = offered.is_64 == wanted.is_64;
        ensure!(offered.initial >= wanted.initial && within_maximum && is_alike, "incompatible import type");
        Ok(Linked::Sized(offered))
    }
}

//! Adds a component's core instances to the module.

use super::adapter::Adapter;
use super::handles::HandleTypes;
use super::items::{Canonical, CoreInstance, CoreItem, Function, Lifted};
use super::start::{Before, Start};
use super::values::CallTypes;
use super::world::RUN;
use crate::module::{Body, Item, Link, Module};
use crate::{Signature, ValueType};
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::Type;
use std::collections::HashMap;
use std::ops::Range;
use wasmparser::Operator::{Call, GlobalSet, I32Const, LocalGet};
use wasmparser::TypeRef;

/// Of core modules and of components together.
pub(super) const MAX_INSTANCES: usize = 1000;
const MAX_MEMORIES: usize = 100;
/// A part of the file can be instantiated many times. All instances together may hold this many times its bytes.
const MAX_BYTES_PER_BYTE: usize = 8;
const SPARE_BYTES: usize = 16 << 20;

pub(super) struct Fusion<'a, 'l> {
    /// The file, and then the adapter.
    pub bytes: &'a [u8],
    /// The file alone.
    pub component: &'a [u8],
    /// The modules of `call.rs`, which will follow `bytes`.
    pub call_modules: Vec<u8>,
    pub adapter: Adapter,
    pub link: &'a mut Link<'l>,
    pub call_types: HashMap<Lifted, CallTypes<'a>>,
    pub handle_types: HandleTypes<'a>,
    made: HashMap<Canonical<'a>, u32>,
    start: Start,
    instances: usize,
    instantiated_bytes: usize,
}

impl<'a, 'l> Fusion<'a, 'l> {
    pub fn new(bytes: &'a [u8], file_length: usize, adapter: Adapter, link: &'a mut Link<'l>) -> Self {
        Self {
            bytes,
            component: &bytes[..file_length],
            call_modules: Vec::new(),
            adapter,
            link,
            call_types: HashMap::new(),
            handle_types: HandleTypes::default(),
            made: HashMap::new(),
            start: Start::default(),
            instances: 0,
            instantiated_bytes: 0,
        }
    }

    pub fn count_instance(&mut self, bytes: usize) -> Result<()> {
        self.instances += 1;
        ensure!(self.instances <= MAX_INSTANCES, "it exceeds the limit of {MAX_INSTANCES} instances");
        self.count_bytes(bytes)
    }

    pub fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        self.instantiated_bytes += bytes;
        ensure!(
            self.instantiated_bytes <= MAX_BYTES_PER_BYTE * self.bytes.len() + SPARE_BYTES,
            "its instances together exceed the limit of {MAX_BYTES_PER_BYTE} times its size"
        );
        Ok(())
    }

    /// Keeps the types of a function that another component may call.
    pub fn describe(&mut self, lifted: Lifted, types: impl FnOnce() -> Result<CallTypes<'a>>) -> Result<()> {
        if !self.call_types.contains_key(&lifted) {
            let types = types()?;
            self.count_bytes(types.parts)?;
            self.call_types.insert(lifted, types);
        }
        Ok(())
    }

    /// Adds an instance of the core module that lies at `range`.
    pub fn instantiate(
        &mut self,
        module: &mut Module,
        range: Range<usize>,
        args: &HashMap<&str, &CoreInstance<'a>>,
    ) -> Result<CoreInstance<'a>> {
        self.count_instance(range.len())?;
        let before = Before::of(module);
        let instance = module.read(&self.bytes[range.clone()], range.start, &mut |module, import| match (
            args.get(import.module).and_then(|instance| instance.get(import.name)),
            import.ty,
        ) {
            (Some(&CoreItem::Exported(item)), _) => Ok(item),
            (Some(&CoreItem::Canonical(canonical)), TypeRef::Func(ty)) => {
                if !self.made.contains_key(&canonical) {
                    let function = self.canonical_function(module, canonical, ty)?;
                    self.made.insert(canonical, function);
                }
                Ok(Item::Function(self.made[&canonical]))
            }
            _ => bail!("the import {:?} {:?} is not given", import.module, import.name),
        })?;
        // The first is the adapter's.
        ensure!(module.memories.len() <= 1 + MAX_MEMORIES, "it exceeds the limit of {MAX_MEMORIES} memories");
        self.start.add_instance(module, self.bytes, &before, instance.start);
        Ok(instance.exports.into_iter().map(|(name, item)| (name, CoreItem::Exported(item))).collect())
    }

    /// Gives the function that calls `run`, and exits with its result. It also gives [`Self::call_modules`].
    pub fn finish(mut self, module: &mut Module, run: &Function) -> Result<(u32, Vec<u8>)> {
        let expected = Signature { params: Vec::new(), results: vec![ValueType::Number(Type::I32)] };
        let (run, post_return) = match *run {
            Function::Lifted(Lifted { core: run, options, .. }) if *module.signature(run) == expected => {
                (run, options.post_return)
            }
            _ => bail!(
                "`run` of its export `{RUN}` must be a function of its own that takes nothing and gives a `result`"
            ),
        };
        let (exit, result) =
            (self.adapter_export(module, "wasi:cli/exit#exit")?, || LocalGet { local_index: 0 });
        let global_index = self.adapter.is_confined();
        let after = post_return.into_iter().flat_map(|function_index| {
            [I32Const { value: 1 }, GlobalSet { global_index }, result(), Call { function_index }]
        });
        let ty = module.add_type(&[wasmparser::ValType::I32], &[]);
        let end = module.add_function(
            "exit",
            ty,
            Body::Generated(after.chain([result(), Call { function_index: exit }]).collect()),
        );
        let ty = module.add_type(&[], &[]);
        let main = [run, end].map(|function_index| Call { function_index });
        let main = module.add_function("_start", ty, Body::Generated(main.into()));
        self.start.finish(module);
        self.adapter.remove_unused(module, self.bytes)?;
        Ok((main, self.call_modules))
    }
}

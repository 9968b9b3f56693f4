//! Adds a component's core instances to the module, and the functions that the canonical ABI defines for them.

use super::adapter::{Adapter, SOCKET_TYPES};
use super::items::{Canonical, CoreInstance, CoreItem, Function, Imported, Options, Resource};
use super::start::{Before, Start};
use super::world::{RUN, of_wasi_0_2};
use crate::module::{Body, Item, Link, Module};
use crate::{Signature, ValueType};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::{TrapCode, Type};
use std::collections::HashMap;
use std::ops::Range;
use wasmparser::Operator::{Call, I32Const, LocalGet};
use wasmparser::{Import, TypeRef};

/// Of core modules and of components together.
const MAX_INSTANCES: usize = 1000;
const MAX_MEMORIES: usize = 100;
/// A part of the file can be instantiated many times. All instances together may hold this many times its bytes.
const MAX_BYTES_PER_BYTE: usize = 8;
const SPARE_BYTES: usize = 16 << 20;

pub(super) struct Fusion<'a, 'l> {
    pub bytes: &'a [u8],
    adapter: Adapter,
    link: &'a mut Link<'l>,
    made: HashMap<Canonical<'a>, u32>,
    start: Start,
    instances: usize,
    instantiated_bytes: usize,
}

impl<'a, 'l> Fusion<'a, 'l> {
    pub fn new(bytes: &'a [u8], adapter: Adapter, link: &'a mut Link<'l>) -> Self {
        Self {
            bytes,
            adapter,
            link,
            made: HashMap::new(),
            start: Start::default(),
            instances: 0,
            instantiated_bytes: 0,
        }
    }

    pub fn count_instance(&mut self, range: &Range<usize>) -> Result<()> {
        (self.instances, self.instantiated_bytes) =
            (self.instances + 1, self.instantiated_bytes + range.len());
        ensure!(self.instances <= MAX_INSTANCES, "it exceeds the limit of {MAX_INSTANCES} instances");
        ensure!(
            self.instantiated_bytes <= MAX_BYTES_PER_BYTE * self.bytes.len() + SPARE_BYTES,
            "its instances together exceed the limit of {MAX_BYTES_PER_BYTE} times its size"
        );
        Ok(())
    }

    /// Adds an instance of the core module that lies at `range`.
    pub fn instantiate(
        &mut self,
        module: &mut Module,
        range: Range<usize>,
        args: &HashMap<&str, &CoreInstance<'a>>,
    ) -> Result<CoreInstance<'a>> {
        self.count_instance(&range)?;
        let before = Before::of(module);
        let instance = module.read(self.bytes, range, &mut |module, import| match (
            args.get(import.module).and_then(|instance| instance.get(import.name)),
            import.ty,
        ) {
            (Some(&CoreItem::Exported(item)), _) => Ok(item),
            (Some(&CoreItem::Canonical(canonical)), TypeRef::Func(ty)) => {
                if !self.made.contains_key(&canonical) {
                    let function = self.make(module, canonical, ty)?;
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

    fn make(&mut self, module: &mut Module, canonical: Canonical, ty: u32) -> Result<u32> {
        let (name, resource) = match canonical {
            Canonical::Lowered(Function::Imported(import), options) => {
                let export =
                    of_wasi_0_2(import.interface).map(|interface| format!("{interface}#{}", import.name));
                return self.import(module, import, export, options, ty);
            }
            Canonical::Lowered(Function::Lifted(..), _) => {
                bail!(
                    "it is composed of components that call one another, which is not supported: link the parts into one"
                )
            }
            Canonical::Drop(Resource::Imported(Imported { interface, name })) => {
                let name = &format!("[resource-drop]{name}");
                let is_wasi =
                    of_wasi_0_2(interface).is_some_and(|interface| !interface.starts_with("wasi:http/"));
                return self.import(
                    module,
                    Imported { interface, name },
                    is_wasi.then(|| name.clone()),
                    Options::default(),
                    ty,
                );
            }
            Canonical::New(resource) => ("resource.new", resource),
            Canonical::Rep(resource) => ("resource.rep", resource),
            Canonical::Drop(resource) => ("resource.drop", resource),
        };
        let Resource::Own { number, destructor } = resource else {
            bail!("{name} is given an imported type")
        };
        let function_index = self.adapter_export(module, name)?;
        let mut code =
            vec![LocalGet { local_index: 0 }, I32Const { value: number as i32 }, Call { function_index }];
        if let Canonical::Drop(_) = canonical {
            code.push(
                destructor.map_or(wasmparser::Operator::Drop, |function_index| Call { function_index }),
            );
        }
        Ok(module.add_function(name, ty, Body::Generated(code)))
    }

    /// `export` is the name that the adapter would have for it. What that lacks is left to the caller, as a core function.
    fn import(
        &mut self,
        module: &mut Module,
        import: Imported,
        export: Option<String>,
        options: Options,
        ty: u32,
    ) -> Result<u32> {
        let Imported { interface, name } = import;
        let found =
            export.as_ref().map(|export| self.adapter.export(module, self.bytes, self.link, options, export));
        if let Some(function) = found.transpose()?.flatten() {
            let (expected, given) = (module.signature(function), &module.signatures[ty as usize]);
            ensure!(
                expected == given,
                "incompatible import type: {interface:?} {name:?} is lowered to {expected}, not {given}"
            );
            ensure!(
                !options.has_utf16 || options.memory.is_none(),
                "it takes WASI's strings as UTF-16, which is not supported: make the component with `--encoding utf8`"
            );
            return Ok(function);
        }
        // No socket is ever made, so no handle can be one.
        let resource = name.split([']', '.']).nth(1).unwrap_or_default();
        if export.is_some() && interface.starts_with("wasi:sockets/") && SOCKET_TYPES.contains(&resource) {
            return Ok(module.add_function(name, ty, Body::Trap(TrapCode::UnknownHandle)));
        }
        match module.link(Import { module: interface, name, ty: TypeRef::Func(ty) }, self.link)? {
            Item::Function(function) => Ok(function),
            _ => unreachable!("a function is linked as one"),
        }
    }

    /// For one that uses no memory of the guest's.
    fn adapter_export(&mut self, module: &mut Module, name: &str) -> Result<u32> {
        self.adapter
            .export(module, self.bytes, self.link, Options::default(), name)?
            .context("the adapter lacks a function")
    }

    /// Gives the function that calls `run`, and exits with its result.
    pub fn finish(mut self, module: &mut Module, run: &Function) -> Result<u32> {
        let expected = Signature { params: Vec::new(), results: vec![ValueType::Number(Type::I32)] };
        let (run, post_return) = match *run {
            Function::Lifted(run, options) if *module.signature(run) == expected => {
                (run, options.post_return)
            }
            _ => bail!(
                "`run` of its export `{RUN}` must be a function of its own that takes nothing and gives a `result`"
            ),
        };
        let (exit, result) =
            (self.adapter_export(module, "wasi:cli/exit#exit")?, || LocalGet { local_index: 0 });
        let after = post_return.into_iter().flat_map(|function_index| [result(), Call { function_index }]);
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
        Ok(main)
    }
}

//! Makes the core functions that the canonical ABI defines: lowered functions, and those on resources.

use super::adapter::SOCKET_TYPES;
use super::call::{Side, module_text};
use super::fusion::Fusion;
use super::items::{Canonical, Function, Imported, Lifted, Options, Resource};
use super::world::of_wasi_0_2;
use crate::module::{Body, Item, Module};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::TrapCode;
use wasmparser::Operator::{
    self, Block, Call, End, GlobalGet, I32Const, If, LocalGet, Return, TryTable, Unreachable,
};
use wasmparser::{BlockType, Catch, Import, TypeRef};

const IF: Operator<'static> = If { blockty: BlockType::Empty };
const HANDLE: Operator<'static> = LocalGet { local_index: 0 };

impl<'a> Fusion<'a, '_> {
    /// `ty` is the type that a core module imports it with.
    pub(super) fn canonical_function(
        &mut self,
        module: &mut Module,
        canonical: Canonical<'a>,
        ty: u32,
    ) -> Result<u32> {
        let (name, code) = match canonical {
            Canonical::Lowered(Function::Imported(import), options) => {
                let export =
                    of_wasi_0_2(import.interface).map(|interface| format!("{interface}#{}", import.name));
                let function = self.import(module, import, export, options, ty)?;
                (import.name, forward(module, function))
            }
            Canonical::Lowered(Function::Lifted(lifted), options) => {
                let function = self.call_between(module, options, lifted, ty)?;
                ("canon lower", forward(module, function))
            }
            Canonical::New(resource, holder) => {
                ("resource.new", self.on_handle(module, "resource.new", resource, holder)?.into())
            }
            Canonical::Rep(resource, holder) => {
                let code = self.on_handle(module, "resource.rep", resource, holder)?;
                return Ok(module.add_function("resource.rep", ty, Body::Generated(code.into())));
            }
            Canonical::Drop(resource, holder) => {
                ("resource.drop", self.drop_handle(module, resource, holder, ty)?)
            }
        };
        let no_values = module.add_type(&[], &[]);
        let function_index = module.add_function("trap", no_values, Body::Trap(TrapCode::CannotLeave));
        let guard =
            [GlobalGet { global_index: self.adapter.is_confined() }, IF, Call { function_index }, End];
        Ok(module.add_function(name, ty, Body::Generated([&guard[..], &code].concat())))
    }

    /// The code that calls one of the adapter's functions with the first parameter, and the number of a type.
    fn on_handle(
        &mut self,
        module: &mut Module,
        name: &str,
        resource: Resource<'a>,
        holder: usize,
    ) -> Result<[Operator<'static>; 3]> {
        let value = self.handle_types.number(holder, resource)? as i32;
        Ok([HANDLE, I32Const { value }, Call { function_index: self.adapter_export(module, name)? }])
    }

    fn drop_handle(
        &mut self,
        module: &mut Module,
        resource: Resource<'a>,
        holder: usize,
        ty: u32,
    ) -> Result<Vec<Operator<'static>>> {
        let mut code =
            [&self.on_handle(module, "end_borrow", resource, holder)?[..], &[IF, Return, End]].concat();
        match resource {
            Resource::Own { destructor, .. } => {
                code.extend(self.on_handle(module, "resource.drop", resource, holder)?);
                let destructor = destructor.map(|function| without_exceptions(module, function));
                code.push(destructor.map_or(Operator::Drop, |function_index| Call { function_index }));
            }
            Resource::Imported(Imported { interface, name }) => {
                let name = &format!("[resource-drop]{name}");
                let is_wasi =
                    of_wasi_0_2(interface).is_some_and(|interface| !interface.starts_with("wasi:http/"));
                let options = Options { instance: holder, ..Options::default() };
                let function = self.import(
                    module,
                    Imported { interface, name },
                    is_wasi.then(|| name.clone()),
                    options,
                    ty,
                )?;
                if let Body::Hypercall(..) = module.bodies[function as usize] {
                    code.clear();
                }
                code.extend(forward(module, function));
            }
        }
        Ok(code)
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

    /// The function through which an instance, with these options, calls one that is lifted.
    fn call_between(
        &mut self,
        module: &mut Module,
        options: Options,
        lifted: Lifted,
        ty: u32,
    ) -> Result<u32> {
        if options.instance == lifted.options.instance {
            return Ok(module.add_function("canon lift", ty, Body::Trap(TrapCode::CannotEnter)));
        }
        let sides = [
            Side { name: "caller", options, signature: &module.signatures[ty as usize] },
            Side { name: "callee", options: lifted.options, signature: module.signature(lifted.core) },
        ];
        let text =
            module_text(&self.call_types[&lifted], sides, &mut self.handle_types, module.thrown_slots > 0)?;
        let binary = wat::parse_str(text)?;
        self.count_bytes(binary.len())?;
        crate::validate::validate(&binary)?;
        let offset = self.bytes.len() + self.call_modules.len();
        let instance = module.read(&binary, offset, &mut |module, import| {
            let options = match import.module {
                "caller" => options,
                "callee" => lifted.options,
                "shared" => Options::default(),
                _ => return self.adapter.shared_import(module, import, self.link),
            };
            Ok(match (import.name, options.post_return) {
                ("memory", _) => Item::Memory(options.memory.unwrap_or_default()),
                ("function", _) => Item::Function(lifted.core),
                ("post_return", Some(function)) => Item::Function(function),
                (name, _) => Item::Function(self.own_export(module, options, name)?),
            })
        })?;
        let [(_, Item::Function(function))] = instance.exports[..] else { bail!("a call has no function") };
        self.call_modules.extend(binary);
        Ok(function)
    }

    fn own_export(&mut self, module: &mut Module, options: Options, name: &str) -> Result<u32> {
        self.adapter
            .export(module, self.bytes, self.link, options, name)?
            .context("the adapter lacks a function")
    }

    /// For one that uses no memory of the guest's, and takes the numbers of types as they are.
    pub(super) fn adapter_export(&mut self, module: &mut Module, name: &str) -> Result<u32> {
        self.own_export(module, Options::default(), name)
    }
}

/// A function like this one, which traps where that would throw, as the canonical ABI demands.
pub(super) fn without_exceptions(module: &mut Module, function: u32) -> u32 {
    if module.thrown_slots == 0 {
        return function;
    }
    let no_values = module.add_type(&[], &[]);
    let function_index = module.add_function("trap", no_values, Body::Trap(TrapCode::UncaughtException));
    let try_table = wasmparser::TryTable { ty: BlockType::Empty, catches: vec![Catch::All { label: 0 }] };
    let code = [
        &[Block { blockty: BlockType::Empty }, TryTable { try_table }][..],
        &forward(module, function),
        &[Return, End, End, Call { function_index }, Unreachable],
    ];
    module.add_function("catch", module.function_types[function as usize], Body::Generated(code.concat()))
}

/// The code that passes all parameters on to a function.
fn forward(module: &Module, function_index: u32) -> Vec<Operator<'static>> {
    let params = 0..module.signature(function_index).params.len() as u32;
    params.map(|local_index| LocalGet { local_index }).chain([Call { function_index }]).collect()
}

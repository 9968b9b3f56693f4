//! The adapter from WASI 0.2 to preview 1. Its source is the WebAssembly text beside this file.
//!
//! It exports each function as `interface#name`, with no version and with the core type that lowering gives it. A
//! component has one copy for each set of options that it lowers with. `state.wat` is what they share.

use super::canonical::without_exceptions;
use super::handles::wasi_offset;
use super::items::Options;
use crate::ValueType;
use crate::module::{Body, HEAP, Item, Link, Module, function_body};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::abi::PAGE_BYTES;
use gpuwasm_cl::hypercall::WASI_MODULE;
use gpuwasm_cl::{TrapCode, Type};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;
use wasmparser::Operator::{self, Call, I32Add, I32Const, I32Shl, I32WrapI64, LocalGet, MemorySize};
use wasmparser::{Import, TypeRef};

const SOURCE: &str = concat!(
    "(module",
    include_str!("imports.wat"),
    include_str!("values.wat"),
    include_str!("strings.wat"),
    include_str!("handles.wat"),
    include_str!("transfers.wat"),
    include_str!("streams.wat"),
    include_str!("poll.wat"),
    include_str!("process.wat"),
    include_str!("files.wat"),
    include_str!("metadata.wat"),
    include_str!("folders.wat"),
    ")"
);

/// The state, and then the adapter.
static BINARIES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    [include_str!("state.wat"), SOURCE].map(|text| wat::parse_str(text).expect("a test checks the adapter"))
});

const MAX_COPIES: usize = 200;

/// The resources of `wasi:sockets` that the adapter never makes.
pub(super) const SOCKET_TYPES: [&str; 5] = [
    "tcp-socket",
    "udp-socket",
    "incoming-datagram-stream",
    "outgoing-datagram-stream",
    "resolve-address-stream",
];

pub(super) struct Adapter {
    /// Where it lies in the file.
    range: Range<usize>,
    /// The imports that all copies share.
    shared: HashMap<String, Item>,
    /// The exports of each.
    copies: HashMap<Options, HashMap<String, Item>>,
    scopes: HashSet<usize>,
    used: Vec<u32>,
}

impl Adapter {
    /// It must come first, so that its memory starts the heap.
    pub fn append_to(module: &mut Module, bytes: &mut Vec<u8>) -> Result<Self> {
        let [state, range] = BINARIES.each_ref().map(|binary| {
            bytes.extend(binary);
            bytes.len() - binary.len()..bytes.len()
        });
        let state = module
            .read(&bytes[state.clone()], state.start, &mut |_, _| bail!("the state imports nothing"))?;
        let shared = state.exports.into_iter().chain([("heap", Item::Memory(HEAP))]);
        let shared = shared.map(|(name, item)| (name.into(), item)).collect();
        Ok(Self { range, shared, copies: HashMap::new(), scopes: HashSet::new(), used: Vec::new() })
    }

    pub fn export(
        &mut self,
        module: &mut Module,
        bytes: &[u8],
        link: &mut Link,
        options: Options,
        name: &str,
    ) -> Result<Option<u32>> {
        let key = Options { post_return: None, ..options };
        if !self.copies.contains_key(&key) {
            ensure!(
                self.copies.len() < MAX_COPIES,
                "it exceeds the limit of {MAX_COPIES} sets of canonical options"
            );
            let copy =
                module.read(
                    &bytes[self.range.clone()],
                    self.range.start,
                    &mut |module, import| match import.module {
                        "guest" => Ok(of_guest(module, import, options)),
                        _ => self.shared_import(module, import, link),
                    },
                )?;
            self.scopes.insert(module.scopes.len() - 1);
            self.copies
                .insert(key, copy.exports.into_iter().map(|(name, item)| (name.into(), item)).collect());
        }
        let Some(&Item::Function(function)) = self.copies[&key].get(name) else { return Ok(None) };
        self.used.push(function);
        Ok(Some(function))
    }

    /// The index of the global `is_confined` of `state.wat`.
    pub fn is_confined(&self) -> u32 {
        let Item::Global(index) = self.shared["is_confined"] else { unreachable!("the state exports it") };
        index
    }

    /// A trap, a part of the state, or a call of preview 1.
    pub fn shared_import(&mut self, module: &mut Module, import: Import, link: &mut Link) -> Result<Item> {
        if let Some(&item) = self.shared.get(import.name) {
            return Ok(item);
        }
        let item = match (import.module, import.ty) {
            ("trap", TypeRef::Func(ty)) => {
                let code = TrapCode::ALL
                    .iter()
                    .find(|code| code.message() == import.name)
                    .context("no such trap")?;
                Item::Function(module.add_function("trap", ty, Body::Trap(*code)))
            }
            // On the device a reference is a word like any other.
            ("cast", TypeRef::Func(ty)) => Item::Function(module.add_function(
                import.name,
                ty,
                Body::Generated(vec![LocalGet { local_index: 0 }]),
            )),
            _ => module.link(Import { module: WASI_MODULE, ..import }, link)?,
        };
        self.shared.insert(import.name.into(), item);
        Ok(item)
    }

    /// Empties the functions that nothing calls, so that they are neither lowered nor compiled.
    pub fn remove_unused(mut self, module: &mut Module, bytes: &[u8]) -> Result<()> {
        let mut reached = HashSet::new();
        while let Some(function) = self.used.pop() {
            if let Body::Code(range, scope) = &module.bodies[function as usize]
                && self.scopes.contains(scope)
                && reached.insert(function)
            {
                for operator in function_body(bytes, range.clone()).get_operators_reader()? {
                    if let Call { function_index } = operator? {
                        self.used.push(module.scopes[*scope].functions[function_index as usize]);
                    }
                }
            }
        }
        for (function, body) in (0..).zip(&mut module.bodies) {
            if matches!(body, Body::Code(_, scope) if self.scopes.contains(scope))
                && !reached.contains(&function)
            {
                *body = Body::Trap(TrapCode::Unreachable);
            }
        }
        Ok(())
    }
}

/// A function that needs a memory or a `realloc` traps if it was lowered with none.
fn of_guest(module: &mut Module, import: Import, options: Options) -> Item {
    let memory = options.memory.unwrap_or_default();
    let ty = match import.ty {
        TypeRef::Func(ty) => ty,
        TypeRef::Global(_) => {
            let value = match import.name {
                "encoding" => options.encoding as u32,
                "page_bytes" => options.memory.map_or(0, |_| PAGE_BYTES),
                _ => wasi_offset(options.instance),
            };
            return Item::Global(module.add_global(ValueType::Number(Type::I32), false, value.into()));
        }
        _ => return Item::Memory(memory),
    };
    Item::Function(match (import.name, options.realloc) {
        ("base", _) => module.add_function("base", ty, Body::Generated(base_of(module, memory))),
        (_, Some(realloc)) => without_exceptions(module, realloc),
        _ => module.add_function("realloc", ty, Body::Trap(TrapCode::Unreachable)),
    })
}

/// The code that adds up the sizes of the memories before this one.
fn base_of(module: &Module, memory: u32) -> Vec<Operator<'static>> {
    let size = |mem: u32| {
        [
            Some(MemorySize { mem }),
            module.memories[mem as usize].limits.is_64.then_some(I32WrapI64),
            Some(I32Add),
        ]
    };
    let sum = (0..memory).flat_map(size).flatten();
    [I32Const { value: 0 }].into_iter().chain(sum).chain([I32Const { value: 16 }, I32Shl]).collect()
}

#[cfg(test)]
mod tests {
    /// Loading does not validate it.
    #[test]
    fn the_adapter_is_valid() {
        for text in [include_str!("state.wat"), super::SOURCE] {
            let binary = wat::parse_str(text).unwrap_or_else(|error| panic!("{error}"));
            crate::validate::validate(&binary).unwrap();
        }
    }
}

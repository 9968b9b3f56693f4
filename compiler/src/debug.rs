//! What a module says for the sake of people: its locals' names, its DWARF, and how its linker laid
//! its memory out. Validation covers none of this, so whatever is broken is left out.

use crate::module::{Body, Mode, Scope};
use crate::{Program, ValueType};
use gpuwasm_cl::abi::SPACE_HEAP;
use gpuwasm_cl::{Control, Opcode, Type};
use std::collections::HashMap;
use wasmparser::{BinaryReader, Name, NameSectionReader};

/// A parameter or a local.
#[derive(Clone, Copy, Debug)]
pub struct Local<'a> {
    /// As the module spells it.
    pub name: Option<&'a str>,
    /// Its type.
    pub ty: ValueType,
    /// Its first slot in the frame.
    pub slot: u32,
}

/// The parts of the initial memory that no data fills, if it is laid out as `wasm-ld` does.
#[derive(Clone, Copy, Debug)]
pub struct Slack {
    /// Bytes between the stack pointer and the data below it: the stack, and any zeroed statics.
    pub stack: u64,
    /// Bytes above both.
    pub above: u64,
}

impl Program {
    /// Of a component's core modules, only the one with the most DWARF has it read.
    fn scope_with_dwarf(&self) -> Option<&Scope> {
        self.module
            .scopes
            .iter()
            .max_by_key(|scope| scope.debug_sections.get(".debug_info").map(|range| range.len()))
    }

    /// The content of the custom section with this name, if that starts with `.debug_`.
    pub fn debug_section(&self, name: &str) -> Option<&[u8]> {
        Some(&self.wasm[self.scope_with_dwarf()?.debug_sections.get(name)?.clone()])
    }

    /// The address that DWARF has for an offset in the module.
    pub fn dwarf_address(&self, offset: u32) -> Option<u64> {
        let (code, offset) = (&self.scope_with_dwarf()?.code, u64::from(offset));
        code.contains(&offset).then(|| offset - code.start)
    }

    /// A function's parameters, then its locals.
    pub fn locals(&self, function: u32) -> Vec<Local<'_>> {
        let signature = self.signature(function);
        let types = self.module.local_types(&self.wasm, function).expect("it was lowered before");
        let (names, mut next) = (self.local_names(function).unwrap_or_default(), 0);
        let local = |(index, ty): (u32, ValueType)| {
            let slot = if index as usize == signature.params.len() {
                u32::from(signature.link_slot()) + 1
            } else {
                next
            };
            next = slot + ty.slots().len() as u32;
            Local { name: names.get(&index).copied(), ty, slot }
        };
        (0..).zip(types).map(local).collect()
    }

    fn local_names(&self, function: u32) -> Option<HashMap<u32, &str>> {
        let Body::Code(_, scope) = self.module.bodies[function as usize] else { return None };
        let Scope { functions, debug_sections, .. } = &self.module.scopes[scope];
        let function = functions.iter().position(|&index| index == function)? as u32;
        let subsections =
            NameSectionReader::new(BinaryReader::new(&self.wasm[debug_sections.get("name")?.clone()], 0));
        let of_function = subsections.map_while(Result::ok).find_map(|subsection| match subsection {
            Name::Local(functions) => {
                functions.into_iter().map_while(Result::ok).find(|names| names.index == function)
            }
            _ => None,
        })?;
        let names = of_function.names.map_while(Result::ok);
        Some(names.map(|naming| (naming.index, naming.name)).collect())
    }

    /// The function that has just returned to `pc`, if `origin` is the jump that led there.
    pub fn returned_from(&self, origin: u32, pc: u32) -> Option<u32> {
        let is = |pc: u32, control| {
            self.code().get(pc as usize).is_some_and(|found| found.op == Opcode::Control(control).number())
        };
        let follows_call =
            [Control::Call, Control::CallIndirect].iter().any(|&call| is(pc.wrapping_sub(1), call));
        self.function_at(origin).filter(|_| follows_call && is(origin, Control::Return))
    }

    /// `None` unless there is one memory, and the first global looks like a stack pointer.
    pub fn slack(&self) -> Option<Slack> {
        let first = self.module.globals.first().filter(|_| self.module.memories.len() == 1);
        let (first, memory) = (first?, self.initial_bytes()[SPACE_HEAP as usize]);
        let top = first.initial as u64;
        let ends = self.module.data.iter().filter_map(|(mode, bytes)| match mode {
            Mode::Active { offset, .. } => Some(u64::from(*offset) + bytes.len() as u64),
            _ => None,
        });
        (first.mutable && first.ty == ValueType::Number(Type::I32) && (1..=memory).contains(&top)).then(
            || Slack {
                stack: top - ends.clone().filter(|&end| end <= top).max().unwrap_or(0),
                above: memory.saturating_sub(ends.fold(top, u64::max)),
            },
        )
    }
}

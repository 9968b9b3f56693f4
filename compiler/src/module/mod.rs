//! A valid module as plain data, with its imports linked. A component becomes one too.
//!
//! All indices here count through the whole of it. Those in a function's code are its [`Scope`]'s.

mod memories;
mod read;
mod scope;

pub(crate) use memories::{HEAP, HIDDEN_HEAP, Memory, Placement, Quantity};
pub(crate) use read::{Item, constant};
pub(crate) use scope::{Scope, memarg_of};

use crate::limits::MAX_TABLES;
use crate::validate::SUPPORTED;
use crate::{Import, Limits, Linked, Signature, ValueType, component, slots};
use anyhow::{Result, ensure};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::hypercall::Input;
use std::collections::HashMap;
use std::ops::Range;
use wasmparser::{self as wasm, Operator};

/// Supplies or refuses each import.
pub(crate) type Link<'a> = dyn FnMut(Import) -> Result<Linked> + 'a;

/// What a module exports under some name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// The function with this index.
    Function(u32),
    /// The global in this static slot.
    Global(u32, ValueType),
    /// A memory.
    Memory,
    /// A table.
    Table,
    /// The tag with this index.
    Tag(u32),
}

pub(crate) enum Body {
    Hypercall(u32, Input),
    /// Where it lies in the file, and the index of its scope.
    Code(Range<usize>, usize),
    /// Code of our own, with no locals and no last `end`.
    Generated(Vec<Operator<'static>>),
    Trap(TrapCode),
}

pub(crate) struct Global {
    /// Its first static slot.
    pub slot: u32,
    pub ty: ValueType,
    pub mutable: bool,
    pub initial: u128,
}

pub(crate) struct Table {
    pub limits: Limits,
    /// The reference that each element starts as.
    pub filler: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// An offset that needs more than 32 bits is `u32::MAX`.
    Active {
        target: u32,
        offset: u32,
    },
    Passive,
    Declared,
}

#[derive(Default)]
pub(crate) struct Module {
    pub signatures: Vec<Signature>,
    /// For each type index, the first index of an equal type.
    pub canonical: Vec<u32>,
    first_of_type: HashMap<read::TypeKey, u32>,
    /// Each function's type index.
    pub function_types: Vec<u32>,
    pub bodies: Vec<Body>,
    pub globals: Vec<Global>,
    /// How many static slots they take.
    pub global_slots: u32,
    /// Each tag's type index.
    pub tag_types: Vec<u32>,
    /// The exception in flight follows the globals. It takes this many slots: one for its tag, and
    /// the most that a tag's values take.
    pub thrown_slots: u32,
    pub tables: Vec<Table>,
    /// The table that `call_ref` goes through, in which each reference is its own index. It is added once code needs it.
    pub reference_table: u32,
    pub memories: Vec<Memory>,
    /// The size of all memories together, if there are any.
    pub heap: Option<Limits>,
    /// The memory that the host sees, which comes first in the heap.
    pub host_memory: u32,
    /// In a component, the host sees the whole heap.
    pub is_component: bool,
    pub elements: Vec<(Mode, Vec<u32>)>,
    pub data: Vec<(Mode, Range<usize>)>,
    pub scopes: Vec<Scope>,
    pub exports: HashMap<String, Export>,
    pub start: Option<u32>,
    pub names: HashMap<u32, String>,
}

impl Module {
    /// For a component, it appends core modules of our own to `bytes`.
    pub fn new(bytes: &mut Vec<u8>, link: &mut Link) -> Result<Self> {
        let mut module = Self::default();
        if wasm::Parser::is_component(bytes) {
            component::fuse(&mut module, bytes, link)?;
        } else {
            module.read_alone(bytes, link)?;
        }
        module.place_memories();
        module.reference_table = module.tables.len() as u32;
        module.check_tables()?;
        Ok(module)
    }

    fn read_alone(&mut self, bytes: &[u8], link: &mut Link) -> Result<()> {
        let instance = self.read(bytes, 0, &mut |module, import| module.link(import, link))?;
        self.start = instance.start;
        for (name, item) in instance.exports {
            let export = match item {
                Item::Function(index) => Export::Function(index),
                Item::Global(index) => {
                    Export::Global(self.globals[index as usize].slot, self.globals[index as usize].ty)
                }
                Item::Tag(index) => Export::Tag(index),
                Item::Table(_) => Export::Table,
                Item::Memory(index) => {
                    self.host_memory = if name == "memory" { index } else { self.host_memory };
                    Export::Memory
                }
            };
            self.exports.insert(name.into(), export);
        }
        Ok(())
    }

    fn check_tables(&self) -> Result<()> {
        ensure!(self.tables.len() <= MAX_TABLES, "the module exceeds the limit of {MAX_TABLES} tables");
        Ok(())
    }

    /// See [`Module::reference_table`].
    pub fn add_reference_table(&mut self) -> Result<()> {
        let references = self.bodies.len() as u32 + 1;
        let mode = Mode::Active { target: self.reference_table, offset: 0 };
        self.elements.push((mode, (0..references).collect()));
        self.tables.push(Table { limits: Limits::new(references.into(), None, false), filler: 0 });
        self.check_tables()
    }

    pub fn signature(&self, function: u32) -> &Signature {
        &self.signatures[self.function_types[function as usize] as usize]
    }

    /// The types of a function's parameters, then of its locals.
    pub fn local_types(&self, wasm: &[u8], function: u32) -> Result<Vec<ValueType>> {
        let mut types = self.signature(function).params.clone();
        if let Body::Code(range, _) = &self.bodies[function as usize] {
            for group in function_body(wasm, range.clone()).get_locals_reader()? {
                let (count, ty) = group?;
                types.extend(std::iter::repeat_n(ValueType::new(ty)?, count as usize));
            }
        }
        Ok(types)
    }

    pub fn tag_signature(&self, tag: u32) -> &Signature {
        &self.signatures[self.tag_types[tag as usize] as usize]
    }

    pub fn add_function(&mut self, name: &str, ty: u32, body: Body) -> u32 {
        self.function_types.push(ty);
        self.names.insert(self.bodies.len() as u32, name.into());
        self.bodies.push(body);
        self.bodies.len() as u32 - 1
    }

    pub fn add_global(&mut self, ty: ValueType, mutable: bool, initial: u128) -> u32 {
        let global = Global { slot: self.global_slots, ty, mutable, initial };
        self.global_slots += if self.has_slots(&global) { ty.slots().len() as u32 } else { 0 };
        self.globals.push(global);
        self.globals.len() as u32 - 1
    }

    /// Code has a constant in place of an immutable global. Only the host reads that from its slot, and not in a component.
    pub fn has_slots(&self, global: &Global) -> bool {
        global.mutable || !self.is_component
    }

    fn add_tag(&mut self, ty: u32) -> u32 {
        let values = slots(&self.signatures[ty as usize].params).count() as u32;
        self.thrown_slots = self.thrown_slots.max(1 + values);
        self.tag_types.push(ty);
        self.tag_types.len() as u32 - 1
    }

    fn add_table(&mut self, limits: Limits, filler: u32) -> u32 {
        self.tables.push(Table { limits, filler });
        self.tables.len() as u32 - 1
    }
}

/// The body that lies at `range` of the file. Its offsets are those of the file.
pub(crate) fn function_body(wasm: &[u8], range: Range<usize>) -> wasm::FunctionBody<'_> {
    let start = range.start as _;
    wasm::FunctionBody::new(wasm::BinaryReader::new_features(&wasm[range], start, SUPPORTED))
}

//! Reads the sections of a valid module into plain data, with its imports linked.

use crate::validate::SUPPORTED;
use crate::{Import, ImportKind, Limits, Linked, Signature, ValueType, slots};
use anyhow::{Result, bail};
use gpuwasm_cl::Type;
use gpuwasm_cl::hypercall::Input;
use std::collections::HashMap;
use std::ops::Range;
use wasmparser::{self as wasm, ConstExpr, Operator, Payload, TypeRef};

/// What a module exports under some name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// The function with this index.
    Function(u32),
    /// The global in this static slot.
    Global(u32, ValueType),
    /// Its memory.
    Memory,
    /// A table.
    Table,
    /// The tag with this index.
    Tag(u32),
}

pub(crate) enum Body {
    Hypercall(u32, Input),
    /// Where it lies in the module.
    Code(Range<usize>),
}

pub(crate) struct Global {
    /// Its first static slot.
    pub slot: u32,
    pub ty: ValueType,
    pub mutable: bool,
    pub initial: u128,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Active { target: u32, offset: u32 },
    Passive,
    Declared,
}

#[derive(Default)]
pub(crate) struct Module {
    pub signatures: Vec<Signature>,
    /// For each type index, the first index of an equal type.
    pub canonical: Vec<u32>,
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
    pub tables: Vec<Limits>,
    pub memory: Option<Limits>,
    pub elements: Vec<(Mode, Vec<u32>)>,
    pub data: Vec<(Mode, Range<usize>)>,
    pub exports: HashMap<String, Export>,
    pub start: Option<u32>,
    pub names: HashMap<u32, String>,
    /// Where the contents of the name section and of DWARF's sections lie, by their names.
    pub debug_sections: HashMap<String, Range<usize>>,
    /// Where the content of the code section starts.
    pub code_start: u64,
}

impl Module {
    pub fn read(bytes: &[u8], link: &mut dyn FnMut(Import) -> Result<Linked>) -> Result<Self> {
        let mut module = Self::default();
        let mut parser = wasm::Parser::new(0);
        parser.set_features(SUPPORTED);
        for payload in parser.parse_all(bytes) {
            match payload? {
                Payload::TypeSection(types) => module.read_types(types)?,
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        module.link(import?, link)?;
                    }
                }
                Payload::FunctionSection(functions) => {
                    for ty in functions {
                        module.function_types.push(ty?);
                    }
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        let ty = table?.ty;
                        module.tables.push(Limits::new(ty.initial, ty.maximum));
                    }
                }
                Payload::MemorySection(memories) => {
                    let memory = memories.into_iter().next().transpose()?;
                    module.memory = memory.map(|ty| Limits::new(ty.initial, ty.maximum)).or(module.memory);
                }
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        let wasm::Global { ty, init_expr } = global?;
                        let initial = module.evaluate(&init_expr)?;
                        module.add_global(ValueType::new(ty.content_type)?, ty.mutable, initial);
                    }
                }
                Payload::TagSection(tags) => {
                    for tag in tags {
                        module.add_tag(tag?.func_type_idx);
                    }
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        module.read_export(export?);
                    }
                }
                Payload::StartSection { func, .. } => module.start = Some(func),
                Payload::ElementSection(elements) => {
                    for element in elements {
                        module.read_element(element?)?;
                    }
                }
                Payload::DataSection(segments) => {
                    for segment in segments {
                        module.read_data(segment?)?;
                    }
                }
                Payload::CodeSectionStart { unchecked_range: range, .. } => module.code_start = range.start,
                Payload::CodeSectionEntry(body) => {
                    let range = body.range();
                    module.bodies.push(Body::Code(range.start as usize..range.end as usize));
                }
                Payload::CustomSection(section) => module.read_custom_section(&section),
                _ => {}
            }
        }
        Ok(module)
    }

    pub fn signature(&self, function: u32) -> &Signature {
        &self.signatures[self.function_types[function as usize] as usize]
    }

    /// The types of a function's parameters, then of its locals.
    pub fn local_types(&self, wasm: &[u8], function: u32) -> Result<Vec<ValueType>> {
        let mut types = self.signature(function).params.clone();
        if let Body::Code(range) = &self.bodies[function as usize] {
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

    fn add_global(&mut self, ty: ValueType, mutable: bool, initial: u128) {
        self.globals.push(Global { slot: self.global_slots, ty, mutable, initial });
        self.global_slots += ty.slots().len() as u32;
    }

    fn add_tag(&mut self, ty: u32) {
        let values = slots(&self.signatures[ty as usize].params).count() as u32;
        self.thrown_slots = self.thrown_slots.max(1 + values);
        self.tag_types.push(ty);
    }

    fn read_types(&mut self, types: wasm::TypeSectionReader) -> Result<()> {
        let mut first = HashMap::new();
        for (index, ty) in (0..).zip(types.into_iter_err_on_gc_types()) {
            let signature = Signature::new(&ty?)?;
            self.canonical.push(*first.entry(signature.clone()).or_insert(index));
            self.signatures.push(signature);
        }
        Ok(())
    }

    fn link(&mut self, import: wasm::Import, link: &mut dyn FnMut(Import) -> Result<Linked>) -> Result<()> {
        let kind = match import.ty {
            TypeRef::Func(ty) => {
                self.function_types.push(ty);
                ImportKind::Function(&self.signatures[ty as usize])
            }
            TypeRef::Global(ty) => {
                ImportKind::Global { ty: ValueType::new(ty.content_type)?, mutable: ty.mutable }
            }
            TypeRef::Table(ty) => ImportKind::Table {
                element: ValueType::new(ty.element_type.into())?,
                limits: Limits::new(ty.initial, ty.maximum),
            },
            TypeRef::Memory(ty) => ImportKind::Memory(Limits::new(ty.initial, ty.maximum)),
            TypeRef::Tag(tag) => ImportKind::Tag(&self.signatures[tag.func_type_idx as usize]),
            other => bail!("unsupported import {other:?}"),
        };
        match (kind, link(Import { module: import.module, name: import.name, kind })?) {
            (ImportKind::Function(_), Linked::Hypercall(number, input)) => {
                self.names.insert(self.bodies.len() as u32, import.name.into());
                self.bodies.push(Body::Hypercall(number, input));
            }
            (ImportKind::Global { ty, mutable }, Linked::Global(initial)) => {
                self.add_global(ty, mutable, initial);
            }
            (_, Linked::Tag) if let TypeRef::Tag(tag) = import.ty => self.add_tag(tag.func_type_idx),
            (ImportKind::Table { .. }, Linked::Sized(limits)) => self.tables.push(limits),
            (ImportKind::Memory(_), Linked::Sized(limits)) => self.memory = Some(limits),
            _ => bail!("incompatible import type for {:?} {:?}", import.module, import.name),
        }
        Ok(())
    }

    fn evaluate(&self, expression: &ConstExpr) -> Result<u128> {
        use Operator as O;
        let mut stack = Vec::new();
        for operator in expression.get_operators_reader() {
            let mut apply = |operation: fn(u64, u64) -> u64| {
                let [b, a] = [(); 2].map(|()| stack.pop().unwrap_or_default() as u64);
                operation(a, b)
            };
            let value = match operator? {
                O::End => break,
                O::GlobalGet { global_index } => self.globals[global_index as usize].initial,
                O::V128Const { value } => value.into(),
                O::I32Add => (apply(u64::wrapping_add) as u32).into(),
                O::I32Sub => (apply(u64::wrapping_sub) as u32).into(),
                O::I32Mul => (apply(u64::wrapping_mul) as u32).into(),
                O::I64Add => apply(u64::wrapping_add).into(),
                O::I64Sub => apply(u64::wrapping_sub).into(),
                O::I64Mul => apply(u64::wrapping_mul).into(),
                operator => match constant(&operator) {
                    Some((_, bits)) => bits.into(),
                    None => bail!("unsupported constant expression {operator:?}"),
                },
            };
            stack.push(value);
        }
        Ok(stack.pop().unwrap_or_default())
    }

    fn read_export(&mut self, export: wasm::Export) {
        let index = export.index;
        let item = match export.kind {
            wasm::ExternalKind::Func => Export::Function(index),
            wasm::ExternalKind::Global => {
                let Global { slot, ty, .. } = self.globals[index as usize];
                Export::Global(slot, ty)
            }
            wasm::ExternalKind::Tag => Export::Tag(index),
            wasm::ExternalKind::Memory => Export::Memory,
            _ => Export::Table,
        };
        if item == Export::Function(index) {
            self.names.entry(index).or_insert_with(|| export.name.into());
        }
        self.exports.insert(export.name.into(), item);
    }

    fn read_element(&mut self, element: wasm::Element) -> Result<()> {
        let mode = match element.kind {
            wasm::ElementKind::Active { table_index, offset_expr } => {
                Mode::Active { target: table_index.unwrap_or(0), offset: self.evaluate(&offset_expr)? as u32 }
            }
            wasm::ElementKind::Passive => Mode::Passive,
            wasm::ElementKind::Declared => Mode::Declared,
        };
        let references: Result<_> = match element.items {
            wasm::ElementItems::Functions(items) => items.into_iter().map(|index| Ok(index? + 1)).collect(),
            wasm::ElementItems::Expressions(_, items) => {
                items.into_iter().map(|item| Ok(self.evaluate(&item?)? as u32)).collect()
            }
        };
        self.elements.push((mode, references?));
        Ok(())
    }

    fn read_data(&mut self, segment: wasm::Data) -> Result<()> {
        let mode = match segment.kind {
            wasm::DataKind::Active { offset_expr, .. } => {
                Mode::Active { target: 0, offset: self.evaluate(&offset_expr)? as u32 }
            }
            wasm::DataKind::Passive => Mode::Passive,
        };
        let end = segment.range.end as usize;
        self.data.push((mode, end - segment.data.len()..end));
        Ok(())
    }

    /// Validation does not cover names, and a module with broken ones still runs.
    fn read_custom_section(&mut self, section: &wasm::CustomSectionReader) {
        if section.name() == "name" || section.name().starts_with(".debug_") {
            let start = section.data_offset() as usize;
            self.debug_sections.insert(section.name().into(), start..start + section.data().len());
        }
        let wasm::KnownCustom::Name(subsections) = section.as_known() else {
            return;
        };
        for subsection in subsections.map_while(Result::ok) {
            if let wasm::Name::Function(names) = subsection {
                // An import keeps the name that it is imported by.
                let is_import =
                    |index: u32| matches!(self.bodies.get(index as usize), Some(Body::Hypercall(..)));
                let names = names.into_iter().map_while(Result::ok).filter(|naming| !is_import(naming.index));
                self.names.extend(names.map(|naming| (naming.index, naming.name.into())));
            }
        }
    }
}

/// The body that lies at `range` of the module. Its offsets are those of the module.
pub(crate) fn function_body(wasm: &[u8], range: Range<usize>) -> wasm::FunctionBody<'_> {
    let start = range.start as _;
    wasm::FunctionBody::new(wasm::BinaryReader::new_features(&wasm[range], start, SUPPORTED))
}

/// The type and bits of the value that `operator` pushes, if it is a constant.
pub(crate) fn constant(operator: &Operator) -> Option<(Type, u64)> {
    Some(match *operator {
        Operator::I32Const { value } => (Type::I32, u64::from(value as u32)),
        Operator::I64Const { value } => (Type::I64, value as u64),
        Operator::F32Const { value } => (Type::F32, value.bits().into()),
        Operator::F64Const { value } => (Type::F64, value.bits()),
        Operator::RefNull { .. } => (Type::I32, 0),
        Operator::RefFunc { function_index } => (Type::I32, u64::from(function_index) + 1),
        _ => return None,
    })
}

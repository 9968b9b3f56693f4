//! Reads the sections of a valid core module, and adds an instance of it to a [`Module`].

use super::{Body, Link, Mode, Module, Scope};
use crate::validate::SUPPORTED;
use crate::{Import, ImportKind, Limits, Linked, Signature, ValueType};
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::Type;
use wasmparser::{self as wasm, ConstExpr, HeapType, Operator, Payload, TypeRef, UnpackedIndex, ValType};

/// Of all instances together. An indirect call names its type in 24 bits.
const MAX_TYPES: usize = 1 << 21;

/// Something that an instance imports or exports, by its index in the whole [`Module`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Function(u32),
    Global(u32),
    Table(u32),
    Memory(u32),
    Tag(u32),
}

pub(crate) struct Instance<'a> {
    pub exports: Vec<(&'a str, Item)>,
    pub start: Option<u32>,
}

/// Gives an import. The index of the import's type is the whole module's.
pub(crate) type Resolve<'r> = dyn FnMut(&mut Module, wasm::Import) -> Result<Item> + 'r;

/// Equal for equal function types: how many parameters there are, and then those and the results.
pub(super) type TypeKey = (usize, Vec<ExactType>);

#[derive(PartialEq, Eq, Hash)]
pub(super) enum ExactType {
    Plain(ValType),
    Reference { is_nullable: bool, canonical: u32 },
}

impl Module {
    /// `bytes` is a core module that lies at `offset` of the file. Imports may add instances of their own.
    pub fn read<'a>(
        &mut self,
        bytes: &'a [u8],
        offset: usize,
        resolve: &mut Resolve,
    ) -> Result<Instance<'a>> {
        let (mut scope, mut instance) = (Scope::default(), Instance { exports: Vec::new(), start: None });
        let mut parser = wasm::Parser::new(offset as u64);
        parser.set_features(SUPPORTED);
        for payload in parser.parse_all(bytes) {
            match payload? {
                Payload::TypeSection(types) => self.read_types(types, &mut scope)?,
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let mut import = import?;
                        if let TypeRef::Func(ty) | TypeRef::Tag(wasm::TagType { func_type_idx: ty, .. }) =
                            &mut import.ty
                        {
                            *ty += scope.first_type;
                        }
                        match resolve(self, import)? {
                            Item::Function(index) => scope.functions.push(index),
                            Item::Global(index) => scope.globals.push(index),
                            Item::Table(index) => scope.tables.push(index),
                            Item::Memory(index) => scope.memories.push(index),
                            Item::Tag(index) => scope.tags.push(index),
                        }
                    }
                }
                Payload::FunctionSection(functions) => {
                    for ty in functions {
                        scope.functions.push(self.function_types.len() as u32);
                        self.function_types.push(scope.first_type + ty?);
                    }
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        let wasm::Table { ty, init } = table?;
                        let filler = match init {
                            wasm::TableInit::RefNull => 0,
                            wasm::TableInit::Expr(expression) => self.evaluate(&expression, &scope)? as u32,
                        };
                        scope.tables.push(self.add_table(ty.into(), filler));
                    }
                }
                Payload::MemorySection(memories) => {
                    for ty in memories {
                        scope.memories.push(self.add_memory(ty?.into()));
                    }
                }
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        let wasm::Global { ty, init_expr } = global?;
                        let initial = self.evaluate(&init_expr, &scope)?;
                        scope.globals.push(self.add_global(
                            ValueType::new(ty.content_type)?,
                            ty.mutable,
                            initial,
                        ));
                    }
                }
                Payload::TagSection(tags) => {
                    for tag in tags {
                        scope.tags.push(self.add_tag(scope.first_type + tag?.func_type_idx));
                    }
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        instance.exports.push(self.read_export(export?, &scope));
                    }
                }
                Payload::StartSection { func, .. } => instance.start = Some(scope.functions[func as usize]),
                Payload::ElementSection(elements) => {
                    scope.first_element = self.elements.len() as u32;
                    for element in elements {
                        self.read_element(element?, &scope)?;
                    }
                }
                Payload::DataSection(segments) => {
                    scope.first_data = self.data.len() as u32;
                    for segment in segments {
                        self.read_data(segment?, &scope)?;
                    }
                }
                Payload::CodeSectionStart { unchecked_range, .. } => scope.code = unchecked_range,
                Payload::CodeSectionEntry(body) => {
                    let range = body.range();
                    self.bodies.push(Body::Code(range.start as usize..range.end as usize, self.scopes.len()));
                }
                Payload::CustomSection(section)
                    if section.name() == "name" || section.name().starts_with(".debug_") =>
                {
                    let start = section.data_offset() as usize;
                    scope.debug_sections.insert(section.name().into(), start..start + section.data().len());
                }
                _ => {}
            }
        }
        if let Some(names) = scope.debug_sections.get("name") {
            self.read_names(&bytes[names.start - offset..names.end - offset], &scope);
        }
        self.scopes.push(scope);
        Ok(instance)
    }

    fn read_types(&mut self, types: wasm::TypeSectionReader, scope: &mut Scope) -> Result<()> {
        scope.first_type = self.signatures.len() as u32;
        for ty in types.into_iter_err_on_gc_types() {
            self.add_scoped_type(&ty?, scope.first_type)?;
        }
        ensure!(self.signatures.len() <= MAX_TYPES, "its instances exceed the limit of {MAX_TYPES} types");
        Ok(())
    }

    /// For a type that refers to no other.
    pub fn add_type(&mut self, params: &[ValType], results: &[ValType]) -> u32 {
        let ty = wasm::FuncType::new(params.iter().copied(), results.iter().copied());
        self.add_scoped_type(&ty, 0).expect("its values are of supported types")
    }

    fn add_scoped_type(&mut self, ty: &wasm::FuncType, first_type: u32) -> Result<u32> {
        let index = self.signatures.len() as u32;
        let exact = |&ty: &ValType| match ty.as_reference_type().map(|ty| (ty.is_nullable(), ty.heap_type()))
        {
            // Without GC a type can refer only to earlier ones.
            Some((is_nullable, HeapType::Concrete(UnpackedIndex::Module(other)))) => {
                let canonical =
                    self.canonical.get((first_type + other) as usize).copied().unwrap_or(u32::MAX);
                ExactType::Reference { is_nullable, canonical }
            }
            _ => ExactType::Plain(ty),
        };
        let key = (ty.params().len(), ty.params().iter().chain(ty.results()).map(exact).collect());
        self.signatures.push(Signature::new(ty)?);
        self.canonical.push(*self.first_of_type.entry(key).or_insert(index));
        Ok(index)
    }

    /// Adds what the caller supplies for an import.
    pub fn link(&mut self, import: wasm::Import, link: &mut Link) -> Result<Item> {
        let kind = match import.ty {
            TypeRef::Func(ty) => ImportKind::Function(&self.signatures[ty as usize]),
            TypeRef::Global(ty) => {
                ImportKind::Global { ty: ValueType::new(ty.content_type)?, mutable: ty.mutable }
            }
            TypeRef::Table(ty) => {
                ImportKind::Table { element: ValueType::new(ty.element_type.into())?, limits: ty.into() }
            }
            TypeRef::Memory(ty) => ImportKind::Memory(ty.into()),
            TypeRef::Tag(tag) => ImportKind::Tag(&self.signatures[tag.func_type_idx as usize]),
            other => bail!("unsupported import {other:?}"),
        };
        Ok(match (import.ty, link(Import { module: import.module, name: import.name, kind })?) {
            (TypeRef::Func(ty), Linked::Hypercall(number, input)) => {
                Item::Function(self.add_function(import.name, ty, Body::Hypercall(number, input)))
            }
            (TypeRef::Global(ty), Linked::Global(initial)) => {
                Item::Global(self.add_global(ValueType::new(ty.content_type)?, ty.mutable, initial))
            }
            (TypeRef::Tag(tag), Linked::Tag) => Item::Tag(self.add_tag(tag.func_type_idx)),
            (TypeRef::Table(_), Linked::Sized(limits)) => Item::Table(self.add_table(limits, 0)),
            (TypeRef::Memory(_), Linked::Sized(limits)) => Item::Memory(self.add_memory(limits)),
            _ => bail!("incompatible import type for {:?} {:?}", import.module, import.name),
        })
    }

    fn evaluate(&self, expression: &ConstExpr, scope: &Scope) -> Result<u128> {
        use Operator as O;
        let mut stack = Vec::new();
        for operator in expression.get_operators_reader() {
            let mut apply = |operation: fn(u64, u64) -> u64| {
                let [b, a] = [(); 2].map(|()| stack.pop().unwrap_or_default() as u64);
                operation(a, b)
            };
            let mut operator = operator?;
            scope.translate(&mut operator);
            let value = match operator {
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

    fn active(&self, target: u32, offset: &ConstExpr, scope: &Scope) -> Result<Mode> {
        Ok(Mode::Active { target, offset: self.evaluate(offset, scope)?.try_into().unwrap_or(u32::MAX) })
    }

    fn read_export<'a>(&mut self, export: wasm::Export<'a>, scope: &Scope) -> (&'a str, Item) {
        let index = export.index as usize;
        let item = match export.kind {
            wasm::ExternalKind::Global => Item::Global(scope.globals[index]),
            wasm::ExternalKind::Tag => Item::Tag(scope.tags[index]),
            wasm::ExternalKind::Memory => Item::Memory(scope.memories[index]),
            wasm::ExternalKind::Table => Item::Table(scope.tables[index]),
            _ => {
                self.names.entry(scope.functions[index]).or_insert_with(|| export.name.into());
                Item::Function(scope.functions[index])
            }
        };
        (export.name, item)
    }

    fn read_element(&mut self, element: wasm::Element, scope: &Scope) -> Result<()> {
        let mode = match element.kind {
            wasm::ElementKind::Active { table_index, offset_expr } => {
                self.active(scope.tables[table_index.unwrap_or(0) as usize], &offset_expr, scope)?
            }
            wasm::ElementKind::Passive => Mode::Passive,
            wasm::ElementKind::Declared => Mode::Declared,
        };
        let references: Result<_> = match element.items {
            wasm::ElementItems::Functions(items) => {
                items.into_iter().map(|index| Ok(scope.functions[index? as usize] + 1)).collect()
            }
            wasm::ElementItems::Expressions(_, items) => {
                items.into_iter().map(|item| Ok(self.evaluate(&item?, scope)? as u32)).collect()
            }
        };
        self.elements.push((mode, references?));
        Ok(())
    }

    fn read_data(&mut self, segment: wasm::Data, scope: &Scope) -> Result<()> {
        let mode = match segment.kind {
            wasm::DataKind::Active { memory_index, offset_expr } => {
                self.active(scope.memories[memory_index as usize], &offset_expr, scope)?
            }
            wasm::DataKind::Passive => Mode::Passive,
        };
        let end = segment.range.end as usize;
        self.data.push((mode, end - segment.data.len()..end));
        Ok(())
    }

    /// Validation does not cover names, and a module with broken ones still runs.
    fn read_names(&mut self, section: &[u8], scope: &Scope) {
        for subsection in
            wasm::NameSectionReader::new(wasm::BinaryReader::new(section, 0)).map_while(Result::ok)
        {
            let wasm::Name::Function(names) = subsection else { continue };
            for naming in names.into_iter().map_while(Result::ok) {
                // An import keeps the name that it has.
                let is_own = |&&function: &&u32| matches!(self.bodies[function as usize], Body::Code(_, own) if own == self.scopes.len());
                if let Some(&function) = scope.functions.get(naming.index as usize).filter(is_own) {
                    self.names.insert(function, naming.name.into());
                }
            }
        }
    }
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

impl From<wasm::MemoryType> for Limits {
    fn from(ty: wasm::MemoryType) -> Self {
        Self::new(ty.initial, ty.maximum, ty.memory64)
    }
}

impl From<wasm::TableType> for Limits {
    fn from(ty: wasm::TableType) -> Self {
        Self::new(ty.initial, ty.maximum, ty.table64)
    }
}

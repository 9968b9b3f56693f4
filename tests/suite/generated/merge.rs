//! Makes one module of many, since most of a small kernel's build is the same whatever is in it.
//!
//! The parts share a memory, and keep all else apart: their indices are shifted. Each also gains a
//! function that shows its globals and tables.

use super::tame::{self, Tamer};
use std::collections::BTreeMap;
use wasm_encoder::{BlockType, Encode, InstructionSink, RawSection, SectionId as Id};
use wasmparser::{
    BinaryReader, ElementItems, ElementKind, ExternalKind, FuncType, FunctionBody, Operator as Op,
    OperatorsReader, Parser, Payload, RefType, SectionLimited, TableType, ValType,
};

pub const REF_NULL: u8 = 0xd0;

pub struct Part {
    pub seed: u64,
    /// It imports nothing, and has a memory with a maximum.
    pub wasm: Vec<u8>,
    /// Where its accesses are to be kept, if anywhere; see `tame.rs`.
    pub window: Option<u32>,
    pub has_exceptions: bool,
}

pub struct Merged {
    pub wasm: Vec<u8>,
    /// Each exported function, and the one that shows the state of its part.
    pub calls: Vec<[String; 2]>,
}

/// How many entries each has, and their bytes.
type Sections = BTreeMap<Id, (u32, Vec<u8>)>;

pub fn merge(parts: &[Part]) -> Merged {
    let (mut sections, mut calls, mut pages) = (Sections::new(), Vec::new(), [0, 0]);
    for part in parts {
        let bases = sections.iter().map(|(&id, &(count, _))| (id, count)).collect();
        let mut copier = Copier { part, bases, sections: &mut sections, shape: Shape::default() };
        Parser::new(0).parse_all(&part.wasm).for_each(|payload| copier.section(payload.unwrap()));
        let state = copier.add_state();
        pages = [0, 1].map(|limit| pages[limit].max(copier.shape.pages[limit]));
        calls.extend(copier.shape.exports.into_iter().map(|name| [name, state.clone()]));
    }
    entry(&mut sections, Id::Memory).extend([1, pages[0] as u8, pages[1] as u8]);
    entry(&mut sections, Id::Export).extend(b"\x06memory\x02\0");
    sections.insert(Id::DataCount, (sections.get(&Id::Data).map_or(0, |data| data.0), Vec::new()));
    let mut module = wasm_encoder::Module::new();
    let first = [Id::Type, Id::Function, Id::Table, Id::Memory, Id::Tag, Id::Global, Id::Export, Id::Element];
    for id in first.into_iter().chain([Id::DataCount, Id::Code, Id::Data]) {
        let Some((count, entries)) = sections.get(&id).filter(|(count, _)| *count > 0) else { continue };
        let mut data = Vec::new();
        count.encode(&mut data);
        data.extend(entries);
        module.section(&RawSection { id: id.into(), data: &data });
    }
    Merged { wasm: module.finish(), calls }
}

/// Counts one more entry, which is to be appended to what this gives.
fn entry(sections: &mut Sections, id: Id) -> &mut Vec<u8> {
    let (count, bytes) = sections.entry(id).or_default();
    *count += 1;
    bytes
}

pub fn type_code(ty: ValType) -> u8 {
    match ty {
        ValType::I32 => 0x7f,
        ValType::I64 => 0x7e,
        ValType::F32 => 0x7d,
        ValType::F64 => 0x7c,
        ValType::V128 => 0x7b,
        ValType::FUNCREF => 0x70,
        ValType::EXTERNREF => 0x6f,
        ValType::EXNREF => 0x69,
        ValType::Ref(other) => panic!("{other} is not supported"),
    }
}

/// What has been seen of a part.
#[derive(Default)]
struct Shape {
    types: Vec<FuncType>,
    /// Of the functions whose bodies are still to come, last first.
    bodies: Vec<FuncType>,
    globals: Vec<ValType>,
    tables: Vec<TableType>,
    pages: [u64; 2],
    exports: Vec<String>,
}

struct Copier<'a> {
    part: &'a Part,
    bases: BTreeMap<Id, u32>,
    sections: &'a mut Sections,
    shape: Shape,
}

impl Copier<'_> {
    fn index(&self, id: Id, index: u32) -> u32 {
        self.bases.get(&id).unwrap_or(&0) + index
    }

    /// The global that follows the part's own.
    fn budget(&self) -> u32 {
        self.index(Id::Global, self.shape.globals.len() as u32)
    }

    fn bytes(&self, start: u64, end: u64) -> &[u8] {
        &self.part.wasm[start as usize..end as usize]
    }

    fn copy_whole<T>(&mut self, id: Id, entries: &SectionLimited<T>) {
        let bytes = self.bytes(entries.original_position(), entries.range().end).to_vec();
        let section = self.sections.entry(id).or_default();
        section.0 += entries.count();
        section.1.extend(bytes);
    }

    fn section(&mut self, payload: Payload) {
        match payload {
            Payload::TypeSection(types) => {
                self.copy_whole(Id::Type, &types);
                self.shape.types = types.into_iter_err_on_gc_types().flatten().collect();
            }
            Payload::FunctionSection(types) => types.into_iter().flatten().for_each(|ty| {
                self.shape.bodies.insert(0, self.shape.types[ty as usize].clone());
                self.index(Id::Type, ty).encode(entry(self.sections, Id::Function));
            }),
            Payload::TableSection(tables) => {
                self.copy_whole(Id::Table, &tables);
                self.shape.tables = tables.into_iter().flatten().map(|table| table.ty).collect();
            }
            Payload::MemorySection(memories) => {
                let (memory, least) = (memories.into_iter().next(), self.part.window.is_some().into());
                let memory = memory.unwrap().unwrap();
                self.shape.pages = [memory.initial, memory.maximum.unwrap()].map(|pages| pages.max(least));
            }
            Payload::TagSection(tags) => tags.into_iter().flatten().for_each(|tag| {
                let (ty, out) = (self.index(Id::Type, tag.func_type_idx), entry(self.sections, Id::Tag));
                out.push(0);
                ty.encode(out);
            }),
            Payload::GlobalSection(globals) => globals.into_iter().flatten().for_each(|global| {
                let mut out = vec![type_code(global.ty.content_type), global.ty.mutable.into()];
                self.code(global.init_expr.get_operators_reader(), None, &mut out);
                entry(self.sections, Id::Global).extend(out);
                self.shape.globals.push(global.ty.content_type);
            }),
            Payload::ExportSection(exports) => {
                for export in exports.into_iter().flatten().filter(|export| export.kind == ExternalKind::Func)
                {
                    let name = format!("{}/{}", self.part.seed, self.shape.exports.len());
                    self.export(&name, self.index(Id::Function, export.index));
                    self.shape.exports.push(name);
                }
            }
            Payload::ElementSection(all) => all.into_iter().flatten().for_each(|one| self.element(one)),
            Payload::CodeSectionEntry(body) => self.body(&body),
            Payload::DataSection(segments) => self.copy_whole(Id::Data, &segments),
            Payload::End(_) => self.part.window.into_iter().for_each(|window| self.add_content(window)),
            _ => {}
        }
    }

    /// Fills the window, and the start of each table of functions.
    fn add_content(&mut self, window: u32) {
        let out = entry(self.sections, Id::Data);
        out.push(0);
        InstructionSink::new(out).i32_const(window as i32).end();
        tame::content(self.part.seed).as_slice().encode(out);
        for (table, ty) in (0..).zip(&self.shape.tables).filter(|(_, ty)| ty.element_type == RefType::FUNCREF)
        {
            let mut out = vec![2];
            self.index(Id::Table, table).encode(&mut out);
            InstructionSink::new(&mut out).i32_const(0).end();
            self.some_functions(ty.initial.min(4) as usize, &mut out);
            entry(self.sections, Id::Element).extend(out);
        }
    }

    /// The items of an element segment. Those of `wasm-smith` never have any.
    fn some_functions(&self, count: usize, out: &mut Vec<u8>) {
        let functions = self.index(Id::Function, 0)..self.sections[&Id::Function].0;
        out.push(0);
        functions.rev().cycle().take(count).collect::<Vec<_>>().as_slice().encode(out);
    }

    fn export(&mut self, name: &str, function: u32) {
        let out = entry(self.sections, Id::Export);
        name.encode(out);
        out.push(0);
        function.encode(out);
    }

    fn element(&mut self, element: wasmparser::Element) {
        let mut out = match element.kind {
            ElementKind::Passive => vec![1],
            ElementKind::Declared => vec![3],
            ElementKind::Active { table_index, offset_expr } => {
                let mut out = vec![2];
                self.index(Id::Table, table_index.unwrap_or(0)).encode(&mut out);
                self.code(offset_expr.get_operators_reader(), None, &mut out);
                out
            }
        };
        match element.items {
            ElementItems::Functions(items) if items.count() == 0 && out == [1] => {
                self.some_functions(2, &mut out)
            }
            ElementItems::Functions(items) => {
                out.push(0);
                items.count().encode(&mut out);
                items.into_iter().flatten().for_each(|item| self.index(Id::Function, item).encode(&mut out));
            }
            ElementItems::Expressions(ty, items) => {
                out[0] |= 4;
                out.push(type_code(ty.into()));
                items.count().encode(&mut out);
                for item in items.into_iter().flatten() {
                    self.code(item.get_operators_reader(), None, &mut out);
                }
            }
        }
        entry(self.sections, Id::Element).extend(out);
    }

    fn body(&mut self, body: &FunctionBody) {
        let mut locals: Vec<_> = body.get_locals_reader().unwrap().into_iter().flatten().collect();
        let ty = self.shape.bodies.pop().unwrap();
        let mut tamer = self.part.window.map(|window| Tamer {
            window,
            budget: self.budget(),
            results: ty.results(),
            tables: &self.shape.tables,
            first_free: ty.params().len() as u32 + locals.iter().map(|run| run.0).sum::<u32>(),
            added_locals: Vec::new(),
        });
        let (mut code, mut out) = (Vec::new(), Vec::new());
        tamer.iter().for_each(|tamer| tamer.spend(&mut code));
        self.code(body.get_operators_reader().unwrap(), tamer.as_mut(), &mut code);
        locals.extend(tamer.into_iter().flat_map(|tamer| tamer.added_locals).map(|ty| (1, ty)));
        locals.len().encode(&mut out);
        for (count, ty) in locals {
            count.encode(&mut out);
            out.push(type_code(ty));
        }
        [out, code].concat().as_slice().encode(entry(self.sections, Id::Code));
    }

    fn code(&self, mut code: OperatorsReader, mut tamer: Option<&mut Tamer>, out: &mut Vec<u8>) {
        while !code.eof() {
            let (op, start) = code.read_with_offset().unwrap();
            let mut bytes = BinaryReader::new(self.bytes(start, code.original_position()), 0);
            let first = bytes.read_u8().unwrap();
            let second = (first >= 0xfc).then(|| bytes.read_var_u32().unwrap());
            let window = tamer.as_mut().and_then(|tamer| tamer.mask_operands(&op, (first, second), out));
            out.push(first);
            second.iter().for_each(|second| second.encode(out));
            if let Some(window) = window {
                bytes.read_var_u32().unwrap().encode(out);
                (window + bytes.read_var_u32().unwrap() % tame::OFFSETS).encode(out);
            }
            self.immediates(&op, &mut bytes, out);
            out.extend(bytes.read_bytes(bytes.bytes_remaining()).unwrap());
            tamer.iter().filter(|_| matches!(op, Op::Loop { .. })).for_each(|tamer| tamer.spend(out));
        }
    }

    /// Copies as far as the last index.
    fn immediates(&self, op: &Op, bytes: &mut BinaryReader, out: &mut Vec<u8>) {
        let shift = |id, bytes: &mut BinaryReader, out: &mut _| {
            self.index(id, bytes.read_var_u32().unwrap()).encode(out)
        };
        let spaces: &[Id] = match op {
            Op::Call { .. } | Op::ReturnCall { .. } | Op::RefFunc { .. } => &[Id::Function],
            Op::CallIndirect { .. } | Op::ReturnCallIndirect { .. } => &[Id::Type, Id::Table],
            Op::GlobalGet { .. } | Op::GlobalSet { .. } => &[Id::Global],
            Op::TableGet { .. } | Op::TableSet { .. } | Op::TableFill { .. } => &[Id::Table],
            Op::TableSize { .. } | Op::TableGrow { .. } => &[Id::Table],
            Op::TableCopy { .. } => &[Id::Table, Id::Table],
            Op::TableInit { .. } => &[Id::Element, Id::Table],
            Op::ElemDrop { .. } => &[Id::Element],
            Op::MemoryInit { .. } | Op::DataDrop { .. } => &[Id::Data],
            Op::Throw { .. } => &[Id::Tag],
            _ => &[],
        };
        spaces.iter().for_each(|&id| shift(id, bytes, out));
        if let Op::Block { .. } | Op::Loop { .. } | Op::If { .. } | Op::TryTable { .. } = op {
            // The types that are not indices are negative.
            let ty = bytes.read_var_s33().unwrap();
            u32::try_from(ty).map_or(ty, |ty| self.index(Id::Type, ty).into()).encode(out);
        }
        if let Op::TryTable { try_table } = op {
            bytes.read_var_u32().unwrap().encode(out);
            for _ in &try_table.catches {
                out.push(bytes.read_u8().unwrap());
                if out.last() < Some(&2) {
                    shift(Id::Tag, bytes, out);
                }
                bytes.read_var_u32().unwrap().encode(out);
            }
        }
    }

    /// Adds a function that gives the part's globals, and for each table its size and the element
    /// that its parameter chooses. It also renews the budget. Gives its name.
    fn add_state(&mut self) -> String {
        let (mut body, mut results) = (vec![0], Vec::new());
        for (global, &ty) in (0..).zip(&self.shape.globals) {
            InstructionSink::new(&mut body).global_get(self.index(Id::Global, global));
            results.push(type_code(ty));
        }
        for (table, ty) in (0..).zip(&self.shape.tables) {
            let (table, element) = (self.index(Id::Table, table), type_code(ty.element_type.into()));
            let mut code = InstructionSink::new(&mut body);
            code.table_size(table).table_size(table).if_(BlockType::Empty);
            *body.last_mut().unwrap() = element;
            InstructionSink::new(&mut body)
                .local_get(0)
                .table_size(table)
                .i32_rem_u()
                .table_get(table)
                .else_();
            body.extend([REF_NULL, element]);
            InstructionSink::new(&mut body).end();
            results.extend([type_code(ValType::I32), element]);
        }
        InstructionSink::new(&mut body).i32_const(tame::BUDGET).global_set(self.budget()).end();
        let out = entry(self.sections, Id::Global);
        out.extend([type_code(ValType::I32), 1]);
        InstructionSink::new(out).i32_const(tame::BUDGET).end();
        body.as_slice().encode(entry(self.sections, Id::Code));
        let [ty, function] = [Id::Type, Id::Function].map(|id| self.sections[&id].0);
        let out = entry(self.sections, Id::Type);
        out.extend([0x60, 1, type_code(ValType::I32)]);
        results.as_slice().encode(out);
        ty.encode(entry(self.sections, Id::Function));
        let name = format!("{}/state", self.part.seed);
        self.export(&name, function);
        name
    }
}

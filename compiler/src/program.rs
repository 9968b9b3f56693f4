//! A module that is ready to run.

use crate::bytecode::{self, control};
use crate::data::{self, Data};
use crate::ir::{Callee, Function, Kind};
use crate::limits::{self, MAX_SIZE_PER_BYTE};
use crate::module::{Body, Module};
use crate::{Export, Image, Import, Limits, Linked, Signature, lower, validate};
use anyhow::{Result, ensure};
use gpuwasm_cl::abi::{Instruction, PAGE_BYTES, PC_BITS, SLOT_BYTES, SPACE_STACK};
use gpuwasm_cl::{Control, Form, Opcode, TrapCode, VectorOp};
use std::sync::Arc;

/// A valid, linked module with its bytecode and data.
///
/// The IR is not kept. What needs it, for a hot function or a trap, lowers that function again.
pub struct Program {
    pub(crate) wasm: Vec<u8>,
    pub(crate) module: Module,
    code: Vec<Instruction>,
    /// Each function's first `pc`, in rising order.
    entries: Vec<u32>,
    data: Data,
    largest_frame: u32,
    largest_link: u32,
}

/// What is known of the instruction at some `pc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its function's index.
    pub function: u32,
    /// Where it is in the module. 0 in an imported function, or one that the module does not hold.
    pub offset: u32,
    /// Fuel that a lane which traps here has used and not been charged.
    pub pending: u32,
}

/// How an instruction chooses among several ways on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branching {
    /// It jumps or does not.
    Conditional,
    /// It takes one of the jumps that follow it.
    Table {
        /// How many those are.
        entries: u32,
    },
}

/// A function's sites, each with its first `pc`.
pub struct Sites(Vec<(u32, Site)>);

impl Sites {
    /// Looks up a `pc` that lies in the function.
    pub fn at(&self, pc: u32) -> Site {
        self.0[self.0.partition_point(|&(start, _)| start <= pc) - 1].1
    }
}

impl Program {
    /// Validates and lowers a binary module or component. `link` supplies or refuses each import.
    pub fn new(mut wasm: Vec<u8>, link: &mut dyn FnMut(Import) -> Result<Linked>) -> Result<Self> {
        validate::validate(&wasm)?;
        let mut module = Module::new(&mut wasm, link)?;
        let mut code = vec![control(Control::Halt)];
        let mut entries = Vec::new();
        let largest_link = module.signatures.iter().map(Signature::link_slot).max().unwrap_or(0).into();
        let mut largest_frame = largest_link + 1;
        let mut written = vec![false; module.tables.len()];
        let (mut size, mut calls_references) = (0, false);
        for (index, body) in (0..).zip(&module.bodies) {
            entries.push(code.len() as u32);
            match body {
                Body::Hypercall(number, input) => {
                    code.extend(bytecode::stub(module.signature(index), *number, *input))
                }
                _ => {
                    let function = lower::lower(&module, &wasm, index)?;
                    calls_references |= calls_through(&function, module.reference_table);
                    size += function.size;
                    ensure!(
                        size <= limits::module_size(wasm.len()),
                        "the module exceeds the limit of {MAX_SIZE_PER_BYTE} locals and values moved per byte"
                    );
                    largest_frame = u32::max(largest_frame, function.frame_slots.into());
                    written_tables(&function).for_each(|table| written[table as usize] = true);
                    code.extend(bytecode::encode(&function).code);
                }
            }
            ensure!(code.len() < 1 << PC_BITS, "the module exceeds the limit of 2^{PC_BITS} instructions");
        }
        let call = Opcode::Control(Control::Call).number();
        for instruction in code.iter_mut().filter(|instruction| instruction.op == call) {
            instruction.x = entries[instruction.x as usize];
        }
        if calls_references {
            module.add_reference_table()?;
            written.push(false);
        }
        let data = data::lay_out(&module, &wasm, &entries, &written)?;
        Ok(Self { wasm, module, code, entries, data, largest_frame, largest_link })
    }

    /// The bytecode.
    pub fn code(&self) -> &[Instruction] {
        &self.code
    }

    /// The read-only data, with the content that a new instance has.
    pub fn image(&self) -> &Arc<Image> {
        &self.data.image
    }

    /// The `sp` of an outermost call.
    pub fn first_frame(&self) -> u32 {
        (self.initial_bytes()[SPACE_STACK as usize] / u64::from(SLOT_BYTES)) as u32
    }

    /// The most slots in any function's frame.
    pub fn largest_frame(&self) -> u32 {
        self.largest_frame
    }

    /// The greatest [`Signature::link_slot`] of any of its types.
    pub fn largest_link(&self) -> u32 {
        self.largest_link
    }

    /// By space, the bytes that an instance starts with.
    pub fn initial_bytes(&self) -> [u64; 3] {
        self.data.image.bytes()
    }

    /// The trap that making an instance ends in, before any code runs.
    pub fn instantiation_trap(&self) -> Option<TrapCode> {
        self.data.trap
    }

    /// The size of its memories together, if it has any.
    pub fn memory(&self) -> Option<Limits> {
        self.module.heap
    }

    /// Whether it was fused from a component.
    pub fn is_component(&self) -> bool {
        self.module.is_component
    }

    /// If it has memories besides the one that the host sees: the pages that those start with, at the heap's end.
    pub fn hidden_pages(&self) -> Option<u32> {
        self.module.hidden_pages()
    }

    /// The guest's own address for one at which a lane has trapped, if that can be told.
    pub fn guest_address(&self, code: TrapCode, address: u64) -> Option<u64> {
        let is_exact = code == TrapCode::MemoryBounds && address < u32::MAX.into();
        match self.module.memories[..] {
            _ if !self.module.translates_addresses() => Some(address),
            [_] => is_exact.then_some(address),
            [adapter, _] if self.module.is_component && is_exact => {
                address.checked_sub(u64::from(adapter.limits.initial * PAGE_BYTES))
            }
            _ => None,
        }
    }

    /// The function that making an instance calls.
    pub fn start(&self) -> Option<u32> {
        self.module.start
    }

    /// What it exports as `name`.
    pub fn export(&self, name: &str) -> Option<Export> {
        self.module.exports.get(name).copied()
    }

    /// How many functions it has, imported ones included.
    pub fn function_count(&self) -> u32 {
        self.entries.len() as u32
    }

    /// A function's type.
    pub fn signature(&self, function: u32) -> &Signature {
        self.module.signature(function)
    }

    /// A tag's type.
    pub fn tag_signature(&self, tag: u32) -> &Signature {
        self.module.tag_signature(tag)
    }

    /// The SIMD operators that it uses.
    pub fn vector_ops(&self) -> Vec<VectorOp> {
        let (vector, mut used) =
            (Opcode::Control(Control::Vector).number(), vec![false; VectorOp::ALL.len()]);
        let instructions = self.code.iter().filter(|instruction| instruction.op == vector);
        instructions.for_each(|instruction| used[instruction.y as usize] = true);
        VectorOp::ALL.iter().copied().filter(|&op| used[op as usize]).collect()
    }

    /// A function's name, as the module spells it.
    pub fn name(&self, function: u32) -> Option<&str> {
        self.module.names.get(&function).map(String::as_str)
    }

    /// A function's first `pc`.
    pub fn entry(&self, function: u32) -> u32 {
        self.entries[function as usize]
    }

    /// Whether a function is an import.
    pub fn is_import(&self, function: u32) -> bool {
        self.hypercall(function).is_some()
    }

    /// The number of the hypercall that a function makes, if it is an import.
    pub fn hypercall(&self, function: u32) -> Option<u32> {
        match self.module.bodies[function as usize] {
            Body::Hypercall(number, _) => Some(number),
            _ => None,
        }
    }

    /// A function's bytecode.
    pub fn function_code(&self, function: u32) -> &[Instruction] {
        let end = self.entries.get(function as usize + 1).map_or(self.code.len(), |&end| end as usize);
        &self.code[self.entry(function) as usize..end]
    }

    /// The functions that a function calls directly, once for each call.
    pub fn callees(&self, function: u32) -> impl Iterator<Item = u32> {
        let call = Opcode::Control(Control::Call).number();
        let calls = self.function_code(function).iter().filter(move |instruction| instruction.op == call);
        calls.filter_map(|instruction| self.function_at(instruction.x))
    }

    /// `None` if the instruction at `pc` has no choice.
    pub fn branching_at(&self, pc: u32) -> Option<Branching> {
        let instruction = self.code.get(pc as usize)?;
        match Opcode::all()[usize::from(instruction.op)] {
            Opcode::Operator(_, Form::Branch | Form::BranchImmediate | Form::BranchUnless)
            | Opcode::Control(Control::BrIfGlobal) => Some(Branching::Conditional),
            Opcode::Control(Control::BrTable) => Some(Branching::Table { entries: instruction.x + 1 }),
            _ => None,
        }
    }

    /// Each element of a table that never changes, as its index and function.
    pub(crate) fn fixed_elements(&self, table: usize) -> impl Iterator<Item = (u32, u32)> {
        let references = &self.data.image.words()[self.data.fixed_tables[table].clone()];
        (0..).zip(references).filter_map(|(index, reference)| Some((index, reference.checked_sub(1)?)))
    }

    /// The function that holds `pc`.
    pub fn function_at(&self, pc: u32) -> Option<u32> {
        (self.entries.partition_point(|&entry| entry <= pc) as u32).checked_sub(1)
    }

    /// Those of a function's instructions, in time that grows with its size.
    pub fn sites(&self, function: u32) -> Sites {
        let (entry, site) = (self.entry(function), |offset, pending| Site { function, offset, pending });
        let Some(ir) = self.lower(function) else { return Sites(vec![(entry, site(0, 0))]) };
        let starts = bytecode::encode(&ir).starts.into_iter().map(|start| entry + start);
        let body = starts.zip(ir.body.iter().map(|inst| site(inst.offset, inst.pending)));
        Sites([(entry, site(ir.offset, 0))].into_iter().chain(body).collect())
    }

    /// The instruction at an offset in the module.
    pub fn site_at(&self, offset: u32) -> Option<Site> {
        let holds = |body: &Body| matches!(body, Body::Code(range, _) if range.contains(&(offset as usize)));
        Some(Site { function: self.module.bodies.iter().position(holds)? as u32, offset, pending: 0 })
    }

    /// The IR as text.
    pub fn ir_listing(&self) -> String {
        (0..self.function_count()).filter_map(|index| Some(self.lower(index)?.to_string())).collect()
    }

    /// The bytecode as text.
    pub fn bytecode_listing(&self) -> String {
        bytecode::listing(&self.code, &self.entries)
    }

    /// A function's IR, unless it is an import.
    pub(crate) fn lower(&self, index: u32) -> Option<Function> {
        (!self.is_import(index))
            .then(|| lower::lower(&self.module, &self.wasm, index).expect("it was lowered before"))
    }
}

fn written_tables(function: &Function) -> impl Iterator<Item = u32> {
    use Control::{TableCopy, TableFill, TableGrow, TableInit, TableSet};
    function.body.iter().filter_map(|inst| match &inst.kind {
        Kind::Bulk(bulk) if matches!(bulk.op, TableSet | TableGrow | TableFill | TableCopy | TableInit) => {
            Some(bulk.indices[0])
        }
        _ => None,
    })
}

fn calls_through(function: &Function, wanted: u32) -> bool {
    let is_through = |callee| matches!(callee, Callee::Indirect { table, .. } if table == wanted);
    function.body.iter().any(|inst| matches!(&inst.kind, Kind::Call(call) if is_through(call.callee)))
}

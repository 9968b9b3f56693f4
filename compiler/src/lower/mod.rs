//! Lowers one valid function to the IR, in one pass over its instructions.
//!
//! The operand at each height of WebAssembly's stack has a slot of its own, its *home*. Constants
//! and `local.get` emit nothing: the stack remembers them, and they move home only when they must
//! (`stack.rs`). At every label all operands are at home, so paths agree when they join
//! (`control.rs`). A vector is two operands (`vector.rs`), and exceptions become branches
//! (`exception.rs`). Some proposals become plainer instructions (`expand.rs`, `address.rs`).

mod address;
mod control;
mod exception;
mod expand;
mod stack;
mod vector;

use crate::ir::{Bulk, Call, Callee, Function, Inst, Kind, LabelInfo, Operand, Var};
use crate::limits::{self, MAX_SIZE_PER_BYTE};
use crate::module::{Body, Global, HIDDEN_HEAP, Module, constant, function_body};
use crate::{ValueType, slots};
use anyhow::{Result, bail, ensure};
use control::Frame;
use exception::Handler;
use expand::{NeedsScratch, SCRATCH};
use gpuwasm_cl::{Class, Control, Op, TrapCode, Type};
use std::ops::Range;
use wasmparser::Operator;

/// Clearing or copying this many slots costs a unit of fuel, so that fuel still bounds time in a
/// function with thousands of locals or results.
const SLOTS_PER_FUEL: usize = 64;

struct Lowering<'a> {
    module: &'a Module,
    index: u32,
    /// What is left of the size that the function may have.
    room: usize,
    locals: Vec<Var>,
    /// Which of those each of WebAssembly's locals is.
    local_ranges: Vec<Range<usize>>,
    /// How many of those are the function's own.
    first_scratch: usize,
    /// Whether the module has several memories, or a memory or a table of 64 bits.
    translates: bool,
    first_operand: usize,
    frame_slots: usize,
    stack: Vec<Operand>,
    frames: Vec<Frame>,
    handlers: Vec<Handler>,
    /// In unreachable code: 1, plus the blocks that were opened within it.
    dead: u32,
    body: Vec<Inst>,
    labels: Vec<LabelInfo>,
    offset: u32,
    pending: u32,
    /// Of all the instructions so far.
    fuel: u64,
    is_word_aligned: bool,
}

/// The function must be no import.
pub(crate) fn lower(module: &Module, wasm: &[u8], index: u32) -> Result<Function> {
    let mut scratch = 0;
    loop {
        match lower_with(module, wasm, index, &SCRATCH[..scratch]).map_err(anyhow::Error::downcast) {
            Ok(function) => return Ok(function),
            Err(Ok(NeedsScratch(needed))) => scratch = needed,
            Err(Err(error)) => return Err(error),
        }
    }
}

fn lower_with(module: &Module, wasm: &[u8], index: u32, scratch: &[ValueType]) -> Result<Function> {
    let (signature, body) = (module.signature(index), &module.bodies[index as usize]);
    let (offset, bytes) = match body {
        Body::Code(range, _) => (range.start as u32, range.len()),
        Body::Generated(code) => (0, code.len()),
        _ => (0, 0),
    };
    let mut types = module.local_types(wasm, index)?;
    let first_scratch = types.len();
    types.extend(scratch);
    let (param_slots, first_local) =
        (slots(&signature.params).count(), usize::from(signature.link_slot()) + 1);
    let first_operand = first_local + slots(&types).count() - param_slots;
    let places = (0..param_slots).chain(first_local..);
    let locals: Vec<_> = places.zip(slots(&types)).map(|(slot, ty)| Var { slot: slot as u16, ty }).collect();
    let next = |end: &mut usize, ty: &ValueType| Some(std::mem::replace(end, *end + ty.slots().len())..*end);
    let room = limits::function_size(bytes);
    let mut lowering = Lowering {
        module,
        index,
        room,
        pending: (locals.len() / SLOTS_PER_FUEL) as u32,
        fuel: (locals.len() / SLOTS_PER_FUEL) as u64,
        locals,
        local_ranges: types.iter().scan(0, next).collect(),
        first_scratch,
        translates: module.translates_addresses() || module.tables.iter().any(|table| table.limits.is_64),
        first_operand,
        frame_slots: first_operand,
        handlers: Vec::new(),
        stack: Vec::new(),
        frames: Vec::new(),
        dead: 0,
        body: Vec::new(),
        labels: Vec::new(),
        offset,
        is_word_aligned: false,
    };
    lowering.check_limits()?;
    lowering.open_function(signature);
    lowering.function_body(wasm, body)?;
    Ok(Function {
        index,
        offset,
        signature: signature.clone(),
        size: room - lowering.room + lowering.frame_slots,
        fuel: lowering.fuel,
        locals: lowering.locals,
        first_operand: first_operand as u16,
        frame_slots: lowering.frame_slots as u16,
        body: lowering.body,
        labels: lowering.labels,
    })
}

macro_rules! define_table_operator {
    (
        numeric { $($name:ident: $class:ident [$($param:ident)*] $result:ident,)* }
        memory { $($access:ident: $direction:ident($bytes:literal) $value:ident,)* }
    ) => {
        /// The entry for `operator` in the table of operators, and its offset if it is an access.
        fn table_operator(operator: &Operator) -> Option<(Op, u32)> {
            match operator {
                $(Operator::$name => Some((Op::$name, 0)),)*
                $(Operator::$access { memarg } => Some((Op::$access, memarg.offset as u32)),)*
                Operator::RefIsNull => Some((Op::I32Eqz, 0)),
                _ => None,
            }
        }

        fn hints_word_alignment(operator: &Operator) -> bool {
            match operator {
                $(Operator::$access { memarg })|* => memarg.align >= 2,
                _ => false,
            }
        }
    };
}
gpuwasm_cl::with_operators!(define_table_operator);

impl Lowering<'_> {
    fn function_body(&mut self, wasm: &[u8], body: &Body) -> Result<()> {
        match *body {
            Body::Code(ref range, scope) => {
                let scope = self.module.is_component.then(|| &self.module.scopes[scope]);
                let mut operators = function_body(wasm, range.clone()).get_operators_reader()?;
                while !operators.eof() {
                    self.offset = operators.original_position() as u32;
                    let mut operator = operators.read()?;
                    scope.inspect(|scope| scope.translate(&mut operator));
                    self.operator(operator)?;
                    self.check_limits()?;
                }
                return Ok(());
            }
            Body::Generated(ref code) => {
                code.iter().try_for_each(|operator| self.operator(operator.clone()))?
            }
            Body::Trap(code) => self.trap(code),
            Body::Hypercall(..) => unreachable!("an import has a stub"),
        }
        self.operator(Operator::End)
    }

    fn use_fuel(&mut self, fuel: u32) {
        self.pending += fuel;
        self.fuel += u64::from(fuel);
    }

    fn check_limits(&self) -> Result<()> {
        let index = self.index;
        limits::check_frame(index, self.frame_slots)?;
        ensure!(
            self.room > 0,
            "function {index} exceeds the limit of {MAX_SIZE_PER_BYTE} values moved per byte of code"
        );
        Ok(())
    }

    fn emit(&mut self, kind: Kind) {
        let values = if let Kind::Call(call) = &kind { call.args.len() + call.results.len() } else { 0 };
        self.room = self.room.saturating_sub(1 + values);
        self.body.push(Inst {
            kind,
            offset: self.offset,
            pending: self.pending,
            is_word_aligned: self.is_word_aligned,
        });
    }

    fn operator(&mut self, operator: Operator) -> Result<()> {
        use Operator as O;
        match operator {
            O::Block { .. } | O::Loop { .. } | O::If { .. } | O::TryTable { .. } if self.dead > 0 => {
                self.dead += 1
            }
            O::End if self.dead > 1 => self.dead -= 1,
            O::End => self.end()?,
            O::Else if self.dead <= 1 => self.otherwise(),
            _ if self.dead > 0 => {}
            operator => {
                self.use_fuel(1);
                return match self.translates {
                    true => self.translated_instruction(operator),
                    false => self.plain_instruction(operator),
                };
            }
        }
        Ok(())
    }

    fn plain_instruction(&mut self, operator: Operator) -> Result<()> {
        use Operator as O;
        self.is_word_aligned = hints_word_alignment(&operator);
        if self.vector_instruction(&operator) {
            return Ok(());
        }
        if let Some((op, offset)) = table_operator(&operator) {
            self.apply(op, offset);
            return Ok(());
        }
        if let Some((ty, bits)) = constant(&operator) {
            self.push(Operand::Const(ty, bits));
            return Ok(());
        }
        match operator {
            O::Nop => {}
            O::Drop => self.stack.truncate(self.stack.len() - self.top_slots()),
            O::LocalGet { local_index } => self.local_get(local_index),
            O::LocalSet { local_index } => self.local_set(local_index),
            O::LocalTee { local_index } => {
                self.local_set(local_index);
                self.local_get(local_index);
            }
            O::GlobalGet { global_index } => self.global_get(global_index),
            O::GlobalSet { global_index } => {
                let global = &self.module.globals[global_index as usize];
                self.pop_statics(global.slot, global.ty.slots().len());
            }
            O::Select | O::TypedSelect { .. } => self.select(),

            O::Block { blockty } => self.block(blockty)?,
            O::Loop { blockty } => self.repeat(blockty)?,
            O::If { blockty } => self.conditional(blockty)?,
            O::Br { relative_depth } => self.br(relative_depth),
            O::BrIf { relative_depth } => self.br_if(relative_depth),
            O::BrTable { targets } => self.br_table(&targets)?,
            O::Return => self.br(self.frames.len() as u32 - 1),
            O::Unreachable => self.trap(TrapCode::Unreachable),
            O::Call { function_index } => self.call_direct(function_index, false),
            O::ReturnCall { function_index } => self.call_direct(function_index, true),
            O::CallIndirect { type_index, table_index } => self.call_indirect(type_index, table_index, false),
            O::ReturnCallIndirect { type_index, table_index } => {
                self.call_indirect(type_index, table_index, true)
            }
            O::CallRef { type_index } => self.call_ref(type_index, false)?,
            O::ReturnCallRef { type_index } => self.call_ref(type_index, true)?,
            O::RefAsNonNull => self.trap_if_null(TrapCode::NullReference)?,
            O::BrOnNull { relative_depth } => self.br_on_null(relative_depth)?,
            O::BrOnNonNull { relative_depth } => self.br_on_non_null(relative_depth)?,
            O::I64Add128 => self.add_or_sub_128(O::I64Add)?,
            O::I64Sub128 => self.add_or_sub_128(O::I64Sub)?,
            O::I64MulWideS => self.mul_wide(true)?,
            O::I64MulWideU => self.mul_wide(false)?,
            O::TryTable { try_table } => self.try_table(try_table)?,
            O::Throw { tag_index } => self.throw(tag_index),
            O::ThrowRef => self.throw_ref(),

            O::MemorySize { .. } => self.produce(Type::I32, |to| Kind::MemorySize { to }),
            O::MemoryGrow { mem } => {
                self.bulk(Control::MemoryGrow, [(mem == HIDDEN_HEAP).into(), 0], 1, true)
            }
            O::MemoryFill { .. } => self.bulk(Control::MemoryFill, [0, 0], 3, false),
            O::MemoryCopy { .. } => self.bulk(Control::MemoryCopy, [0, 0], 3, false),
            O::MemoryInit { data_index, .. } => self.bulk(Control::MemoryInit, [data_index, 0], 3, false),
            O::DataDrop { data_index } => self.bulk(Control::DataDrop, [data_index, 0], 0, false),
            O::TableGet { table } => self.bulk(Control::TableGet, [table, 0], 1, true),
            O::TableSet { table } => self.bulk(Control::TableSet, [table, 0], 2, false),
            O::TableSize { table } => self.bulk(Control::TableSize, [table, 0], 0, true),
            O::TableGrow { table } => self.bulk(Control::TableGrow, [table, 0], 2, true),
            O::TableFill { table } => self.bulk(Control::TableFill, [table, 0], 3, false),
            O::TableCopy { dst_table, src_table } => {
                self.bulk(Control::TableCopy, [dst_table, src_table], 3, false)
            }
            O::TableInit { elem_index, table } => {
                self.bulk(Control::TableInit, [table, elem_index], 3, false)
            }
            O::ElemDrop { elem_index } => self.bulk(Control::ElemDrop, [elem_index, 0], 0, false),
            other => bail!("unsupported instruction {other:?}"),
        }
        Ok(())
    }

    fn apply(&mut self, op: Op, offset: u32) {
        match (op.class(), op.params().len()) {
            (Class::Load(_), _) => {
                let address = self.pop();
                self.produce(op.value(), |to| Kind::Load { op, to, address, offset });
            }
            (Class::Store(_), _) => {
                // An instruction of bytecode has room for one constant, of 32 bits.
                let absolute = self.stack[self.stack.len() - 2].var().is_none();
                let value = match self.stack[self.stack.len() - 1] {
                    Operand::Const(ty, bits) if !absolute && crate::bytecode::fits_32(ty, bits) => self.pop(),
                    _ => Operand::Var(self.pop_var()),
                };
                let address = self.pop();
                self.emit(Kind::Store { op, address, offset, value });
            }
            (_, 1) => {
                let a = self.pop_var();
                self.produce(op.value(), |to| Kind::Unary { op, to, a });
            }
            _ => {
                let (b, a) = (self.pop(), self.pop_var());
                self.produce(op.value(), |to| Kind::Binary { op, to, a, b });
            }
        }
    }

    fn local_get(&mut self, index: u32) {
        for half in self.local_ranges[index as usize].clone() {
            self.push(Operand::Var(self.locals[half]));
        }
    }

    fn local_set(&mut self, index: u32) {
        for half in self.local_ranges[index as usize].clone().rev() {
            self.assign(self.locals[half]);
        }
    }

    fn global_get(&mut self, index: u32) {
        let Global { slot, ty, mutable, initial } = self.module.globals[index as usize];
        if mutable {
            return self.push_statics(slot, ty.slots().iter().copied());
        }
        ty.slots().iter().zip(ty.split(initial)).for_each(|(&ty, bits)| self.push(Operand::Const(ty, bits)));
    }

    fn push_statics(&mut self, first: u32, types: impl IntoIterator<Item = Type>) {
        (first..).zip(types).for_each(|(global, ty)| self.produce(ty, |to| Kind::GlobalGet { to, global }));
    }

    fn pop_statics(&mut self, first: u32, count: usize) {
        for global in (first..first + count as u32).rev() {
            let from = self.pop_var();
            self.emit(Kind::GlobalSet { global, from });
        }
    }

    fn select(&mut self) {
        let (condition, count) = (self.pop_var(), self.top_slots());
        let (second, first) = (self.pop_vars(count), self.pop_vars(count));
        for (a, b) in first.into_iter().zip(second) {
            self.produce(a.ty, |to| Kind::Select { to, a, b, condition });
        }
    }

    fn call_direct(&mut self, function: u32, tail: bool) {
        self.call(Callee::Direct(function), self.module.function_types[function as usize], tail);
    }

    fn call_indirect(&mut self, ty: u32, table: u32, tail: bool) {
        let (signature, index) = (self.module.canonical[ty as usize], self.pop_var());
        self.call(Callee::Indirect { table, signature, index }, ty, tail);
    }

    fn call(&mut self, callee: Callee, ty: u32, tail: bool) {
        let signature = &self.module.signatures[ty as usize];
        let args = self.pop_at_home(slots(&signature.params).count());
        let base = self.home(self.stack.len(), Type::I32).slot;
        let link = self.home(self.stack.len() + usize::from(signature.link_slot()), Type::I64).slot;
        let results = self.push_at_home(slots(&signature.results).filter(|_| !tail));
        self.emit(Kind::Call(Box::new(Call { callee, base, link, args, results, tail })));
        (self.pending, self.dead) = (0, tail.into());
        if !tail {
            self.pass_exception_on();
        }
    }

    fn bulk(&mut self, op: Control, indices: [u32; 2], operands: usize, has_result: bool) {
        let args = self.pop_at_home(operands);
        let base = self.home(self.stack.len(), Type::I32).slot;
        let result = self.push_at_home(has_result.then_some(Type::I32)).pop();
        self.emit(Kind::Bulk(Box::new(Bulk { op, indices, base, args, result })));
    }
}

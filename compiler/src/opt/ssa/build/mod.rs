//! Turns a function of the register IR into SSA, in one walk that tracks what each slot holds.

mod control;
mod odds;

pub use odds::BranchCounts;

use super::liveness::Liveness;
use super::{Access, Call, Callee, FrameState, Function, Inst, Kind, Label, Operand, Ty, Value};
use crate::opt::{Lanes, MAX_FUEL_WITHOUT_PAUSE, MAX_HOT_FUNCTION_SIZE, Options, Stores};
use crate::{bytecode, ir};
use control::{Labels, OpenLoop};
use gpuwasm_cl::{Class, Type};
use typed_index_collections::TiVec;

/// The most slots in all of a function's states and edges, and the most that its source may save or pass on
/// before any pass adds guards.
/// Past these, the work of compiling it would grow faster than the function does.
const MAX_SLOTS: usize = 1 << 22;
const MAX_SAVES: usize = 200_000;
/// An access at which more slots are live has no state, since no guard would pay for saving them.
const MAX_GUARDED_SLOTS: usize = 512;

struct Builder<'a> {
    ir: &'a ir::Function,
    /// By position in the register IR.
    pcs: Vec<u32>,
    liveness: Liveness,
    stores: Stores,
    lanes: Lanes,
    branches: Option<&'a BranchCounts>,
    function: Function,
    /// By the index of a variable. It holds anything for one that is dead.
    holds: Vec<Operand>,
    labels: Labels,
    loops: Vec<OpenLoop>,
    /// The header of the innermost loop around each value's definition.
    defined_in: TiVec<Value, Option<Label>>,
    /// Of the register instruction that is being read.
    position: usize,
    is_reachable: bool,
    /// The `pc` after the last call, until a resume point has been made for it.
    return_pc: Option<u32>,
    /// The instruction of bytecode that is being read, which may be several of the register IR, and the state ahead of it.
    started_pc: u32,
    state: Option<FrameState>,
    /// In all states and edges so far.
    slots: usize,
}

impl Function {
    /// `None` if the function must stay interpreted.
    pub fn build(index: u32, Options { program, stores, lanes, part, .. }: Options) -> Option<Self> {
        if program.function_code(index).len() > MAX_HOT_FUNCTION_SIZE {
            return None;
        }
        let (ir, entry) = (program.lower(index)?, program.entry(index));
        if ir.fuel > MAX_FUEL_WITHOUT_PAUSE {
            return None;
        }
        let liveness = Liveness::new(&ir)?;
        let function = Self {
            index,
            entry,
            params: Vec::new(),
            link_slot: ir.signature.link_slot(),
            frame_slots: ir.frame_slots,
            size: ir.body.len(),
            exit: Label::from(0),
            values: TiVec::new(),
            labels: TiVec::new(),
            body: Vec::new(),
            inlining: Default::default(),
        };
        let builder = Builder {
            ir: &ir,
            pcs: bytecode::encode(&ir).starts.iter().map(|start| entry + start).collect(),
            holds: liveness.vars.iter().map(|var| Operand::Const(number(var.ty), 0)).collect(),
            liveness,
            stores,
            lanes,
            branches: part.map(|part| &part.branches),
            function,
            labels: Labels::new(&ir),
            loops: Vec::new(),
            defined_in: TiVec::new(),
            position: 0,
            is_reachable: true,
            return_pc: None,
            started_pc: entry,
            state: None,
            slots: 0,
        };
        builder.finish().filter(|function| function.saves(stores, lanes) <= MAX_SAVES)
    }

    fn saves(&self, stores: Stores, lanes: Lanes) -> usize {
        let of = |state: &Option<FrameState>| state.as_ref().map_or(0, |state| state.slots.len());
        let saves = self.body.iter().map(|inst| match inst.kind {
            Kind::Call(_) | Kind::Bulk(_) => of(&inst.state),
            Kind::Store(_) if stores == Stores::Paged => of(&inst.state),
            Kind::End(label) if lanes == Lanes::InLockstep => of(&self.labels[label].state),
            Kind::Loop => of(&self.labels[inst.label()].state),
            _ => inst.edges.iter().map(|edge| edge.args.len()).sum(),
        });
        saves.sum()
    }
}

fn number(ty: Type) -> Type {
    if ty == Type::Upper { Type::I64 } else { ty }
}

impl Builder<'_> {
    fn finish(mut self) -> Option<Function> {
        self.function.params = self.ir.params().iter().map(|&param| self.define(param)).collect();
        self.open_function();
        for (position, inst) in self.ir.body.iter().enumerate() {
            self.position = position;
            match inst.kind {
                ir::Kind::End(label) => self.end(label),
                _ if !self.is_reachable => {}
                ir::Kind::Block(label) => self.block(label),
                ir::Kind::Loop(label) => self.start_loop(label),
                _ => self.instruction(inst),
            }
            if self.slots > MAX_SLOTS {
                return None;
            }
        }
        self.close_function();
        Some(self.function)
    }

    fn pc(&self) -> u32 {
        self.pcs[self.position]
    }

    fn new_value(&mut self, ty: Type) -> Value {
        self.defined_in.push(self.loops.last().map(|open| open.header));
        self.function.new_value(Ty::Number(number(ty)), false)
    }

    fn define(&mut self, var: ir::Var) -> Value {
        let value = self.new_value(var.ty);
        self.holds[self.liveness.index(var)] = value.into();
        value
    }

    fn read(&self, operand: impl Into<ir::Operand>) -> Operand {
        match operand.into() {
            ir::Operand::Var(var) => self.holds[self.liveness.index(var)],
            ir::Operand::Const(ty, bits) => Operand::Const(number(ty), bits),
        }
    }

    fn read_all(&self, vars: &[ir::Var]) -> Vec<Operand> {
        vars.iter().map(|&var| self.read(var)).collect()
    }

    /// With what the variables hold now.
    fn state_at(&mut self, position: usize) -> FrameState {
        let live = self.liveness.before[position].ones();
        let slots: Vec<_> = live.map(|index| (self.liveness.vars[index].slot, self.holds[index])).collect();
        self.slots += slots.len();
        FrameState { pc: self.pcs[position], slots }
    }

    fn push_resume_point(&mut self, pc: u32) {
        let state = Some(FrameState { pc, ..self.state_at(self.position) });
        let kind = Kind::Resume { is_returned_to: false, residues: Vec::new() };
        self.function.body.push(Inst { state, ..Inst::new(kind, pc, Vec::new()) });
    }

    /// Takes the state here if the instruction of bytecode that starts here needs it.
    fn start_bytecode(&mut self) {
        let fused = self.pcs[self.position..].iter().take_while(|&&pc| pc == self.pc()).count();
        let is_small = self.liveness.before[self.position].count_ones(..) <= MAX_GUARDED_SLOTS;
        let needs_state = self.ir.body[self.position..][..fused].iter().any(|inst| match inst.kind {
            ir::Kind::Store { .. } => is_small || self.stores == Stores::Paged,
            ir::Kind::Load { .. } | ir::Kind::GlobalGet { .. } => is_small,
            ir::Kind::Call(_) | ir::Kind::Bulk(_) => true,
            _ => false,
        });
        self.started_pc = self.pc();
        self.state = needs_state.then(|| self.state_at(self.position));
    }

    fn instruction(&mut self, inst: &ir::Inst) {
        if let Some(pc) = self.return_pc.take() {
            self.push_resume_point(pc);
        }
        if self.started_pc != self.pc() {
            self.start_bytecode();
        }
        let operator = |op: gpuwasm_cl::Op| Kind::Operator { op, is_seen: op.class() == Class::Arithmetic };
        let access = |op, offset: u32, marks| Access {
            op,
            offset: offset.into(),
            is_checked: true,
            marks,
            is_hinted: inst.is_word_aligned,
            is_rare: false,
            residue: None,
        };
        let (kind, args) = match inst.kind {
            ir::Kind::Copy { to, from } => return self.holds[self.liveness.index(to)] = self.read(from),
            ir::Kind::Unary { op, a, .. } => (operator(op), vec![self.read(a)]),
            ir::Kind::Binary { op, a, b, .. } => (operator(op), vec![self.read(a), self.read(b)]),
            ir::Kind::Select { a, b, condition, .. } => (Kind::Select, self.read_all(&[a, b, condition])),
            ir::Kind::Load { op, address, offset, .. } => {
                (Kind::Load(access(op, offset, false)), vec![self.read(address)])
            }
            ir::Kind::Store { op, address, offset, value } => {
                let marks = self.stores == Stores::Marked;
                (Kind::Store(access(op, offset, marks)), vec![self.read(address), self.read(value)])
            }
            ir::Kind::GlobalGet { global, .. } => (Kind::GlobalGet(global), Vec::new()),
            ir::Kind::GlobalSet { global, from } => (Kind::GlobalSet(global), vec![self.read(from)]),
            ir::Kind::MemorySize { .. } => (Kind::MemorySize, Vec::new()),
            ir::Kind::Vector(ref vector) => (Kind::Vector(vector.op), self.read_all(&vector.args)),
            ir::Kind::Bulk(ref bulk) => (Kind::Bulk(bulk.op), self.read_all(&bulk.args)),
            ir::Kind::Call(ref call) => self.call(call, inst.pending),
            ir::Kind::Trap(code) => (Kind::Trap(code), Vec::new()),
            _ => return self.jump(inst),
        };
        let state = self.state.take_if(|_| !matches!(kind, Kind::Operator { .. }));
        let results = inst.kind.defs().iter().map(|&var| self.define(var)).collect();
        self.push(Inst { results, state, ..Inst::new(kind, self.pc(), args) });
    }

    fn call(&mut self, call: &ir::Call, pending: u32) -> (Kind, Vec<Operand>) {
        let mut args = self.read_all(&call.args);
        let callee = match call.callee {
            ir::Callee::Direct(function) => Callee::Direct(function),
            ir::Callee::Indirect { table, signature, index } => {
                args.push(self.read(index));
                Callee::Indirect { table, signature }
            }
        };
        self.return_pc = (!call.tail).then_some(self.pc() + 1);
        let (base, link, is_tail) = (call.base, call.link, call.tail);
        (Kind::Call(Box::new(Call { callee, base, link, is_tail, pending, site: Default::default() })), args)
    }

    fn push(&mut self, inst: Inst) {
        self.is_reachable = inst.falls_through();
        self.function.body.push(inst);
    }
}

//! Encodes the IR as the interpreter's bytecode.
//!
//! Most instructions of the IR become one of bytecode. A pair becomes one where the second alone
//! uses the first's result: a comparison or a global and its branch, or an addition and the access
//! to its sum.

use crate::ir::{Callee, Function, Inst, Kind, Label, Operand, Var};
use crate::{Signature, slots};
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::hypercall::Input;
use gpuwasm_cl::{Class, Control, Form, Op, Opcode, Type};
use std::fmt::Write;

/// One function. Jumps are relative, and a `Call` holds a function index until it is linked.
pub(crate) struct Bytecode {
    pub code: Vec<Instruction>,
    /// For each instruction of the IR, where it starts in `code`.
    pub starts: Vec<u32>,
}

pub(crate) fn control(control: Control) -> Instruction {
    Instruction { op: Opcode::Control(control).number(), ..Instruction::default() }
}

fn operator(op: Op, form: Form, a: u16) -> Instruction {
    Instruction { op: Opcode::Operator(op, form).number(), a, ..Instruction::default() }
}

fn with_64(instruction: Instruction, bits: u64) -> Instruction {
    Instruction { x: bits as u32, y: (bits >> 32) as u32, ..instruction }
}

pub(crate) fn with_32(instruction: Instruction, bits: u64) -> Instruction {
    Instruction { b: bits as u16, to: (bits >> 16) as u16, ..instruction }
}

/// Whether a constant survives as a 32-bit immediate, which is sign-extended.
pub(crate) fn fits_32(ty: Type, bits: u64) -> bool {
    matches!(ty, Type::I32 | Type::F32) || i64::from(bits as i32) == bits as i64
}

/// The body of an imported function.
pub(crate) fn stub(signature: &Signature, number: u32, input: Input) -> [Instruction; 2] {
    let a = slots(&signature.params).count() as u16;
    [
        Instruction { a, x: number, y: input.encode(), ..control(Control::Hypercall) },
        Instruction { b: signature.link_slot(), ..control(Control::Return) },
    ]
}

pub(crate) fn encode(function: &Function) -> Bytecode {
    let first_local = function.signature.link_slot() + 1;
    let enter = Instruction {
        a: first_local,
        b: function.first_operand - first_local,
        x: function.frame_slots.into(),
        ..control(Control::Enter)
    };
    let mut encoder = Encoder { function, code: vec![enter], jumps: Vec::new(), resume_point: 0 };
    let mut starts = Vec::with_capacity(function.body.len());
    while let Some(inst) = function.body.get(starts.len()) {
        // Compiled code hands bulk instructions to the interpreter, so one must not stand where
        // the interpreter hands over to compiled code.
        if matches!(inst.kind, Kind::Bulk(_)) && encoder.code.len() == encoder.resume_point {
            encoder.code.push(control(Control::Nop));
        }
        let start = encoder.code.len() as u32;
        let covered = encoder.fused(&function.body[starts.len()..]).unwrap_or_else(|| {
            encoder.single(inst);
            1
        });
        starts.resize(starts.len() + covered, start);
    }
    let Encoder { mut code, jumps, .. } = encoder;
    for (at, label) in jumps {
        code[at].x = starts[function.labels[label.index()].position].wrapping_sub(at as u32);
    }
    Bytecode { code, starts }
}

struct Encoder<'a> {
    function: &'a Function,
    code: Vec<Instruction>,
    jumps: Vec<(usize, Label)>,
    /// The latest place at which compiled code could be entered.
    resume_point: usize,
}

impl Encoder<'_> {
    fn jump(&mut self, instruction: Instruction, inst: &Inst, label: Label) {
        self.jumps.push((self.code.len(), label));
        self.code.push(Instruction { y: self.function.charge(inst, label) as u32, ..instruction });
    }

    /// Encodes the first few of `insts` as one instruction if it can, and says how many they were.
    fn fused(&mut self, insts: &[Inst]) -> Option<usize> {
        if let [Inst { kind: Kind::GlobalGet { to, global }, .. }, next, ..] = insts
            && let Kind::BrIf { condition, when: true, label } = next.kind
            && condition == *to
            && to.slot >= self.function.first_operand
        {
            self.jump(with_32(control(Control::BrIfGlobal), (*global).into()), next, label);
            return Some(2);
        }
        let Kind::Binary { op, to, a, b } = insts[0].kind else { return None };
        if to.slot < self.function.first_operand {
            return None;
        }
        let next = (1..insts.len()).find(|&i| !matches!(insts[i].kind, Kind::Block(_)))?;
        match insts[next].kind {
            Kind::BrIf { condition, when, label } if condition == to && op.class() == Class::Comparison => {
                self.jump(branch(op, when, a, b)?, &insts[next], label);
            }
            // The other half of the vector needs the sum too.
            Kind::Store { op: Op::V128Store, .. } => return None,
            Kind::Load { address, .. } | Kind::Store { address, .. }
                if op == Op::I32Add && address.var() == Some(to) =>
            {
                self.code.push(access(&insts[next].kind, Some(a), b)?);
            }
            _ => return None,
        }
        Some(next + 1)
    }

    fn single(&mut self, inst: &Inst) {
        let instruction = match inst.kind {
            Kind::Copy { from: Operand::Var(from), .. } => {
                Instruction { a: from.slot, ..control(Control::Copy) }
            }
            Kind::Copy { from: Operand::Const(_, bits), .. } => with_64(control(Control::Const), bits),
            Kind::Unary { op, a, .. } => operator(op, Form::Unary, a.slot),
            Kind::Binary { op, a, b: Operand::Var(b), .. } => {
                Instruction { b: b.slot, ..operator(op, Form::Binary, a.slot) }
            }
            Kind::Binary { op, a, b: Operand::Const(_, bits), .. } => {
                with_64(operator(op, Form::BinaryImmediate, a.slot), bits)
            }
            Kind::Select { a, b, condition, .. } => {
                Instruction { a: a.slot, b: b.slot, x: condition.slot.into(), ..control(Control::Select) }
            }
            Kind::Load { address, .. } | Kind::Store { address, .. } => {
                let addend = if address.var().is_some() { Operand::Const(Type::I32, 0) } else { address };
                return self.code.extend(access(&inst.kind, address.var(), addend));
            }
            Kind::GlobalGet { global, .. } => Instruction { x: global, ..control(Control::GlobalGet) },
            Kind::GlobalSet { global, from } => {
                Instruction { a: from.slot, x: global, ..control(Control::GlobalSet) }
            }
            Kind::MemorySize { .. } => control(Control::MemorySize),
            Kind::Vector(ref vector) => {
                let mut operands = vector.operands().map(|vars| vars[0].slot);
                let [a, b, x] = [(); 3].map(|()| operands.next().unwrap_or_default());
                Instruction { a, b, x: x.into(), y: vector.op as u32, ..control(Control::Vector) }
            }
            Kind::Bulk(ref bulk) => {
                Instruction { a: bulk.base, x: bulk.indices[0], y: bulk.indices[1], ..control(bulk.op) }
            }
            _ => return self.control_flow(inst),
        };
        let to = inst.kind.defs().first().map_or(0, |var| var.slot);
        self.code.push(Instruction { to, ..instruction });
    }

    fn control_flow(&mut self, inst: &Inst) {
        match inst.kind {
            Kind::Call(ref call) => {
                let target = match call.callee {
                    Callee::Direct(function) => Instruction { x: function, ..control(Control::Call) },
                    Callee::Indirect { table, signature, index } => Instruction {
                        to: index.slot,
                        x: signature << 8 | table,
                        ..control(Control::CallIndirect)
                    },
                };
                if call.tail {
                    let (a, b) = (call.args.len() as u16, self.function.signature.link_slot());
                    self.code.push(Instruction { a, b, ..control(Control::TailCall) });
                }
                self.code.push(Instruction { a: call.base, b: call.link, y: inst.pending, ..target });
                self.resume_point = self.code.len();
            }
            Kind::Loop(_) => self.resume_point = self.code.len(),
            Kind::Br(label) => self.jump(control(Control::Br), inst, label),
            Kind::BrIf { condition, when, label } => {
                let op = if when { Op::I32Ne } else { Op::I32Eq };
                self.jump(operator(op, Form::BranchImmediate, condition.slot), inst, label);
            }
            Kind::BrTable { index, ref labels } => {
                self.code.push(Instruction {
                    a: index.slot,
                    x: labels.len() as u32 - 1,
                    ..control(Control::BrTable)
                });
                labels.iter().for_each(|&label| self.jump(control(Control::Br), inst, label));
            }
            Kind::Return(ref results) => self.code.push(Instruction {
                // With no result it copies the link: slot 0 may never have been written.
                a: results.first().map_or(self.function.signature.link_slot(), |var| var.slot),
                b: self.function.signature.link_slot(),
                y: inst.pending,
                ..control(Control::Return)
            }),
            Kind::Trap(code) => self.code.push(Instruction { x: code.number(), ..control(Control::Trap) }),
            _ => {}
        }
    }
}

/// The load or store `kind`, with `base + addend` for its address.
fn access(kind: &Kind, base: Option<Var>, addend: Operand) -> Option<Instruction> {
    let a = base.map_or(0, |base| base.slot);
    let (instruction, x) = match (kind, addend) {
        (&Kind::Load { op, to, offset, .. }, _) => {
            let (form, b) = match (base, addend) {
                (None, _) => (Form::LoadAbsolute, 0),
                (_, Operand::Const(..)) => (Form::Load, 0),
                (_, Operand::Var(index)) => (Form::LoadIndexed, index.slot),
            };
            (Instruction { b, to: to.slot, ..operator(op, form, a) }, offset)
        }
        (&Kind::Store { op, offset, value: Operand::Var(value), .. }, Operand::Const(..)) => {
            let form = if base.is_some() { Form::Store } else { Form::StoreAbsolute };
            (Instruction { b: value.slot, ..operator(op, form, a) }, offset)
        }
        (&Kind::Store { op, offset, value: Operand::Const(_, bits), .. }, Operand::Const(..)) => {
            (with_32(operator(op, Form::StoreImmediate, a), bits), offset)
        }
        _ => return None,
    };
    let y = if let Operand::Const(_, bits) = addend { bits as u32 } else { 0 };
    Some(Instruction { x, y, ..instruction })
}

/// The instruction that jumps if the comparison's result equals `when`.
fn branch(op: Op, when: bool, a: Var, b: Operand) -> Option<Instruction> {
    if a.ty.is_float() {
        let form = if when { Form::Branch } else { Form::BranchUnless };
        return Some(Instruction { b: b.var()?.slot, ..operator(op, form, a.slot) });
    }
    let op = if when { op } else { inverse(op)? };
    match b {
        Operand::Var(b) => Some(Instruction { b: b.slot, ..operator(op, Form::Branch, a.slot) }),
        Operand::Const(ty, bits) => {
            fits_32(ty, bits).then(|| with_32(operator(op, Form::BranchImmediate, a.slot), bits))
        }
    }
}

pub(crate) fn inverse(comparison: Op) -> Option<Op> {
    use Op::*;
    const PAIRS: [[Op; 2]; 10] = [
        [I32Eq, I32Ne],
        [I32LtS, I32GeS],
        [I32LtU, I32GeU],
        [I32GtS, I32LeS],
        [I32GtU, I32LeU],
        [I64Eq, I64Ne],
        [I64LtS, I64GeS],
        [I64LtU, I64GeU],
        [I64GtS, I64LeS],
        [I64GtU, I64LeU],
    ];
    let pair = PAIRS.iter().find(|pair| pair.contains(&comparison))?;
    pair.iter().copied().find(|&op| op != comparison)
}

/// Linked bytecode as text, for `compile --emit bytecode`.
pub(crate) fn listing(code: &[Instruction], entries: &[u32]) -> String {
    let mut text = String::new();
    for (pc, &Instruction { op, a, b, to, x, y }) in (0..).zip(code) {
        if let Ok(function) = entries.binary_search(&pc) {
            _ = writeln!(text, "function {function}");
        }
        let (name, x, y) = (Opcode::all()[usize::from(op)], x as i32, y as i32);
        _ = writeln!(text, "{pc:6}  {name:30} to={to} a={a} b={b} x={x} y={y}");
    }
    text
}

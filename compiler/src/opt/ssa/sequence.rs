//! New instructions that a pass puts in one place.

use super::{Edge, Function, Inst, Kind, Label, LabelInfo, Operand, Ty, Value};
use gpuwasm_cl::Op;

pub(crate) struct Sequence<'a> {
    pub function: &'a mut Function,
    pub insts: Vec<Inst>,
    pc: u32,
}

impl<'a> Sequence<'a> {
    pub fn new(function: &'a mut Function, pc: u32) -> Self {
        Self { function, insts: Vec::new(), pc }
    }

    pub fn push(&mut self, kind: Kind, args: &[Operand]) {
        self.insts.push(Inst::new(kind, self.pc, args.into()));
    }

    pub fn push_edge(&mut self, kind: Kind, args: &[Operand], edge: Edge) {
        self.insts.push(Inst::new(kind, self.pc, args.into()).with_edge(edge));
    }

    /// Gives the last instruction a result, which is varying if any argument is.
    pub fn result(&mut self, ty: Ty) -> Value {
        let inst = self.insts.last_mut().expect("an instruction was pushed");
        let is_varying = inst.args.iter().any(|&arg| self.function.is_varying(arg));
        inst.results = vec![self.function.new_value(ty, is_varying)];
        inst.results[0]
    }

    pub fn op(&mut self, op: Op, args: &[Operand]) -> Operand {
        self.push(Kind::Operator { op, is_seen: false }, args);
        self.result(Ty::Number(op.value())).into()
    }

    pub fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Operand {
        self.push(Kind::Select, &[a, b, condition]);
        self.result(self.function.ty(a)).into()
    }

    /// A scalar that is no greater than what any running lane has.
    pub fn least(&mut self, operand: Operand) -> Operand {
        if !self.function.is_varying(operand) {
            return operand;
        }
        let least = self.function.new_value(Ty::I32, false);
        self.insts.push(Inst::new(Kind::Least, self.pc, vec![operand]).with_result(least));
        least.into()
    }

    /// No lane can stop or wait at its end.
    pub fn open_block(&mut self, params: Vec<Value>) -> Label {
        let label = self.function.labels.push_and_get_key(LabelInfo { params, ..LabelInfo::default() });
        self.push(Kind::Block(label), &[]);
        label
    }
}

//! The IR as text, for `compile --emit ir`. Variables have the names that they have in C.

use super::{Callee, Function, Kind, Label, Operand, Var};
use std::fmt::{Display, Formatter, Result};

/// Deeper nesting is not indented further, so that text stays linear in the module's size.
const MAX_INDENT: usize = 16;

impl Display for Var {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}_{}", self.ty.name(), self.slot)
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match *self {
            Self::Var(var) => var.fmt(f),
            Self::Const(gpuwasm_cl::Type::I32, bits) => write!(f, "{bits}u"),
            Self::Const(gpuwasm_cl::Type::I64, bits) => write!(f, "{bits}ul"),
            Self::Const(ty, bits) => write!(f, "{}_from({bits:#x}ul)", ty.name()),
        }
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "L{}", self.0)
    }
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter) -> Result {
        if !self.defs().is_empty() {
            write!(f, "{} = ", list(self.defs()))?;
        }
        if matches!(self, Self::Call(call) if call.tail) {
            write!(f, "tail ")?;
        }
        match self {
            Self::Copy { from, .. } => write!(f, "{from}"),
            Self::Unary { op, a, .. } => write!(f, "{op:?}({a})"),
            Self::Binary { op, a, b, .. } => write!(f, "{op:?}({a}, {b})"),
            Self::Select { a, b, condition, .. } => write!(f, "{condition} ? {a} : {b}"),
            Self::Load { op, address, offset, .. } => write!(f, "{op:?}[{address} + {offset}]"),
            Self::Store { op, address, offset, value } => write!(f, "{op:?}[{address} + {offset}] {value}"),
            Self::GlobalGet { global, .. } => write!(f, "global {global}"),
            Self::GlobalSet { global, from } => write!(f, "global {global} = {from}"),
            Self::MemorySize { .. } => write!(f, "MemorySize"),
            Self::Bulk(bulk) => write!(f, "{:?}{:?}({})", bulk.op, bulk.indices, list(&bulk.args)),
            Self::Vector(vector) => write!(f, "{:?}({})", vector.op, list(&vector.args)),
            Self::Call(call) => match call.callee {
                Callee::Direct(function) => write!(f, "call {function}({})", list(&call.args)),
                Callee::Indirect { table, index, .. } => {
                    write!(f, "call table {table}[{index}]({})", list(&call.args))
                }
            },
            Self::Block(label) => write!(f, "block {label}"),
            Self::Loop(label) => write!(f, "loop {label}"),
            Self::End(label) => write!(f, "end {label}"),
            Self::Br(label) => write!(f, "br {label}"),
            Self::BrIf { condition, when: true, label } => write!(f, "br {label} if {condition}"),
            Self::BrIf { condition, when: false, label } => write!(f, "br {label} unless {condition}"),
            Self::BrTable { index, labels } => write!(f, "br [{}] by {index}", list(labels)),
            Self::Return(results) => write!(f, "return ({})", list(results)),
            Self::Trap(code) => f.write_str(code.message()),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "function {} {}, {} slots", self.index, self.signature, self.frame_slots)?;
        let mut depth = 1;
        for inst in &self.body {
            depth -= usize::from(matches!(inst.kind, Kind::End(_)));
            writeln!(f, "{:indent$}{}", "", inst.kind, indent = 2 * depth.min(MAX_INDENT))?;
            depth += usize::from(matches!(inst.kind, Kind::Block(_) | Kind::Loop(_)));
        }
        Ok(())
    }
}

//! A function as text, for golden files and for the verifier's complaints.

use super::{Access, Edge, FrameState, Function, Inst, Kind, Operand, Test, Value};
use gpuwasm_cl::Type;
use std::fmt::{Display, Formatter, Result};

/// Deeper nesting is not indented further, so that text stays linear in the function's size.
const MAX_INDENT: usize = 16;

/// As C too.
impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match *self {
            Self::Value(value) => value.fmt(f),
            Self::Const(Type::I32, bits) => write!(f, "{bits}u"),
            Self::Const(Type::I64, bits) => write!(f, "{bits}ul"),
            Self::Const(ty, bits) => write!(f, "{}_from({bits:#x}ul)", ty.name()),
        }
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn when(holds: bool, text: &str) -> &str {
    if holds { text } else { "" }
}

impl Display for FrameState {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(
            f,
            "@{} {{{}}}",
            self.pc,
            list(self.slots.iter().map(|(slot, operand)| format!("{slot}: {operand}")))
        )
    }
}

impl Display for Edge {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}({}){}", self.label, list(&self.args), when(self.is_masked, " masked"))?;
        f.write_str(when(self.charge != 0, &format!(" charge {}", self.charge)))
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(
            f,
            "{:?} +{}{}{}",
            self.op,
            self.offset,
            when(self.is_checked, " checked"),
            when(self.marks, " marks")
        )?;
        self.residue.map_or(Ok(()), |residue| write!(f, " residue {residue}"))
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Operator { op, is_seen } => write!(f, "{}{op:?}", when(*is_seen, "canonical ")),
            Self::Vector(op) => write!(f, "{op:?}"),
            Self::Load(access) | Self::Store(access) => access.fmt(f),
            Self::Call(call) => write!(f, "Call {:?} {:?}", call.callee, call.site.route),
            Self::Guard(guard) if let Test::Writable(access) = guard.test => {
                write!(f, "Guard Writable {access}")
            }
            Self::Guard(guard) => {
                write!(f, "{} {:?}", if guard.miss.is_some() { "Guess" } else { "Guard" }, guard.test)
            }
            Self::Resume { residues, .. } => {
                write!(f, "Resume{}", when(!residues.is_empty(), &format!(" if {residues:?}")))
            }
            Self::Block(label) => write!(f, "Block {label}"),
            Self::End(label) => write!(f, "End {label}"),
            Self::Branch { when: holds, is_likely } => {
                let hint = is_likely.map_or("", |is_likely| if is_likely { "Likely " } else { "Unlikely " });
                write!(f, "{hint}Branch {}", if *holds { "if" } else { "unless" })
            }
            _ => write!(f, "{self:?}"),
        }
    }
}

impl Function {
    /// A star marks a varying value.
    fn declarations(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}{}", when(self.is_varying(value), "*"))))
    }

    pub(super) fn text_of(&self, inst: &Inst) -> String {
        let defs = self.declarations(self.defs(inst));
        let (args, edges) = (format!(" ({})", list(&inst.args)), format!(" -> {}", list(&inst.edges)));
        let state = match inst.kind {
            Kind::Loop => self.labels[inst.label()].state.as_ref(),
            Kind::Load(_) | Kind::Store(_) | Kind::GlobalGet(_) => None,
            _ => inst.state.as_ref(),
        };
        format!(
            "{defs}{}{}{}{}{}",
            when(!defs.is_empty(), " = "),
            inst.kind,
            when(!inst.args.is_empty(), &args),
            when(!inst.edges.is_empty(), &edges),
            state.map_or(String::new(), |state| format!(" {state}"))
        )
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "function {} ({})", self.index, self.declarations(&self.params))?;
        let mut depth = 1;
        for inst in &self.body {
            depth -= usize::from(matches!(inst.kind, Kind::End(_) | Kind::Repeat));
            writeln!(f, "{:indent$}{}", "", self.text_of(inst), indent = 2 * depth.min(MAX_INDENT))?;
            depth += usize::from(matches!(inst.kind, Kind::Block(_) | Kind::Loop));
        }
        Ok(())
    }
}

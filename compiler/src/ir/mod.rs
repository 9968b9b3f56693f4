//! The register IR that both tiers are made from.
//!
//! A function is a flat list, so nothing recurses over nesting, in which `Block`, `Loop` and `End`
//! keep WebAssembly's structure. Its registers are the slots of its frame. Branches carry no
//! values: those are copied beforehand.
//!
//! # Fuel
//!
//! Straight-line code charges nothing. Each point has a *pending* amount, known at compile time,
//! that the lane has used and not yet been charged. Calls and returns charge all that is pending.
//! A jump charges the difference between what is pending where it starts and where it lands,
//! which may be negative. So a lane's counter plus the pending amount at its `pc` is exactly the
//! number of instructions that it has run, and the way round any loop charges a positive sum.

mod print;

use crate::{Signature, slots};
use gpuwasm_cl::{Control, Op, TrapCode, Type, VectorOp};
use std::collections::BTreeSet;

/// A slot of the frame, while it holds a value of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Var {
    pub slot: u16,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Var(Var),
    Const(Type, u64),
}

impl From<Var> for Operand {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

impl Operand {
    pub fn ty(self) -> Type {
        match self {
            Self::Var(Var { ty, .. }) | Self::Const(ty, _) => ty,
        }
    }

    pub fn var(self) -> Option<Var> {
        match self {
            Self::Var(var) => Some(var),
            Self::Const(..) => None,
        }
    }
}

/// The start of a loop or the end of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Label(pub u32);

impl Label {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    Direct(u32),
    Indirect { table: u32, signature: u32, index: Var },
}

/// The callee's frame starts at slot `base`, where arguments and results lie in order.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub callee: Callee,
    pub base: u16,
    /// The slot of our frame that is the callee's link.
    pub link: u16,
    pub args: Vec<Var>,
    pub results: Vec<Var>,
    /// Whether the callee takes the place of our frame. It then has no results here.
    pub tail: bool,
}

/// The halves of each vector lie in neighbouring slots.
#[derive(Clone, Debug)]
pub(crate) struct Vector {
    pub op: VectorOp,
    pub args: Vec<Var>,
    pub results: Vec<Var>,
}

impl Vector {
    /// The variables of each operand.
    pub fn operands(&self) -> impl Iterator<Item = &[Var]> {
        self.args.chunk_by(|_, next| next.ty == Type::Upper)
    }
}

/// A rare instruction. Its operands and result lie from slot `base` on.
#[derive(Clone, Debug)]
pub(crate) struct Bulk {
    pub op: Control,
    pub indices: [u32; 2],
    pub base: u16,
    pub args: Vec<Var>,
    pub result: Option<Var>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Copy {
        to: Var,
        from: Operand,
    },
    Unary {
        op: Op,
        to: Var,
        a: Var,
    },
    Binary {
        op: Op,
        to: Var,
        a: Var,
        b: Operand,
    },
    Select {
        to: Var,
        a: Var,
        b: Var,
        condition: Var,
    },
    Load {
        op: Op,
        to: Var,
        address: Operand,
        offset: u32,
    },
    Store {
        op: Op,
        address: Operand,
        offset: u32,
        value: Operand,
    },
    GlobalGet {
        to: Var,
        global: u32,
    },
    GlobalSet {
        global: u32,
        from: Var,
    },
    MemorySize {
        to: Var,
    },
    Vector(Box<Vector>),
    Bulk(Box<Bulk>),
    Call(Box<Call>),
    Block(Label),
    Loop(Label),
    End(Label),
    Br(Label),
    /// Jumps if `condition != 0` equals `when`.
    BrIf {
        condition: Var,
        when: bool,
        label: Label,
    },
    /// The last label is the default.
    BrTable {
        index: Var,
        labels: Vec<Label>,
    },
    /// The first result may be anywhere. The others are in their own slots. With an exception in
    /// flight there are none.
    Return(Vec<Var>),
    Trap(TrapCode),
}

impl Kind {
    /// The result, if it could go to any other slot instead.
    pub fn target_mut(&mut self) -> Option<&mut Var> {
        match self {
            Self::Copy { to, .. }
            | Self::Unary { to, .. }
            | Self::Binary { to, .. }
            | Self::Select { to, .. }
            | Self::Load { to, .. }
            | Self::GlobalGet { to, .. }
            | Self::MemorySize { to } => Some(to),
            _ => None,
        }
    }

    pub fn defs(&self) -> &[Var] {
        match self {
            Self::Copy { to, .. }
            | Self::Unary { to, .. }
            | Self::Binary { to, .. }
            | Self::Select { to, .. }
            | Self::Load { to, .. }
            | Self::GlobalGet { to, .. }
            | Self::MemorySize { to } => std::slice::from_ref(to),
            Self::Bulk(bulk) => bulk.result.as_slice(),
            Self::Call(call) => &call.results,
            Self::Vector(vector) => &vector.results,
            _ => &[],
        }
    }

    pub fn uses(&self) -> impl Iterator<Item = Var> {
        let (few, many): ([Option<Var>; 3], &[Var]) = match self {
            Self::Copy { from: a, .. } | Self::Load { address: a, .. } => ([a.var(), None, None], &[]),
            Self::Unary { a, .. }
            | Self::GlobalSet { from: a, .. }
            | Self::BrIf { condition: a, .. }
            | Self::BrTable { index: a, .. } => ([Some(*a), None, None], &[]),
            Self::Binary { a, b, .. } => ([Some(*a), b.var(), None], &[]),
            Self::Select { a, b, condition, .. } => ([*a, *b, *condition].map(Some), &[]),
            Self::Store { address, value, .. } => ([address.var(), value.var(), None], &[]),
            Self::Vector(vector) => ([None; 3], &vector.args),
            Self::Bulk(bulk) => ([None; 3], &bulk.args),
            Self::Call(call) => match call.callee {
                Callee::Direct(_) => ([None; 3], &call.args),
                Callee::Indirect { index, .. } => ([Some(index), None, None], &call.args),
            },
            Self::Return(results) => ([None; 3], results),
            _ => ([None; 3], &[]),
        };
        few.into_iter().flatten().chain(many.iter().copied())
    }

    /// The labels that it may jump to.
    pub fn targets(&self) -> &[Label] {
        match self {
            Self::Br(label) | Self::BrIf { label, .. } => std::slice::from_ref(label),
            Self::BrTable { labels, .. } => labels,
            _ => &[],
        }
    }

    /// The same, each once.
    pub fn distinct_targets(&self) -> impl Iterator<Item = Label> {
        self.targets().iter().copied().collect::<BTreeSet<_>>().into_iter()
    }

    pub fn falls_through(&self) -> bool {
        match self {
            Self::Call(call) => !call.tail,
            _ => !matches!(self, Self::Br(_) | Self::BrTable { .. } | Self::Return(_) | Self::Trap(_)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub kind: Kind,
    /// Where its WebAssembly instruction is in the module.
    pub offset: u32,
    /// The fuel that is pending, its own included.
    pub pending: u32,
    /// For an access: whether the guest hints that its address is a multiple of 4.
    pub is_word_aligned: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LabelInfo {
    /// The index of its `Loop`, or of its block's `End`.
    pub position: usize,
    /// The fuel that is pending there.
    pub pending: u32,
    /// The index of its `End`.
    pub end: usize,
    pub is_loop: bool,
}

pub(crate) struct Function {
    pub index: u32,
    /// Where its body is in the module.
    pub offset: u32,
    pub signature: Signature,
    /// The parameters, then the locals, which follow the link slot.
    pub locals: Vec<Var>,
    /// From here on, slots hold operands. An operand is dead once an instruction has used it.
    pub first_operand: u16,
    pub frame_slots: u16,
    /// What it counts as towards [`crate::limits::module_size`].
    pub size: usize,
    /// What it would use if each of its instructions ran once.
    pub fuel: u64,
    pub body: Vec<Inst>,
    pub labels: Vec<LabelInfo>,
}

impl Function {
    pub fn params(&self) -> &[Var] {
        &self.locals[..slots(&self.signature.params).count()]
    }

    /// The fuel that `jump` charges when it goes to `label`.
    pub fn charge(&self, jump: &Inst, label: Label) -> i32 {
        jump.pending.wrapping_sub(self.labels[label.index()].pending) as i32
    }
}

//! The form that hot functions are optimised in: static single assignment over structured control flow.
//!
//! A function is a flat list, in which `Block` and `End`, and `Loop` and `Repeat`, nest. Values pass to a label as
//! arguments of the edges that lead there. Nothing falls into an `End`, and nothing falls out of a loop. A value that a
//! loop defines is used outside it only through a block's parameter, since lanes leave it in different iterations.
//!
//! The interpreter keeps values in the slots of a frame. Wherever a lane may leave for it or come back, a [`FrameState`]
//! says what each live slot holds. A lane that comes back has nothing else, so no other value may be live there.

mod build;
mod copy;
mod inst;
mod liveness;
mod print;
mod sequence;
mod verify;

pub use build::BranchCounts;
pub(crate) use inst::{Access, Call, Callee, Inst, Kind, Miss, Test};
pub(crate) use sequence::Sequence;

use super::calls::Inlining;
use gpuwasm_cl::Type;
use std::collections::{HashMap, HashSet};
use typed_index_collections::TiVec;

/// Declares an index into one of a function's lists, and the letter that starts its name.
macro_rules! index {
    ($(#[$doc:meta])* $name:ident, $letter:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) struct $name(u32);

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                Self(index as u32)
            }
        }

        impl From<$name> for usize {
            fn from(index: $name) -> Self {
                index.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                write!(f, "{}{}", $letter, self.0)
            }
        }
    };
}

index!(Value, "x");
index!(
    /// The header of a loop or the end of a block.
    Label,
    "L"
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Value(Value),
    Const(Type, u64),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl Operand {
    pub fn i32(bits: u32) -> Self {
        Self::Const(Type::I32, bits.into())
    }

    pub fn value(self) -> Option<Value> {
        match self {
            Self::Value(value) => Some(value),
            Self::Const(..) => None,
        }
    }

    pub fn constant(self) -> Option<u64> {
        match self {
            Self::Value(_) => None,
            Self::Const(_, bits) => Some(bits),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ty {
    /// Both halves of a vector are `I64`s.
    Number(Type),
    /// An address from which this many bytes are known to be in bounds.
    Window(u64),
    /// The same as a pointer, which in a paged heap serves only within one page.
    View(u64),
}

impl Ty {
    pub const I32: Self = Self::Number(Type::I32);
}

#[derive(Clone, Copy)]
pub(crate) struct ValueInfo {
    pub ty: Ty,
    /// Whether it is a vector, with an element for each lane. Only lockstep has those.
    pub is_varying: bool,
    /// The varying value that a guard has found this one to equal, if that is still used afterwards.
    pub origin: Option<Value>,
}

/// A place in the bytecode, and what the slots that are live there hold.
#[derive(Clone, Debug)]
pub(crate) struct FrameState {
    pub pc: u32,
    pub slots: Vec<(u16, Operand)>,
}

impl FrameState {
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.slots.iter().map(|&(_, operand)| operand)
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.slots.iter_mut().map(|(_, operand)| operand)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Edge {
    pub label: Label,
    /// One for each of the label's parameters.
    pub args: Vec<Operand>,
    /// The fuel that taking it charges.
    pub charge: i32,
    /// In lockstep: whether the lanes that take it wait at the label while others go on.
    pub is_masked: bool,
    /// Of the lanes that came to its branch, the share that was seen to take it.
    pub odds: Option<f32>,
}

impl Edge {
    pub fn new(label: Label, args: Vec<Operand>, charge: i32) -> Self {
        Self { label, args, charge, is_masked: false, odds: None }
    }
}

#[derive(Clone, Default)]
pub(crate) struct LabelInfo {
    pub params: Vec<Value>,
    /// A lane can stop only at a label that has one. At a loop's header it does when its turn is over.
    pub state: Option<FrameState>,
    /// The fuel that is pending there.
    pub pending: u32,
    /// For a loop: the `pc` after it.
    pub end_pc: u32,
    /// For a loop: whether all ways out of it must pass through one place. See `emit/scalar/exits.rs`.
    pub has_one_exit: bool,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub index: u32,
    /// Its first `pc`.
    pub entry: u32,
    pub params: Vec<Value>,
    pub link_slot: u16,
    pub frame_slots: u16,
    /// In instructions of the register IR.
    pub size: usize,
    /// The block around the whole body, whose parameters are the results. The one `Return` follows its end.
    pub exit: Label,
    pub values: TiVec<Value, ValueInfo>,
    pub labels: TiVec<Label, LabelInfo>,
    pub body: Vec<Inst>,
    pub inlining: Inlining,
}

impl Function {
    pub fn new_value(&mut self, ty: Ty, is_varying: bool) -> Value {
        self.values.push_and_get_key(ValueInfo { ty, is_varying, origin: None })
    }

    pub fn ty(&self, operand: impl Into<Operand>) -> Ty {
        match operand.into() {
            Operand::Value(value) => self.values[value].ty,
            Operand::Const(ty, _) => Ty::Number(ty),
        }
    }

    pub fn is_varying(&self, operand: impl Into<Operand>) -> bool {
        operand.into().value().is_some_and(|value| self.values[value].is_varying)
    }

    /// The values that an instruction defines: its results, or the parameters of its label.
    pub fn defs<'a>(&'a self, inst: &'a Inst) -> &'a [Value] {
        match inst.kind {
            Kind::Loop => &self.labels[inst.label()].params,
            Kind::End(label) => &self.labels[label].params,
            _ => &inst.results,
        }
    }

    pub fn entry_state(&self) -> FrameState {
        FrameState {
            pc: self.entry,
            slots: (0..).zip(self.params.iter().map(|&param| param.into())).collect(),
        }
    }

    /// That of the label which an instruction places, if it does.
    pub fn label_state(&self, inst: &Inst) -> Option<&FrameState> {
        match inst.kind {
            Kind::Loop => self.labels[inst.label()].state.as_ref(),
            Kind::End(label) => self.labels[label].state.as_ref(),
            _ => None,
        }
    }

    /// A value, and those that guards have made it from.
    pub fn with_origins(&self, operand: Operand) -> impl Iterator<Item = Value> {
        std::iter::successors(operand.value(), |&value| self.values[value].origin)
    }

    /// The state at an edge's label, in terms of what the edge passes.
    pub fn state_on(&self, edge: &Edge) -> Option<FrameState> {
        let info = &self.labels[edge.label];
        let passed: HashMap<_, _> = info.params.iter().copied().zip(edge.args.iter().copied()).collect();
        let mut state = info.state.clone()?;
        substitute(state.operands_mut(), &passed);
        Some(state)
    }

    /// The loop that starts at `position`, from its `Loop` to its `Repeat`.
    pub fn loop_at(&self, position: usize) -> &[Inst] {
        let (rest, label) = (&self.body[position..], self.body[position].label());
        let end = rest.iter().position(|inst| matches!(inst.kind, Kind::Repeat) && inst.label() == label);
        &rest[..=end.expect("each loop has its `Repeat`")]
    }

    /// Each instruction, with the number of loops around it.
    pub fn with_depths(&self) -> impl Iterator<Item = (&Inst, usize)> {
        self.body.iter().scan(0, |depth, inst| {
            let around = *depth;
            *depth = around + usize::from(matches!(inst.kind, Kind::Loop))
                - usize::from(matches!(inst.kind, Kind::Repeat));
            Some((inst, around))
        })
    }

    pub fn calls(&self) -> impl Iterator<Item = (&Inst, &Call)> {
        self.body.iter().filter_map(|inst| Some((inst, inst.call()?)))
    }

    /// Whether it ever returns with a result.
    pub fn has_result(&self) -> bool {
        !self.labels[self.exit].params.is_empty()
    }

    /// Whether a call to it ends soon, with no place to stop on the way.
    pub fn cannot_pause(&self) -> bool {
        !self.body.iter().any(|inst| matches!(inst.kind, Kind::Loop | Kind::Call(_)))
    }

    /// Puts each instruction ahead of the one that now has that position.
    pub fn insert(&mut self, mut additions: Vec<(usize, Inst)>) {
        additions.sort_by_key(|&(position, _)| position);
        let mut additions = additions.into_iter().peekable();
        for (position, inst) in std::mem::take(&mut self.body).into_iter().enumerate() {
            self.body.extend(std::iter::from_fn(|| Some(additions.next_if(|&(at, _)| at == position)?.1)));
            self.body.push(inst);
        }
    }

    /// The `roots`, and all that they are made from within `body`: through edges, and instructions that `follows` allows.
    pub fn with_sources(
        &self,
        body: &[Inst],
        roots: impl Iterator<Item = Operand>,
        follows: impl Fn(&Inst) -> bool,
    ) -> HashSet<Value> {
        let mut sources = HashMap::<Value, Vec<Operand>>::new();
        for inst in body {
            if follows(inst) {
                sources.extend(inst.results.iter().map(|&result| (result, inst.args.clone())));
            }
            for edge in &inst.edges {
                for (&param, &arg) in self.labels[edge.label].params.iter().zip(&edge.args) {
                    sources.entry(param).or_default().push(arg);
                }
            }
        }
        let (mut found, mut open) = (HashSet::new(), roots.collect::<Vec<_>>());
        while let Some(operand) = open.pop() {
            if let Some(value) = operand.value().filter(|&value| found.insert(value)) {
                open.extend(sources.get(&value).into_iter().flatten());
            }
        }
        found
    }
}

/// The edges that leave a loop.
pub(crate) fn exits_of(code: &[Inst]) -> impl Iterator<Item = &Edge> {
    let own: HashSet<_> = code.iter().filter_map(Inst::opened).collect();
    code.iter().flat_map(|inst| &inst.edges).filter(move |edge| !own.contains(&edge.label))
}

pub(crate) fn substitute<'a>(
    operands: impl Iterator<Item = &'a mut Operand>,
    replacements: &HashMap<Value, Operand>,
) {
    for operand in operands {
        *operand = operand.value().and_then(|value| replacements.get(&value)).copied().unwrap_or(*operand);
    }
}

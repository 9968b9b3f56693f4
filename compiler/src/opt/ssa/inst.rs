//! The instructions. The comment on each kind starts with its arguments.

use super::{Edge, FrameState, Label, Operand, Value};
use crate::opt::calls::CallSite;
use gpuwasm_cl::{Control, Op, TrapCode, VectorOp};
use std::ops::Range;

#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub kind: Kind,
    /// Of the bytecode that it stands for.
    pub pc: u32,
    pub args: Vec<Operand>,
    pub results: Vec<Value>,
    pub edges: Vec<Edge>,
    /// How the interpreter would take over ahead of it. An access has one so that a guard can be put there.
    pub state: Option<FrameState>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// `(operands)`. A NaN that it makes must be canonical if `is_seen`.
    Operator {
        op: Op,
        is_seen: bool,
    },
    /// `(a, b, condition)`
    Select,
    /// `(operands)`, with two for each vector.
    Vector(VectorOp),
    /// `(address or window)`
    Load(Access),
    /// `(address or window, value)`
    Store(Access),
    GlobalGet(u32),
    /// `(value)`
    GlobalSet(u32),
    MemorySize,
    /// `(operands)`. It leaves for the interpreter, unless it is a short fill or copy.
    Bulk(Control),
    /// `(arguments)`, and last the index of an indirect one.
    Call(Box<Call>),

    /// Leaves for the interpreter unless its test passes.
    Guard(Guard),
    /// `(window, iterations)`. Marks these bytes of it as written, wherever it comes in so many strides.
    Mark {
        bytes: Range<u64>,
        stride: i32,
    },
    /// `(vector)`. Gives the least of the running lanes' values, as a scalar.
    Least,
    /// `(window or view)`. Moves it by so many bytes.
    Advance(i32),
    /// `(address, iterations)`. For how many of those these bytes from it, advancing by `stride`, stay within one page.
    /// It gives 0 if they are out of bounds, or `is_written` and the page is not the lane's own.
    Fit {
        bytes: Range<u64>,
        stride: i32,
        is_written: bool,
    },
    /// `(address)`. Looks up the page that the byte at offset `first` from it lies in, once that is known to fit.
    View {
        first: u64,
        stride: i32,
        is_written: bool,
    },
    /// A lane can come back here, if those of its slots have these values modulo 4. There is one for each `pc`, after all
    /// the labels that have it, since the interpreter's jumps to any of them arrive here too.
    Resume {
        is_returned_to: bool,
        residues: Vec<(u16, u8)>,
    },

    Block(Label),
    End(Label),
    /// Takes its edge into a loop, whose header follows.
    Loop,
    /// Ends a loop, by the one edge back to its header.
    Repeat,
    Jump,
    /// `(condition)`. Takes its edge if `condition != 0` equals `when`.
    Branch {
        when: bool,
        is_likely: Option<bool>,
    },
    /// `(index)`. The indices that take each edge but the last, which takes all others.
    Switch(Vec<Vec<u32>>),
    /// `(results)`
    Return,
    Trap(TrapCode),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub op: Op,
    pub offset: u64,
    /// Whether it must check its own bounds, and trap.
    pub is_checked: bool,
    /// Whether it must mark its own block as written.
    pub marks: bool,
    /// Whether the guest hints that its first byte starts a word.
    pub is_hinted: bool,
    /// Whether it is in the copy of a paged loop that runs where its views do not fit.
    pub is_rare: bool,
    /// The address of its first byte modulo 4, if that is known.
    pub residue: Option<u8>,
}

impl Access {
    /// The bytes that must be in bounds, counted from its address or window.
    pub fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.op.access_bytes())
    }

    /// Whether it is known to lie within a word, or to fill whole ones.
    pub fn is_aligned(&self) -> bool {
        let unit = self.op.access_bytes().min(4);
        unit == 1 || self.residue.is_some_and(|residue| residue % unit == 0)
    }

    /// That of its address or window.
    pub fn residue_of_base(&self) -> Option<u8> {
        self.residue.map(|residue| (u64::from(residue).wrapping_sub(self.offset) % 4) as u8)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub test: Test,
    /// What a lane reports when it fails, if the test is a guess that could fail again and again.
    pub miss: Option<Miss>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Test {
    /// `(address)` has this value modulo 4.
    Residue(u8),
    /// `(value)` is equal in all running lanes. Gives it as a scalar.
    Uniform,
    /// `(address, iterations)`. Gives a window that starts `below` it, and stays in bounds for so many strides.
    InBounds { below: u32, stride: i32 },
    /// `(address or window)`. The lane owns the pages that this store writes.
    Writable(Access),
}

/// The name of a guess: the `pc` at which a loop or function starts, and a slot there or one of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Miss {
    pub pc: u32,
    pub slot: u16,
}

impl Miss {
    /// Every guess of this kind in that loop or function.
    pub const LOADS: u16 = u16::MAX;
    pub const GLOBALS: u16 = u16::MAX - 1;
    pub const ADDRESSES: u16 = u16::MAX - 2;

    /// As lanes report it.
    pub fn bits(self) -> u64 {
        u64::from(self.slot) << 32 | u64::from(self.pc)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Direct(u32),
    Indirect { table: u32, signature: u32 },
}

/// The callee's frame starts at slot `base`, where arguments and results lie in order.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub callee: Callee,
    pub base: u16,
    /// The slot of our frame that is the callee's link.
    pub link: u16,
    /// Whether the callee takes the place of our frame.
    pub is_tail: bool,
    /// The fuel that it charges.
    pub pending: u32,
    pub site: CallSite,
}

impl Call {
    /// Splits its instruction's `args` into the callee's, and the index into a table.
    pub fn split<'a>(&self, args: &'a [Operand]) -> (&'a [Operand], Option<Operand>) {
        match (self.callee, args) {
            (Callee::Indirect { .. }, [arguments @ .., index]) => (arguments, Some(*index)),
            _ => (args, None),
        }
    }
}

impl Inst {
    pub fn new(kind: Kind, pc: u32, args: Vec<Operand>) -> Self {
        Self { kind, pc, args, results: Vec::new(), edges: Vec::new(), state: None }
    }

    pub fn guard(test: Test, miss: Option<Miss>, args: Vec<Operand>, state: &FrameState) -> Self {
        Self { state: Some(state.clone()), ..Self::new(Kind::Guard(Guard { test, miss }), state.pc, args) }
    }

    pub fn with_edge(self, edge: Edge) -> Self {
        Self { edges: vec![edge], ..self }
    }

    pub fn with_result(self, result: Value) -> Self {
        Self { results: vec![result], ..self }
    }

    /// That of its first edge.
    pub fn label(&self) -> Label {
        self.edges[0].label
    }

    /// The label of the block or loop that it starts.
    pub fn opened(&self) -> Option<Label> {
        match self.kind {
            Kind::Block(label) => Some(label),
            Kind::Loop => Some(self.label()),
            _ => None,
        }
    }

    pub fn op(&self) -> Option<Op> {
        if let Kind::Operator { op, .. } = self.kind { Some(op) } else { None }
    }

    pub fn call(&self) -> Option<&Call> {
        if let Kind::Call(call) = &self.kind { Some(call) } else { None }
    }

    pub fn test(&self) -> Option<Test> {
        if let Kind::Guard(guard) = &self.kind { Some(guard.test) } else { None }
    }

    pub fn access(&self) -> Option<Access> {
        if let Kind::Load(access) | Kind::Store(access) = self.kind { Some(access) } else { None }
    }

    pub fn access_mut(&mut self) -> Option<&mut Access> {
        if let Kind::Load(access) | Kind::Store(access) = &mut self.kind { Some(access) } else { None }
    }

    pub fn is_store(&self) -> bool {
        matches!(self.kind, Kind::Store(_))
    }

    /// Has an access go through a window, in which it starts at `offset`.
    pub fn move_to_window(&mut self, window: Value, offset: u64) -> &mut Access {
        self.args[0] = window.into();
        let access = self.access_mut().expect("only accesses go through windows");
        (access.offset, access.is_checked) = (offset, false);
        access
    }

    pub fn uses(&self) -> impl Iterator<Item = Operand> {
        let passed = self.edges.iter().flat_map(|edge| &edge.args);
        self.args.iter().chain(passed).copied().chain(self.state.iter().flat_map(FrameState::operands))
    }

    pub fn uses_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let passed = self.edges.iter_mut().flat_map(|edge| &mut edge.args);
        self.args.iter_mut().chain(passed).chain(self.state.iter_mut().flat_map(FrameState::operands_mut))
    }

    pub fn falls_through(&self) -> bool {
        match &self.kind {
            Kind::Call(call) => !call.is_tail,
            kind => {
                !matches!(kind, Kind::Repeat | Kind::Jump | Kind::Switch(_) | Kind::Return | Kind::Trap(_))
            }
        }
    }

    /// Whether lanes may come to what follows it without having passed it, or with other memory than they had.
    pub fn ends_straight_code(&self) -> bool {
        matches!(self.kind, Kind::Loop | Kind::End(_) | Kind::Call(_) | Kind::Bulk(_) | Kind::Resume { .. })
    }
}

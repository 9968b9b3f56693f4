//! The opcodes of bytecode: one for each [`Control`], then one for each form of each [`Op`].

use crate::{Class, Op};
use std::fmt;
use std::sync::LazyLock;

macro_rules! controls {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// An instruction that device code spells out, as `OP_<name>`.
        ///
        /// A jump goes `x` instructions on, or back, and charges `y` fuel. Both are signed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Control { $($(#[$doc])* $name,)* }

        impl Control {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

controls! {
    /// Does nothing.
    Nop,
    /// Continues in compiled function number `x`, at its resume point `y`.
    Compiled,
    /// Opens a frame of `x` slots, and clears `b` locals from slot `a` on.
    Enter,
    /// Traps with the code `x`.
    Trap,
    /// Copies slot `a`.
    Copy,
    /// Gives the 64-bit immediate.
    Const,
    /// Gives slot `a` if slot `x` is not zero, else slot `b`.
    Select,
    /// Gives static slot `x`.
    GlobalGet,
    /// Copies slot `a` to static slot `x`.
    GlobalSet,
    /// Gives the number of pages.
    MemorySize,
    /// The [`crate::VectorOp`] `y`, of the operands in slots `a`, `b` and `x`.
    Vector,
    /// Jumps if the static slot whose number is in `b` and `to` holds an `i32` that is not zero.
    BrIfGlobal,
    /// Jumps.
    Br,
    /// Takes the `Br` that slot `a` selects, of the `x + 1` that follow.
    BrTable,
    /// Calls the function at `pc` `x`, whose frame starts at slot `a` and has its link in our
    /// slot `b`. Charges `y`.
    Call,
    /// As `Call`, to the element of a table that slot `to` selects. `x` holds the table in its
    /// low byte and the signature above it.
    CallIndirect,
    /// Makes the call that follows it in place of this function, whose link is in slot `b`. The
    /// arguments take `a` slots.
    TailCall,
    /// Copies slot `a` to slot 0 and follows the link in slot `b`. Charges `y`.
    Return,
    /// Stands at `pc` 0, where the outermost call returns to. It and those below are *rare*: the
    /// dispatcher runs them, for both tiers.
    Halt,
    /// Posts hypercall `x`, with `a` arguments and the [`crate::hypercall::Input`] `y`.
    Hypercall,
    /// This and those below have their operands from slot `a` on, their result in slot `a`, and
    /// the WebAssembly instruction's indices in `x` and `y`. For this one, `x` is 1 if the host does not see the new pages.
    MemoryGrow,
    /// `memory.fill`
    MemoryFill,
    /// `memory.copy`
    MemoryCopy,
    /// `memory.init`
    MemoryInit,
    /// `data.drop`
    DataDrop,
    /// `table.get`
    TableGet,
    /// `table.set`
    TableSet,
    /// `table.size`
    TableSize,
    /// `table.grow`
    TableGrow,
    /// `table.fill`
    TableFill,
    /// `table.copy` to table `x` from table `y`.
    TableCopy,
    /// `table.init` of table `x` from segment `y`.
    TableInit,
    /// `elem.drop`
    ElemDrop,
    /// Gives a reference to the exception in flight.
    ExceptionBox,
    /// Puts the exception that a reference names in flight.
    ExceptionUnbox,
}

/// Where an operator finds its operands. `interpreter.cl` has a `CASE_<name>` macro for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Slot `a`.
    Unary,
    /// Slots `a` and `b`.
    Binary,
    /// Slot `a` and the 64-bit immediate.
    BinaryImmediate,
    /// Jumps if the comparison of slots `a` and `b` holds.
    Branch,
    /// Jumps if the comparison of slot `a` with the signed 32 bits in `b` and `to` holds.
    BranchImmediate,
    /// Jumps unless the comparison of slots `a` and `b` holds. Floats have no inverse comparison.
    BranchUnless,
    /// The address is slot `a` plus `y`, wrapped; the offset is `x`.
    Load,
    /// The address is slot `a` plus slot `b`, wrapped; the offset is `x`.
    LoadIndexed,
    /// The address is `y`; the offset is `x`.
    LoadAbsolute,
    /// Stores slot `b`, addressed as `Load`.
    Store,
    /// Stores the signed 32 bits in `b` and `to`, addressed as `Load`.
    StoreImmediate,
    /// Stores slot `b`, addressed as `LoadAbsolute`.
    StoreAbsolute,
}

fn forms(op: Op) -> &'static [Form] {
    use Form::*;
    match (op.class(), op.params()) {
        (Class::Load(_), _) => &[Load, LoadIndexed, LoadAbsolute],
        (Class::Store(_), _) => &[Store, StoreImmediate, StoreAbsolute],
        (Class::Comparison, [ty, _]) if ty.is_float() => &[Binary, BinaryImmediate, Branch, BranchUnless],
        (Class::Comparison, _) => &[Binary, BinaryImmediate, Branch, BranchImmediate],
        (_, [_]) => &[Unary],
        _ => &[Binary, BinaryImmediate],
    }
}

/// What an instruction of bytecode does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// One of its own kind.
    Control(Control),
    /// An operator in one of its forms.
    Operator(Op, Form),
}

/// Every opcode, in the order of their numbers.
static ALL: LazyLock<Vec<Opcode>> = LazyLock::new(|| {
    let controls = Control::ALL.iter().map(|&control| Opcode::Control(control));
    let operators =
        Op::ALL.iter().flat_map(|&op| forms(op).iter().map(move |&form| Opcode::Operator(op, form)));
    controls.chain(operators).collect()
});

/// The number of each operator's first form.
static FIRST_FORM: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let next = |number: &mut usize, &op| Some(std::mem::replace(number, *number + forms(op).len()));
    Op::ALL.iter().scan(Control::ALL.len(), next).collect()
});

impl Opcode {
    /// Every opcode, in the order of their numbers.
    pub fn all() -> &'static [Self] {
        &ALL
    }

    /// Its number in bytecode.
    ///
    /// # Panics
    /// If the operator has no such form.
    pub fn number(self) -> u16 {
        match self {
            Self::Control(control) => control as u16,
            Self::Operator(op, form) => {
                let position = forms(op).iter().position(|&other| other == form);
                (FIRST_FORM[op as usize] + position.expect("the operator has this form")) as u16
            }
        }
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Control(control) => f.pad(&format!("{control:?}")),
            Self::Operator(op, form) => f.pad(&format!("{op:?}.{form:?}")),
        }
    }
}

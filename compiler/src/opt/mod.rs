//! The middle end: hot functions in SSA form (`ssa/`), and the passes over them.
//!
//! `calls/` first plans all their calls together. Each function then goes through these, in order:
//!
//! | Pass | What it does | For |
//! |---|---|---|
//! | `nans` | Leaves a NaN as it is unless its bits may be seen | All code |
//! | `branch_hints` | Marks the branches to cold calls | All code |
//! | `proven` | Drops the checks of accesses that cannot be out of bounds | All code |
//! | `uniformity` | Finds which values are vectors, and which branches part lanes | Lockstep |
//! | `alignment` | Finds or guesses where in a word each access starts | Warps, lockstep |
//! | `rounds` | Hoists a counted loop's checks, marks, page look-ups and pauses | Warps, lockstep |
//! | `page_views` | Looks a page up once for many accesses in straight code | Paged warps |
//! | `windows` | Gives neighbouring accesses one check and their marks together | All code |
//! | `byte_loads` | Loads neighbouring bytes as a word | Warps |
//! | `paged_stores` | Has a store leave for the interpreter unless the lane owns its page | Paged heaps |
//!
//! No pass moves an instruction that could trap or be seen. They put *guards* ahead of those. A lane that fails one
//! leaves for the interpreter, which does what the instructions say, so a guard may fail in vain but never pass in vain.

mod alignment;
mod branch_hints;
mod byte_loads;
pub(crate) mod calls;
mod cursors;
mod facts;
#[cfg(test)]
mod golden;
mod linear;
mod nans;
mod page_views;
mod paged_stores;
mod proven;
mod rounds;
pub(crate) mod ssa;
pub(crate) mod uniformity;
mod windows;

pub use ssa::BranchCounts;

use crate::{Part, Program};
use calls::CallRates;
use gpuwasm_cl::abi::SPACE_HEAP;
use ssa::{Function, Miss};
use std::collections::BTreeSet;

/// A function with more bytecode than this stays interpreted: no driver builds it in good time.
pub const MAX_HOT_FUNCTION_SIZE: usize = 30_000;
/// The most fuel in one pass through a function's code, and the most in its loops that cannot pause. With the limit on
/// paths of C calls, a lane thus overdraws its turn by less than the 31 bits in which lockstep counts.
const MAX_FUEL_WITHOUT_PAUSE: u64 = 1 << 20;
/// The most slots that the guards of one pass's guesses may save in a function.
const MAX_SAVES_OF_GUESSES: usize = 20_000;
/// A failed guard saves the live slots. This many are worth one check that it spares.
const SAVES_PER_CHECK: usize = 12;
/// An access behind a branch may not happen. It shares a guard only if that then covers no more than this besides,
/// so that the guard fails in vain only at the very ends of memory.
const MAX_SPECULATIVE_BYTES: i64 = 256;

/// The guesses that are known to be wrong, as lanes report them: a `pc`, and in lockstep a slot above it.
pub type Misses = BTreeSet<u64>;

/// What a compiled store does besides storing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Nothing, so that all of the heap must be restored for the lane's next job.
    Unmarked,
    /// It marks its block as written.
    Marked,
    /// It leaves for the interpreter unless its block is the lane's own.
    Paged,
}

/// How a device runs its lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lanes {
    OneByOne,
    InWarps,
    InLockstep,
}

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub program: &'a Program,
    pub lanes: Lanes,
    pub stores: Stores,
    pub misses: &'a Misses,
    /// The functions to inline into the kernel if they fit, most wanted first.
    pub busiest: &'a [u32],
    /// `None` for a whole kernel.
    pub part: Option<&'a Part>,
}

impl<'a> Options<'a> {
    pub fn new(program: &'a Program, lanes: Lanes, stores: Stores, misses: &'a Misses) -> Self {
        Self { program, lanes, stores, misses, busiest: &[], part: None }
    }

    /// Whether only the part's own code enters this function.
    pub fn is_copy(&self, function: u32) -> bool {
        self.part.is_some_and(|part| !part.functions.contains(&function))
    }

    /// Whether a call can go through a link, to a function in any part.
    fn has_links(&self) -> bool {
        self.part.is_some() && self.lanes == Lanes::OneByOne
    }

    fn initial_bytes(&self) -> u64 {
        self.program.initial_bytes()[SPACE_HEAP as usize]
    }

    fn was_wrong(&self, guess: Miss) -> bool {
        self.misses.contains(&guess.bits())
    }

    /// The name of a function's guesses about its addresses, if it may make any. A warp's lanes report only where they were.
    fn address_guess(&self, function: &Function) -> Option<Miss> {
        let guess = Miss { pc: function.entry, slot: Miss::ADDRESSES };
        let is_ours = |&pc: &u64| self.program.function_at(pc as u32) == Some(function.index);
        let may_guess = match self.lanes {
            Lanes::OneByOne => false,
            Lanes::InWarps => !self.misses.iter().any(is_ours),
            Lanes::InLockstep => !self.was_wrong(guess),
        };
        may_guess.then_some(guess)
    }
}

type Pass = fn(&mut Function, Options);

const PASSES: &[(&str, Pass)] = &[
    ("nans", nans::run),
    ("branch_hints", branch_hints::run),
    ("proven", proven::run),
    ("uniformity", uniformity::run),
    ("alignment", alignment::run),
    ("rounds", rounds::run),
    ("page_views", page_views::run),
    ("windows", windows::run),
    ("byte_loads", byte_loads::run),
    ("paged_stores", paged_stores::run),
];

/// Those of `functions` that can be compiled, callees before their callers.
pub(crate) fn optimise(
    functions: impl Iterator<Item = u32>,
    calls: &CallRates,
    options: Options,
) -> Vec<Function> {
    let mut functions = build_all(functions, calls, options);
    for function in &mut functions {
        for &(name, pass) in PASSES {
            pass(function, options);
            verify_after(name, function);
        }
    }
    functions
}

fn build_all(functions: impl Iterator<Item = u32>, calls: &CallRates, options: Options) -> Vec<Function> {
    let built = functions.filter_map(|index| Some((index, Function::build(index, options)?)));
    let functions = calls::plan(built.collect(), calls, options);
    functions.iter().for_each(|function| verify_after("calls", function));
    functions
}

/// In the builds that tests use.
fn verify_after(pass: &str, function: &Function) {
    if cfg!(debug_assertions)
        && let Err(error) = function.verify()
    {
        panic!("after the pass `{pass}`: {error:#}\n{function}");
    }
}

//! How the caller supplies a module's imports.

use crate::{Limits, Signature, ValueType};
use gpuwasm_cl::hypercall::Input;

/// An import that a module asks for.
#[derive(Clone, Copy, Debug)]
pub struct Import<'a> {
    /// The first half of its name.
    pub module: &'a str,
    /// The second half.
    pub name: &'a str,
    /// What it must be.
    pub kind: ImportKind<'a>,
}

/// The type of an import.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum ImportKind<'a> {
    Function(&'a Signature),
    Global { ty: ValueType, mutable: bool },
    Table { element: ValueType, limits: Limits },
    Memory(Limits),
    Tag(&'a Signature),
}

/// What stands in for an import. Jobs share nothing, so all but functions become the job's own.
#[derive(Clone, Copy, Debug)]
pub enum Linked {
    /// A function that makes the hypercall with this number.
    Hypercall(u32, Input),
    /// A global that starts with these bits.
    Global(u128),
    /// A tag that is like no other.
    Tag,
    /// An empty table or memory.
    Sized(Limits),
}

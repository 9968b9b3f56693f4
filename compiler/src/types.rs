//! WebAssembly's types, and the slots that their values take.

use anyhow::{Result, bail};
use gpuwasm_cl::{Slots, Type, V128};
use std::fmt;
use wasmparser as wasm;

/// The type of a WebAssembly value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ValueType {
    Number(Type),
    V128,
    FuncRef,
    ExternRef,
    ExnRef,
}

impl ValueType {
    /// Every type.
    pub const ALL: &[Self] = &[
        Self::Number(Type::I32),
        Self::Number(Type::I64),
        Self::Number(Type::F32),
        Self::Number(Type::F64),
        Self::V128,
        Self::FuncRef,
        Self::ExternRef,
        Self::ExnRef,
    ];

    pub(crate) fn new(ty: wasm::ValType) -> Result<Self> {
        use wasm::AbstractHeapType::{Exn, Extern, Func, NoExn};
        use wasm::HeapType::{Abstract, Concrete};
        Ok(match ty {
            wasm::ValType::I32 => Self::Number(Type::I32),
            wasm::ValType::I64 => Self::Number(Type::I64),
            wasm::ValType::F32 => Self::Number(Type::F32),
            wasm::ValType::F64 => Self::Number(Type::F64),
            wasm::ValType::V128 => Self::V128,
            // On the device, a reference of a narrower type is like any other of its kind.
            wasm::ValType::Ref(reference) => match reference.heap_type() {
                Concrete(_) | Abstract { ty: Func, .. } => Self::FuncRef,
                Abstract { ty: Extern, .. } => Self::ExternRef,
                Abstract { ty: Exn | NoExn, .. } => Self::ExnRef,
                _ => bail!("unsupported type {ty}"),
            },
        })
    }

    /// The slots that a value takes.
    pub fn slots(self) -> Slots {
        match self {
            Self::Number(Type::I64) => &[Type::I64],
            Self::Number(Type::F32) => &[Type::F32],
            Self::Number(Type::F64) => &[Type::F64],
            Self::V128 => V128,
            _ => &[Type::I32],
        }
    }

    /// What those slots hold for a value with these bits.
    pub fn split(self, bits: u128) -> impl Iterator<Item = u64> {
        [bits as u64, (bits >> 64) as u64].into_iter().take(self.slots().len())
    }
}

/// The slots that values of these types take, in order.
pub fn slots(types: &[ValueType]) -> impl Iterator<Item = Type> {
    types.iter().flat_map(|ty| ty.slots()).copied()
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Number(ty) => ty.name(),
            Self::FuncRef => "funcref",
            Self::ExternRef => "externref",
            Self::ExnRef => "exnref",
            Self::V128 => "v128",
        })
    }
}

/// The type of a function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Signature {
    pub params: Vec<ValueType>,
    pub results: Vec<ValueType>,
}

impl Signature {
    pub(crate) fn new(ty: &wasm::FuncType) -> Result<Self> {
        let list =
            |types: &[wasm::ValType]| types.iter().map(|&ty| ValueType::new(ty)).collect::<Result<_>>();
        Ok(Self { params: list(ty.params())?, results: list(ty.results())? })
    }

    /// The slot of its frames that links to the caller. Parameters and results lie before it.
    pub fn link_slot(&self) -> u16 {
        slots(&self.params).count().max(slots(&self.results).count()) as u16
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |types: &[ValueType]| types.iter().map(ToString::to_string).collect::<Vec<_>>();
        write!(f, "({}) -> ({})", list(&self.params).join(", "), list(&self.results).join(", "))
    }
}

/// The size of a memory in pages, or of a table in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Limits {
    pub initial: u32,
    pub maximum: Option<u32>,
    /// Whether its addresses or indices have 64 bits.
    pub is_64: bool,
}

impl Limits {
    /// A size that needs more than 32 bits becomes `u32::MAX`, which is beyond every limit.
    pub(crate) fn new(initial: u64, maximum: Option<u64>, is_64: bool) -> Self {
        let narrow = |size: u64| size.try_into().unwrap_or(u32::MAX);
        Self { initial: narrow(initial), maximum: maximum.map(narrow), is_64 }
    }
}

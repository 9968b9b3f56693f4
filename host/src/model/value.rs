//! WebAssembly values, as functions take and return them.

use anyhow::{Result, anyhow};
use gpuwasm_cl::Type;
use gpuwasm_compiler::{Program, Signature, ValueType};
use std::fmt;

/// A parameter or a result. Integers print signed, and floats in their shortest exact form.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An `i32`.
    I32(i32),
    /// An `i64`.
    I64(i64),
    /// An `f32`.
    F32(f32),
    /// An `f64`.
    F64(f64),
    /// The index of one of the module's functions, or null.
    FuncRef(Option<u32>),
    /// A number that the host gave a meaning, or null.
    ExternRef(Option<u32>),
    /// A `v128`, whose first lane is the least significant.
    V128(u128),
    /// An exception of the instance that gave it, or null. Only null can be passed in.
    ExnRef(Option<u32>),
}

/// The type of a [`Value`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are those of `Value`")]
pub enum ValueKind {
    I32,
    I64,
    F32,
    F64,
    FuncRef,
    ExternRef,
    V128,
    ExnRef,
}

impl ValueKind {
    pub(crate) fn of(ty: ValueType) -> Self {
        match ty {
            ValueType::Number(Type::I32) => Self::I32,
            ValueType::Number(Type::I64 | Type::Upper) => Self::I64,
            ValueType::Number(Type::F32) => Self::F32,
            ValueType::Number(Type::F64) => Self::F64,
            ValueType::FuncRef => Self::FuncRef,
            ValueType::ExternRef => Self::ExternRef,
            ValueType::V128 => Self::V128,
            ValueType::ExnRef => Self::ExnRef,
        }
    }
}

/// As in the text format.
impl fmt::Display for ValueKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What a function takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionType {
    /// Its parameters.
    pub params: Vec<ValueKind>,
    /// Its results.
    pub results: Vec<ValueKind>,
}

impl FunctionType {
    pub(crate) fn new(signature: &Signature) -> Self {
        let kinds = |types: &[ValueType]| types.iter().copied().map(ValueKind::of).collect();
        Self { params: kinds(&signature.params), results: kinds(&signature.results) }
    }
}

impl Value {
    pub(crate) fn from_bits(ty: ValueType, bits: u128) -> Self {
        match ty {
            ValueType::Number(Type::I32) => Self::I32(bits as i32),
            ValueType::Number(Type::I64 | Type::Upper) => Self::I64(bits as i64),
            ValueType::Number(Type::F32) => Self::F32(f32::from_bits(bits as u32)),
            ValueType::Number(Type::F64) => Self::F64(f64::from_bits(bits as u64)),
            ValueType::V128 => Self::V128(bits),
            ValueType::ExnRef => Self::ExnRef((bits as u32).checked_sub(1)),
            ValueType::FuncRef => Self::FuncRef((bits as u32).checked_sub(1)),
            ValueType::ExternRef => Self::ExternRef((bits as u32).checked_sub(1)),
        }
    }

    /// Reads values of these types from consecutive slots.
    pub(crate) fn from_slots(types: &[ValueType], slots: &[u8]) -> Vec<Self> {
        let mut slots = slots.as_chunks().0.iter().map(|&slot| u128::from(u64::from_le_bytes(slot)));
        let value = |&ty: &ValueType| {
            let bits =
                if ty == ValueType::V128 { slots.next()? | slots.next()? << 64 } else { slots.next()? };
            Some(Self::from_bits(ty, bits))
        };
        types.iter().map_while(value).collect()
    }

    pub(crate) fn to_slots(values: &[Self]) -> Vec<u64> {
        values.iter().flat_map(|value| value.ty().split(value.bits())).collect()
    }

    /// Whether an instance of `program` can be given it. Device code trusts every reference.
    pub(crate) fn fits(self, program: &Program) -> bool {
        match self {
            Self::FuncRef(Some(function)) => function < program.function_count(),
            Self::ExnRef(exception) => exception.is_none(),
            _ => true,
        }
    }

    pub(crate) fn ty(self) -> ValueType {
        match self {
            Self::I32(_) => ValueType::Number(Type::I32),
            Self::I64(_) => ValueType::Number(Type::I64),
            Self::F32(_) => ValueType::Number(Type::F32),
            Self::F64(_) => ValueType::Number(Type::F64),
            Self::FuncRef(_) => ValueType::FuncRef,
            Self::ExternRef(_) => ValueType::ExternRef,
            Self::V128(_) => ValueType::V128,
            Self::ExnRef(_) => ValueType::ExnRef,
        }
    }

    pub(crate) fn bits(self) -> u128 {
        match self {
            Self::I32(value) => (value as u32).into(),
            Self::I64(value) => (value as u64).into(),
            Self::F32(value) => value.to_bits().into(),
            Self::F64(value) => value.to_bits().into(),
            Self::V128(bits) => bits,
            Self::FuncRef(index) | Self::ExternRef(index) | Self::ExnRef(index) => {
                index.map_or(0, |index| index.wrapping_add(1).into())
            }
        }
    }

    /// An integer may be signed, unsigned or hexadecimal. A reference can only be `null`.
    pub(crate) fn parse(ty: ValueType, text: &str) -> Result<Self> {
        let integer = |bits: u32| {
            let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
            let magnitude = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
                Some(digits) => u64::from_str_radix(digits, 16),
                None => digits.parse(),
            };
            Some(sign * i128::from(magnitude.ok().filter(|_| text.rfind('+').unwrap_or(0) == 0)?))
                .filter(|value| (-(1 << (bits - 1))..1 << bits).contains(value))
        };
        let value = match ty {
            ValueType::Number(Type::I32) => integer(32).map(|value| Self::I32(value as i32)),
            ValueType::Number(Type::I64 | Type::Upper) => integer(64).map(|value| Self::I64(value as i64)),
            ValueType::Number(Type::F32) => text.parse().ok().map(Self::F32),
            ValueType::Number(Type::F64) => text.parse().ok().map(Self::F64),
            ValueType::V128 => match text.strip_prefix("0x") {
                Some(digits) => u128::from_str_radix(digits, 16).ok().map(Self::V128),
                None => text.parse().ok().map(Self::V128),
            },
            ValueType::FuncRef | ValueType::ExternRef | ValueType::ExnRef => {
                (text == "null").then(|| Self::from_bits(ty, 0))
            }
        };
        value.ok_or_else(|| anyhow!("{text:?} is not a valid {ty}"))
    }
}

/// Whether a float would otherwise print with a long run of zeroes.
fn needs_exponent(value: f64) -> bool {
    value != 0.0 && !(1e-7..1e21).contains(&value.abs())
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::I32(value) => value.fmt(f),
            Self::I64(value) => value.fmt(f),
            Self::F32(value) if needs_exponent((*value).into()) => write!(f, "{value:e}"),
            Self::F64(value) if needs_exponent(*value) => write!(f, "{value:e}"),
            Self::F32(value) => value.fmt(f),
            Self::F64(value) => value.fmt(f),
            Self::FuncRef(None) | Self::ExternRef(None) | Self::ExnRef(None) => f.pad("null"),
            Self::V128(bits) => bits.fmt(f),
            Self::ExnRef(Some(_)) => f.pad("<exnref>"),
            Self::FuncRef(Some(index)) => write!(f, "<funcref {index}>"),
            Self::ExternRef(Some(index)) => write!(f, "<externref {index}>"),
        }
    }
}

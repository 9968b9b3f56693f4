//! The table of numeric and memory operators.
//!
//! Each has the name that `wasmparser` gives it, and a function of that name in `numeric.cl`,
//! `floats.cl` or `memory.cl` that holds its meaning for both tiers.

/// Calls the macro `$then` with the table of operators.
#[macro_export]
macro_rules! with_operators {
    ($then:ident) => {
        $then! {
            numeric {
                I32Eqz: Plain [I32] I32, I32Eq: Comparison [I32 I32] I32,
                I32Ne: Comparison [I32 I32] I32, I32LtS: Comparison [I32 I32] I32,
                I32LtU: Comparison [I32 I32] I32, I32GtS: Comparison [I32 I32] I32,
                I32GtU: Comparison [I32 I32] I32, I32LeS: Comparison [I32 I32] I32,
                I32LeU: Comparison [I32 I32] I32, I32GeS: Comparison [I32 I32] I32,
                I32GeU: Comparison [I32 I32] I32, I32Clz: Plain [I32] I32,
                I32Ctz: Plain [I32] I32, I32Popcnt: Plain [I32] I32,
                I32Extend8S: Plain [I32] I32, I32Extend16S: Plain [I32] I32,
                I32Add: Plain [I32 I32] I32, I32Sub: Plain [I32 I32] I32,
                I32Mul: Plain [I32 I32] I32, I32And: Plain [I32 I32] I32,
                I32Or: Plain [I32 I32] I32, I32Xor: Plain [I32 I32] I32,
                I32Shl: Plain [I32 I32] I32, I32ShrS: Plain [I32 I32] I32,
                I32ShrU: Plain [I32 I32] I32, I32Rotl: Plain [I32 I32] I32,
                I32Rotr: Plain [I32 I32] I32, I32DivS: Checked [I32 I32] I32,
                I32DivU: Checked [I32 I32] I32, I32RemS: Checked [I32 I32] I32,
                I32RemU: Checked [I32 I32] I32, I32TruncF32S: Checked [F32] I32,
                I32TruncF32U: Checked [F32] I32, I32TruncSatF32S: Plain [F32] I32,
                I32TruncSatF32U: Plain [F32] I32, I32TruncF64S: Checked [F64] I32,
                I32TruncF64U: Checked [F64] I32, I32TruncSatF64S: Plain [F64] I32,
                I32TruncSatF64U: Plain [F64] I32, I64Eqz: Plain [I64] I32,
                I64Eq: Comparison [I64 I64] I32, I64Ne: Comparison [I64 I64] I32,
                I64LtS: Comparison [I64 I64] I32, I64LtU: Comparison [I64 I64] I32,
                I64GtS: Comparison [I64 I64] I32, I64GtU: Comparison [I64 I64] I32,
                I64LeS: Comparison [I64 I64] I32, I64LeU: Comparison [I64 I64] I32,
                I64GeS: Comparison [I64 I64] I32, I64GeU: Comparison [I64 I64] I32,
                I64Clz: Plain [I64] I64, I64Ctz: Plain [I64] I64, I64Popcnt: Plain [I64] I64,
                I64Extend8S: Plain [I64] I64, I64Extend16S: Plain [I64] I64,
                I64Extend32S: Plain [I64] I64, I64Add: Plain [I64 I64] I64,
                I64Sub: Plain [I64 I64] I64, I64Mul: Plain [I64 I64] I64,
                I64And: Plain [I64 I64] I64, I64Or: Plain [I64 I64] I64,
                I64Xor: Plain [I64 I64] I64, I64Shl: Plain [I64 I64] I64,
                I64ShrS: Plain [I64 I64] I64, I64ShrU: Plain [I64 I64] I64,
                I64Rotl: Plain [I64 I64] I64, I64Rotr: Plain [I64 I64] I64,
                I64DivS: Checked [I64 I64] I64, I64DivU: Checked [I64 I64] I64,
                I64RemS: Checked [I64 I64] I64, I64RemU: Checked [I64 I64] I64,
                I64TruncF32S: Checked [F32] I64, I64TruncF32U: Checked [F32] I64,
                I64TruncSatF32S: Plain [F32] I64, I64TruncSatF32U: Plain [F32] I64,
                I64TruncF64S: Checked [F64] I64, I64TruncF64U: Checked [F64] I64,
                I64TruncSatF64S: Plain [F64] I64, I64TruncSatF64U: Plain [F64] I64,
                I32WrapI64: Plain [I64] I32, I64ExtendI32S: Plain [I32] I64,
                I64ExtendI32U: Plain [I32] I64, F32Eq: Comparison [F32 F32] I32,
                F32Ne: Comparison [F32 F32] I32, F32Lt: Comparison [F32 F32] I32,
                F32Gt: Comparison [F32 F32] I32, F32Le: Comparison [F32 F32] I32,
                F32Ge: Comparison [F32 F32] I32, F32Abs: Bitwise [F32] F32,
                F32Neg: Bitwise [F32] F32, F32Copysign: Bitwise [F32 F32] F32,
                F32Ceil: Arithmetic [F32] F32, F32Floor: Arithmetic [F32] F32,
                F32Trunc: Arithmetic [F32] F32, F32Nearest: Arithmetic [F32] F32,
                F32Sqrt: Arithmetic [F32] F32, F32Add: Arithmetic [F32 F32] F32,
                F32Sub: Arithmetic [F32 F32] F32, F32Mul: Arithmetic [F32 F32] F32,
                F32Div: Arithmetic [F32 F32] F32, F32Min: Arithmetic [F32 F32] F32,
                F32Max: Arithmetic [F32 F32] F32, F32ConvertI32S: Plain [I32] F32,
                F32ConvertI32U: Plain [I32] F32, F32ConvertI64S: Plain [I64] F32,
                F32ConvertI64U: Plain [I64] F32, F64Eq: Comparison [F64 F64] I32,
                F64Ne: Comparison [F64 F64] I32, F64Lt: Comparison [F64 F64] I32,
                F64Gt: Comparison [F64 F64] I32, F64Le: Comparison [F64 F64] I32,
                F64Ge: Comparison [F64 F64] I32, F64Abs: Bitwise [F64] F64,
                F64Neg: Bitwise [F64] F64, F64Copysign: Bitwise [F64 F64] F64,
                F64Ceil: Arithmetic [F64] F64, F64Floor: Arithmetic [F64] F64,
                F64Trunc: Arithmetic [F64] F64, F64Nearest: Arithmetic [F64] F64,
                F64Sqrt: Arithmetic [F64] F64, F64Add: Arithmetic [F64 F64] F64,
                F64Sub: Arithmetic [F64 F64] F64, F64Mul: Arithmetic [F64 F64] F64,
                F64Div: Arithmetic [F64 F64] F64, F64Min: Arithmetic [F64 F64] F64,
                F64Max: Arithmetic [F64 F64] F64, F64ConvertI32S: Plain [I32] F64,
                F64ConvertI32U: Plain [I32] F64, F64ConvertI64S: Plain [I64] F64,
                F64ConvertI64U: Plain [I64] F64, F32DemoteF64: Arithmetic [F64] F32,
                F64PromoteF32: Arithmetic [F32] F64, I32ReinterpretF32: Bitwise [F32] I32,
                I64ReinterpretF64: Bitwise [F64] I64, F32ReinterpretI32: Bitwise [I32] F32,
                F64ReinterpretI64: Bitwise [I64] F64,
            }
            memory {
                I32Load: Load(4) I32, I64Load: Load(8) I64, F32Load: Load(4) F32,
                F64Load: Load(8) F64, I32Load8S: Load(1) I32, I32Load8U: Load(1) I32,
                I32Load16S: Load(2) I32, I32Load16U: Load(2) I32, I64Load8S: Load(1) I64,
                I64Load8U: Load(1) I64, I64Load16S: Load(2) I64, I64Load16U: Load(2) I64,
                I64Load32S: Load(4) I64, I64Load32U: Load(4) I64, I32Store: Store(4) I32,
                I64Store: Store(8) I64, F32Store: Store(4) F32, F64Store: Store(8) F64,
                I32Store8: Store(1) I32, I32Store16: Store(2) I32, I64Store8: Store(1) I64,
                I64Store16: Store(2) I64, I64Store32: Store(4) I64, V128Load: Load(16) I64,
                V128Store: Store(16) I64,
            }
        }
    };
}

/// The type of a value on the device. A reference is an `I32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Type {
    I32,
    I64,
    F32,
    F64,
    /// The upper half of a vector, whose lower half is an `I64` in the slot before.
    Upper,
}

impl Type {
    /// Its name in device code.
    pub fn name(self) -> &'static str {
        ["i32", "i64", "f32", "f64", "upper"][self as usize]
    }

    /// Whether it is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

/// What the tiers must know of an operator beyond its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Cannot trap, and neither makes a NaN nor looks at the bits of one.
    Plain,
    /// Like `Plain`, and a branch can test it directly.
    Comparison,
    /// A NaN that it makes must be made canonical before its bits are seen.
    Arithmetic,
    /// Passes the bits of a float on.
    Bitwise,
    /// May trap: `<name>_trap` gives the code, or 0.
    Checked,
    /// Reads memory, of which this many bytes must be in bounds.
    Load(u8),
    /// Writes memory, of which this many bytes must be in bounds.
    Store(u8),
}

macro_rules! define_operators {
    (
        numeric { $($name:ident: $class:ident [$($param:ident)*] $result:ident,)* }
        memory { $($access:ident: $direction:ident($bytes:literal) $value:ident,)* }
    ) => {
        /// A numeric or memory operator.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Op { $($name,)* $($access,)* }

        impl Op {
            /// Every operator.
            pub const ALL: &[Self] = &[$(Self::$name,)* $(Self::$access,)*];

            /// Its class.
            pub const fn class(self) -> Class {
                match self {
                    $(Self::$name => Class::$class,)*
                    $(Self::$access => Class::$direction($bytes),)*
                }
            }

            /// The types of a numeric operator's operands, or of an access's address.
            pub const fn params(self) -> &'static [Type] {
                match self {
                    $(Self::$name => &[$(Type::$param),*],)*
                    $(Self::$access)|* => &[Type::I32],
                }
            }

            /// The type of the value that it gives, or stores.
            pub const fn value(self) -> Type {
                match self {
                    $(Self::$name => Type::$result,)*
                    $(Self::$access => Type::$value,)*
                }
            }
        }
    };
}

with_operators!(define_operators);

impl Op {
    /// The bytes that must be in bounds for it.
    pub const fn access_bytes(self) -> u8 {
        match self.class() {
            Class::Load(bytes) | Class::Store(bytes) => bytes,
            _ => 0,
        }
    }
}

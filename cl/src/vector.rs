//! The table of SIMD operators.
//!
//! Each has the name that `wasmparser` gives it, and a function of that name in `vector.cl`. Those
//! that touch memory are not here: they are made of these and of scalar accesses.

use crate::Type;

/// Calls the macro `$then` with the table: types of operands and result, then the operators that
/// have them. A `laned` one has the number of a lane for its last operand.
#[macro_export]
macro_rules! with_vector_operators {
    ($then:ident) => {
        $then! {
            plain {
                [V128] V128 {
                    V128Not I8x16Abs I8x16Neg I8x16Popcnt I16x8ExtAddPairwiseI8x16S
                    I16x8ExtAddPairwiseI8x16U I16x8Abs I16x8Neg I16x8ExtendLowI8x16S I16x8ExtendHighI8x16S
                    I16x8ExtendLowI8x16U I16x8ExtendHighI8x16U I32x4ExtAddPairwiseI16x8S
                    I32x4ExtAddPairwiseI16x8U I32x4Abs I32x4Neg I32x4ExtendLowI16x8S I32x4ExtendHighI16x8S
                    I32x4ExtendLowI16x8U I32x4ExtendHighI16x8U I64x2Abs I64x2Neg I64x2ExtendLowI32x4S
                    I64x2ExtendHighI32x4S I64x2ExtendLowI32x4U I64x2ExtendHighI32x4U F32x4Ceil F32x4Floor
                    F32x4Trunc F32x4Nearest F32x4Abs F32x4Neg F32x4Sqrt F64x2Ceil F64x2Floor F64x2Trunc
                    F64x2Nearest F64x2Abs F64x2Neg F64x2Sqrt I32x4TruncSatF32x4S I32x4TruncSatF32x4U
                    F32x4ConvertI32x4S F32x4ConvertI32x4U I32x4TruncSatF64x2SZero I32x4TruncSatF64x2UZero
                    F64x2ConvertLowI32x4S F64x2ConvertLowI32x4U F32x4DemoteF64x2Zero F64x2PromoteLowF32x4
                    I32x4RelaxedTruncF32x4S I32x4RelaxedTruncF32x4U I32x4RelaxedTruncF64x2SZero
                    I32x4RelaxedTruncF64x2UZero
                }
                [V128 V128] V128 {
                    I8x16Swizzle I8x16Eq I8x16Ne I8x16LtS I8x16LtU I8x16GtS I8x16GtU I8x16LeS I8x16LeU
                    I8x16GeS I8x16GeU I16x8Eq I16x8Ne I16x8LtS I16x8LtU I16x8GtS I16x8GtU I16x8LeS I16x8LeU
                    I16x8GeS I16x8GeU I32x4Eq I32x4Ne I32x4LtS I32x4LtU I32x4GtS I32x4GtU I32x4LeS I32x4LeU
                    I32x4GeS I32x4GeU I64x2Eq I64x2Ne I64x2LtS I64x2GtS I64x2LeS I64x2GeS F32x4Eq F32x4Ne
                    F32x4Lt F32x4Gt F32x4Le F32x4Ge F64x2Eq F64x2Ne F64x2Lt F64x2Gt F64x2Le F64x2Ge V128And
                    V128AndNot V128Or V128Xor I8x16NarrowI16x8S I8x16NarrowI16x8U I8x16Add I8x16AddSatS
                    I8x16AddSatU I8x16Sub I8x16SubSatS I8x16SubSatU I8x16MinS I8x16MinU I8x16MaxS I8x16MaxU
                    I8x16AvgrU I16x8Q15MulrSatS I16x8NarrowI32x4S I16x8NarrowI32x4U I16x8Add I16x8AddSatS
                    I16x8AddSatU I16x8Sub I16x8SubSatS I16x8SubSatU I16x8Mul I16x8MinS I16x8MinU I16x8MaxS
                    I16x8MaxU I16x8AvgrU I16x8ExtMulLowI8x16S I16x8ExtMulHighI8x16S I16x8ExtMulLowI8x16U
                    I16x8ExtMulHighI8x16U I32x4Add I32x4Sub I32x4Mul I32x4MinS I32x4MinU I32x4MaxS I32x4MaxU
                    I32x4DotI16x8S I32x4ExtMulLowI16x8S I32x4ExtMulHighI16x8S I32x4ExtMulLowI16x8U
                    I32x4ExtMulHighI16x8U I64x2Add I64x2Sub I64x2Mul I64x2ExtMulLowI32x4S
                    I64x2ExtMulHighI32x4S I64x2ExtMulLowI32x4U I64x2ExtMulHighI32x4U F32x4Add F32x4Sub
                    F32x4Mul F32x4Div F32x4Min F32x4Max F32x4PMin F32x4PMax F64x2Add F64x2Sub F64x2Mul
                    F64x2Div F64x2Min F64x2Max F64x2PMin F64x2PMax I8x16RelaxedSwizzle F32x4RelaxedMin
                    F32x4RelaxedMax F64x2RelaxedMin F64x2RelaxedMax I16x8RelaxedQ15mulrS
                    I16x8RelaxedDotI8x16I7x16S
                }
                [V128 V128 V128] V128 {
                    V128Bitselect F32x4RelaxedMadd F32x4RelaxedNmadd F64x2RelaxedMadd F64x2RelaxedNmadd
                    I8x16RelaxedLaneselect I16x8RelaxedLaneselect I32x4RelaxedLaneselect
                    I64x2RelaxedLaneselect I32x4RelaxedDotI8x16I7x16AddS
                }
                [V128] I32 {
                    V128AnyTrue I8x16AllTrue I8x16Bitmask I16x8AllTrue I16x8Bitmask I32x4AllTrue
                    I32x4Bitmask I64x2AllTrue I64x2Bitmask
                }
                [V128 I32] V128 {
                    I8x16Shl I8x16ShrS I8x16ShrU I16x8Shl I16x8ShrS I16x8ShrU I32x4Shl I32x4ShrS I32x4ShrU
                    I64x2Shl I64x2ShrS I64x2ShrU
                }
                [I32] V128 { I8x16Splat I16x8Splat I32x4Splat }
                [I64] V128 { I64x2Splat }
                [F32] V128 { F32x4Splat }
                [F64] V128 { F64x2Splat }
            }
            laned {
                [V128 I32] I32 {
                    I8x16ExtractLaneS I8x16ExtractLaneU I16x8ExtractLaneS I16x8ExtractLaneU I32x4ExtractLane
                }
                [V128 I32] I64 { I64x2ExtractLane }
                [V128 I32] F32 { F32x4ExtractLane }
                [V128 I32] F64 { F64x2ExtractLane }
                [V128 I32 I32] V128 { I8x16ReplaceLane I16x8ReplaceLane I32x4ReplaceLane }
                [V128 I64 I32] V128 { I64x2ReplaceLane }
                [V128 F32 I32] V128 { F32x4ReplaceLane }
                [V128 F64 I32] V128 { F64x2ReplaceLane }
            }
            other {
                [V128 V128 V128] V128 { I8x16Shuffle }
            }
        }
    };
}

/// A value, as the types of the slots that it takes.
pub type Slots = &'static [Type];

/// A vector takes two slots.
pub const V128: Slots = &[Type::I64, Type::Upper];
const I32: Slots = &[Type::I32];
const I64: Slots = &[Type::I64];
const F32: Slots = &[Type::F32];
const F64: Slots = &[Type::F64];

macro_rules! define_vector_operators {
    ($($section:ident { $([$($param:ident)*] $result:ident { $($name:ident)* })* })*) => {
        /// A SIMD operator.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum VectorOp { $($($($name,)*)*)* }

        impl VectorOp {
            /// Every operator, in the order of their numbers.
            pub const ALL: &[Self] = &[$($($(Self::$name,)*)*)*];

            /// Its operands and its result.
            pub const fn signature(self) -> (&'static [Slots], Slots) {
                match self { $($($(Self::$name)|* => (&[$($param),*], $result),)*)* }
            }
        }
    };
}

with_vector_operators!(define_vector_operators);

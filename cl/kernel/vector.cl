/* The meaning of each SIMD instruction, for every tier: a loop over the *elements* of a v128. The NaNs that these
 * make are always canonical. Relaxed instructions follow the deterministic profile.
 *
 * Like `numeric.cl`, this file is read once more for lockstep. A `v128.cl` comes first each time. Arithmetic is done
 * in a type W, which is `i32` or `i64`. */

#define EACH_ELEMENT(T) UNROLLED for (u32 i = 0; i < 16 / sizeof(T); i++)
#define ELEMENTWISE(name, R, meaning, parameters) \
  INLINE OF(v128) OF(name) parameters { OF(v128) r; EACH_ELEMENT(R) SET_ELEMENT(r, R, i, meaning); return r; }
#define ELEMENTWISE1(name, R, meaning) ELEMENTWISE(name, R, meaning, (OF(v128) a))
#define ELEMENTWISE2(name, R, meaning) ELEMENTWISE(name, R, meaning, (OF(v128) a, OF(v128) b))
#define ELEMENTWISE3(name, R, meaning) ELEMENTWISE(name, R, meaning, (OF(v128) a, OF(v128) b, OF(v128) c))
#define SAME_AS1(name, other) INLINE OF(v128) OF(name)(OF(v128) a) { return OF(other)(a); }
#define SAME_AS2(name, other) INLINE OF(v128) OF(name)(OF(v128) a, OF(v128) b) { return OF(other)(a, b); }
#define A(T) ELEMENT(a, T, i)
#define B(T) ELEMENT(b, T, i)
#define C(T) ELEMENT(c, T, i)
#define CLAMP(x, least, most) MIN(MAX(x, least), most)

ELEMENTWISE1(V128Not, u32, ~A(u32))
ELEMENTWISE2(V128And, u32, A(u32) & B(u32))
ELEMENTWISE2(V128AndNot, u32, A(u32) & ~B(u32))
ELEMENTWISE2(V128Or, u32, A(u32) | B(u32))
ELEMENTWISE2(V128Xor, u32, A(u32) ^ B(u32))
ELEMENTWISE3(V128Bitselect, u32, (A(u32) & C(u32)) | (B(u32) & ~C(u32)))

INLINE OF(i32) OF(V128AnyTrue)(OF(v128) a) {
  OF(i32) any = 0;
  EACH_ELEMENT(u32) any |= A(u32);
  return TO(i32, any != 0) & 1;
}

/* From this byte to the end of its word. Choosing keeps the vector in registers where an index would not. */
INLINE OF(i32) OF(from_byte)(OF(v128) v, OF(i32) byte) {
  const OF(i32) lower = CHOOSE(i32, (byte & 4) != 0, ELEMENT(v, u32, 1), ELEMENT(v, u32, 0));
  const OF(i32) upper = CHOOSE(i32, (byte & 4) != 0, ELEMENT(v, u32, 3), ELEMENT(v, u32, 2));
  return CHOOSE(i32, (byte & 8) != 0, upper, lower) >> (byte & 3) * 8;
}

ELEMENTWISE3(I8x16Shuffle, u8, CHOOSE(i32, C(u8) < 16, OF(from_byte)(a, TO(i32, C(u8))), OF(from_byte)(b, TO(i32, C(u8)))))
ELEMENTWISE2(I8x16Swizzle, u8, CHOOSE(i32, B(u8) < 16, OF(from_byte)(a, TO(i32, B(u8))), 0u))

#define MOVES(V, T, R, W) \
  ELEMENTWISE(V##Splat, R, TO(W, BITS(T, a)), (OF(T) a)) \
  ELEMENTWISE(V##ReplaceLane, R, CHOOSE(W, lane == i, TO(W, BITS(T, value)), TO(W, A(R))), \
              (OF(v128) a, OF(T) value, OF(i32) lane))
#define EXTRACT(name, T, bits) INLINE OF(T) OF(name)(OF(v128) a, OF(i32) lane) { return OF(T##_from)(TO(u64, bits)); }
#define NARROW_LANE(via) TO(via, OF(from_byte)(a, lane * (u32)sizeof(via)))
#define WIDE_LANE CHOOSE(i64, lane != 0, ELEMENT(a, u64, 1), ELEMENT(a, u64, 0))

MOVES(I8x16, i32, u8, i32)
MOVES(I16x8, i32, u16, i32)
MOVES(I32x4, i32, u32, i32)
MOVES(I64x2, i64, u64, i64)
MOVES(F32x4, f32, u32, i32)
MOVES(F64x2, f64, u64, i64)
EXTRACT(I8x16ExtractLaneS, i32, NARROW_LANE(s8))
EXTRACT(I8x16ExtractLaneU, i32, NARROW_LANE(u8))
EXTRACT(I16x8ExtractLaneS, i32, NARROW_LANE(s16))
EXTRACT(I16x8ExtractLaneU, i32, NARROW_LANE(u16))
EXTRACT(I32x4ExtractLane, i32, NARROW_LANE(u32))
EXTRACT(I64x2ExtractLane, i64, WIDE_LANE)
EXTRACT(F32x4ExtractLane, f32, NARROW_LANE(u32))
EXTRACT(F64x2ExtractLane, f64, WIDE_LANE)

#define COMPARISON(name, R, W, T, operator) ELEMENTWISE2(name, R, -(TO(W, A(T) operator B(T)) & 1))
#define ORDER(V, sign, R, W, T) \
  COMPARISON(V##Lt##sign, R, W, T, <) \
  COMPARISON(V##Gt##sign, R, W, T, >) \
  COMPARISON(V##Le##sign, R, W, T, <=) \
  COMPARISON(V##Ge##sign, R, W, T, >=)
#define SHIFT(name, R, W, bits, shifted) ELEMENTWISE(name, R, shifted TO(W, count & (bits - 1)), (OF(v128) a, OF(i32) count))

#define INTEGER_ELEMENTS(V, bits, UT, ST, W) \
  COMPARISON(V##Eq, UT, W, UT, ==) \
  COMPARISON(V##Ne, UT, W, UT, !=) \
  ORDER(V, S, UT, W, ST) \
  ORDER(V, U, UT, W, UT) \
  ELEMENTWISE1(V##Neg, UT, -TO(W, A(UT))) \
  ELEMENTWISE1(V##Abs, UT, CHOOSE(W, A(ST) < 0, -TO(W, A(UT)), TO(W, A(UT)))) \
  ELEMENTWISE2(V##Add, UT, TO(W, A(UT)) + TO(W, B(UT))) \
  ELEMENTWISE2(V##Sub, UT, TO(W, A(UT)) - TO(W, B(UT))) \
  ELEMENTWISE2(V##Mul, UT, TO(W, A(UT)) * TO(W, B(UT))) \
  ELEMENTWISE2(V##MinS, ST, MIN(A(ST), B(ST))) \
  ELEMENTWISE2(V##MinU, UT, MIN(A(UT), B(UT))) \
  ELEMENTWISE2(V##MaxS, ST, MAX(A(ST), B(ST))) \
  ELEMENTWISE2(V##MaxU, UT, MAX(A(UT), B(UT))) \
  SHIFT(V##Shl, UT, W, bits, TO(W, A(UT)) <<) \
  SHIFT(V##ShrS, ST, W, bits, A(ST) >>) \
  SHIFT(V##ShrU, UT, W, bits, A(UT) >>) \
  INLINE OF(v128) OF(V##RelaxedLaneselect)(OF(v128) a, OF(v128) b, OF(v128) c) { return OF(V128Bitselect)(a, b, c); } \
  INLINE OF(i32) OF(V##AllTrue)(OF(v128) a) { \
    OF(i32) all = 1; \
    EACH_ELEMENT(UT) all &= TO(i32, A(UT) != 0); \
    return all; \
  } \
  INLINE OF(i32) OF(V##Bitmask)(OF(v128) a) { \
    OF(i32) signs = 0; \
    EACH_ELEMENT(UT) signs |= (TO(i32, A(ST) < 0) & 1) << i; \
    return signs; \
  }

INTEGER_ELEMENTS(I8x16, 8, u8, s8, i32)
INTEGER_ELEMENTS(I16x8, 16, u16, s16, i32)
INTEGER_ELEMENTS(I32x4, 32, u32, s32, i32)
INTEGER_ELEMENTS(I64x2, 64, u64, s64, i64)
ELEMENTWISE1(I8x16Popcnt, u8, OF(I32Popcnt)(TO(i32, A(u8))))

#define HALF(T) (8 / sizeof(T))
#define BOTH(T) (i < 2 * HALF(T) ? ELEMENT(a, T, i % (2 * HALF(T))) : ELEMENT(b, T, i % (2 * HALF(T))))
#define SATURATING_ELEMENTS(V, UT, ST, Wide, WideT, most) \
  ELEMENTWISE2(V##AddSatS, ST, CLAMP(A(ST) + B(ST), -most - 1, most)) \
  ELEMENTWISE2(V##SubSatS, ST, CLAMP(A(ST) - B(ST), -most - 1, most)) \
  ELEMENTWISE2(V##AddSatU, UT, MIN(A(UT) + B(UT), 2 * most + 1)) \
  ELEMENTWISE2(V##SubSatU, UT, MAX(A(UT) - B(UT), 0)) \
  ELEMENTWISE2(V##AvgrU, UT, (A(UT) + B(UT) + 1) >> 1) \
  ELEMENTWISE2(V##Narrow##Wide##S, ST, CLAMP(BOTH(WideT), -most - 1, most)) \
  ELEMENTWISE2(V##Narrow##Wide##U, UT, CLAMP(BOTH(WideT), 0, 2 * most + 1))

SATURATING_ELEMENTS(I8x16, u8, s8, I16x8, s16, 127)
SATURATING_ELEMENTS(I16x8, u16, s16, I32x4, s32, 32767)

#define HIGH(v, T) ELEMENT(v, T, i + HALF(T))
#define WIDENING(V, R, Narrow, T, W) \
  ELEMENTWISE1(V##ExtendLow##Narrow, R, A(T)) \
  ELEMENTWISE1(V##ExtendHigh##Narrow, R, HIGH(a, T)) \
  ELEMENTWISE2(V##ExtMulLow##Narrow, R, TO(W, A(T)) * TO(W, B(T))) \
  ELEMENTWISE2(V##ExtMulHigh##Narrow, R, TO(W, HIGH(a, T)) * TO(W, HIGH(b, T))) \
  ELEMENTWISE1(V##ExtAddPairwise##Narrow, R, TO(W, ELEMENT(a, T, 2 * i)) + TO(W, ELEMENT(a, T, 2 * i + 1)))

WIDENING(I16x8, u16, I8x16S, s8, i32)
WIDENING(I16x8, u16, I8x16U, u8, i32)
WIDENING(I32x4, u32, I16x8S, s16, i32)
WIDENING(I32x4, u32, I16x8U, u16, i32)
WIDENING(I64x2, u64, I32x4S, s32, i64)
WIDENING(I64x2, u64, I32x4U, u32, i64)

#define PRODUCT_AT(T, k) TO(i32, ELEMENT(a, T, k) * ELEMENT(b, T, k))
#define DOT(T, k) (PRODUCT_AT(T, k) + PRODUCT_AT(T, k + 1))
ELEMENTWISE2(I32x4DotI16x8S, u32, DOT(s16, 2 * i))
ELEMENTWISE2(I16x8RelaxedDotI8x16I7x16S, u16, DOT(s8, 2 * i))
ELEMENTWISE2(I16x8Q15MulrSatS, s16, MIN((A(s16) * B(s16) + 0x4000) >> 15, 32767))
SAME_AS2(I16x8RelaxedQ15mulrS, I16x8Q15MulrSatS)
SAME_AS2(I8x16RelaxedSwizzle, I8x16Swizzle)
ELEMENTWISE3(I32x4RelaxedDotI8x16I7x16AddS, u32, DOT(s8, 4 * i) + DOT(s8, 4 * i + 2) + C(u32))

#define FLOAT_UNARY(V, F, T, name) ELEMENTWISE1(V##name, T, OF(canonical_##T)(OF(F##name)(A(T))))
#define FLOAT_BINARY(V, F, T, name) ELEMENTWISE2(V##name, T, OF(canonical_##T)(OF(F##name)(A(T), B(T))))
#define FLOAT_COMPARISON(V, F, T, bits, name) ELEMENTWISE2(V##name, u##bits, -TO(i##bits, OF(F##name)(A(T), B(T))))
#define FLOAT_ELEMENTS(V, F, T, bits) \
  FLOAT_COMPARISON(V, F, T, bits, Eq) \
  FLOAT_COMPARISON(V, F, T, bits, Ne) \
  FLOAT_COMPARISON(V, F, T, bits, Lt) \
  FLOAT_COMPARISON(V, F, T, bits, Gt) \
  FLOAT_COMPARISON(V, F, T, bits, Le) \
  FLOAT_COMPARISON(V, F, T, bits, Ge) \
  ELEMENTWISE1(V##Abs, u##bits, A(u##bits) & ~SIGN(bits)) \
  ELEMENTWISE1(V##Neg, u##bits, A(u##bits) ^ SIGN(bits)) \
  FLOAT_UNARY(V, F, T, Ceil) \
  FLOAT_UNARY(V, F, T, Floor) \
  FLOAT_UNARY(V, F, T, Trunc) \
  FLOAT_UNARY(V, F, T, Nearest) \
  FLOAT_UNARY(V, F, T, Sqrt) \
  FLOAT_BINARY(V, F, T, Add) \
  FLOAT_BINARY(V, F, T, Sub) \
  FLOAT_BINARY(V, F, T, Mul) \
  FLOAT_BINARY(V, F, T, Div) \
  FLOAT_BINARY(V, F, T, Min) \
  FLOAT_BINARY(V, F, T, Max) \
  ELEMENTWISE2(V##PMin, u##bits, CHOOSE(i##bits, OF(F##Lt)(B(T), A(T)) != 0, B(u##bits), A(u##bits))) \
  ELEMENTWISE2(V##PMax, u##bits, CHOOSE(i##bits, OF(F##Lt)(A(T), B(T)) != 0, B(u##bits), A(u##bits))) \
  SAME_AS2(V##RelaxedMin, V##Min) \
  SAME_AS2(V##RelaxedMax, V##Max) \
  ELEMENTWISE3(V##RelaxedMadd, T, OF(canonical_##T)(FUSED(bits, A(T), B(T), C(T)))) \
  ELEMENTWISE3(V##RelaxedNmadd, T, OF(canonical_##T)(FUSED(bits, OF(F##Neg)(A(T)), B(T), C(T))))

FLOAT_ELEMENTS(F32x4, F32, f32, 32)
FLOAT_ELEMENTS(F64x2, F64, f64, 64)

#define CONVERSIONS(sign) \
  ELEMENTWISE1(F32x4ConvertI32x4##sign, f32, OF(F32ConvertI32##sign)(A(u32))) \
  ELEMENTWISE1(F64x2ConvertLowI32x4##sign, f64, OF(F64ConvertI32##sign)(A(u32))) \
  ELEMENTWISE1(I32x4TruncSatF32x4##sign, u32, OF(I32TruncSatF32##sign)(A(f32))) \
  ELEMENTWISE1(I32x4TruncSatF64x2##sign##Zero, u32, i < 2 ? OF(I32TruncSatF64##sign)(ELEMENT(a, f64, i % 2)) : 0) \
  SAME_AS1(I32x4RelaxedTruncF32x4##sign, I32x4TruncSatF32x4##sign) \
  SAME_AS1(I32x4RelaxedTruncF64x2##sign##Zero, I32x4TruncSatF64x2##sign##Zero)

CONVERSIONS(S)
CONVERSIONS(U)
ELEMENTWISE1(F32x4DemoteF64x2Zero, f32, i < 2 ? OF(canonical_f32)(OF(F32DemoteF64)(ELEMENT(a, f64, i % 2))) : 0)
ELEMENTWISE1(F64x2PromoteLowF32x4, f64, OF(canonical_f64)(OF(F64PromoteF32)(A(f32))))

#undef A
#undef B
#undef C

/* The meaning of each SIMD instruction, for both tiers: a loop over lanes, which here are a
 * vector's and not the device's. The NaNs that these make are always canonical. Relaxed
 * instructions follow the deterministic profile. */

typedef union {
  u8 u8s[16];
  s8 s8s[16];
  u16 u16s[8];
  s16 s16s[8];
  u32 u32s[4];
  s32 s32s[4];
  u64 u64s[2];
  s64 s64s[2];
  f32 f32s[4];
  f64 f64s[2];
} v128;

INLINE v128 v128_of(u64 low, u64 high) {
  v128 v;
  v.u64s[0] = low;
  v.u64s[1] = high;
  return v;
}

#define SPLIT(low, high, value) { v128 whole = value; low = whole.u64s[0]; high = whole.u64s[1]; }

#define EACH_LANE(T) UNROLLED for (u32 i = 0; i < 16 / sizeof(T); i++)
#define LANEWISE(name, R, meaning, parameters) \
  INLINE v128 name parameters { v128 r; EACH_LANE(R) r.R##s[i] = (R)(meaning); return r; }
#define LANEWISE1(name, R, meaning) LANEWISE(name, R, meaning, (v128 a))
#define LANEWISE2(name, R, meaning) LANEWISE(name, R, meaning, (v128 a, v128 b))
#define LANEWISE3(name, R, meaning) LANEWISE(name, R, meaning, (v128 a, v128 b, v128 c))
#define SAME_AS(name, other) INLINE v128 name(v128 a, v128 b) { return other(a, b); }
#define A(T) a.T##s[i]
#define B(T) b.T##s[i]
#define CLAMP(x, least, most) MIN(MAX(x, least), most)

LANEWISE1(V128Not, u64, ~A(u64))
LANEWISE2(V128And, u64, A(u64) & B(u64))
LANEWISE2(V128AndNot, u64, A(u64) & ~B(u64))
LANEWISE2(V128Or, u64, A(u64) | B(u64))
LANEWISE2(V128Xor, u64, A(u64) ^ B(u64))
LANEWISE3(V128Bitselect, u64, (A(u64) & c.u64s[i]) | (B(u64) & ~c.u64s[i]))
INLINE i32 V128AnyTrue(v128 a) { return (a.u64s[0] | a.u64s[1]) != 0; }

/* A lane whose number is not a constant is found by shifts, which keeps the vector in registers. */
INLINE u64 lane_of(v128 v, u32 lane, u32 bits) {
  return (lane * bits & 64 ? v.u64s[1] : v.u64s[0]) >> (lane * bits & 63);
}

INLINE v128 with_lane(v128 v, u32 lane, u32 bits, u64 value) {
  u64 change = (lane_of(v, lane, bits) ^ value) << (64 - bits) >> (64 - bits) << (lane * bits & 63);
  return lane * bits & 64 ? v128_of(v.u64s[0], v.u64s[1] ^ change) : v128_of(v.u64s[0] ^ change, v.u64s[1]);
}

LANEWISE3(I8x16Shuffle, u8, c.u8s[i] < 16 ? lane_of(a, c.u8s[i], 8) : lane_of(b, c.u8s[i], 8))
LANEWISE2(I8x16Swizzle, u8, B(u8) < 16 ? lane_of(a, B(u8), 8) : 0)

#define MOVES(V, T, bits) \
  LANEWISE(V##Splat, u##bits, T##_bits(a), (T a)) \
  INLINE v128 V##ReplaceLane(v128 a, T value, i32 lane) { return with_lane(a, lane, bits, T##_bits(value)); }
#define EXTRACT(name, T, via, bits) \
  INLINE T name(v128 a, i32 lane) { return T##_from((u64)(via)lane_of(a, lane, bits)); }

MOVES(I8x16, i32, 8)
MOVES(I16x8, i32, 16)
MOVES(I32x4, i32, 32)
MOVES(I64x2, i64, 64)
MOVES(F32x4, f32, 32)
MOVES(F64x2, f64, 64)
EXTRACT(I8x16ExtractLaneS, i32, s8, 8)
EXTRACT(I8x16ExtractLaneU, i32, u8, 8)
EXTRACT(I16x8ExtractLaneS, i32, s16, 16)
EXTRACT(I16x8ExtractLaneU, i32, u16, 16)
EXTRACT(I32x4ExtractLane, i32, u32, 32)
EXTRACT(I64x2ExtractLane, i64, u64, 64)
EXTRACT(F32x4ExtractLane, f32, u32, 32)
EXTRACT(F64x2ExtractLane, f64, u64, 64)

#define COMPARISON(name, R, T, operator) LANEWISE2(name, R, A(T) operator B(T) ? -1 : 0)
#define ORDER(V, sign, R, T) \
  COMPARISON(V##Lt##sign, R, T, <) \
  COMPARISON(V##Gt##sign, R, T, >) \
  COMPARISON(V##Le##sign, R, T, <=) \
  COMPARISON(V##Ge##sign, R, T, >=)

/* Arithmetic is done in W, which is unsigned and too wide to be promoted to `int`. */
#define INTEGER_LANES(V, bits, UT, ST, W) \
  COMPARISON(V##Eq, ST, UT, ==) \
  COMPARISON(V##Ne, ST, UT, !=) \
  ORDER(V, S, ST, ST) \
  ORDER(V, U, ST, UT) \
  LANEWISE1(V##Neg, UT, -(W)A(UT)) \
  LANEWISE1(V##Abs, UT, A(ST) < 0 ? -(W)A(UT) : A(UT)) \
  LANEWISE2(V##Add, UT, (W)A(UT) + B(UT)) \
  LANEWISE2(V##Sub, UT, (W)A(UT) - B(UT)) \
  LANEWISE2(V##Mul, UT, (W)A(UT) * B(UT)) \
  LANEWISE2(V##MinS, ST, MIN(A(ST), B(ST))) \
  LANEWISE2(V##MinU, UT, MIN(A(UT), B(UT))) \
  LANEWISE2(V##MaxS, ST, MAX(A(ST), B(ST))) \
  LANEWISE2(V##MaxU, UT, MAX(A(UT), B(UT))) \
  LANEWISE(V##Shl, UT, (W)A(UT) << count % bits, (v128 a, i32 count)) \
  LANEWISE(V##ShrS, ST, A(ST) >> count % bits, (v128 a, i32 count)) \
  LANEWISE(V##ShrU, UT, A(UT) >> count % bits, (v128 a, i32 count)) \
  INLINE v128 V##RelaxedLaneselect(v128 a, v128 b, v128 c) { return V128Bitselect(a, b, c); } \
  INLINE i32 V##AllTrue(v128 a) { i32 all = 1; EACH_LANE(UT) all &= A(UT) != 0; return all; } \
  INLINE i32 V##Bitmask(v128 a) { i32 mask = 0; EACH_LANE(UT) mask |= (i32)(A(ST) < 0) << i; return mask; }

INTEGER_LANES(I8x16, 8, u8, s8, u32)
INTEGER_LANES(I16x8, 16, u16, s16, u32)
INTEGER_LANES(I32x4, 32, u32, s32, u32)
INTEGER_LANES(I64x2, 64, u64, s64, u64)
LANEWISE1(I8x16Popcnt, u8, I32Popcnt(A(u8)))

#define HALF(T) (8 / sizeof(T))
#define BOTH(T) (i < 2 * HALF(T) ? a.T##s[i % (2 * HALF(T))] : b.T##s[i % (2 * HALF(T))])
#define SATURATING_LANES(V, UT, ST, Wide, WideT, most) \
  LANEWISE2(V##AddSatS, ST, CLAMP(A(ST) + B(ST), -most - 1, most)) \
  LANEWISE2(V##SubSatS, ST, CLAMP(A(ST) - B(ST), -most - 1, most)) \
  LANEWISE2(V##AddSatU, UT, MIN(A(UT) + B(UT), 2 * most + 1)) \
  LANEWISE2(V##SubSatU, UT, MAX(A(UT) - B(UT), 0)) \
  LANEWISE2(V##AvgrU, UT, (A(UT) + B(UT) + 1) / 2) \
  LANEWISE2(V##Narrow##Wide##S, ST, CLAMP(BOTH(WideT), -most - 1, most)) \
  LANEWISE2(V##Narrow##Wide##U, UT, CLAMP(BOTH(WideT), 0, 2 * most + 1))

SATURATING_LANES(I8x16, u8, s8, I16x8, s16, 127)
SATURATING_LANES(I16x8, u16, s16, I32x4, s32, 32767)

/* Products are taken in 64 bits, where they cannot overflow. */
#define WIDENING(V, R, Narrow, T, W) \
  LANEWISE1(V##ExtendLow##Narrow, R, A(T)) \
  LANEWISE1(V##ExtendHigh##Narrow, R, a.T##s[i + HALF(T)]) \
  LANEWISE2(V##ExtMulLow##Narrow, R, (W)A(T) * B(T)) \
  LANEWISE2(V##ExtMulHigh##Narrow, R, (W)a.T##s[i + HALF(T)] * b.T##s[i + HALF(T)]) \
  LANEWISE1(V##ExtAddPairwise##Narrow, R, (W)a.T##s[2 * i] + a.T##s[2 * i + 1])

WIDENING(I16x8, u16, I8x16S, s8, s64)
WIDENING(I16x8, u16, I8x16U, u8, u64)
WIDENING(I32x4, u32, I16x8S, s16, s64)
WIDENING(I32x4, u32, I16x8U, u16, u64)
WIDENING(I64x2, u64, I32x4S, s32, s64)
WIDENING(I64x2, u64, I32x4U, u32, u64)

#define DOT(T, k) ((u32)(a.T##s[k] * b.T##s[k]) + (u32)(a.T##s[k + 1] * b.T##s[k + 1]))
LANEWISE2(I32x4DotI16x8S, u32, DOT(s16, 2 * i))
LANEWISE2(I16x8RelaxedDotI8x16I7x16S, u16, DOT(s8, 2 * i))
LANEWISE2(I16x8Q15MulrSatS, s16, MIN((A(s16) * B(s16) + 0x4000) >> 15, 32767))
SAME_AS(I16x8RelaxedQ15mulrS, I16x8Q15MulrSatS)
SAME_AS(I8x16RelaxedSwizzle, I8x16Swizzle)
LANEWISE3(I32x4RelaxedDotI8x16I7x16AddS, u32, DOT(s8, 4 * i) + DOT(s8, 4 * i + 2) + c.u32s[i])

#define FLOAT_UNARY(V, F, T, name) LANEWISE1(V##name, T, canonical_##T(F##name(A(T))))
#define FLOAT_BINARY(V, F, T, name) LANEWISE2(V##name, T, canonical_##T(F##name(A(T), B(T))))
#define FLOAT_LANES(V, F, T, bits) \
  COMPARISON(V##Eq, s##bits, T, ==) \
  COMPARISON(V##Ne, s##bits, T, !=) \
  ORDER(V, , s##bits, T) \
  LANEWISE1(V##Abs, u##bits, A(u##bits) & ~SIGN(bits)) \
  LANEWISE1(V##Neg, u##bits, A(u##bits) ^ SIGN(bits)) \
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
  LANEWISE2(V##PMin, u##bits, B(T) < A(T) ? B(u##bits) : A(u##bits)) \
  LANEWISE2(V##PMax, u##bits, A(T) < B(T) ? B(u##bits) : A(u##bits)) \
  SAME_AS(V##RelaxedMin, V##Min) \
  SAME_AS(V##RelaxedMax, V##Max) \
  LANEWISE3(V##RelaxedMadd, T, canonical_##T(MATH##bits(fma)(A(T), B(T), c.T##s[i]))) \
  LANEWISE3(V##RelaxedNmadd, T, canonical_##T(MATH##bits(fma)(-A(T), B(T), c.T##s[i])))

FLOAT_LANES(F32x4, F32, f32, 32)
FLOAT_LANES(F64x2, F64, f64, 64)

#define CONVERSIONS(sign) \
  LANEWISE1(F32x4ConvertI32x4##sign, f32, F32ConvertI32##sign(A(u32))) \
  LANEWISE1(F64x2ConvertLowI32x4##sign, f64, F64ConvertI32##sign(A(u32))) \
  LANEWISE1(I32x4TruncSatF32x4##sign, u32, I32TruncSatF32##sign(A(f32))) \
  LANEWISE1(I32x4TruncSatF64x2##sign##Zero, u32, i < 2 ? I32TruncSatF64##sign(a.f64s[i % 2]) : 0) \
  INLINE v128 I32x4RelaxedTruncF32x4##sign(v128 a) { return I32x4TruncSatF32x4##sign(a); } \
  INLINE v128 I32x4RelaxedTruncF64x2##sign##Zero(v128 a) { return I32x4TruncSatF64x2##sign##Zero(a); }

CONVERSIONS(S)
CONVERSIONS(U)
LANEWISE1(F32x4DemoteF64x2Zero, f32, i < 2 ? canonical_f32(F32DemoteF64(a.f64s[i % 2])) : 0)
LANEWISE1(F64x2PromoteLowF32x4, f64, canonical_f64(F64PromoteF32(A(f32))))

#undef A
#undef B

/* The meaning of each instruction on floats, in the device's own arithmetic or in that of `soft_float.cl`.
 * It is read wherever `numeric.cl` is.
 *
 * Arithmetic may give any NaN; whoever lets its bits be seen applies `canonical_*`. */

#define BITS(T, a) OF(T##_bits)(a)
#define SIGN_OPERATORS(F, T, bits) \
  UNARY(T, F##Abs, T, OF(T##_from)(BITS(T, a) & ~SIGN(bits))) \
  UNARY(T, F##Neg, T, OF(T##_from)(BITS(T, a) ^ SIGN(bits))) \
  BINARY(T, F##Copysign, T, OF(T##_from)((BITS(T, a) & ~SIGN(bits)) | (BITS(T, b) & SIGN(bits))))

SIGN_OPERATORS(F32, f32, 32)
SIGN_OPERATORS(F64, f64, 64)

/* Operands that are equal may be zeroes of either sign, and operands that are unordered have a NaN
 * for their sum. */
#define EXTREME(name, T, beats, merged) \
  BINARY(T, name, T, CHOOSE(T, a beats b, a, CHOOSE(T, b beats a, b, \
                     CHOOSE(T, a == b, OF(T##_from)(BITS(T, a) merged BITS(T, b)), a + b))))

/* A float fits an integer type if, with its fraction dropped, it is in range. */
#define TRUNCATION(name, saturating, T, via, param, fits, least, most) \
  UNARY(T, name, param, TO(via, a)) \
  UNARY(i32, name##_trap, param, \
        CHOOSE(i32, fits, 0u, CHOOSE(i32, a != a, TRAP_InvalidConversion, TRAP_IntegerOverflow))) \
  UNARY(T, saturating, param, \
        CHOOSE(T, fits, OF(name)(a), CHOOSE(T, a != a, (T)0, CHOOSE(T, a < 0, least, most))))
#define SIGNED_TRUNCATION(I, bits, F, param, fits) \
  TRUNCATION(I##Trunc##F##S, I##TruncSat##F##S, i##bits, s##bits, param, fits, SIGN(bits), ~SIGN(bits))
#define UNSIGNED_TRUNCATION(I, bits, F, param, limit) \
  TRUNCATION(I##Trunc##F##U, I##TruncSat##F##U, i##bits, u##bits, param, (a > -1 && a < limit), \
             (i##bits)0, ~(i##bits)0)

#define HARD_OPERATORS(F, T, bits, nan) \
  UNARY(T, canonical_##T, T, CHOOSE(T, SELDOM(a != a), T##_from(nan), a)) \
  COMPARE(F##Eq, T, a == b) \
  COMPARE(F##Ne, T, a != b) \
  COMPARE(F##Lt, T, a < b) \
  COMPARE(F##Gt, T, a > b) \
  COMPARE(F##Le, T, a <= b) \
  COMPARE(F##Ge, T, a >= b) \
  LANE_BY_LANE(T, F##Ceil, T, MATH##bits(ceil)(a)) \
  LANE_BY_LANE(T, F##Floor, T, MATH##bits(floor)(a)) \
  LANE_BY_LANE(T, F##Trunc, T, MATH##bits(trunc)(a)) \
  LANE_BY_LANE(T, F##Nearest, T, MATH##bits(rint)(a)) \
  BINARY(T, F##Add, T, a + b) \
  BINARY(T, F##Sub, T, a - b) \
  BINARY(T, F##Mul, T, PRODUCT##bits(a, b)) \
  EXTREME(F##Min, T, <, |) \
  EXTREME(F##Max, T, >, &) \
  UNARY(T, F##ConvertI32S, i32, TO(s32, a)) \
  UNARY(T, F##ConvertI32U, i32, a) \
  UNARY(T, F##ConvertI64S, i64, TO(s64, a)) \
  UNARY(T, F##ConvertI64U, i64, a)
#define HARD_DIVISION(F, T, bits) \
  LANE_BY_LANE(T, F##Sqrt, T, ROOT##bits(a)) \
  BINARY(T, F##Div, T, TO(exact_##T, a) / TO(exact_##T, b))

/* A type that is in software is an integer, which holds the float's bits. */
#define SOFT_TRUNCATION(I, bits, F, param, width, sign, is_signed, least, most) \
  LANE_BY_LANE(i##bits, I##Trunc##F##sign, param, soft_to_integer(width, a)) \
  LANE_BY_LANE(i32, I##Trunc##F##sign##_trap, param, \
               soft_fits(width, a, bits, is_signed) ? 0u : soft_is_nan(width, a) ? TRAP_InvalidConversion : TRAP_IntegerOverflow) \
  LANE_BY_LANE(i##bits, I##TruncSat##F##sign, param, \
               soft_fits(width, a, bits, is_signed) ? soft_to_integer(width, a) \
               : soft_is_nan(width, a) ? 0 : a & SIGN(width) ? least : most)
#define SOFT_CONVERSIONS(I, bits, F, T, width) \
  SOFT_TRUNCATION(I, bits, F, T, width, S, 1, SIGN(bits), ~SIGN(bits)) \
  SOFT_TRUNCATION(I, bits, F, T, width, U, 0, 0, ~(i##bits)0) \
  LANE_BY_LANE(T, F##Convert##I##S, i##bits, from_integer##width((s##bits)a, (s##bits)a < 0)) \
  LANE_BY_LANE(T, F##Convert##I##U, i##bits, from_integer##width(a, 0))

#define SOFT_OPERATORS(F, T, bits, nan) \
  LANE_BY_LANE(T, canonical_##T, T, soft_is_nan(bits, a) ? nan : a) \
  LANE_BY_LANE2(i32, F##Eq, T, SOFT_COMPARISON(bits, a, ==, b)) \
  LANE_BY_LANE2(i32, F##Ne, T, !SOFT_COMPARISON(bits, a, ==, b)) \
  LANE_BY_LANE2(i32, F##Lt, T, SOFT_COMPARISON(bits, a, <, b)) \
  LANE_BY_LANE2(i32, F##Gt, T, SOFT_COMPARISON(bits, a, >, b)) \
  LANE_BY_LANE2(i32, F##Le, T, SOFT_COMPARISON(bits, a, <=, b)) \
  LANE_BY_LANE2(i32, F##Ge, T, SOFT_COMPARISON(bits, a, >=, b)) \
  LANE_BY_LANE(T, F##Ceil, T, soft_integral(bits, a, UPWARD)) \
  LANE_BY_LANE(T, F##Floor, T, soft_integral(bits, a, DOWNWARD)) \
  LANE_BY_LANE(T, F##Trunc, T, soft_integral(bits, a, TOWARD_ZERO)) \
  LANE_BY_LANE(T, F##Nearest, T, soft_integral(bits, a, TO_NEAREST)) \
  LANE_BY_LANE2(T, F##Add, T, sum##bits(a, b)) \
  LANE_BY_LANE2(T, F##Sub, T, sum##bits(a, b ^ SIGN(bits))) \
  LANE_BY_LANE2(T, F##Mul, T, product##bits(a, b)) \
  LANE_BY_LANE2(T, F##Min, T, soft_extreme(bits, a, b, 0)) \
  LANE_BY_LANE2(T, F##Max, T, soft_extreme(bits, a, b, SIGN(bits))) \
  SOFT_CONVERSIONS(I32, 32, F, T, bits) \
  SOFT_CONVERSIONS(I64, 64, F, T, bits)
#define SOFT_DIVISION(F, T, bits) \
  LANE_BY_LANE(T, F##Sqrt, T, T##_from(root##bits(T##_bits(a)))) \
  LANE_BY_LANE2(T, F##Div, T, T##_from(divide##bits(T##_bits(a), T##_bits(b))))

#if SOFT_F32
SOFT_OPERATORS(F32, f32, 32, 0x7fc00000u)
#else
HARD_OPERATORS(F32, f32, 32, 0x7fc00000u)
SIGNED_TRUNCATION(I32, 32, F32, f32, (a >= -0x1p31f && a < 0x1p31f))
SIGNED_TRUNCATION(I64, 64, F32, f32, (a >= -0x1p63f && a < 0x1p63f))
UNSIGNED_TRUNCATION(I32, 32, F32, f32, 0x1p32f)
UNSIGNED_TRUNCATION(I64, 64, F32, f32, 0x1p64f)
#endif

#if SOFT_F32 || SOFT_F64 && DIVIDES_F32_AS_F64
SOFT_DIVISION(F32, f32, 32)
#else
HARD_DIVISION(F32, f32, 32)
#endif

#if SOFT_F64
SOFT_OPERATORS(F64, f64, 64, 0x7ff8000000000000ul)
SOFT_DIVISION(F64, f64, 64)
#else
HARD_OPERATORS(F64, f64, 64, 0x7ff8000000000000ul)
HARD_DIVISION(F64, f64, 64)
SIGNED_TRUNCATION(I32, 32, F64, f64, (a > -0x1p31 - 1 && a < 0x1p31))
SIGNED_TRUNCATION(I64, 64, F64, f64, (a >= -0x1p63 && a < 0x1p63))
UNSIGNED_TRUNCATION(I32, 32, F64, f64, 0x1p32)
UNSIGNED_TRUNCATION(I64, 64, F64, f64, 0x1p64)
#endif

#if SOFT_F32 || SOFT_F64
LANE_BY_LANE(f32, F32DemoteF64, f64, f32_from(convert64(f64_bits(a))))
LANE_BY_LANE(f64, F64PromoteF32, f32, f64_from(convert32(f32_bits(a))))
#else
UNARY(f32, F32DemoteF64, f64, a)
UNARY(f64, F64PromoteF32, f32, a)
#endif

/* Fused multiply-add, for `vector.cl`. */
#define SOFT_FUSED(bits, a, b, c) f##bits##_from(multiply_add##bits(f##bits##_bits(a), f##bits##_bits(b), f##bits##_bits(c)))
#if SOFT_F32 || SOFT_FMA
#define FUSED32(a, b, c) SOFT_FUSED(32, a, b, c)
#else
#define FUSED32 MATH32(fma)
#endif
#if SOFT_F64 || SOFT_FMA
#define FUSED64(a, b, c) SOFT_FUSED(64, a, b, c)
#else
#define FUSED64 MATH64(fma)
#endif

/* The meaning of each numeric instruction, for every tier.
 *
 * An operator that can trap has a companion `<name>_trap`, which gives the trap code or 0 and is
 * asked first. Arithmetic may give any NaN; whoever lets its bits be seen applies `canonical_*`.
 *
 * This file is read after `scalars.cl`, and for lockstep once more after `masks.cl`. Those say
 * what OF, TO, CHOOSE, SELDOM and LANE_BY_LANE mean for one value, and for a vector of lanes. */

#define UNARY(result, name, param, meaning) \
  INLINE OF(result) OF(name)(OF(param) a) { return TO(result, meaning); }
#define BINARY(result, name, param, meaning) \
  INLINE OF(result) OF(name)(OF(param) a, OF(param) b) { return TO(result, meaning); }
#define COMPARE(name, param, holds) BINARY(i32, name, param, TO(i32, holds) & 1)
#define REINTERPRET(result, name, param) \
  INLINE OF(result) OF(name)(OF(param) a) { \
    union { OF(param) from; OF(result) to; } both; \
    both.from = a; \
    return both.to; \
  }

REINTERPRET(i32, I32ReinterpretF32, f32)
REINTERPRET(i64, I64ReinterpretF64, f64)
REINTERPRET(f32, F32ReinterpretI32, i32)
REINTERPRET(f64, F64ReinterpretI64, i64)

/* A value from the 64 bits of a slot, and back. */
UNARY(i32, i32_from, u64, a)
UNARY(i64, i64_from, u64, a)
UNARY(f32, f32_from, u64, OF(F32ReinterpretI32)(TO(i32, a)))
UNARY(f64, f64_from, u64, OF(F64ReinterpretI64)(a))
UNARY(u64, i32_bits, i32, a)
UNARY(u64, i64_bits, i64, a)
UNARY(u64, f32_bits, f32, OF(I32ReinterpretF32)(a))
UNARY(u64, f64_bits, f64, OF(I64ReinterpretF64)(a))

UNARY(f32, canonical_f32, f32, CHOOSE(f32, SELDOM(a != a), f32_from(0x7fc00000u), a))
UNARY(f64, canonical_f64, f64, CHOOSE(f64, SELDOM(a != a), f64_from(0x7ff8000000000000ul), a))

#define SIGN(bits) ((i##bits)1 << (bits - 1))

#define INTEGER_OPERATORS(I, T, S, bits) \
  UNARY(i32, I##Eqz, T, TO(i32, a == 0) & 1) \
  COMPARE(I##Eq, T, a == b) \
  COMPARE(I##Ne, T, a != b) \
  COMPARE(I##LtS, T, TO(S, a) < TO(S, b)) \
  COMPARE(I##LtU, T, a < b) \
  COMPARE(I##GtS, T, TO(S, a) > TO(S, b)) \
  COMPARE(I##GtU, T, a > b) \
  COMPARE(I##LeS, T, TO(S, a) <= TO(S, b)) \
  COMPARE(I##LeU, T, a <= b) \
  COMPARE(I##GeS, T, TO(S, a) >= TO(S, b)) \
  COMPARE(I##GeU, T, a >= b) \
  LANE_BY_LANE(T, I##Clz, CLZ##bits(a)) \
  LANE_BY_LANE(T, I##Popcnt, POPCOUNT##bits(a)) \
  UNARY(T, I##Ctz, T, OF(I##Popcnt)(~a & (a - 1))) \
  UNARY(T, I##Extend8S, T, TO(S, TO(s8, a))) \
  UNARY(T, I##Extend16S, T, TO(S, TO(s16, a))) \
  BINARY(T, I##Add, T, a + b) \
  BINARY(T, I##Sub, T, a - b) \
  BINARY(T, I##Mul, T, a * b) \
  BINARY(T, I##And, T, a & b) \
  BINARY(T, I##Or, T, a | b) \
  BINARY(T, I##Xor, T, a ^ b) \
  BINARY(T, I##Shl, T, a << (b & (bits - 1))) \
  BINARY(T, I##ShrS, T, TO(S, a) >> TO(S, b & (bits - 1))) \
  BINARY(T, I##ShrU, T, a >> (b & (bits - 1))) \
  BINARY(T, I##Rotl, T, OF(I##Shl)(a, b) | OF(I##ShrU)(a, -b)) \
  BINARY(T, I##Rotr, T, OF(I##ShrU)(a, b) | OF(I##Shl)(a, -b)) \
  BINARY(T, I##DivU, T, a / b) \
  BINARY(T, I##DivS, T, TO(S, a) / TO(S, b)) \
  BINARY(T, I##RemU, T, a % b) \
  BINARY(T, I##RemS, T, TO(S, a) % TO(S, CHOOSE(T, b == ~(T)0, (T)1, b))) \
  BINARY(i32, I##DivU_trap, T, CHOOSE(i32, b == 0, TRAP_DivideByZero, 0u)) \
  BINARY(i32, I##DivS_trap, T, \
         CHOOSE(i32, a == SIGN(bits) && b == ~(T)0, TRAP_IntegerOverflow, OF(I##DivU_trap)(a, b))) \
  BINARY(i32, I##RemU_trap, T, OF(I##DivU_trap)(a, b)) \
  BINARY(i32, I##RemS_trap, T, OF(I##DivU_trap)(a, b))

INTEGER_OPERATORS(I32, i32, s32, 32)
INTEGER_OPERATORS(I64, i64, s64, 64)
UNARY(i64, I64Extend32S, i64, TO(s64, TO(s32, a)))
UNARY(i32, I32WrapI64, i64, a)
UNARY(i64, I64ExtendI32S, i32, TO(s64, TO(s32, a)))
UNARY(i64, I64ExtendI32U, i32, a)

#define BITS(T, a) OF(T##_bits)(a)
/* Operands that are equal may be zeroes of either sign, and operands that are unordered have a NaN
 * for their sum. */
#define EXTREME(name, T, beats, merged) \
  BINARY(T, name, T, CHOOSE(T, a beats b, a, CHOOSE(T, b beats a, b, \
                     CHOOSE(T, a == b, OF(T##_from)(BITS(T, a) merged BITS(T, b)), a + b))))

#define FLOAT_OPERATORS(F, T, bits) \
  COMPARE(F##Eq, T, a == b) \
  COMPARE(F##Ne, T, a != b) \
  COMPARE(F##Lt, T, a < b) \
  COMPARE(F##Gt, T, a > b) \
  COMPARE(F##Le, T, a <= b) \
  COMPARE(F##Ge, T, a >= b) \
  UNARY(T, F##Abs, T, OF(T##_from)(BITS(T, a) & ~SIGN(bits))) \
  UNARY(T, F##Neg, T, OF(T##_from)(BITS(T, a) ^ SIGN(bits))) \
  BINARY(T, F##Copysign, T, OF(T##_from)((BITS(T, a) & ~SIGN(bits)) | (BITS(T, b) & SIGN(bits)))) \
  LANE_BY_LANE(T, F##Ceil, MATH##bits(ceil)(a)) \
  LANE_BY_LANE(T, F##Floor, MATH##bits(floor)(a)) \
  LANE_BY_LANE(T, F##Trunc, MATH##bits(trunc)(a)) \
  LANE_BY_LANE(T, F##Nearest, MATH##bits(rint)(a)) \
  LANE_BY_LANE(T, F##Sqrt, ROOT##bits(a)) \
  BINARY(T, F##Add, T, a + b) \
  BINARY(T, F##Sub, T, a - b) \
  BINARY(T, F##Mul, T, PRODUCT##bits(a, b)) \
  BINARY(T, F##Div, T, TO(exact_##T, a) / TO(exact_##T, b)) \
  EXTREME(F##Min, T, <, |) \
  EXTREME(F##Max, T, >, &) \
  UNARY(T, F##ConvertI32S, i32, TO(s32, a)) \
  UNARY(T, F##ConvertI32U, i32, a) \
  UNARY(T, F##ConvertI64S, i64, TO(s64, a)) \
  UNARY(T, F##ConvertI64U, i64, a)

FLOAT_OPERATORS(F32, f32, 32)
FLOAT_OPERATORS(F64, f64, 64)
UNARY(f32, F32DemoteF64, f64, a)
UNARY(f64, F64PromoteF32, f32, a)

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

SIGNED_TRUNCATION(I32, 32, F32, f32, (a >= -0x1p31f && a < 0x1p31f))
SIGNED_TRUNCATION(I32, 32, F64, f64, (a > -0x1p31 - 1 && a < 0x1p31))
SIGNED_TRUNCATION(I64, 64, F32, f32, (a >= -0x1p63f && a < 0x1p63f))
SIGNED_TRUNCATION(I64, 64, F64, f64, (a >= -0x1p63 && a < 0x1p63))
UNSIGNED_TRUNCATION(I32, 32, F32, f32, 0x1p32f)
UNSIGNED_TRUNCATION(I32, 32, F64, f64, 0x1p32)
UNSIGNED_TRUNCATION(I64, 64, F32, f32, 0x1p64f)
UNSIGNED_TRUNCATION(I64, 64, F64, f64, 0x1p64)

/* The meaning of each numeric instruction, for both tiers.
 *
 * An operator that can trap has a companion `<name>_trap`, which gives the trap code or 0 and is
 * asked first. Arithmetic may give any NaN; whoever lets its bits be seen applies `canonical_*`. */

#define UNARY(result, name, param, meaning) \
  INLINE result name(param a) { return (result)(meaning); }
#define BINARY(result, name, param, meaning) \
  INLINE result name(param a, param b) { return (result)(meaning); }
#define REINTERPRET(result, name, param) \
  INLINE result name(param a) { union { param from; result to; } both; both.from = a; return both.to; }

REINTERPRET(i32, I32ReinterpretF32, f32)
REINTERPRET(i64, I64ReinterpretF64, f64)
REINTERPRET(f32, F32ReinterpretI32, i32)
REINTERPRET(f64, F64ReinterpretI64, i64)

/* A value from the 64 bits of a slot, and back. */
UNARY(i32, i32_from, u64, a)
UNARY(i64, i64_from, u64, a)
UNARY(upper, upper_from, u64, a)
UNARY(f32, f32_from, u64, F32ReinterpretI32((i32)a))
UNARY(f64, f64_from, u64, F64ReinterpretI64(a))
UNARY(u64, i32_bits, i32, a)
UNARY(u64, i64_bits, i64, a)
UNARY(u64, upper_bits, upper, a)
UNARY(u64, f32_bits, f32, I32ReinterpretF32(a))
UNARY(u64, f64_bits, f64, I64ReinterpretF64(a))

UNARY(f32, canonical_f32, f32, UNLIKELY(a != a) ? f32_from(0x7fc00000u) : a)
UNARY(f64, canonical_f64, f64, UNLIKELY(a != a) ? f64_from(0x7ff8000000000000ul) : a)

#define SIGN(bits) ((i##bits)1 << (bits - 1))

#define INTEGER_OPERATORS(I, T, S, bits) \
  UNARY(i32, I##Eqz, T, a == 0) \
  BINARY(i32, I##Eq, T, a == b) \
  BINARY(i32, I##Ne, T, a != b) \
  BINARY(i32, I##LtS, T, (S)a < (S)b) \
  BINARY(i32, I##LtU, T, a < b) \
  BINARY(i32, I##GtS, T, (S)a > (S)b) \
  BINARY(i32, I##GtU, T, a > b) \
  BINARY(i32, I##LeS, T, (S)a <= (S)b) \
  BINARY(i32, I##LeU, T, a <= b) \
  BINARY(i32, I##GeS, T, (S)a >= (S)b) \
  BINARY(i32, I##GeU, T, a >= b) \
  UNARY(T, I##Clz, T, CLZ##bits(a)) \
  UNARY(T, I##Ctz, T, POPCOUNT##bits(~a & (a - 1))) \
  UNARY(T, I##Popcnt, T, POPCOUNT##bits(a)) \
  UNARY(T, I##Extend8S, T, (S)(s8)a) \
  UNARY(T, I##Extend16S, T, (S)(s16)a) \
  BINARY(T, I##Add, T, a + b) \
  BINARY(T, I##Sub, T, a - b) \
  BINARY(T, I##Mul, T, a * b) \
  BINARY(T, I##And, T, a & b) \
  BINARY(T, I##Or, T, a | b) \
  BINARY(T, I##Xor, T, a ^ b) \
  BINARY(T, I##Shl, T, a << (b & (bits - 1))) \
  BINARY(T, I##ShrS, T, (S)a >> (b & (bits - 1))) \
  BINARY(T, I##ShrU, T, a >> (b & (bits - 1))) \
  BINARY(T, I##Rotl, T, I##Shl(a, b) | I##ShrU(a, -b)) \
  BINARY(T, I##Rotr, T, I##ShrU(a, b) | I##Shl(a, -b)) \
  BINARY(T, I##DivU, T, a / b) \
  BINARY(T, I##DivS, T, (S)a / (S)b) \
  BINARY(T, I##RemU, T, a % b) \
  BINARY(T, I##RemS, T, (S)b == -1 ? 0 : (S)a % (S)b) \
  BINARY(u32, I##DivU_trap, T, b == 0 ? TRAP_DivideByZero : 0) \
  BINARY(u32, I##DivS_trap, T, \
         a == SIGN(bits) && (S)b == -1 ? TRAP_IntegerOverflow : I##DivU_trap(a, b)) \
  BINARY(u32, I##RemU_trap, T, I##DivU_trap(a, b)) \
  BINARY(u32, I##RemS_trap, T, I##DivU_trap(a, b))

INTEGER_OPERATORS(I32, i32, s32, 32)
INTEGER_OPERATORS(I64, i64, s64, 64)
UNARY(i64, I64Extend32S, i64, (s64)(s32)a)
UNARY(i32, I32WrapI64, i64, a)
UNARY(i64, I64ExtendI32S, i32, (s64)(s32)a)
UNARY(i64, I64ExtendI32U, i32, a)

/* In min and max, operands that are equal may be zeroes of either sign, and operands that are
 * unordered have a NaN for their sum. */
#define FLOAT_OPERATORS(F, T, bits) \
  BINARY(i32, F##Eq, T, a == b) \
  BINARY(i32, F##Ne, T, a != b) \
  BINARY(i32, F##Lt, T, a < b) \
  BINARY(i32, F##Gt, T, a > b) \
  BINARY(i32, F##Le, T, a <= b) \
  BINARY(i32, F##Ge, T, a >= b) \
  UNARY(T, F##Abs, T, T##_from(T##_bits(a) & ~SIGN(bits))) \
  UNARY(T, F##Neg, T, T##_from(T##_bits(a) ^ SIGN(bits))) \
  BINARY(T, F##Copysign, T, T##_from(T##_bits(F##Abs(a)) | (T##_bits(b) & SIGN(bits)))) \
  UNARY(T, F##Ceil, T, MATH##bits(ceil)(a)) \
  UNARY(T, F##Floor, T, MATH##bits(floor)(a)) \
  UNARY(T, F##Trunc, T, MATH##bits(trunc)(a)) \
  UNARY(T, F##Nearest, T, MATH##bits(rint)(a)) \
  UNARY(T, F##Sqrt, T, ROOT##bits(a)) \
  BINARY(T, F##Add, T, a + b) \
  BINARY(T, F##Sub, T, a - b) \
  BINARY(T, F##Mul, T, PRODUCT##bits(a, b)) \
  BINARY(T, F##Div, T, (exact_##T)a / b) \
  BINARY(T, F##Min, T, a < b ? a : b < a ? b : a == b ? T##_from(T##_bits(a) | T##_bits(b)) : a + b) \
  BINARY(T, F##Max, T, a > b ? a : b > a ? b : a == b ? T##_from(T##_bits(a) & T##_bits(b)) : a + b) \
  UNARY(T, F##ConvertI32S, i32, (s32)a) \
  UNARY(T, F##ConvertI32U, i32, a) \
  UNARY(T, F##ConvertI64S, i64, (s64)a) \
  UNARY(T, F##ConvertI64U, i64, a)

FLOAT_OPERATORS(F32, f32, 32)
FLOAT_OPERATORS(F64, f64, 64)
UNARY(f32, F32DemoteF64, f64, a)
UNARY(f64, F64PromoteF32, f32, a)

/* A float fits an integer type if, with its fraction dropped, it is in range. */
#define TRUNCATION(name, saturating, result, via, param, fits, least, most) \
  UNARY(result, name, param, (via)a) \
  UNARY(u32, name##_trap, param, fits ? 0 : a != a ? TRAP_InvalidConversion : TRAP_IntegerOverflow) \
  UNARY(result, saturating, param, fits ? name(a) : a != a ? 0 : a < 0 ? least : most)
#define SIGNED_TRUNCATION(I, bits, F, param, fits) \
  TRUNCATION(I##Trunc##F##S, I##TruncSat##F##S, i##bits, s##bits, param, fits, SIGN(bits), ~SIGN(bits))
#define UNSIGNED_TRUNCATION(I, bits, F, param, limit) \
  TRUNCATION(I##Trunc##F##U, I##TruncSat##F##U, i##bits, u##bits, param, (a > -1 && a < limit), \
             0, ~(i##bits)0)

SIGNED_TRUNCATION(I32, 32, F32, f32, (a >= -0x1p31f && a < 0x1p31f))
SIGNED_TRUNCATION(I32, 32, F64, f64, (a > -0x1p31 - 1 && a < 0x1p31))
SIGNED_TRUNCATION(I64, 64, F32, f32, (a >= -0x1p63f && a < 0x1p63f))
SIGNED_TRUNCATION(I64, 64, F64, f64, (a >= -0x1p63 && a < 0x1p63))
UNSIGNED_TRUNCATION(I32, 32, F32, f32, 0x1p32f)
UNSIGNED_TRUNCATION(I32, 32, F64, f64, 0x1p32)
UNSIGNED_TRUNCATION(I64, 64, F32, f32, 0x1p64f)
UNSIGNED_TRUNCATION(I64, 64, F64, f64, 0x1p64)

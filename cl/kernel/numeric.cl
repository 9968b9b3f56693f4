/* The meaning of each integer instruction, for every tier. `floats.cl` follows it with the others.
 *
 * An operator that can trap has a companion `<name>_trap`, which gives the trap code or 0 and is
 * asked first.
 *
 * This file is read after `scalars.cl`, and for lockstep once more after `masks.cl`. Those say
 * what OF, TO, CHOOSE, SELDOM and the forms of LANE_BY_LANE mean for one value, and for a vector of lanes. */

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
  LANE_BY_LANE(T, I##Clz, T, CLZ##bits(a)) \
  LANE_BY_LANE(T, I##Popcnt, T, POPCOUNT##bits(a)) \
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

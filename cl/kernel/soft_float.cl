/* IEEE 754 arithmetic on integers, for a device whose own floats are missing or inexact.
 *
 * A float is its bits in a u64, and `width` is 32 or 64. Each routine finds a significand that is exact, or that has two
 * bits more than the result and a *sticky* last bit, which is set if anything was dropped. `soft_round` then rounds once.
 * A result that is a NaN may be any NaN. */

#define FRACTION_BITS (width == 32 ? 23 : 52)
#define BIAS (width == 32 ? 127 : 1023)
#define SIGN_BIT ((u64)1 << (width - 1))
#define POWER_OF_TWO(exponent) ((u64)(BIAS + (exponent)) << FRACTION_BITS)
#define INFINITE POWER_OF_TWO(BIAS + 1)
#define NOT_A_NUMBER (INFINITE | (u64)1 << (FRACTION_BITS - 1))
#define MAGNITUDE(a) ((a) & (SIGN_BIT - 1))

/* The number `significand` times 2 to the `exponent`. */
typedef struct {
  u64 significand;
  s32 exponent;
} Unpacked;

typedef struct {
  u64 high, low;
} U128;

INLINE int soft_is_nan(u32 width, u64 a) { return MAGNITUDE(a) > INFINITE; }

/* For a finite value that is not zero. The significand's leading bit is bit 62. */
INLINE Unpacked unpack(u32 width, u64 a) {
  const s32 field = MAX((s32)(MAGNITUDE(a) >> FRACTION_BITS), 1);
  const u64 significand = MAGNITUDE(a) - ((u64)(field - 1) << FRACTION_BITS);
  const s32 shift = (s32)CLZ64(significand) - 1;
  const Unpacked x = {significand << shift, field - BIAS - FRACTION_BITS - shift};
  return x;
}

/* To the nearest float, and in a tie to the even one. A carry runs into the exponent, up to infinity. */
INLINE u64 soft_round(u32 width, u64 sign, u64 significand, s32 exponent) {
  if (!significand) return sign;
  const s32 shift = (s32)CLZ64(significand), field = exponent - shift + 63 + BIAS;
  const s32 dropped = 63 - FRACTION_BITS + MAX(1 - field, 0);
  if (field > 2 * BIAS) return sign | INFINITE;
  if (dropped > 64) return sign;
  const u64 kept = significand << shift >> (dropped - 1) >> 1, rest = significand << shift << (64 - dropped);
  return sign | (((u64)MAX(field - 1, 0) << FRACTION_BITS) + kept + ((rest | (kept & 1)) > (u64)1 << 63));
}

INLINE u64 shift_sticky(u64 bits, s32 distance) {
  return distance > 63 ? bits != 0 : bits >> distance | (bits >> distance << distance != bits);
}

INLINE U128 shift_sticky128(U128 x, s32 distance) {
  if (distance > 63) {
    x.low = shift_sticky(x.high, distance - 64) | (x.low != 0);
    x.high = 0;
  } else if (distance) {
    x.low = shift_sticky(x.low, distance) | x.high << (64 - distance);
    x.high >>= distance;
  }
  return x;
}

/* The factors are below 2 to the 63. */
INLINE U128 full_product(u64 a, u64 b) {
  const u64 lowest = wide_product((u32)a, (u32)b);
  const u64 middle = wide_product((u32)(a >> 32), (u32)b) + wide_product((u32)a, (u32)(b >> 32)) + (lowest >> 32);
  const U128 product = {wide_product((u32)(a >> 32), (u32)(b >> 32)) + (middle >> 32), middle << 32 | (u32)lowest};
  return product;
}

INLINE u64 soft_add(u32 width, u64 a, u64 b) {
  const u64 larger = MAGNITUDE(a) < MAGNITUDE(b) ? b : a, smaller = a ^ b ^ larger;
  if ((a ^ b) == SIGN_BIT) return MAGNITUDE(a) >= INFINITE ? NOT_A_NUMBER : 0;
  if (MAGNITUDE(larger) >= INFINITE || !MAGNITUDE(smaller)) return larger;
  const Unpacked x = unpack(width, larger), y = unpack(width, smaller);
  const u64 aligned = shift_sticky(y.significand, x.exponent - y.exponent);
  return soft_round(width, larger & SIGN_BIT, x.significand + ((a ^ b) & SIGN_BIT ? -aligned : aligned), x.exponent);
}

/* Whether it is a zero, an infinity or a NaN. */
INLINE int is_special(u32 width, u64 a) { return MAGNITUDE(a) - 1 >= INFINITE - 1; }

INLINE u64 soft_multiply(u32 width, u64 a, u64 b) {
  const u64 sign = (a ^ b) & SIGN_BIT, larger = MAX(MAGNITUDE(a), MAGNITUDE(b));
  if (is_special(width, a) || is_special(width, b))
    return larger < INFINITE ? sign : MAGNITUDE(a) && MAGNITUDE(b) ? sign | larger : NOT_A_NUMBER;
  const Unpacked x = unpack(width, a), y = unpack(width, b);
  const U128 product = full_product(x.significand, y.significand);
  return soft_round(width, sign, product.high | (product.low != 0), x.exponent + y.exponent + 64);
}

INLINE u64 soft_fused(u32 width, u64 a, u64 b, u64 c) {
  if (is_special(width, a) || is_special(width, b)) return soft_add(width, soft_multiply(width, a, b), c);
  if (is_special(width, c)) return MAGNITUDE(c) ? c : soft_multiply(width, a, b);
  const Unpacked x = unpack(width, a), y = unpack(width, b), z = unpack(width, c);
  const s32 of_product = x.exponent + y.exponent, of_addend = z.exponent - 64, exponent = MAX(of_product, of_addend);
  const U128 addend = {z.significand, 0};
  const U128 p = shift_sticky128(full_product(x.significand, y.significand), exponent - of_product);
  const U128 q = shift_sticky128(addend, exponent - of_addend);
  const int is_product_larger = p.high > q.high || (p.high == q.high && p.low > q.low);
  U128 sum = {p.high + q.high + (p.low + q.low < p.low), p.low + q.low};
  if ((a ^ b ^ c) & SIGN_BIT) {
    sum.high = is_product_larger ? p.high - q.high - (p.low < q.low) : q.high - p.high - (q.low < p.low);
    sum.low = is_product_larger ? p.low - q.low : q.low - p.low;
  }
  if (!(sum.high | sum.low)) return 0;
  const s32 excess = 64 - (s32)CLZ64(sum.high);
  return soft_round(width, (is_product_larger ? a ^ b : c) & SIGN_BIT, shift_sticky128(sum, excess).low, exponent + excess);
}

/* Long division, with as many bits in each step as a u64 has room for. */
INLINE u64 soft_divide(u32 width, u64 a, u64 b) {
  const u64 sign = (a ^ b) & SIGN_BIT;
  if (is_special(width, a) || is_special(width, b)) {
    if (soft_is_nan(width, a) || soft_is_nan(width, b) || MAGNITUDE(a) == MAGNITUDE(b)) return NOT_A_NUMBER;
    return MAGNITUDE(a) > MAGNITUDE(b) ? sign | INFINITE : sign;
  }
  const Unpacked x = unpack(width, a), y = unpack(width, b);
  const s32 step = 62 - FRACTION_BITS, steps = width == 32 ? 1 : 6;
  const u64 divisor = y.significand >> step;
  u64 rest = x.significand >> step, quotient = 0;
  ROLLED for (s32 i = 0; i < steps; i++) {
    const u64 digit = (rest << step) / divisor;
    quotient = (quotient << step) + digit;
    rest = (rest << step) - digit * divisor;
  }
  return soft_round(width, sign, quotient | (rest != 0), x.exponent - y.exponent - step * steps);
}

/* Each step takes two bits of the operand, and gives one of the root. */
INLINE u64 soft_root(u32 width, u64 a) {
  if (a > SIGN_BIT) return NOT_A_NUMBER;
  if (is_special(width, a)) return a;
  const Unpacked x = unpack(width, a);
  const s32 is_odd = x.exponent & 1, steps = FRACTION_BITS + 4;
  u64 bits = x.significand << is_odd, rest = 0, root = 0;
  ROLLED for (s32 i = 0; i < steps; i++, bits <<= 2) {
    const u64 trial = root << 2 | 1, fits = (rest << 2 | bits >> 62) >= trial;
    rest = (rest << 2 | bits >> 62) - (trial & -fits);
    root = root << 1 | fits;
  }
  return soft_round(width, 0, root | (rest != 0), (x.exponent - is_odd) / 2 + 32 - steps);
}

enum { TOWARD_ZERO, TO_NEAREST, UPWARD, DOWNWARD };

INLINE u64 soft_integral(u32 width, u64 a, u32 direction) {
  const int is_away = direction == (a & SIGN_BIT ? DOWNWARD : UPWARD);
  if (MAGNITUDE(a) >= POWER_OF_TWO(FRACTION_BITS)) return a;
  if (MAGNITUDE(a) < POWER_OF_TWO(0)) {
    const int is_one = is_away ? MAGNITUDE(a) != 0 : direction == TO_NEAREST && MAGNITUDE(a) > POWER_OF_TWO(-1);
    return (a & SIGN_BIT) | (is_one ? POWER_OF_TWO(0) : 0);
  }
  const u64 unit = (u64)1 << (BIAS + FRACTION_BITS - (MAGNITUDE(a) >> FRACTION_BITS));
  return (a + (is_away ? unit - 1 : direction == TO_NEAREST ? unit / 2 - !(a & unit) : 0)) & -unit;
}

INLINE s64 order_of(u32 width, u64 a) { return a & SIGN_BIT ? -(s64)MAGNITUDE(a) : (s64)a; }
INLINE int are_ordered(u32 width, u64 a, u64 b) { return !soft_is_nan(width, a) & !soft_is_nan(width, b); }
#define SOFT_COMPARISON(width, a, relation, b) (are_ordered(width, a, b) & (order_of(width, a) relation order_of(width, b)))

/* The lesser of two values, or with `flip` set to SIGN_BIT the greater. */
INLINE u64 soft_extreme(u32 width, u64 a, u64 b, u64 flip) {
  if (!are_ordered(width, a, b)) return NOT_A_NUMBER;
  const s64 x = order_of(width, a ^ flip), y = order_of(width, b ^ flip);
  return x < y || (x == y && (a ^ flip) & SIGN_BIT) ? a : b;
}

INLINE u64 soft_from_integer(u32 width, u64 a, int is_negative) {
  return soft_round(width, is_negative ? SIGN_BIT : 0, is_negative ? -a : a, 0);
}

/* Whether a value, with its fraction dropped, is in the range of an integer type. */
INLINE int soft_fits(u32 width, u64 a, s32 bits, int is_signed) {
  const u64 whole = MAGNITUDE(soft_integral(width, a, TOWARD_ZERO)), limit = POWER_OF_TWO(bits - is_signed);
  return a & SIGN_BIT ? whole <= (is_signed ? limit : 0) : whole < limit;
}

/* It gives anything for a value that fits no integer type. */
INLINE u64 soft_to_integer(u32 width, u64 a) {
  const s32 exponent = (s32)(MAGNITUDE(a) >> FRACTION_BITS) - BIAS;
  const u64 whole = exponent < 0 ? 0 : (a << (63 - FRACTION_BITS) | (u64)1 << 63) >> ((63 - exponent) & 63);
  return a & SIGN_BIT ? -whole : whole;
}

INLINE u64 special_like(u32 width, u64 sign, int is_zero, int is_nan) { return is_nan ? NOT_A_NUMBER : is_zero ? sign : sign | INFINITE; }

/* To the other width. */
INLINE u64 soft_convert(u32 width, u64 a) {
  const u32 other = 96 - width;
  const u64 sign = a >> (width - 1) << (other - 1);
  if (is_special(width, a)) return special_like(other, sign, !MAGNITUDE(a), soft_is_nan(width, a));
  const Unpacked x = unpack(width, a);
  return soft_round(other, sign, x.significand, x.exponent);
}

/* One copy of each long routine for each width, which compiled code calls. */
#define SOFT_ROUTINES(width) \
  NOINLINE u64 add##width(u64 a, u64 b) { return soft_add(width, a, b); } \
  NOINLINE u64 multiply##width(u64 a, u64 b) { return soft_multiply(width, a, b); } \
  NOINLINE u64 divide##width(u64 a, u64 b) { return soft_divide(width, a, b); } \
  NOINLINE u64 root##width(u64 a) { return soft_root(width, a); } \
  NOINLINE u64 multiply_add##width(u64 a, u64 b, u64 c) { return soft_fused(width, a, b, c); } \
  NOINLINE u64 from_integer##width(u64 a, int is_negative) { return soft_from_integer(width, a, is_negative); } \
  NOINLINE u64 convert##width(u64 a) { return soft_convert(width, a); }
SOFT_ROUTINES(32)
SOFT_ROUTINES(64)

/* A device that flushes subnormals still adds and multiplies exactly where none can arise: between operands that are
 * zero or at least 2 to the -63. Such a product is normal, and such a sum is a multiple of 2 to the -86. */
typedef union {
  u32 bits;
  float value;
} Single;

#define UNLESS_TINY(name, operator, exact) \
  INLINE u32 name(u32 a, u32 b) { \
    const u32 least = (127 - 63) << 23; \
    if (UNLIKELY(MIN((a & ~0u >> 1) - 1, (b & ~0u >> 1) - 1) < least - 1)) return (u32)exact(a, b); \
    Single x = {a}, y = {b}; \
    x.value = operator; \
    return x.bits; \
  }
UNLESS_TINY(sum32, x.value + y.value, add32)
UNLESS_TINY(product32, PRODUCT32(x.value, y.value), multiply32)
#define sum64 add64
#define product64 multiply64

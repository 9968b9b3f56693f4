/* A v128 for each lane of a warp, for the second reading of `vector.cl`.
 *
 * Each of its words is a vector, as it is in memory. The optimiser cancels the shuffles by which one operator
 * puts words together and the next takes them apart. */

typedef struct {
  u32_v words[4];
} v128_v;

INLINE void set_u64(v128_v *v, u32 i, u64_v value) {
  v->words[2 * i] = HALF_OF(LOWER_HALF, value);
  v->words[2 * i + 1] = HALF_OF(UPPER_HALF, value);
}

INLINE u64_v get_u64(v128_v v, u32 i) { return join_words(v.words[2 * i], v.words[2 * i + 1]); }
INLINE void set_u32(v128_v *v, u32 i, u32_v value) { v->words[i] = value; }
INLINE u32_v get_u32(v128_v v, u32 i) { return v.words[i]; }

INLINE v128_v v128_of_v(u64_v low, u64_v high) {
  v128_v v;
  set_u64(&v, 0, low);
  set_u64(&v, 1, high);
  return v;
}
#define v128_v_half get_u64

#define SAME_BITS(T, U) \
  INLINE T##_v get_##T(v128_v v, u32 i) { return BITS_AS(T##_v, get_##U(v, i)); } \
  INLINE void set_##T(v128_v *v, u32 i, T##_v value) { set_##U(v, i, BITS_AS(U##_v, value)); }
SAME_BITS(s32, u32) SAME_BITS(f32, u32) SAME_BITS(s64, u64) SAME_BITS(f64, u64)

/* These are read as `int`s, as C would. They must be set in rising order. */
#define NARROW(T, Word, bits) \
  INLINE s32_v get_##T(v128_v v, u32 i) { \
    return CONVERT(s32, CONVERT(Word, v.words[i * bits / 32] << (32 - bits - i * bits % 32)) >> (32 - bits)); \
  } \
  INLINE void set_##T(v128_v *v, u32 i, T##_v value) { \
    const u32_v placed = (CONVERT(u32, value) & (1u << bits) - 1) << i * bits % 32; \
    v->words[i * bits / 32] = i * bits % 32 ? v->words[i * bits / 32] | placed : placed; \
  }
NARROW(u8, u32, 8) NARROW(s8, s32, 8) NARROW(u16, u32, 16) NARROW(s16, s32, 16)

#define FUSED_LANES(bits) \
  INLINE f##bits##_v fused##bits(f##bits##_v a, f##bits##_v b, f##bits##_v c) { \
    UNROLLED for (u32 lane = 0; lane < LOCKSTEP; lane++) c[lane] = FUSED##bits(a[lane], b[lane], c[lane]); \
    return c; \
  }
FUSED_LANES(32) FUSED_LANES(64)

#undef ELEMENT
#undef SET_ELEMENT
#undef FUSED
#define ELEMENT(v, T, i) get_##T(v, i)
#define SET_ELEMENT(v, T, i, value) set_##T(&v, i, CONVERT(T, value))
#define FUSED(bits, a, b, c) fused##bits(a, b, c)

/* One lane's v128, for `vector.cl`. */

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

INLINE u64 v128_half(v128 v, u32 i) { return v.u64s[i]; }
#define SPLIT(T, low, high, value) { T whole = value; low = T##_half(whole, 0); high = T##_half(whole, 1); }

#define ELEMENT(v, T, i) v.T##s[i]
#define SET_ELEMENT(v, T, i, value) v.T##s[i] = (T)(value)
#define FUSED(bits, a, b, c) FUSED##bits(a, b, c)

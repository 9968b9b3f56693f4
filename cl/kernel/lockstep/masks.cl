/* Vectors that hold a value for each lane of a warp, and masks that say which lanes count. The
 * others hold anything. A type's or an operator's name ends in `_v` for these. */

#define VECTOR_OF(T) typedef T T##_v __attribute__((ext_vector_type(LOCKSTEP)));
VECTOR_OF(u8) VECTOR_OF(u16) VECTOR_OF(u64)
VECTOR_OF(s8) VECTOR_OF(s16) VECTOR_OF(s32) VECTOR_OF(s64)
VECTOR_OF(i32) VECTOR_OF(i64) VECTOR_OF(f32) VECTOR_OF(f64)
VECTOR_OF(exact_f32) VECTOR_OF(exact_f64) VECTOR_OF(float)
/* What selects between two vectors of each type: all ones, or zero. */
typedef s32_v i32_test, f32_test;
typedef s64_v i64_test, f64_test;

#define CONVERT(T, vector) __builtin_convertvector(vector, T##_v)
#ifdef __OPENCL_C_VERSION__
#define BITS_AS(T, vector) __builtin_astype(vector, T)
#else
#define BITS_AS(T, vector) ((T)(vector))
#endif
#define SPLAT(T, value) ((T##_v)(value))

/* Has `numeric.cl`, `floats.cl` and `vector.cl` define their operators for vectors. */
#undef OF
#undef TO
#undef CHOOSE
#undef SELDOM
#undef LANE_BY_LANE
#undef LANE_BY_LANE2
#define OF(name) name##_v
#define TO CONVERT
#define CHOOSE PICK
#define SELDOM(condition) (condition)
#define LANE_BY_LANE(R, name, T, meaning) \
  INLINE R##_v name##_v(T##_v a) { \
    R##_v each = 0; \
    UNROLLED for (u32 lane = 0; lane < LOCKSTEP; lane++) each[lane] = name(a[lane]); \
    return each; \
  }
/* Only floats in software need this one. */
#define LANE_BY_LANE2(R, name, T, meaning) \
  INLINE R##_v name##_v(T##_v a, T##_v b) { \
    R##_v each = 0; \
    NOT_UNROLLED for (u32 lane = 0; lane < LOCKSTEP; lane++) each[lane] = name(a[lane], b[lane]); \
    return each; \
  }
#define PICK(T, test, a, b) (__builtin_convertvector(test, T##_test) ? SPLAT(T, a) : SPLAT(T, b))

#if LOCKSTEP == 16
#define EACH_INDEX(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#else
#define EACH_INDEX(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#endif
#define ITSELF(lane) lane
#define LANE_INDICES ((u32_v){EACH_INDEX(ITSELF)})

/* OpenCL can neither gather nor turn a test into bits, so x86's own forms are used where they are. */
typedef s32 Native __attribute__((vector_size(4 * LOCKSTEP)));
#define NATIVE(vector) BITS_AS(Native, vector)
#define HAS_AVX512 0
#define HAS_AVX2 0
#if LOCKSTEP == 16 && defined(__AVX512DQ__)
#undef HAS_AVX512
#define HAS_AVX512 1
#elif LOCKSTEP == 8 && defined(__AVX2__)
#undef HAS_AVX2
#define HAS_AVX2 1
#endif

INLINE Mask mask_of(s32_v test) {
#if HAS_AVX512
  return __builtin_ia32_cvtd2mask512(NATIVE(test));
#elif HAS_AVX2
  return __builtin_ia32_movmskps256(BITS_AS(float_v, test));
#else
  u32 mask = 0;
  UNROLLED for (u32 lane = 0; lane < LOCKSTEP; lane++) mask |= test[lane] & 1 << lane;
  return mask;
#endif
}

INLINE s32_v test_of(Mask mask) {
#if HAS_AVX512
  return BITS_AS(s32_v, __builtin_ia32_cvtmask2d512(mask));
#else
  return (SPLAT(u32, mask) & SPLAT(u32, 1) << LANE_INDICES) != 0;
#endif
}

/* The words at these indices, for the lanes of `mask` alone. */
INLINE u32_v gather(GLOBAL const u32 *words, u32_v indices, Mask mask) {
#if HAS_AVX512
  return BITS_AS(u32_v, __builtin_ia32_gathersiv16si(NATIVE(SPLAT(u32, 0)), (const void *)(u64)words, NATIVE(indices), mask, 4));
#elif HAS_AVX2
  Native found = __builtin_ia32_gatherd_d256(NATIVE(SPLAT(u32, 0)), (const int *)(u64)words, NATIVE(indices), NATIVE(test_of(mask)), 4);
  return BITS_AS(u32_v, found);
#else
  u32_v found = 0;
  FOR_LANES(lane, mask) found[lane] = words[indices[lane]];
  return found;
#endif
}

#define BLEND(T, mask, a, b) PICK(T, test_of(mask), a, b)

typedef u32 EightWords __attribute__((ext_vector_type(8)));
typedef u32 FourWords __attribute__((ext_vector_type(4)));
typedef u32 TwoWords __attribute__((ext_vector_type(2)));

INLINE u32 least(Mask mask, u32_v values) {
  const u32_v counted = BLEND(i32, mask, values, ~0u);
#if LOCKSTEP == 16
  const EightWords eight = MIN(counted.lo, counted.hi);
#else
  const EightWords eight = counted;
#endif
  const FourWords four = MIN(eight.lo, eight.hi);
  const TwoWords two = MIN(four.lo, four.hi);
  return MIN(two.x, two.y);
}

/* The lanes of `mask` whose value is not the first one's. */
INLINE Mask differing(Mask mask, u32_v values) { return mask & mask_of(values != values[FIRST_LANE(mask)]); }

/* What differs between the dialects: OpenCL C 1.2, and host C for the simulator. */

#ifdef __OPENCL_VERSION__

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef char s8;
typedef short s16;
typedef int s32;
typedef long s64;

#define GLOBAL __global
#define LOCAL __local
/* The hint keeps Intel's CPU driver from vectorising the interpreter across work-items. */
#define KERNEL(name, ...) \
  __kernel __attribute__((reqd_work_group_size(WARP, 1, 1), vec_type_hint(uint4))) \
  void name(__VA_ARGS__)
#define WORK_ITEM ((u32)get_global_id(0))

#else

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
_Static_assert(sizeof(u64) == 8, "the simulator needs a 64-bit host");

#define GLOBAL
/* The build defines SYMBOL, so that each layout's kernels get names of their own. */
#define KERNEL(name, ...) void SYMBOL(name)(__VA_ARGS__, u32 work_item)
#define WORK_ITEM work_item

#endif

/* A CPU driver's own `rint` and its like are slow, and PoCL's have undefined behaviour on a NaN,
 * which its optimiser acts on when the NaN is a constant. */
#if !defined(__OPENCL_VERSION__) || defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define MATH32(name) __builtin_##name##f
#define MATH64(name) __builtin_##name
#define CLZ32(x) ((x) ? __builtin_clz(x) : 32)
#define CLZ64(x) ((x) ? __builtin_clzl(x) : 64)
#define POPCOUNT32(x) __builtin_popcount(x)
#define POPCOUNT64(x) __builtin_popcountl(x)
#else
#define MATH32(name) name
#define MATH64(name) name
#define CLZ32(x) clz(x)
#define CLZ64(x) clz(x)
#define POPCOUNT32(x) popcount(x)
#define POPCOUNT64(x) popcount(x)
#endif

/* WebAssembly's types. Its integers wrap, so they are unsigned. */
typedef u32 i32;
typedef u64 i64;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
/* Guests and the host give the same bytes several types. */
#define MAY_ALIAS __attribute__((may_alias))
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#if WARP > 1
/* OpenCL 1.2 has no warp vote. A warp is a work-group, and votes through local memory. */
typedef LOCAL u64 *Ballot;
#define DECLARE_BALLOT(name) LOCAL u64 name[WARP + 1]

/* The greatest `value` in the warp. Every lane must make the call. */
INLINE u64 warp_max(Ballot ballot, u64 value) {
  ballot[get_local_id(0)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    u64 best = 0;
    for (u32 lane = 0; lane < WARP; lane++) best = MAX(best, ballot[lane]);
    ballot[WARP] = best;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return ballot[WARP];
}
#endif

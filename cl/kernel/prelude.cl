/* What differs between the dialects: OpenCL C 1.2, CUDA, and host C.
 * No macro may be variadic: OpenCL C forbids that, and NVIDIA's driver holds to it.
 * A KERNEL's parameters are the macro BUFFERS. */

#ifdef __OPENCL_C_VERSION__

#if !SOFT_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if defined(SUBGROUPS) && defined(cl_khr_subgroups)
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#pragma OPENCL FP_CONTRACT OFF

#define GLOBAL __global
/* The hint keeps Intel's CPU driver from vectorising the interpreter across work-items. */
#define KERNEL(name) \
  __kernel __attribute__((reqd_work_group_size(WARP, 1, 1), vec_type_hint(uint4))) \
  void name(BUFFERS)
#define WORK_ITEM ((u32)get_global_id(0))

#elif defined(__CUDACC__)

#define GLOBAL
#define restrict __restrict__
/* Asking for as many blocks of one warp as a multiprocessor can hold caps each lane's registers: at 64
 * for 32 blocks. Without a cap, hot code takes up to four times as many. */
#if defined(RESIDENT_WARPS)
#elif __CUDA_ARCH__ == 750 || __CUDA_ARCH__ == 860 || __CUDA_ARCH__ == 870
#define RESIDENT_WARPS 16
#elif __CUDA_ARCH__ == 890 || __CUDA_ARCH__ > 1030
#define RESIDENT_WARPS 24
#else
#define RESIDENT_WARPS 32
#endif
#define KERNEL(name) \
  extern "C" __global__ void __launch_bounds__(WARP * BLOCK_WARPS, RESIDENT_WARPS / BLOCK_WARPS) name(BUFFERS)
#define WORK_ITEM (blockIdx.x * (WARP * BLOCK_WARPS) + threadIdx.x)

#else

#define GLOBAL
/* The build defines SYMBOL, so that each layout's kernels get names of their own. */
#define KERNEL(name) void SYMBOL(name)(BUFFERS, const void *links, u32 work_item)
#define WORK_ITEM work_item

#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef char long_must_have_64_bits[sizeof(u64) == 8 ? 1 : -1];

/* WebAssembly's types. Its integers wrap, so they are unsigned. */
typedef u32 i32;
typedef u64 i64;
#if SOFT_F32
typedef u32 f32;
#else
typedef float f32;
#endif
#if SOFT_F64
typedef u64 f64;
#else
typedef double f64;
#endif

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define NOINLINE static __device__ __noinline__
#elif defined(NEVER_INLINE)
/* For Oclgrind, which does not know the intrinsics that inlining leaves behind. */
#define INLINE static
#define NOINLINE static
#else
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#endif
/* For the code that runs most. In a function of its own, each access to memory would take CUDA two more instructions. */
#ifdef __CUDACC__
#define IN_KERNEL INLINE
#else
#define IN_KERNEL NOINLINE
#endif
/* Unrolling a loop that seldom runs would cost every lane of a GPU registers. */
#if WARP > 1
#define ROLLED _Pragma("unroll 1")
#else
#define ROLLED
#endif
#if defined(__OPENCL_C_VERSION__) || defined(__CUDACC__) || defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif
/* Guests and the host give the same bytes several types. */
#define MAY_ALIAS __attribute__((may_alias))
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#ifdef __CUDACC__
#define MATH32(name) name##f
#define MATH64(name) name
#define CLZ32(x) __clz(x)
#define CLZ64(x) __clzll(x)
#define POPCOUNT32(x) __popc(x)
#define POPCOUNT64(x) __popcll(x)
/* A CPU driver's own `rint` and its like are slow, and PoCL's have undefined behaviour on a NaN,
 * which its optimiser acts on when the NaN is a constant. */
#elif !defined(__OPENCL_C_VERSION__) || defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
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

/* CUDA has no pragma against fusing a product into a sum, but it never fuses these. */
#ifdef __CUDACC__
#define PRODUCT32(a, b) __fmul_rn(a, b)
#define PRODUCT64(a, b) __dmul_rn(a, b)
#else
#define PRODUCT32(a, b) ((a) * (b))
#define PRODUCT64(a, b) ((a) * (b))
#endif

/* OpenCL lets 32-bit division and square root be a few bits off, unless the device can do better
 * and the build asks it to. Double precision is always exact, and has enough bits that rounding
 * its result again does no harm. */
#if defined(__OPENCL_C_VERSION__) && !defined(ROUNDS_EXACTLY)
#define DIVIDES_F32_AS_F64 1
typedef f64 exact_f32;
#define ROOT32(a) MATH64(sqrt)((f64)(a))
#else
#define DIVIDES_F32_AS_F64 0
typedef f32 exact_f32;
#define ROOT32(a) MATH32(sqrt)(a)
#endif
typedef f64 exact_f64;
#define ROOT64(a) MATH64(sqrt)(a)

/* NVRTC would make a product of 64 bits in several steps, and cannot tell which memory a pointer is in. */
#ifdef __CUDACC__
INLINE u64 wide_product(u32 a, u32 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

/* An `or` has no carry, and so is one instruction where a sum is three. */
INLINE u8 *within_word(u8 *word, u32 byte) { return (u8 *)((u64)word | byte); }

/* Keeps the optimiser from adding the parts of a pointer up again at each use. */
INLINE u8 *computed_once(u8 *pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

template <class T> INLINE T *in_global(T *pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}
#else
#define wide_product(a, b) ((u64)(a) * (b))
#define within_word(word, byte) ((word) + (byte))
#define computed_once(pointer) (pointer)
#define in_global(pointer) (pointer)
#endif

/* Gives the word's old value. */
#ifdef __OPENCL_C_VERSION__
#define ATOMIC_ADD(word, amount) atomic_add((volatile __global u32 *)(word), (u32)(amount))
#elif defined(__CUDACC__)
#define ATOMIC_ADD(word, amount) atomicAdd((u32 *)(word), (u32)(amount))
#else
#define ATOMIC_ADD(word, amount) __sync_fetch_and_add(word, (u32)(amount))
#endif

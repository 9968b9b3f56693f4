/* How the lanes of a warp learn of one another.
 *
 * `warp_max` and `warp_max32` give the greatest `value` in the warp. Every lane must call them. */

#if WARP > 1 && defined(__CUDACC__)

typedef int Ballot;
#define DECLARE_BALLOT(name) const Ballot name = 0

INLINE u32 warp_max32(Ballot, u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (u32 distance = WARP / 2; distance; distance /= 2) value = max(value, __shfl_xor_sync(~0u, value, distance));
  return value;
#endif
}

INLINE u64 warp_max(Ballot ballot, u64 value) {
  u32 upper = warp_max32(ballot, (u32)(value >> 32));
  return (u64)upper << 32 | warp_max32(ballot, value >> 32 == upper ? (u32)value : 0);
}

#elif WARP > 1

/* In OpenCL a warp is a work-group. The driver may cut it into several subgroups, which then meet in local memory.
 * Without subgroups each lane is one. */
typedef __local u64 *Ballot;
#define DECLARE_BALLOT(name) __local u64 name[WARP + 1]

#ifdef SUBGROUPS
#define VOTERS get_num_sub_groups()
#define VOTER get_sub_group_id()
#define SPEAKS (get_sub_group_local_id() == 0)
#else
#define VOTERS WARP
#define VOTER get_local_id(0)
#define SPEAKS 1
#endif

INLINE u64 max_of_voters(Ballot ballot, u64 value) {
  if (SPEAKS) ballot[VOTER] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    u64 best = 0;
    ROLLED for (u32 voter = 0; voter < VOTERS; voter++) best = MAX(best, ballot[voter]);
    ballot[WARP] = best;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return ballot[WARP];
}

#ifdef SUBGROUPS
#define SUBGROUP_MAX(T, name) \
  INLINE T name(Ballot ballot, T value) { \
    value = sub_group_reduce_max(value); \
    return VOTERS == 1 ? value : (T)max_of_voters(ballot, value); \
  }
SUBGROUP_MAX(u64, warp_max)
SUBGROUP_MAX(u32, warp_max32)
#else
#define warp_max max_of_voters
#define warp_max32(ballot, value) (u32)max_of_voters(ballot, value)
#endif

#else

typedef int Ballot;
#define DECLARE_BALLOT(name) const Ballot name = 0

INLINE u64 warp_max(Ballot ballot, u64 value) { return value; }
INLINE u32 warp_max32(Ballot ballot, u32 value) { return value; }

#endif

/* Lets each lane of the warp see what the others have stored. Every lane must call it. */
#if WARP > 1 && defined(__CUDACC__)
#define SHARE_STORES() __syncwarp()
#elif WARP > 1
#define SHARE_STORES() barrier(CLK_GLOBAL_MEM_FENCE)
#else
#define SHARE_STORES()
#endif

/* A bit for each lane of a warp. The host's masks have 64, which narrower warps need not load. */
#if WARP > 32
typedef u64 Lanes;
#define COUNT_LANES POPCOUNT64
#else
typedef u32 Lanes;
#define COUNT_LANES POPCOUNT32
#endif

#if WARP > 1
#define LANE_IN_WARP (WORK_ITEM % WARP)
#else
#define LANE_IN_WARP 0u
#endif

/* Only CUDA can ask a part of a warp: the lanes that run an instruction together with ours. Which
 * those are is the hardware's choice, so the answers may change speed but never a result. */
#ifdef __CUDACC__

#define HAS_ACTIVE_MASK 1
/* `__any_sync` would first test that the lanes of its mask are together, and have code for when they are not. */
INLINE int any_alongside(int condition) {
  u32 all, others = 0;
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %2, 0; activemask.b32 %0; @p activemask.b32 %1; }"
               : "=r"(all), "+r"(others) : "r"(condition));
  return all != others;
}
#define ANY_ALONGSIDE any_alongside
/* The mask of the lanes for which `condition` holds. Every lane must call it. */
#define LANES_WHERE(condition) __ballot_sync(~0u, condition)

/* Whether just these lanes are alongside, and all have this value. */
INLINE int all_agree(u32 lanes, u32 value) {
  return __activemask() == lanes && __all_sync(lanes, value == __shfl_sync(lanes, value, 31 - __clz(lanes)));
}

#else

#define HAS_ACTIVE_MASK 0
#define ANY_ALONGSIDE(condition) (condition)

#endif

/* A warp while it runs in lockstep. Any C compiler builds this, for the interpreter, but vector code needs clang.
 *
 * Vector code keeps one count of fuel. A lane that is running has that much left plus its
 * *credit*, and one that waits or has been parked has just its credit. */

/* A bit for each lane. */
typedef u16 Mask;
#define ALL_LANES ((Mask)((1 << LOCKSTEP) - 1))
#define FIRST_LANE(mask) __builtin_ctz(mask)
#define FOR_LANES(lane, mask) \
  NOT_UNROLLED for (u32 rest = mask, lane; rest && (lane = FIRST_LANE(rest), 1); rest &= rest - 1)

#ifdef __clang__
#define NOT_UNROLLED _Pragma("unroll 1")
typedef u32 u32_v __attribute__((ext_vector_type(LOCKSTEP)));
#else
#define NOT_UNROLLED
typedef u32 u32_v __attribute__((vector_size(4 * LOCKSTEP), aligned(4 * LOCKSTEP)));
#endif

typedef struct {
  u32_v credit;
  Space heap;
  Slots stack;
  /* Lanes run together only if their memories have one size. */
  u64 heap_bytes;
  u32 stack_slots;
  /* The count when vector code last gave up control. */
  s64 fuel;
  /* The lanes that have been given a new continuation. */
  Mask parked;
  /* How many of the lanes' records hold a wrong guess. */
  u32 misses;
  Vm lanes[LOCKSTEP];
} Warp;

/* In place of a pc: the lane has finished its function, whose link is in the slot below this bit. */
#define RETURNING 0x80000000u

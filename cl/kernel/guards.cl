/* The checks and side exits of compiled code, which are written alike for one lane and for lockstep. */

/* Goes to `top`, or to a label of the epilogue. The hot code defines it anew where something else comes first. */
#define LEAVE(to) goto to

#if !LINKED
#define HOST_STACK_OVERFLOWS(vm) 0
#endif

#if LINKED
#define IS_RESUMED UNLIKELY(resume)
#else
#define IS_RESUMED resume
#endif

#define SIDE_EXIT_AT(next) { pc = (next); LEAVE(side_exit); }
#define CHECK(site, code) if (UNLIKELY(code)) TRAP_AT(site, code)

/* Whether `bytes` from a 32-bit `base` on pass the heap's end. A GPU compares 32 bits at a time. */
#define BEYOND_HEAP(base, bytes) \
  (WARP > 1 && (bytes) <= INITIAL_BYTES ? UNLIKELY((u32)(base) > (u32)(heap_bytes - (bytes))) \
                                        : OUT_OF_BOUNDS(base, bytes, heap_bytes))
#define CHECK_ACCESS(site, base, offset, bytes) \
  if (BEYOND_HEAP(base, AT(offset, bytes))) { address = AT(base, offset); BOUNDS_TRAP_AT(site) }
#define WRONG_RESIDUE(address, residue) UNLIKELY((u32)(address) % 4 != residue)

/* In each iteration of a round, a cursor moves by its stride. A start that wraps below 0 is beyond any heap. */
#define TRAVEL(stride, iterations) ((u64)(iterations - 1) * (u32)((stride) < 0 ? -(stride) : (stride)))
#define LOWEST(cursor, stride, iterations) (u32)((cursor) - ((stride) < 0 ? TRAVEL(stride, iterations) : 0))
#define ROUND_BEYOND_HEAP(cursor, bytes, stride, iterations) \
  OUT_OF_BOUNDS(LOWEST(cursor, stride, iterations), TRAVEL(stride, iterations) + bytes, heap_bytes)

/* How long the lanes of a warp may run compiled code before the dispatcher chooses again, and when their slice ends.
 *
 * A lane that leaves compiled code waits for the end of the turn. So turns are short while that happens early in them.
 *
 * Work says little of time there: lanes that have parted run one after another, and each waits for its instructions
 * to be fetched. One guest's warp can be a hundred times as slow as another's, or as its own a moment ago. So where
 * there is a clock, that ends the slice, and all the warps of a launch end together. */

#if WARP > 1

#define MIN_TURN (1u << 13)
#define FIRST_TURN (1u << 16)
#define MAX_TURN (1u << 20)
/* A slice that the clock ends may have this many times its work, so that the host learns of a faster pace. */
#define TIMED_SLICE_FACTOR 2

typedef struct {
  /* In work, as `slice` is. */
  u32 length;
  u32 slice;
  /* The clock at the slice's start, and the time and the work since then at its last reading. */
  u32 started;
  u32 elapsed;
  u32 used;
} Turns;

#if defined(__CUDACC__) && COMPILED
INLINE u32 nanoseconds() {
  u32 now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}
#define TIME_LIMIT(vm) (u32)LAUNCH(vm)->slice_nanoseconds
#else
#define nanoseconds() 0u
#define TIME_LIMIT(vm) 0u
#endif

INLINE Turns first_turns(Vm *vm, u32 slice) {
  Turns turns = {COMPILED ? FIRST_TURN : slice, slice, nanoseconds(), 0, 0};
  if (TIME_LIMIT(vm)) turns.slice *= TIMED_SLICE_FACTOR;
  return turns;
}

/* After a turn whose lanes did from `least_work` to `most_work`. Every lane must call it, with the same values. */
INLINE void adapt_turns(Vm *vm, Turns *turns, Ballot ballot, u32 used, u32 least_work, u32 most_work) {
  if (least_work < most_work / 4 && most_work > MIN_TURN) turns->length = MAX(most_work / 2, MIN_TURN);
  else if (least_work >= turns->length) turns->length *= 2;
  turns->length = MIN(turns->length, MAX_TURN);

  if (used - turns->used < MIN_TURN || !TIME_LIMIT(vm)) return;
  const u32 elapsed = warp_max32(ballot, nanoseconds() - turns->started), limit = TIME_LIMIT(vm);
  const float pace = (float)(used - turns->used) / (float)MAX(elapsed - turns->elapsed, 1);
  if (elapsed >= limit) turns->slice = used;
  else turns->length = (u32)MIN((float)turns->length, MAX(pace * (float)(limit - elapsed), (float)MIN_TURN));
  turns->elapsed = elapsed;
  turns->used = used;
}

#endif

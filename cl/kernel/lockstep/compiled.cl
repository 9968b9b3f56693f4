/* What functions that run in lockstep are written in. See `lockstep/mod.rs` in the compiler.
 *
 * `mask` holds the lanes that are running, and is never empty. The others *wait* at the ends of
 * blocks further on. To leave, the running lanes save their variables; then those that wait do,
 * block by block outwards; then each direct caller does the same.
 *
 * Lanes that the dispatcher holds are not known here. `fence` is the position of the first of them
 * in this frame, which the running lanes must not get ahead of. See `order.cl`. */

/* The first result, the count of fuel, and the lanes that return. If there are none, the function has left. */
typedef struct {
  u64_v value;
  s64 fuel;
  Mask mask;
} Exit;

INLINE Exit exit_with(u64_v value, s64 fuel, Mask mask) {
  Exit exit = {value, fuel, mask};
  return exit;
}

#define PROLOGUE \
  const Space heap = warp->heap; \
  const u64 heap_bytes = warp->heap_bytes; \
  const Mask entered = mask; \
  GLOBAL SlotRow *const frame = warp->stack + sp; \
  u32 pc = 0, why = 0; \
  u64 address = 0; \
  u64_v value = 0; \
  Mask taken; \
  Exit exit;

#define EPILOGUE side_exit: retire(warp, mask, sp, pc, fuel, why, address); return exit_with(0, 0, 0);

#define STATIC(slot) warp->stack[slot]
#define SET_STATIC(slot, bits) STATIC(slot) = BLEND(i64, mask, bits, STATIC(slot));

/* A variable has two forms: `_v`, and a scalar for where it is *uniform*, which is to say equal in all running lanes. */
#define SAVE(T, slot, lanes, vector) save_##T(frame + slot, lanes, vector);
#define SAVE_UNIFORM(T, slot, lanes) save_same_##T(frame + slot, lanes, T##_##slot);
#define RESTORE(T, slot) T##_##slot##_v = T##_from_v(frame[slot]);
/* The lanes that disagree with the first stay with the dispatcher. */
#define RESTORE_UNIFORM(T, slot, site) \
  mask = agreeing(warp, mask, frame, slot, T##_bits(T##_from(~0ul)), site); \
  T##_##slot = T##_from(((Slots)(frame + slot))[FIRST_LANE(mask)]);
#define ARRIVE(position) resume = 0; if (mask != entered) fence = MIN(fence, position + 1);
#define SPREAD(T, slot) T##_##slot##_v = SPLAT(T, T##_##slot);
#define ASSUME_UNIFORM(slot) i32_##slot = i32_##slot##_v[FIRST_LANE(mask)];
#define DIFFERS(slot) differing(mask, i32_##slot##_v)

#define SIDE_EXIT_AT(next, reason, chain) { pc = (next); why = (reason); goto chain; }
#define CHECK(site, code, chain) if (UNLIKELY(code)) SIDE_EXIT_AT(site, code, chain)
#define CHECK_ACCESS(site, at, bytes, chain) \
  if (OUT_OF_BOUNDS(at, bytes, heap_bytes)) { address = at; SIDE_EXIT_AT(site, TRAP_MemoryBounds, chain) }

#define TRAP_SOME(site, lanes, code, values, offset, chain) \
  if (UNLIKELY(taken = mask & (lanes))) { \
    trap_lanes(warp, taken, sp, site, fuel, code, values, offset); \
    if (!(mask ^= taken)) goto chain; \
  }
#define CHECK_LANES(site, codes, chain) TRAP_SOME(site, mask_of((codes) != 0), 0, codes, 0, chain)
#define CHECK_ACCESSES(site, bases, offset, bytes, chain) \
  TRAP_SOME(site, mask_of(bases > (u32)(heap_bytes - offset - bytes)) | -(AT(offset, bytes) > heap_bytes), \
            TRAP_MemoryBounds, bases, offset, chain)

/* The lanes in `taken` go to wait, and pay what the jump charges. */
#define WAIT(join, charge) join##_waiting |= taken; mask ^= taken; add_credit(warp, taken, fuel - (charge));
#define KEEP(T, shadow, vector) shadow = BLEND(T, taken, vector, shadow);
#define TAKE_BACK(join, T, shadow, vector) vector = BLEND(T, join##_waiting, shadow, vector);
#define REJOIN(join) mask |= join##_waiting; add_credit(warp, join##_waiting, -fuel);

/* Lanes that do not come back from a call need their links. */
#define SET_LINK(link, return_pc) save_same_i64(frame + link, mask, LINK(return_pc, sp));

/* Ends a call that the dispatcher made. */
INLINE void finish_call(Warp *warp, u32 sp, u32 link_slot, u32 has_result, Exit exit) {
  if (has_result) save_i64(warp->stack + sp, exit.mask, exit.value);
  retire(warp, exit.mask, sp, RETURNING | link_slot, exit.fuel, 0, 0);
}

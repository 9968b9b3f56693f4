/* What functions that run in lockstep are written in. See `emit/lockstep/` in the compiler.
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
  GLOBAL SlotRow *const frame = SLOT_ROWS(warp) + sp; \
  u32 pc = 0, why = 0; \
  u64 address = 0; \
  Mask taken; \
  Exit exit;

#define EPILOGUE side_exit: retire(warp, mask, sp, pc, fuel, why, address); return exit_with(0, 0, 0);

#define STATIC(slot) SLOT_ROWS(warp)[slot]
#define SET_STATIC(slot, bits) STATIC(slot) = BLEND(i64, mask, bits, STATIC(slot));

/* A value is a vector, whose type ends in `_v`, or a scalar that is *uniform*: equal in all running lanes. */
#define SAVE(T, slot, value) save_##T(frame + slot, mask, value);
#define RESTORE(T, slot, value) value = restore_##T(frame + slot, mask);
#define IN_FRAME(T, slot) restore_##T(frame + slot, mask)
#define RESTORE_FRAME
#define LEAVING
/* The lanes that disagree with the first stay with the dispatcher. */
#define AGREE(T, slot, site) mask = agreeing(warp, mask, frame, slot, T##_bits(T##_from(~0ul)), site);
#define ARRIVE(position) if (mask != entered) fence = MIN(fence, position + 1);
#define DIFFERS(vector) UNLIKELY(differing(mask, vector))

#define FRAME_OVERFLOWS(slots) (sp + slots > warp->stack_slots || HOST_STACK_OVERFLOWS(warp->lanes))
#define USE_PLAIN_COPY(offset) why = TO_PLAIN_COPY | offset;
#define NOTE_MISS(is_wrong, pc, slot) note_miss(warp, is_wrong, pc, slot);
#define TRAP_AT(site, code) { why = (code); SIDE_EXIT_AT(site) }
#define BOUNDS_TRAP_AT(site) TRAP_AT(site, TRAP_MemoryBounds)

#define TRAP_SOME(site, lanes, code, values, offset) \
  if (UNLIKELY(taken = mask & (lanes))) { \
    trap_lanes(warp, taken, sp, site, fuel, code, values, offset); \
    if (!(mask ^= taken)) LEAVE(side_exit); \
  }
#define CHECK_LANES(site, codes) TRAP_SOME(site, mask_of((codes) != 0), 0, codes, 0)
#define CHECK_ACCESSES(site, bases, offset, bytes) \
  TRAP_SOME(site, mask_of(bases > (u32)(heap_bytes - offset - bytes)) | -(AT(offset, bytes) > heap_bytes), \
            TRAP_MemoryBounds, bases, offset)

/* Saying that an address is aligned lets the compiler work out each row, and each shift. */
#define ALIGNED_AT(base, residue, offset) AT((u64)(base) & ~3ul, AT(residue, offset))

/* The lanes in `taken` go to wait, and pay what the jump charges. */
#define WAIT(join, charge) join##_waiting |= taken; mask ^= taken; add_credit(warp, taken, fuel - (charge));
#define KEEP(T, param, vector) param##_shadow = BLEND(T, taken, vector, param##_shadow);
#define TAKE_BACK(join, T, param) param = BLEND(T, join##_waiting, param##_shadow, param);
#define REJOIN(join) mask |= join##_waiting; add_credit(warp, join##_waiting, -fuel);

/* Lanes that do not come back from a call need their links. */
#define SET_LINK(link, return_pc) save_i64(frame + link, mask, LINK(return_pc, sp));

/* Ends a call that the dispatcher made. */
INLINE void finish_call(Warp *warp, u32 sp, u32 link_slot, u32 has_result, Exit exit) {
  if (has_result) save_i64_v(SLOT_ROWS(warp) + sp, exit.mask, exit.value);
  retire(warp, exit.mask, sp, RETURNING | link_slot, exit.fuel, 0, 0);
}

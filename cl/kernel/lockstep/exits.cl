/* How lanes get out of vector code, and the long steps that it calls. */

/* Why a lane leaves is 0, a trap code, or this bit and a `plain_copy_offset`. See `Vm`. */
#define TO_PLAIN_COPY 0x80000000u

INLINE void add_credit(Warp *warp, Mask mask, s64 fuel) {
  warp->credit = BLEND(i32, mask, warp->credit + (u32)fuel, warp->credit);
}

NOINLINE void park(Warp *warp, Mask mask, u32 sp, u32 pc) {
  warp->parked |= mask;
  FOR_LANES(lane, mask) warp->lanes[lane].pc = pc, warp->lanes[lane].sp = sp;
}

/* Parks lanes that are running. */
NOINLINE void retire(Warp *warp, Mask mask, u32 sp, u32 pc, s64 fuel, u32 why, u64 address) {
  if (!mask) return;
  park(warp, mask, sp, pc);
  add_credit(warp, mask, warp->fuel = fuel);
  FOR_LANES(lane, why ? mask : 0) {
    if (why & TO_PLAIN_COPY) warp->lanes[lane].plain_copy_offset = why - TO_PLAIN_COPY;
    else trap(warp->lanes + lane, why, address);
  }
}

/* `code` is 0 where each lane has its own in `values`. Else those are the bases of their addresses. */
NOINLINE void trap_lanes(Warp *warp, Mask mask, u32 sp, u32 pc, s64 fuel, u32 code, u32_v values, u32 offset) {
  FOR_LANES(lane, mask) retire(warp, 1 << lane, sp, pc, fuel, code ? code : values[lane], (u64)values[lane] + offset);
}

/* Tells the host of a wrong guess, if `wrong` says that it was one. */
NOINLINE void note_miss(Warp *warp, u32 wrong, u32 pc, u32 slot) {
  const u64 miss = (u64)slot << 32 | pc;
  for (u32 i = 0; i < warp->misses; i++) wrong = warp->lanes[i].lane->miss == miss ? 0 : wrong;
  if (wrong && warp->misses < LOCKSTEP) warp->lanes[warp->misses++].lane->miss = miss;
}

/* The lanes of `mask` that agree with its first on `bits` of a slot. */
NOINLINE Mask agreeing(Warp *warp, Mask mask, GLOBAL SlotRow *frame, u32 slot, u64 bits, u32 pc) {
  const u64_v values = frame[slot] & bits;
  const Mask others = mask & mask_of(CONVERT(s32, values != values[FIRST_LANE(mask)]));
  note_miss(warp, others, pc, slot);
  return mask & ~others;
}

/* Saves are calls, since there are many of them and they seldom run. */
#define FRAME_ACCESS(T) \
  NOINLINE void save_##T##_v(GLOBAL SlotRow *slot, Mask mask, T##_v value) { \
    *slot = BLEND(i64, mask, T##_bits_v(value), *slot); \
  } \
  NOINLINE void save_##T(GLOBAL SlotRow *slot, Mask mask, T value) { save_##T##_v(slot, mask, value); } \
  INLINE T##_v restore_##T##_v(GLOBAL SlotRow *slot, Mask mask) { return T##_from_v(*slot); } \
  INLINE T restore_##T(GLOBAL SlotRow *slot, Mask mask) { return T##_from(((Slots)slot)[FIRST_LANE(mask)]); }
FRAME_ACCESS(i32) FRAME_ACCESS(i64) FRAME_ACCESS(f32) FRAME_ACCESS(f64)

/* Ranges that all lanes share move by rows, which is so much quicker that they may be long. */
#define MAX_SHARED_RANGE (1u << 20)

/* `memory.copy`, or else `memory.fill` with the value in `from`. Gives what to take off the count
 * of fuel, or -1 if the interpreter must do it. */
NOINLINE s64 bulk_lanes(Warp *warp, Mask mask, int copies, u32_v to, u32_v from, u32_v bytes) {
  const int shared = !differing(mask, to) && !differing(mask, bytes) && !(copies && differing(mask, from));
  const u32 first = FIRST_LANE(mask);
  FOR_LANES(lane, shared ? 1u << first : mask) {
    u32 start = MAX(to[lane], copies ? from[lane] : 0);
    if (bytes[lane] > (shared ? MAX_SHARED_RANGE : BLOCK_BYTES)) return -1;
    if (OUT_OF_BOUNDS(start, bytes[lane], warp->heap_bytes)) return -1;
  }
  if (shared && copies) move_rows(warp->heap, mask, to[first], from[first], bytes[first]);
  else if (shared) fill_rows(warp->heap, mask, to[first], from, bytes[first]);
  u32 work = shared ? bytes[first] / 4 : 0;
  FOR_LANES(lane, shared ? 0 : mask) {
    if (copies) move_range(heap_of(warp->heap, lane), to[lane], from[lane], bytes[lane]);
    else fill_range(heap_of(warp->heap, lane), to[lane], from[lane], bytes[lane]);
    work += bytes[lane] / 4;
  }
  warp->credit = BLEND(i32, mask, warp->credit + work - bytes / BYTES_PER_FUEL, warp->credit);
  return work;
}

/* Loads and stores for a warp's lanes at once. The caller has checked the bounds.
 *
 * The lanes' words at one address are a *row*, which is one vector. A work-item has its rows to
 * itself, so a store to some lanes rewrites the whole row. */

typedef u32_v MAY_ALIAS Row;
typedef u64_v MAY_ALIAS SlotRow;
#define SLOT_ROWS(warp) ((GLOBAL SlotRow *)(warp)->stack)
#define ROW(heap, at) (*(GLOBAL Row *)((heap) + ((u64)(at) & ~3ul) * LOCKSTEP))

typedef u32 Halves __attribute__((ext_vector_type(2 * LOCKSTEP)));
#define BOTH_HALVES(lane) lane, lane + LOCKSTEP
#define LOWER_HALF(lane) 2 * lane
#define UPPER_HALF(lane) 2 * lane + 1
INLINE u64_v join_words(u32_v lower, u32_v higher) {
  return BITS_AS(u64_v, __builtin_shufflevector(lower, higher, EACH_INDEX(BOTH_HALVES)));
}
#define HALF_OF(which, value) \
  __builtin_shufflevector(BITS_AS(Halves, value), BITS_AS(Halves, value), EACH_INDEX(which))

/* Nonzero unless an access fills whole words, or lies within one. */
#define STRADDLES(at, bytes) ((at) & ((bytes) > 2 ? 3u : (bytes) - 1u))

/* `row_*`: all lanes are at one address, which does not straddle. A narrow load leaves other bits above its own. */
INLINE u32_v row_load32(Space heap, u64 at, u32 bytes) {
  return bytes == 4 ? ROW(heap, at) : ROW(heap, at) >> (u32)(at % 4 * 8);
}

INLINE u64_v row_load64(Space heap, u64 at, u32 bytes) { return join_words(ROW(heap, at), ROW(heap, at + 4)); }

/* The same for loads that straddle. SIMD code is full of those. */
INLINE u32_v straddling_load32(Space heap, u64 at) {
  return row_load32(heap, at, 1) | ROW(heap, at + 4) << (u32)(32 - at % 4 * 8);
}

INLINE u64_v straddling_load64(Space heap, u64 at) {
  return join_words(straddling_load32(heap, at), straddling_load32(heap, at + 4));
}

INLINE void row_store32(Space heap, Mask mask, u64 at, u32 bytes, u32_v value) {
  u32_v old = ROW(heap, at);
  u32 shift = at % 4 * 8, bits = (bytes == 1 ? 0xffu : 0xffffu) << shift;
  ROW(heap, at) = BLEND(i32, mask, bytes == 4 ? value : old & ~bits | value << shift & bits, old);
}

INLINE void row_store64(Space heap, Mask mask, u64 at, u32 bytes, u64_v value) {
  row_store32(heap, mask, at, 4, HALF_OF(LOWER_HALF, value));
  row_store32(heap, mask, at + 4, 4, HALF_OF(UPPER_HALF, value));
}

/* `gather_*`: the addresses differ, none straddles, and their words' indices fit in 31 bits. */
#define TOO_FAR_TO_GATHER 0xf0000000u

INLINE u32_v gather32(Space heap, Mask mask, u32_v at, u32 bytes) {
  u32_v words = gather((GLOBAL const u32 *)heap, (at >> 2) * LOCKSTEP + LANE_INDICES, mask);
  return bytes == 4 ? words : words >> (at & 3) * 8;
}

INLINE u64_v gather64(Space heap, Mask mask, u32_v at, u32 bytes) {
  return join_words(gather32(heap, mask, at, 4), gather32(heap + 4 * LOCKSTEP, mask, at, 4));
}

INLINE Heap heap_of(Space heap, u32 lane) {
  Heap own = {heap + 4 * lane, 0};
  return own;
}

/* `any_*`: whatever the addresses are. */
NOINLINE u32_v any_load32(Space heap, Mask mask, u32_v at, u32 bytes) {
  u32_v value = 0;
  if (!differing(mask, at)) {
    u64 first = at[FIRST_LANE(mask)];
    return first % 4 + bytes <= 4 ? row_load32(heap, first, 1) : straddling_load32(heap, first);
  }
  FOR_LANES(lane, mask) value[lane] = load_within(heap_of(heap, lane), at[lane], bytes);
  return value;
}

NOINLINE void any_store32(Space heap, Mask mask, u32_v at, u32 bytes, u32_v value) {
  if (!differing(mask, at)) {
    u64 first = at[FIRST_LANE(mask)];
    NOT_UNROLLED for (u32 i = 0; i < bytes; i++) row_store32(heap, mask, first + i, 1, value >> 8 * i);
    return;
  }
  union { u32_v whole; u32 lanes[LOCKSTEP]; } places = {at}, values = {value};
  FOR_LANES(lane, mask) {
    if (bytes == 4) store32(heap_of(heap, lane), places.lanes[lane], values.lanes[lane]);
    else if (bytes == 2) store16(heap_of(heap, lane), places.lanes[lane], values.lanes[lane]);
    else store8(heap_of(heap, lane), places.lanes[lane], values.lanes[lane]);
  }
}

NOINLINE u64_v any_load64(Space heap, Mask mask, u32_v at, u32 bytes) {
  return join_words(any_load32(heap, mask, at, 4), any_load32(heap, mask, at + 4, 4));
}

NOINLINE void any_store64(Space heap, Mask mask, u32_v at, u32 bytes, u64_v value) {
  any_store32(heap, mask, at, 4, HALF_OF(LOWER_HALF, value));
  any_store32(heap, mask, at + 4, 4, HALF_OF(UPPER_HALF, value));
}

/* `same_*`: all lanes are at one address. `each_*`: each lane has its own, though they may be equal. */
#define ACCESSES(bits) \
  INLINE u##bits##_v same_load##bits(Space heap, Mask mask, u64 at, u32 bytes) { \
    if (UNLIKELY(at % 4 + MIN(bytes, 4) > 4)) return straddling_load##bits(heap, at); \
    return row_load##bits(heap, at, bytes); \
  } \
  INLINE void same_store##bits(Space heap, Mask mask, u64 at, u32 bytes, u##bits##_v value) { \
    if (UNLIKELY(STRADDLES(at, bytes))) any_store##bits(heap, mask, (u32)at, bytes, value); \
    else row_store##bits(heap, mask, at, bytes, value); \
  } \
  INLINE u##bits##_v each_load##bits(Space heap, Mask mask, u32_v at, u32 bytes) { \
    if (UNLIKELY(mask & mask_of((STRADDLES(at, bytes) | at & TOO_FAR_TO_GATHER) != 0))) \
      return any_load##bits(heap, mask, at, bytes); \
    if (differing(mask, at)) return gather##bits(heap, mask, at, bytes); \
    return row_load##bits(heap, at[FIRST_LANE(mask)], bytes); \
  } \
  INLINE void each_store##bits(Space heap, Mask mask, u32_v at, u32 bytes, u##bits##_v value) { \
    u32 first = at[FIRST_LANE(mask)]; \
    if (differing(mask, at) | STRADDLES(first, bytes)) any_store##bits(heap, mask, at, bytes, value); \
    else row_store##bits(heap, mask, first, bytes, value); \
  }
ACCESSES(32)
ACCESSES(64)

/* Each access of `memory.cl` in those two ways. `cell` is 32 or 64. */
#define LOAD_LANES(name, T, via, bits, cell) \
  INLINE T##_v name##_value(u##cell##_v loaded) { return T##_from_v(CONVERT(u64, CONVERT(via, loaded))); } \
  INLINE T##_v name##_same(Space heap, Mask mask, u64 at) { \
    return name##_value(same_load##cell(heap, mask, at, bits / 8)); \
  } \
  INLINE T##_v name##_each(Space heap, Mask mask, u32_v at) { \
    return name##_value(each_load##cell(heap, mask, at, bits / 8)); \
  }
#define STORE_WAY(name, way, Address, T, bits, cell) \
  INLINE void name##_##way(Space heap, Mask mask, Address at, T##_v value) { \
    way##_store##cell(heap, mask, at, bits / 8, CONVERT(u##cell, T##_bits_v(value))); \
  }
#define STORE_LANES(name, T, bits, cell) \
  STORE_WAY(name, same, u64, T, bits, cell) \
  STORE_WAY(name, each, u32_v, T, bits, cell)
EACH_ACCESS(LOAD_LANES, STORE_LANES)

/* All lanes fill, or copy, one range. The two of a copy may overlap. */
INLINE void fill_rows(Space heap, Mask mask, u64 to, u32_v value, u32 bytes) {
  const u64 end = to + bytes;
  for (; to < end && to % 4; to++) row_store32(heap, mask, to, 1, value);
  for (; to + 4 <= end; to += 4) row_store32(heap, mask, to, 4, (value & 0xff) * 0x01010101u);
  for (; to < end; to++) row_store32(heap, mask, to, 1, value);
}

INLINE void move_rows(Space heap, Mask mask, u64 to, u64 from, u32 bytes) {
  const int forward = to <= from || to >= from + bytes;
  for (u32 done = 0, step; done < bytes; done += step) {
    step = bytes - done >= 4 && (to + (forward ? done : bytes - done)) % 4 == 0 ? 4 : 1;
    u32 i = forward ? done : bytes - done - step;
    if (step == 4) row_store32(heap, mask, to + i, 4, same_load32(heap, mask, from + i, 4));
    else row_store32(heap, mask, to + i, 1, row_load32(heap, from + i, 1));
  }
}

/* Accesses to a paged heap through a page that has been looked up ahead of a loop. */

/* A page, and an address in it. */
typedef struct {
  /* Where the heap would start if all of it lay as this page does. */
  GLOBAL u8 *start;
  /* The lanes whose words alternate in it. One that is not the lane's own is in one piece. */
  u32 interleave;
  u64 at;
} View;

/* For how many of so many iterations `bytes` at offset `first` from `start` stay in bounds and in one page, while they
 * move by `stride`. Nor may `start` fall below 0. */
INLINE u32 fitting(Heap heap, u64 heap_bytes, u32 start, u64 first, u32 bytes, s32 stride, int must_own, u32 iterations) {
  const u64 at = AT(start, first);
  const u32 ahead = (u32)at % BLOCK_BYTES;
  if (at >= heap_bytes || ahead + bytes > BLOCK_BYTES || (must_own && !is_written(heap, at))) return 0;
  const u32 room = stride < 0 ? MIN(ahead, start) : BLOCK_BYTES - bytes - ahead;
  return stride ? MIN(iterations, room / (stride < 0 ? -(u32)stride : (u32)stride) + 1) : iterations;
}
#define FITTING(start, first, bytes, stride, must_own, iterations) \
  fitting(heap, heap_bytes, start, first, bytes, stride, must_own, iterations)

INLINE View view_of(Heap heap, u32 start, u64 first, int is_own) {
  const u64 block = (u32)AT(start, first) & ~(BLOCK_BYTES - 1);
  View view;
  view.interleave = is_own || is_written(heap, block) ? INTERLEAVE : 1;
  view.start = (is_own ? to_write(heap, block) : to_read(heap, block)) - block * view.interleave;
  view.at = start;
  return view;
}

INLINE View advanced(View view, s64 stride) {
  view.at += stride;
  return view;
}

/* The first three arguments of an access: its first word, the byte at which it starts in that, and the way to the next. */
#define VIEW_FROM(view, word, byte) in_global(view.start + (word)), byte, 4 * view.interleave
#define VIEW_PLACE(view, offset) \
  VIEW_FROM(view, wide_product((u32)AT(view.at, offset) & ~3u, view.interleave), (u32)AT(view.at, offset) % 4)
#define VIEW_WORD_PLACE(view, residue, offset) \
  VIEW_FROM(view, (view.at - residue + AT(residue, offset) / 4 * 4) * view.interleave, AT(residue, offset) % 4)

#define VIEWED_WORD(n) ((GLOBAL Unit32 *)(word + (n) * pitch))->value

INLINE u64 load_viewed(GLOBAL u8 *word, u32 at, u32 pitch, u32 bytes) {
  if (bytes == 1) return *within_word(word, at);
  u32 lower = VIEWED_WORD(0), higher = bytes == 8 ? VIEWED_WORD(1) : 0;
  if (UNLIKELY(at + MIN(bytes, 4) > 4)) {
    lower = STRADDLING(lower, VIEWED_WORD(1));
    higher = bytes == 8 ? STRADDLING(higher, VIEWED_WORD(2)) : 0;
  } else if (bytes == 2) {
    lower = STRADDLING(lower, 0);
  }
  return (u64)higher << 32 | lower;
}

/* It must be aligned. */
INLINE void store_viewed(GLOBAL u8 *word, u32 at, u32 pitch, u32 bytes, u64 value) {
  if (bytes == 1) *within_word(word, at) = (u8)value;
  else if (bytes == 2) ((GLOBAL Unit16 *)(word + at))->value = (u16)value;
  else VIEWED_WORD(0) = (u32)value;
  if (bytes == 8) VIEWED_WORD(1) = (u32)(value >> 32);
}

#define LOAD_VIEWED(name, T, via, bits, cell) \
  INLINE T name##_viewed(GLOBAL u8 *word, u32 at, u32 pitch) { \
    return T##_from((u64)(via)load_viewed(word, at, pitch, bits / 8)); \
  }
#define STORE_VIEWED(name, T, bits, cell) \
  INLINE void name##_viewed(GLOBAL u8 *word, u32 at, u32 pitch, T value) { \
    store_viewed(word, at, pitch, bits / 8, T##_bits(value)); \
  }
EACH_ACCESS(LOAD_VIEWED, STORE_VIEWED)

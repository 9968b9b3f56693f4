/* Accesses through a pointer that has been worked out ahead of them. All of a heap that is not paged counts as one page. */

/* A place in a page, as a word and an address that counts from there. One whose stride is whole words moves the
 * first, and keeps the second below 4. Any other has the page's first word. */
typedef struct {
  GLOBAL u8 *word;
  u32 at;
  /* The lanes whose words alternate in the page. One that is not the lane's own is in one piece. */
  u32 interleave;
} View;

#if PAGED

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

#define PAGE_AROUND(at) ((u32)(at) & ~(BLOCK_BYTES - 1))
#else
#define PAGE_AROUND(at) 0u
#endif

INLINE View view_of(Heap heap, u32 start, u64 first, s32 stride, int must_own) {
  const u32 page = PAGE_AROUND(AT(start, first));
  View view;
  view.interleave = !PAGED || must_own || is_written(heap, page) ? INTERLEAVE : 1;
  view.word = must_own ? to_write(heap, page) : to_read(heap, page);
  view.at = stride % 4 ? start - page : start % 4;
  if (stride % 4 == 0) view.word += ((s64)(start & ~3u) - page) * view.interleave;
  return view;
}

INLINE View advanced(View view, s32 stride) {
  if (stride % 4) view.at += stride;
  else view.word += (s64)stride * view.interleave;
  return view;
}

/* The first three arguments of an access: its first word, the byte at which it starts in that, and the way to the next. */
#define VIEW_FROM(view, words, byte) in_global(view.word + (words)), byte, 4 * view.interleave
#define VIEW_PLACE(view, offset) VIEW_FROM(view, wide_product(view.at + offset & ~3u, view.interleave), (view.at + offset) % 4)
#define VIEW_WORD_PLACE(view, residue, offset) \
  VIEW_FROM(view, AT(residue, offset) / 4 * 4 * view.interleave, AT(residue, offset) % 4)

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

/* Accesses through a pointer that has been worked out ahead of them. All of a heap that is not paged counts as one page. */

/* A place in a page, as a word and an address that counts from there. One whose stride is whole words moves the
 * first, and keeps the second below 4. Any other has the page's first word. */
typedef struct {
  GLOBAL u8 *word;
  u32 at;
  /* The lanes whose words alternate in the page. One that is not the lane's own is in one piece. */
  u32 interleave;
  /* Whether that is known when the kernel is built. */
  int is_fixed;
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
  view.is_fixed = !PAGED || must_own;
  view.interleave = view.is_fixed || is_written(heap, page) ? INTERLEAVE : 1;
  view.word = must_own ? to_write(heap, page) : to_read(heap, page);
  view.at = stride % 4 ? start - page : start % 4;
  if (stride % 4 == 0) view.word += ((s64)(start & ~3u) - page) * view.interleave;
  if (PAGED) view.word = computed_once(view.word);
  return view;
}

INLINE View advanced(View view, s32 stride) {
  if (stride % 4) view.at += stride;
  else view.word += (s64)stride * view.interleave;
  return view;
}

/* The word that starts so many bytes on. */
INLINE GLOBAL u8 *word_after(View view, u32 bytes) {
  return in_global(view.word + (view.is_fixed ? (u64)bytes * INTERLEAVE : wide_product(bytes, view.interleave)));
}

/* The first two arguments of an access: a view at its first word, and the byte at which it starts in that. */
INLINE View at_word(View view, GLOBAL u8 *word) {
  view.word = word;
  return view;
}
#define VIEW_PLACE(view, offset) \
  at_word(view, view.word + wide_product(view.at + offset & ~3u, view.interleave)), (view.at + offset) % 4
#define VIEW_WORD_PLACE(view, residue, offset) at_word(view, word_after(view, residue + offset & ~3u)), (residue + offset) % 4

#define VIEWED_WORD(n) ((GLOBAL Unit32 *)(n ? word_after(view, 4 * n) : in_global(view.word)))->value

INLINE u64 load_viewed(View view, u32 at, u32 bytes) {
  if (bytes == 1) return *in_global(within_word(view.word, at));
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
INLINE void store_viewed(View view, u32 at, u32 bytes, u64 value) {
  if (bytes == 1) *in_global(within_word(view.word, at)) = (u8)value;
  else if (bytes == 2) ((GLOBAL Unit16 *)in_global(view.word + at))->value = (u16)value;
  else VIEWED_WORD(0) = (u32)value;
  if (bytes == 8) VIEWED_WORD(1) = (u32)(value >> 32);
}

#define LOAD_VIEWED(name, T, via, bits, cell) \
  INLINE T name##_viewed(View view, u32 at) { \
    return T##_from((u64)(via)load_viewed(view, at, bits / 8)); \
  }
#define STORE_VIEWED(name, T, bits, cell) \
  INLINE void name##_viewed(View view, u32 at, T value) { \
    store_viewed(view, at, bits / 8, T##_bits(value)); \
  }
EACH_ACCESS(LOAD_VIEWED, STORE_VIEWED)

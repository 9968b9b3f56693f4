/* How a lane's spaces lie in its group's buffers.
 *
 * INTERLEAVE lanes share a row of a buffer, in which their cells alternate, so that lanes at
 * equal addresses touch neighbouring cells. A cell is 8 bytes in the stack and 4 elsewhere.
 * With INTERLEAVE 1 a row is one lane's space, in one piece.
 *
 * The heap has a *map*, which says of each block whether the lane has written it. Where the heap
 * is a space like the others, that is a byte. Where it is PAGED, it is a word: an odd one names
 * a page of the pool, which is a row of one block, and an even one the block of the module's data
 * that has the initial content. A map of zeroes is a heap of zeroes. */

/* Byte 0 of a lane's space. */
typedef GLOBAL u8 *Space;
typedef u64 MAY_ALIAS Slot;
typedef u32 MAY_ALIAS Word;
/* A slot of a lane's stack, from which others are reached with SLOT. */
typedef GLOBAL Slot *Slots;
#define SLOT(slots, index) (slots)[(u64)(index) * INTERLEAVE]
#define WORD(space, index) ((GLOBAL Word *)(space))[(u64)(index) * INTERLEAVE]

INLINE Space lane_space(GLOBAL u8 *buffer, u64 pitch, u32 lane, u32 cell) {
  return buffer + (u64)(lane / INTERLEAVE) * INTERLEAVE * pitch + lane % INTERLEAVE * cell;
}

INLINE GLOBAL u8 *locate(Space space, u64 address, u32 cell) {
  if (INTERLEAVE == 1) return space + address;
  return space + (address & ~(u64)(cell - 1)) * INTERLEAVE + (address & (cell - 1));
}

/* The same for the heap, where an interleaved address has 32 bits. */
INLINE GLOBAL u8 *byte_of(Space space, u64 at, u32 interleave) {
  if (INTERLEAVE == 1) return in_global(space + at);
  return in_global(within_word(space + wide_product((u32)at & ~3u, interleave), (u32)at % 4));
}

typedef struct {
  /* The lane's heap, or its part of the pool. */
  Space bytes;
  Space map;
#if PAGED
  GLOBAL u8 *zeroes;
#endif
} Heap;

#if PAGED

#define ENTRY(heap, at) (*(GLOBAL Word *)in_global((heap).map + wide_product((u32)(at) / BLOCK_BYTES, 4 * INTERLEAVE)))

INLINE int is_written(Heap heap, u64 at) { return ENTRY(heap, at) & 1; }

/* An entry is the number of a page or block times this, plus 1 for a page. In a GPU's layout, one instruction then makes
 * an address of it. The host keeps that pool within MAX_INTERLEAVED_PAGES. */
#define ENTRY_UNIT (INTERLEAVE > 1 ? BLOCK_BYTES : 2)

/* Where `at` lies in the lane's part of the pool, or in the module's data. */
INLINE u64 mapped(Heap heap, u64 at) {
  if (INTERLEAVE > 1) return (ENTRY(heap, at) & ~(BLOCK_BYTES - 1)) | (u32)at % BLOCK_BYTES;
  return (u64)(ENTRY(heap, at) / ENTRY_UNIT) * BLOCK_BYTES + at % BLOCK_BYTES;
}

/* The block must be the lane's own. */
INLINE GLOBAL u8 *to_write(Heap heap, u64 at) { return byte_of(heap.bytes, mapped(heap, at), INTERLEAVE); }

/* A block that is not the lane's own lies in one piece. */
INLINE GLOBAL u8 *to_read(Heap heap, u64 at) {
  const int is_own = is_written(heap, at);
  return byte_of(is_own ? heap.bytes : heap.zeroes, mapped(heap, at), is_own ? INTERLEAVE : 1);
}

/* Whether a store that is in bounds can go ahead. If not, the lane must claim its blocks first. */
INLINE int may_store(Heap heap, u64 at, u32 bytes) {
  return is_written(heap, at) && (at % BLOCK_BYTES + bytes <= BLOCK_BYTES || is_written(heap, at + bytes - 1));
}

#else

#define MARK(heap, at) (*locate((heap).map, (at) / BLOCK_BYTES, 4))

INLINE int is_written(Heap heap, u64 at) { return MARK(heap, at); }
INLINE GLOBAL u8 *to_write(Heap heap, u64 at) { return byte_of(heap.bytes, at, INTERLEAVE); }
INLINE GLOBAL u8 *to_read(Heap heap, u64 at) { return to_write(heap, at); }

/* Only the block in which a store starts is marked. A mark covers SPILL_BYTES of the next too. */
INLINE int may_store(Heap heap, u64 at, u32 bytes) { return MARK(heap, at) = 1; }

#endif

/* The first two arguments of an access at a constant offset. Where words are interleaved, a compiler does
 * not see that accesses with one base are constants apart, so the offset moves the heap instead. */
#define AT(base, offset) ((u64)(base) + (offset))
#if INTERLEAVE > 1 && !PAGED
INLINE Heap moved(Heap heap, u64 device_bytes) {
  heap.bytes += device_bytes;
  return heap;
}
#define WORDS_OF(offset) ((u64)(offset) / 4 * 4 * INTERLEAVE)
#define PLACE(base, offset) moved(heap, WORDS_OF(offset)), (u32)(base) + (offset) % 4
#else
#define PLACE(base, offset) heap, AT(base, offset)
#endif
/* A byte at an unknown place in its word shares nothing with its neighbours. */
#define BYTE_PLACE(base, offset) heap, AT(base, offset)

/* The same for a base whose value modulo 4 is `residue`, so that the test of its alignment folds away. */
#if INTERLEAVE > 1 && !PAGED
#define WORD_PLACE(base, residue, offset) \
  moved(heap, wide_product((base) - residue, INTERLEAVE) + WORDS_OF(AT(residue, offset))), AT(residue, offset) % 4
#else
#define WORD_PLACE(base, residue, offset) heap, AT((u32)(base) & ~3u, AT(residue, offset))
#endif

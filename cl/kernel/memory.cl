/* The meaning of each load and store, and of filling and copying within the heap. */

/* The one bounds check. A start is at most the sum of two 32-bit values and a length is one, so
 * nothing wraps in 64 bits, and every unit touched is below `size` exactly if this is false. */
#define OUT_OF_BOUNDS(start, length, size) UNLIKELY((u64)(start) + (length) > (size))

/* Whether an access of any size and alignment is one access of the device. */
#define FLAT (INTERLEAVE == 1 && UNALIGNED && !PAGED)

#if FLAT
#define UNIT(T) struct __attribute__((packed, may_alias)) { T value; }
#else
#define UNIT(T) struct MAY_ALIAS { T value; }
#endif
typedef UNIT(u16) Unit16;
typedef UNIT(u32) Unit32;
typedef UNIT(u64) Unit64;

INLINE u8 load8(Heap heap, u64 at) { return *to_read(heap, at); }
INLINE void store8(Heap heap, u64 at, u8 value) { *to_write(heap, at) = value; }

#if FLAT

#define ACCESS(bits) \
  INLINE u##bits load##bits(Heap heap, u64 at) { return ((GLOBAL Unit##bits *)to_read(heap, at))->value; } \
  INLINE void store##bits(Heap heap, u64 at, u##bits value) { ((GLOBAL Unit##bits *)to_write(heap, at))->value = value; }
ACCESS(16)
ACCESS(32)
ACCESS(64)

#else

/* An alignment hint is no promise. A load takes the words that it touches and shifts them, which is so
 * short that a GPU's compiler predicates it, and can keep many loads under way. */
#define NTH_WORD(n) ((GLOBAL Unit32 *)to_read(PLACE((u32)at & ~3u, 4 * n)))->value
#define STRADDLING(lower, higher) (u32)(((u64)(higher) << 32 | (lower)) >> (u32)at % 4 * 8)

/* Up to 4 bytes, with other bits above them. */
INLINE u32 load_within(Heap heap, u64 at, u32 bytes) {
  u32 lower = NTH_WORD(0);
  if (UNLIKELY((u32)at % 4 + bytes > 4)) return STRADDLING(lower, NTH_WORD(1));
  return bytes == 4 ? lower : STRADDLING(lower, 0);
}

INLINE u16 load16(Heap heap, u64 at) { return (u16)load_within(heap, at, 2); }
INLINE u32 load32(Heap heap, u64 at) { return load_within(heap, at, 4); }

INLINE u64 load64(Heap heap, u64 at) {
  u32 lower = NTH_WORD(0), higher = NTH_WORD(1);
  if (UNLIKELY((u32)at % 4)) {
    lower = STRADDLING(lower, higher);
    higher = STRADDLING(higher, NTH_WORD(2));
  }
  return (u64)higher << 32 | lower;
}

NOINLINE void store_bytewise(Heap heap, u64 at, u32 bytes, u64 value) {
  ROLLED for (u32 i = 0; i < bytes; i++) store8(heap, at + i, (u8)(value >> (8 * i)));
}

INLINE void store16(Heap heap, u64 at, u16 value) {
  if (UNLIKELY((u32)at % 2)) store_bytewise(heap, at, 2, value);
  else ((GLOBAL Unit16 *)to_write(heap, at))->value = value;
}

#define NTH_WORD_TO_WRITE(n) ((GLOBAL Unit32 *)to_write(PLACE((u32)at & ~3u, 4 * n)))->value

INLINE void store32(Heap heap, u64 at, u32 value) {
  if (UNLIKELY((u32)at % 4)) store_bytewise(heap, at, 4, value);
  else NTH_WORD_TO_WRITE(0) = value;
}

INLINE void store64(Heap heap, u64 at, u64 value) {
  if (UNLIKELY((u32)at % 4)) {
    store_bytewise(heap, at, 8, value);
  } else {
    NTH_WORD_TO_WRITE(0) = (u32)value;
    NTH_WORD_TO_WRITE(1) = (u32)(value >> 32);
  }
}

#endif

/* The caller has checked the bounds, and for a store has asked `may_store`. */
#define LOAD_ONE(name, T, via, bits, cell) \
  INLINE T name(Heap heap, u64 at) { return T##_from((u64)(via)load##bits(heap, at)); }
#define STORE_ONE(name, T, bits, cell) \
  INLINE void name(Heap heap, u64 at, T value) { store##bits(heap, at, (u##bits)T##_bits(value)); }

/* The last two move a vector's lower half, once all of it has been checked. */
#define EACH_ACCESS(LOAD, STORE) \
  LOAD(I32Load, i32, u32, 32, 32) \
  LOAD(I64Load, i64, u64, 64, 64) \
  LOAD(F32Load, f32, u32, 32, 32) \
  LOAD(F64Load, f64, u64, 64, 64) \
  LOAD(I32Load8S, i32, s8, 8, 32) \
  LOAD(I32Load8U, i32, u8, 8, 32) \
  LOAD(I32Load16S, i32, s16, 16, 32) \
  LOAD(I32Load16U, i32, u16, 16, 32) \
  LOAD(I64Load8S, i64, s8, 8, 32) \
  LOAD(I64Load8U, i64, u8, 8, 32) \
  LOAD(I64Load16S, i64, s16, 16, 32) \
  LOAD(I64Load16U, i64, u16, 16, 32) \
  LOAD(I64Load32S, i64, s32, 32, 32) \
  LOAD(I64Load32U, i64, u32, 32, 32) \
  STORE(I32Store, i32, 32, 32) \
  STORE(I64Store, i64, 64, 64) \
  STORE(F32Store, f32, 32, 32) \
  STORE(F64Store, f64, 64, 64) \
  STORE(I32Store8, i32, 8, 32) \
  STORE(I32Store16, i32, 16, 32) \
  STORE(I64Store8, i64, 8, 32) \
  STORE(I64Store16, i64, 16, 32) \
  STORE(I64Store32, i64, 32, 32) \
  LOAD(V128Load, i64, u64, 64, 64) \
  STORE(V128Store, i64, 64, 64)
EACH_ACCESS(LOAD_ONE, STORE_ONE)

/* Ranges move in aligned words where the layout cares, and in any 8 bytes where it does not.
 * There a range that is long enough first moves in runs, which drivers do not find for themselves. */
#define RUN 32
#if FLAT
typedef u64 RunValue __attribute__((vector_size(RUN)));
typedef UNIT(RunValue) Run;
#define copy_run(to, from) (((GLOBAL Run *)(to))->value = ((GLOBAL const Run *)(from))->value)
#define fill_run(to, word) (((GLOBAL Run *)(to))->value = (RunValue){word, word, word, word})
#define STRIDE 8
#define load_stride load64
#define store_stride store64
#else
#define copy_run(to, from)
#define fill_run(to, word)
#define STRIDE 4
#define load_stride load32
#define store_stride store32
#endif
#define MISALIGNED(at) (!FLAT && (at) % STRIDE)

#if FLAT && LINKED

/* On the host, the C library has the fastest. */
INLINE void fill_range(Heap heap, u64 to, u8 value, u32 bytes) { __builtin_memset(heap.bytes + to, value, bytes); }
INLINE void move_range(Heap heap, u64 to, u64 from, u32 bytes) { __builtin_memmove(heap.bytes + to, heap.bytes + from, bytes); }

#else

INLINE void fill_range(Heap heap, u64 to, u8 value, u32 bytes) {
  const u64 end = to + bytes, word = value * 0x0101010101010101ul;
  ROLLED for (; FLAT && to + RUN <= end; to += RUN) fill_run(heap.bytes + to, word);
  ROLLED for (; to < end && MISALIGNED(to); to++) store8(heap, to, value);
  ROLLED for (; to + STRIDE <= end; to += STRIDE) store_stride(heap, to, word);
  ROLLED for (; to < end; to++) store8(heap, to, value);
}

/* The ranges may overlap. */
INLINE void move_range(Heap heap, u64 to, u64 from, u32 bytes) {
  if (to <= from || to >= from + bytes) {
    u64 i = 0;
    ROLLED for (; FLAT && i + RUN <= bytes; i += RUN) copy_run(heap.bytes + to + i, heap.bytes + from + i);
    ROLLED for (; i < bytes && MISALIGNED(to + i); i++) store8(heap, to + i, load8(heap, from + i));
    ROLLED for (; i + STRIDE <= bytes; i += STRIDE) store_stride(heap, to + i, load_stride(heap, from + i));
    ROLLED for (; i < bytes; i++) store8(heap, to + i, load8(heap, from + i));
  } else {
    u64 i = bytes;
    ROLLED for (; FLAT && i >= RUN; i -= RUN) copy_run(heap.bytes + to + i - RUN, heap.bytes + from + i - RUN);
    ROLLED for (; i > 0 && MISALIGNED(to + i); i--) store8(heap, to + i - 1, load8(heap, from + i - 1));
    ROLLED for (; i >= STRIDE; i -= STRIDE)
      store_stride(heap, to + i - STRIDE, load_stride(heap, from + i - STRIDE));
    ROLLED for (; i > 0; i--) store8(heap, to + i - 1, load8(heap, from + i - 1));
  }
}

#endif

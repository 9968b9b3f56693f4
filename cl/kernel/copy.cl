/* Copies between a lane's spaces and plain bytes, by words where both sides are aligned. */

INLINE GLOBAL u8 *in_space(Vm *vm, u32 space, u64 at) {
  if (space == SPACE_HEAP) return to_read(vm->heap, at);
  return space == SPACE_STACK ? locate((Space)vm->stack, at, SLOT_BYTES) : locate(vm->tables, at, 4);
}

#define WORDWISE(plain, at) (FLAT || ((u64)(plain) | (at)) % 4 == 0)
#define WORD_AT(pointer) ((GLOBAL Unit32 *)(pointer))->value

/* A range of the heap must have been made writable. */
NOINLINE void copy_in(Vm *vm, u32 space, u64 to, GLOBAL const u8 *from, u32 bytes) {
  u64 i = 0;
#if FLAT && LINKED
  __builtin_memcpy(in_space(vm, space, to), from, i = bytes);
#elif FLAT
  for (GLOBAL u8 *start = in_space(vm, space, to); i + RUN <= bytes; i += RUN) copy_run(start + i, from + i);
#endif
  if (WORDWISE(from, to)) {
    ROLLED for (; i + 4 <= bytes; i += 4) WORD_AT(in_space(vm, space, to + i)) = WORD_AT(from + i);
  }
  ROLLED for (; i < bytes; i++) *in_space(vm, space, to + i) = from[i];
}

NOINLINE void copy_out(GLOBAL u8 *to, Vm *vm, u32 space, u64 from, u32 bytes) {
  u64 i = 0;
#if FLAT && LINKED
  __builtin_memcpy(to, in_space(vm, space, from), i = bytes);
#elif FLAT
  for (GLOBAL u8 *start = in_space(vm, space, from); i + RUN <= bytes; i += RUN) copy_run(to + i, start + i);
#endif
  if (WORDWISE(to, from)) {
    ROLLED for (; i + 4 <= bytes; i += 4) WORD_AT(to + i) = WORD_AT(in_space(vm, space, from + i));
  }
  ROLLED for (; i < bytes; i++) to[i] = *in_space(vm, space, from + i);
}

/* Makes blocks of the heap writable, and gives blocks of any space their initial content back. */

/* Where the module's data has the initial content of the block at `at`. */
INLINE u32 initial_content(Vm *vm, u32 space, u64 at) {
  GLOBAL const Module *module = vm->module;
  u32 block = (u32)(at / BLOCK_BYTES);
  if (block >= module->image_blocks[space]) return module->zeroes;
  return MODULE_DATA(vm, u32, module->images[space])[block];
}

/* `at` starts a block, and `bytes` is a block at most. */
INLINE void copy_initial(Vm *vm, u32 space, u64 at, u32 bytes) {
  copy_in(vm, space, at, MODULE_DATA(vm, u8, initial_content(vm, space, at)), bytes);
  vm->toil += bytes * WORK_PER_BYTE;
}

#if PAGED

#define NO_FRAME 0u
#define FRAME_IS_COMING 1u
#define FIRST_FRAME 2u

/* The lanes of a row share a frame for each block, so that their accesses coalesce. It is the
 * row's for good, and serves its next jobs too. Whoever comes first takes it from the pool. The
 * others cannot wait for that in a loop, since a warp may run only one of its paths. */
INLINE u32 frame_for(Vm *vm, u64 at) {
  GLOBAL Word *shared = vm->frames + at / BLOCK_BYTES;
  u32 frame = ATOMIC_REPLACE(shared, NO_FRAME, FRAME_IS_COMING);
  if (frame == FRAME_IS_COMING) vm->contended = 1;
  if (frame != NO_FRAME) return frame;
  u32 taken = ATOMIC_INCREMENT((GLOBAL Word *)(vm->mailbox + LAUNCH(vm)->frames_taken));
  if (taken < LAUNCH(vm)->frames) frame = FIRST_FRAME + taken;
  else stop(vm, HYPERCALL_POOL, 0, 0);
  ATOMIC_REPLACE(shared, FRAME_IS_COMING, frame);
  return frame;
}

INLINE int claim_block(Vm *vm, u64 at) {
  if (is_written(vm->heap, at)) return 1;
  u32 frame = frame_for(vm, at);
  if (frame < FIRST_FRAME) return 0;
  ENTRY(vm->heap, at) = (frame - FIRST_FRAME) * 2 + 1;
  copy_initial(vm, SPACE_HEAP, at, BLOCK_BYTES);
  return 1;
}

INLINE void restore_block(Vm *vm, u64 at, u64 end) {
  ENTRY(vm->heap, at) = (initial_content(vm, SPACE_HEAP, at) - vm->module->zeroes) * 2;
}

/* The first block from `at` on that may have been written. */
INLINE u64 skip_unwritten(Heap heap, u64 at) { return is_written(heap, at) ? at : at + BLOCK_BYTES; }

#else

INLINE int claim_block(Vm *vm, u64 at) { return MARK(vm->heap, at) = 1; }

INLINE void restore_block(Vm *vm, u64 at, u64 end) {
  copy_initial(vm, SPACE_HEAP, at, BLOCK_BYTES);
  if (at + BLOCK_BYTES < end) copy_initial(vm, SPACE_HEAP, at + BLOCK_BYTES, SPILL_BYTES);
  MARK(vm->heap, at) = 0;
}

INLINE u64 skip_unwritten(Heap heap, u64 at) {
  const u64 blocks_in_word = 4 * BLOCK_BYTES;
  if (!WORD(heap.map, at / blocks_in_word)) return at - at % blocks_in_word + blocks_in_word;
  return is_written(heap, at) ? at : at + BLOCK_BYTES;
}

#endif

/* Whether a range that is in bounds can be written now. If not, the lane has stopped to ask for
 * more frames, or is contended; either way it must try again. */
NOINLINE int make_writable(Vm *vm, u64 start, u32 bytes) {
  if (!bytes) return 1;
  ROLLED for (u64 at = start - start % BLOCK_BYTES; at < start + bytes; at += BLOCK_BYTES)
    if (!claim_block(vm, at)) return 0;
  return 1;
}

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
  vm->unfuelled_work += bytes * WORK_PER_BYTE;
}

#if PAGED

#if WARP > 1 && INTERLEAVE != WARP
#error "The lanes of a warp take pages together, so they must be the lanes that share a page."
#endif

/* Whether a range that is in bounds can be written now. If not, the lane must leave its instruction
 * undone, and try it again after `claim_wanted_blocks`. */
NOINLINE int make_writable(Vm *vm, u64 start, u32 bytes) {
  ROLLED for (u64 at = start; at < start + bytes; at += BLOCK_BYTES - at % BLOCK_BYTES) {
    if (is_written(vm->heap, at)) continue;
    vm->wanted_address = (u32)at;
    vm->wanted_bytes = (u32)(start + bytes - at);
    return 0;
  }
  return 1;
}

/* One more than the number of the row's page for a block, or 0 if the pool is empty. The lanes of a
 * row share it, so that their accesses coalesce. It is the row's for good, and serves its next jobs too. */
INLINE u32 page_for(Vm *vm, u32 block) {
  if (!vm->row_pages[block]) {
    u32 taken = ATOMIC_ADD(&COUNTERS(vm)->pool_pages, 1);
    if (taken < LAUNCH(vm)->pool_pages) vm->row_pages[block] = taken + 1;
  }
  return vm->row_pages[block];
}

NOINLINE void own_block(Vm *vm, u64 at, u32 page) {
  ENTRY(vm->heap, at) = page * ENTRY_UNIT + 1;
  GLOBAL const Word *from = in_global(MODULE_DATA(vm, Word, initial_content(vm, SPACE_HEAP, at)));
  const Space to = in_global(to_write(vm->heap, at));
  ROLLED for (u32 i = 0; i < BLOCK_BYTES / 4; i += 4) {
    u32 a = from[i], b = from[i + 1], c = from[i + 2], d = from[i + 3];
    GLOBAL Word *words = &WORD(to, i);
    WORD(words, 0) = a, WORD(words, 1) = b, WORD(words, 2) = c, WORD(words, 3) = d;
  }
  vm->unfuelled_work += BLOCK_BYTES * WORK_PER_BYTE;
}

/* The lane's vote for the first block that it wants and does not own, or 0. No two are equal. */
INLINE u32 wanted_block_vote(Vm *vm) {
  u32 bytes = vm->wanted_bytes;
  vm->wanted_bytes = 0;
  if (!bytes || make_writable(vm, vm->wanted_address, bytes)) return 0;
  return (vm->wanted_address / BLOCK_BYTES + 1) * WARP + LANE_IN_WARP;
}

/* Gives each lane the range that it wants, or stops it to ask for a larger pool. Says whether any lane
 * got a block. Every lane of the warp must call it.
 *
 * All lanes that can run take a block when the first one wants it. The page has room for them anyway,
 * and copying costs a warp as much for one lane as for all. They would else each copy it alone, and
 * fall out of step with the others while they do. */
INLINE int claim_wanted_blocks(Vm *vm, Ballot ballot) {
  int has_claimed = 0;
  ROLLED for (;;) {
    const u32 vote = wanted_block_vote(vm), winner = warp_max32(ballot, vote);
    if (!winner) return has_claimed;
    const u32 block = winner / WARP - 1, page = warp_max32(ballot, vote == winner ? page_for(vm, block) : 0);
    SHARE_STORES();
    const u64 at = (u64)block * BLOCK_BYTES;
    const int wants_it = vote / WARP == winner / WARP;
    if (page && (wants_it || (!vm->stopped && at < vm->heap_bytes && !is_written(vm->heap, at)))) {
      own_block(vm, at, page - 1);
    } else if (wants_it) {
      stop(vm, HYPERCALL_POOL, 0, 0);
      vm->wanted_bytes = 0;
    }
    has_claimed |= page != 0;
  }
}

INLINE void restore_block(Vm *vm, u64 at, u64 end) {
  ENTRY(vm->heap, at) = (initial_content(vm, SPACE_HEAP, at) - vm->module->zeroes) / (BLOCK_BYTES / 4) * ENTRY_UNIT;
}

/* The first block from `at` on that may have been written. */
INLINE u64 skip_unwritten(Heap heap, u64 at) { return is_written(heap, at) ? at : at + BLOCK_BYTES; }

#else

NOINLINE int make_writable(Vm *vm, u64 start, u32 bytes) {
  ROLLED for (u64 at = start; at < start + bytes; at += BLOCK_BYTES - at % BLOCK_BYTES) MARK(vm->heap, at) = 1;
  return 1;
}

INLINE int claim_wanted_blocks(Vm *vm, Ballot ballot) { return 0; }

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

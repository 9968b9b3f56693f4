/* The two kernels for lockstep. Each work-item takes a whole warp. */

KERNEL(data_init) {
  GLOBAL const WarpEntry *entry = WARP_ENTRY(WORK_ITEM);
  FOR_LANES(lane, entry->commanded) {
    Vm vm;
    OPEN_LANE(&vm, entry, lane);
    initialise(&vm);
  }
}

INLINE GLOBAL const Transfer *next_restoration(Vm *vm) {
  GLOBAL const Transfer *next = TRANSFERS(vm) + vm->lane->transfers_done;
  if (vm->lane->transfers_done == STATE(vm)->transfer_count) return 0;
  return next->kind == TRANSFER_RESTORE && next->space == SPACE_HEAP ? next : 0;
}

/* Lanes that restore one range of their heaps do it by rows. Each by itself would pass over all the others' words. */
NOINLINE void restore_together(Warp *warp) {
  FOR_LANES(leader, ALL_LANES) {
    GLOBAL const Transfer *range = next_restoration(warp->lanes + leader);
    Mask mask = 0;
    FOR_LANES(lane, range ? ALL_LANES : 0) {
      Vm *vm = warp->lanes + lane;
      GLOBAL const Transfer *theirs = next_restoration(vm);
      if (!theirs || theirs->address != range->address || theirs->bytes != range->bytes) continue;
      mask |= 1 << lane;
      vm->lane->transfers_done++;
      vm->unfuelled_work += range->bytes * WORK_PER_BYTE;
    }
    u32 kept[LOCKSTEP];
    for (u32 lane = 0; lane < LOCKSTEP; lane++) kept[lane] = (mask >> lane & 1) - 1;
    for (u64 done = 0; mask && done < range->bytes; done += BLOCK_BYTES) {
      const u64 at = range->address + done;
      GLOBAL const u32 *words = MODULE_DATA(warp->lanes, u32, initial_content(warp->lanes, SPACE_HEAP, at));
      GLOBAL Word *row = (GLOBAL Word *)(warp->heap + at * LOCKSTEP);
      for (u32 i = 0; i < BLOCK_BYTES / 4; i++, row += LOCKSTEP) {
        const u32 word = words[i];
        if (mask == ALL_LANES) for (u32 lane = 0; lane < LOCKSTEP; lane++) row[lane] = word;
        else for (u32 lane = 0; lane < LOCKSTEP; lane++) row[lane] = (row[lane] & kept[lane]) | (word & ~kept[lane]);
      }
    }
  }
}

KERNEL(wasm_entry) {
  Warp warp;
  SliceCounters counters[LOCKSTEP];
  GLOBAL const WarpEntry *entry = WARP_ENTRY(WORK_ITEM);
  FOR_LANES(lane, ALL_LANES) OPEN_LANE(warp.lanes + lane, entry, lane);
  warp.heap = warp.lanes->heap.bytes;
  warp.stack = warp.lanes->stack;
  warp.stack_slots = warp.lanes->stack_slots;
  warp.misses = 0;
  restore_together(&warp);

  /* The lanes start together, so none runs while another has transfers to come. */
  u32 is_held = 0;
  FOR_LANES(lane, ALL_LANES) {
    Vm *vm = warp.lanes + lane;
    do_transfers(vm);
    is_held |= vm->lane->transfers_done < STATE(vm)->transfer_count || vm->lane->flags & FLAG_LOADING;
    counters[lane] = begin_slice(vm, entry);
  }
  const u32 used = is_held ? 0 : run_slice(&warp, counters, entry->slice);
  FOR_LANES(lane, ALL_LANES) end_slice(warp.lanes + lane, entry, counters + lane, used);
}

/* The two kernels. Each work-item takes one lane of one of the launch's warps. */

/* A block of several warps is filled up with empty entries. */
#define RETURN_IF_EMPTY(entry) if (BLOCK_WARPS > 1 && !((Lanes)(entry)->running | (Lanes)(entry)->commanded)) return

KERNEL(data_init) {
  GLOBAL const WarpEntry *entry = WARP_ENTRY(WORK_ITEM / WARP);
  if (!((Lanes)entry->commanded >> LANE_IN_WARP & 1)) return;
  Vm vm;
  OPEN_LANE(&vm, entry, LANE_IN_WARP);
  initialise(&vm);
}

/* Carries out the host's commands, then runs each lane until it stops or its slice is over. */
KERNEL(wasm_entry) {
  DECLARE_BALLOT(ballot);
  GLOBAL const WarpEntry *entry = WARP_ENTRY(WORK_ITEM / WARP);
  RETURN_IF_EMPTY(entry);
  Vm vm;
  OPEN_LANE(&vm, entry, LANE_IN_WARP);
  do do_transfers(&vm);
  while (claim_wanted_blocks(&vm, ballot));
  SliceCounters counters = begin_slice(&vm, entry);
  const int is_first_running = ((Lanes)entry->running & -(Lanes)entry->running) >> LANE_IN_WARP & 1;
  if (WORK_ITEM / WARP < LAUNCH(&vm)->counting_warps && is_first_running && !vm.stopped) start_counting_calls(&vm);
  end_slice(&vm, entry, &counters, run_slice(&vm, &counters, entry->slice, ballot));
}

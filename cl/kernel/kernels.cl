/* The two kernels. Each work-item takes one record of the mailbox. */

#define BUFFERS \
  GLOBAL u8 *mailbox, GLOBAL const u8 *module, GLOBAL const u8 *code, GLOBAL u8 *heaps, \
  GLOBAL u8 *stacks, GLOBAL u8 *tables

INLINE void open_lane(Vm *vm, BUFFERS, u32 record) {
  GLOBAL const Launch *launch = (GLOBAL const Launch *)mailbox;
  GLOBAL Lane *lane = (GLOBAL Lane *)(mailbox + launch->lanes) + record;
  vm->mailbox = mailbox;
  vm->lane = lane;
  vm->module = (GLOBAL const Module *)module;
  vm->code = (GLOBAL const Instruction *)code;
  vm->heap = lane_space(heaps, launch->capacity[SPACE_HEAP], lane->place, cell_of(SPACE_HEAP));
  vm->stack = (Slots)lane_space(stacks, launch->capacity[SPACE_STACK], lane->place, cell_of(SPACE_STACK));
  vm->tables = lane_space(tables, launch->capacity[SPACE_TABLES], lane->place, cell_of(SPACE_TABLES));
  vm->heap_bytes = (u64)lane->pages * PAGE_BYTES;
  vm->stack_slots = launch->stack_slots;
  vm->pc = lane->pc;
  vm->sp = lane->sp;
  vm->stopped = !(lane->flags & FLAG_RUN);
  vm->fuel = 0;
  vm->detour = 0;
  vm->origin = 0;
  vm->in_company = 0;
  vm->meet = 0;
}

/* Gives lanes, or the next part of them, the module's initial memory, globals and tables. */
KERNEL(data_init, BUFFERS) {
  Vm vm;
  open_lane(&vm, mailbox, module, code, heaps, stacks, tables, WORK_ITEM);
  initialise(&vm);
}

/* Delivers the host's replies, then runs each lane until it stops or its slice is over. */
KERNEL(wasm_entry, BUFFERS) {
  Vm vm;
  open_lane(&vm, mailbox, module, code, heaps, stacks, tables, WORK_ITEM);
  exchange(&vm);

  GLOBAL Lane *lane = vm.lane;
  Tally tally = {0, 0, lane->sample_phase, 0, 0};
#if WARP == 1
  lane->slice = run_slice(&vm, &tally, lane->slice);
#else
  DECLARE_BALLOT(ballot);
  lane->slice = run_slice(&vm, &tally, lane->slice, ballot);
#endif
  lane->work = tally.work;
  lane->fuel += tally.fuel;
  lane->interpreted += tally.interpreted;
  lane->pc = vm.pc;
  lane->sp = vm.sp;
}

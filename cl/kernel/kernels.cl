/* The two kernels. Each work-item takes one record of the mailbox. */

#define BUFFERS \
  GLOBAL u8 *mailbox, GLOBAL const u8 *module, GLOBAL const u8 *code, GLOBAL u8 *heaps, \
  GLOBAL u8 *stacks, GLOBAL u8 *tables, GLOBAL u8 *maps, GLOBAL u8 *pool
#define OPEN_LANE(vm) open_lane(vm, mailbox, module, code, heaps, stacks, tables, maps, pool, WORK_ITEM)

INLINE void open_lane(Vm *vm, BUFFERS, u32 record) {
  GLOBAL const Launch *launch = (GLOBAL const Launch *)mailbox;
  GLOBAL Lane *lane = (GLOBAL Lane *)(mailbox + launch->lanes) + record;
  u32 place = lane->place;
  vm->mailbox = mailbox;
  vm->lane = lane;
  vm->module = (GLOBAL const Module *)module;
  vm->code = (GLOBAL const Instruction *)code;
#if PAGED
  vm->heap.bytes = lane_space(pool, 0, place, 4);
  vm->heap.zeroes = (GLOBAL u8 *)MODULE_DATA(vm, u8, vm->module->zeroes);
  vm->frames = (GLOBAL Word *)lane_space(heaps, launch->pitch[SPACE_HEAP], place, 0);
#else
  vm->heap.bytes = lane_space(heaps, launch->pitch[SPACE_HEAP], place, 4);
#endif
  vm->heap.map = lane_space(maps, launch->pitch[SPACE_MAP], place, 4);
  vm->stack = (Slots)lane_space(stacks, launch->pitch[SPACE_STACK], place, SLOT_BYTES);
  vm->tables = lane_space(tables, launch->pitch[SPACE_TABLES], place, 4);
  vm->heap_bytes = (u64)lane->pages * PAGE_BYTES;
  vm->stack_slots = launch->stack_slots;
  vm->pc = lane->pc;
  vm->sp = lane->sp;
  vm->stopped = !(lane->flags & FLAG_RUN);
  vm->fuel = 0;
  vm->detour = vm->toil = vm->contended = vm->store_address = vm->store_bytes = 0;
  vm->origin = vm->in_company = vm->meet = 0;
}

/* Gives new lanes, or the next part of them, the module's initial memory. */
KERNEL(data_init, BUFFERS) {
  Vm vm;
  OPEN_LANE(&vm);
  ROLLED for (u32 i = 0; i < vm.lane->transfer_count; i++)
    if (TRANSFERS(&vm)[i].kind == TRANSFER_INIT) restore(&vm, TRANSFERS(&vm) + i);
  vm.lane->work = vm.toil;
}

/* Delivers the host's orders, then runs each lane until it stops or its slice is over. */
KERNEL(wasm_entry, BUFFERS) {
  DECLARE_BALLOT(ballot);
  Vm vm;
  OPEN_LANE(&vm);
  for (u32 contended = 1; contended;) {
    contended = exchange(&vm);
    if (PAGED) contended = (u32)warp_max(ballot, contended);
  }
  vm.stopped |= vm.lane->transfers_done < vm.lane->transfer_count;
  vm.lane->transfer_work = vm.lane->work + vm.toil;
  vm.toil = 0;

  Tally tally = {0, 0, vm.lane->sample_phase, 0, 0};
  u32 used = run_slice(&vm, &tally, vm.lane->slice, ballot);
  GLOBAL Lane *lane = vm.lane;
  lane->slice = used;
  lane->work = tally.work;
  lane->fuel += tally.fuel;
  lane->interpreted += tally.interpreted;
  if (!vm.stopped) lane->reason = vm.origin;
  lane->pc = vm.pc;
  lane->sp = vm.sp;
}

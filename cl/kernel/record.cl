/* Takes a lane from its record in the mailbox, and puts it back. */

#define BUFFERS \
  GLOBAL u8 *mailbox, GLOBAL const u8 *module, GLOBAL const u8 *code, GLOBAL u8 *heaps, \
  GLOBAL u8 *stacks, GLOBAL u8 *tables, GLOBAL u8 *maps, GLOBAL u8 *pool
#define OPEN_LANE(vm, record) open_lane(vm, mailbox, module, code, heaps, stacks, tables, maps, pool, record)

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
  vm->detour = vm->toil = vm->wanted_address = vm->wanted_bytes = 0;
  vm->origin = vm->in_company = vm->meet = 0;
}

/* Gives a new lane, or the next part of it, the module's initial memory. */
INLINE void initialise(Vm *vm) {
  ROLLED for (u32 i = 0; i < vm->lane->transfer_count; i++)
    if (TRANSFERS(vm)[i].kind == TRANSFER_INIT) restore(vm, TRANSFERS(vm) + i);
  vm->lane->work = vm->toil;
}

INLINE Tally begin_slice(Vm *vm) {
  vm->stopped |= vm->lane->transfers_done < vm->lane->transfer_count;
  vm->lane->transfer_work = vm->lane->work + vm->toil;
  vm->toil = 0;
  Tally tally = {0, 0, vm->lane->sample_phase, 0, 0};
  return tally;
}

INLINE void end_slice(Vm *vm, Tally *tally, u32 used) {
  GLOBAL Lane *lane = vm->lane;
  lane->slice = used;
  lane->work = tally->work;
  lane->fuel += tally->fuel;
  lane->interpreted += tally->interpreted;
  if (!vm->stopped) lane->reason = vm->origin;
  lane->pc = vm->pc;
  lane->sp = vm->sp;
}

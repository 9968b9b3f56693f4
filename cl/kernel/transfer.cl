/* Carries out the copies that the host has ordered for a lane. The host checks their bounds and
 * keeps them short enough for a slice; it knows nothing of the layout. */

INLINE Space space_of(Vm *vm, u32 space) {
  return space == SPACE_HEAP ? vm->heap : space == SPACE_STACK ? (Space)vm->stack : vm->tables;
}

INLINE u32 cell_of(u32 space) { return space == SPACE_STACK ? SLOT_BYTES : 4; }

#define FOR_EACH_TRANSFER(vm, transfer) \
  for (GLOBAL const Transfer *transfer = (GLOBAL const Transfer *)((vm)->mailbox + (vm)->lane->transfers), \
                             *end = transfer + (vm)->lane->transfer_count; \
       transfer < end; transfer++)

INLINE void copy_image(Vm *vm, GLOBAL const Transfer *transfer) {
  Space space = space_of(vm, transfer->space);
  u32 cell = cell_of(transfer->space);
  GLOBAL const u32 *blocks = MODULE_DATA(vm, u32, vm->module->images[transfer->space]);
  for (u32 done = 0; done < transfer->bytes; done += BLOCK_BYTES) {
    u32 address = transfer->address + done, bytes = MIN(transfer->bytes - done, BLOCK_BYTES);
    u32 content = blocks[address / BLOCK_BYTES];
    if (content) copy_in(space, cell, address, MODULE_DATA(vm, u8, content), bytes);
    else clear(space, cell, address, bytes);
  }
}

INLINE void initialise(Vm *vm) {
  FOR_EACH_TRANSFER(vm, transfer)
    if (transfer->kind == TRANSFER_INIT) copy_image(vm, transfer);
}

INLINE void exchange(Vm *vm) {
  FOR_EACH_TRANSFER(vm, transfer) {
    Space space = space_of(vm, transfer->space);
    u32 cell = cell_of(transfer->space);
    if (transfer->kind == TRANSFER_WRITE)
      copy_in(space, cell, transfer->address, vm->mailbox + transfer->data, transfer->bytes);
    if (transfer->kind == TRANSFER_READ)
      copy_out(OUTBOX(vm) + transfer->data, space, cell, transfer->address, transfer->bytes);
  }
}

/* Carries out the copies that the host has ordered for a lane. The host checks their bounds and
 * knows nothing of the layout. */

#define TRANSFERS(vm) ((GLOBAL const Transfer *)((vm)->mailbox + (vm)->lane->transfers))

/* Stops once it has done the work that `data` allows. What it did need not be done again. */
INLINE int reset(Vm *vm, GLOBAL const Transfer *transfer) {
  u64 at = transfer->address, end = at + transfer->bytes;
  ROLLED while (at < end) {
    u64 next = skip_unwritten(vm->heap, at);
    if (next == at && vm->toil >= transfer->data) return 0;
    if (next == at) restore_block(vm, at, LAUNCH(vm)->capacity[SPACE_HEAP]);
    at = MAX(next, at + BLOCK_BYTES);
  }
  return 1;
}

INLINE void restore(Vm *vm, GLOBAL const Transfer *transfer) {
  u64 end = (u64)transfer->address + transfer->bytes;
  ROLLED for (u64 at = transfer->address; at < end; at += BLOCK_BYTES) {
    if (transfer->space == SPACE_HEAP) restore_block(vm, at, end);
    else copy_initial(vm, transfer->space, at, (u32)MIN(end - at, BLOCK_BYTES));
  }
}

/* Says whether it is done. If not, it will be ordered again. */
INLINE int carry_out(Vm *vm, GLOBAL const Transfer *transfer) {
  u32 space = transfer->space, address = transfer->address, bytes = transfer->bytes;
  GLOBAL u8 *outbox = OUTBOX(vm) + transfer->data;
  switch (transfer->kind) {
  case TRANSFER_RESET: return reset(vm, transfer);
  case TRANSFER_RESTORE: restore(vm, transfer); break;
  case TRANSFER_SURVEY:
    ROLLED for (u32 i = 0; i < bytes / BLOCK_BYTES; i++) outbox[i] = is_written(vm->heap, address + i * BLOCK_BYTES);
    break;
  case TRANSFER_WRITE:
    if (space == SPACE_HEAP && !make_writable(vm, address, bytes)) return 0;
    copy_in(vm, space, address, vm->mailbox + transfer->data, bytes);
    vm->toil += bytes * WORK_PER_BYTE;
    break;
  case TRANSFER_READ:
    copy_out(outbox, vm, space, address, bytes);
    vm->toil += bytes * WORK_PER_BYTE;
  }
  return 1;
}

/* Goes on with the lane's transfers, until one cannot be done now. */
NOINLINE void exchange(Vm *vm) {
  GLOBAL Lane *lane = vm->lane;
  ROLLED while (lane->transfers_done < lane->transfer_count && carry_out(vm, TRANSFERS(vm) + lane->transfers_done))
    lane->transfers_done++;
}

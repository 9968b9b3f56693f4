/* Carries out the transfers of a lane's command. The host checks their bounds and
 * knows nothing of the layout. */

#define TRANSFERS(vm) ((GLOBAL const Transfer *)((vm)->mailbox + STATE(vm)->transfers))

/* Stops once it has done the work that `data` allows. What it did need not be done again. */
INLINE int reset(Vm *vm, GLOBAL const Transfer *transfer) {
  u64 at = transfer->address, end = at + transfer->bytes;
  ROLLED while (at < end) {
    u64 next = skip_unwritten(vm->heap, at);
    if (next == at && vm->unfuelled_work >= transfer->data) return 0;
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

INLINE int survey(Vm *vm, GLOBAL const Transfer *transfer) {
  const u32 blocks = transfer->bytes / BLOCK_BYTES;
  GLOBAL u8 *marks = add_log_entry(vm, LOG_DATA, blocks);
  if (!marks) return 0;
  ROLLED for (u32 i = 0; i < blocks; i++) marks[i] = is_written(vm->heap, transfer->address + i * BLOCK_BYTES);
  return 1;
}

/* Says whether it is done. If not, the host sends it again. */
INLINE int carry_out(Vm *vm, GLOBAL const Transfer *transfer) {
  u32 space = transfer->space, address = transfer->address, bytes = transfer->bytes;
  GLOBAL u8 *logged;
  switch (transfer->kind) {
  case TRANSFER_RESET: return reset(vm, transfer);
  case TRANSFER_RESTORE: restore(vm, transfer); break;
  case TRANSFER_SURVEY: return survey(vm, transfer);
  case TRANSFER_WRITE:
    if (space == SPACE_HEAP && !make_writable(vm, address, bytes)) return 0;
    copy_in(vm, space, address, vm->mailbox + STATE(vm)->data_base + transfer->data, bytes);
    vm->unfuelled_work += bytes * WORK_PER_BYTE;
    break;
  case TRANSFER_READ:
    if (!(logged = add_log_entry(vm, LOG_DATA, bytes))) return 0;
    copy_out(logged, vm, space, address, bytes);
    vm->unfuelled_work += bytes * WORK_PER_BYTE;
  }
  return 1;
}

/* Goes on with the lane's transfers, until one cannot be done now. */
NOINLINE void do_transfers(Vm *vm) {
  GLOBAL Lane *lane = vm->lane;
  ROLLED while (lane->transfers_done < STATE(vm)->transfer_count && carry_out(vm, TRANSFERS(vm) + lane->transfers_done))
    lane->transfers_done++;
}

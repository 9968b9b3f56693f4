/* The log: all bytes that lanes send to the host in one launch. Lanes take room in it with an atomic
 * addition, and each links its own entries in order. Only the used part goes over the bus. */

/* A value of `Vm.stopped`. Such a lane adds no more to the count, which therefore cannot overflow. */
#define STOPPED_BY_FULL_LOG 2u

/* Gives the room for an entry's bytes. If the log is full it gives 0, and stops the lane for this
 * launch. The lane must then leave its instruction or transfer undone, and tries it again in the next. */
NOINLINE GLOBAL u8 *add_log_entry(Vm *vm, u32 kind, u32 bytes) {
  const u32 units = 1 + (bytes + LOG_UNIT_BYTES - 1) / LOG_UNIT_BYTES;
  const u32 start = vm->stopped == STOPPED_BY_FULL_LOG ? ~0u : ATOMIC_ADD(&COUNTERS(vm)->log_units, units);
  if ((u64)start + units > LAUNCH(vm)->log_units) {
    vm->stopped = STOPPED_BY_FULL_LOG;
    return 0;
  }
  const u32 offset = LAUNCH(vm)->log + start * LOG_UNIT_BYTES, last = STATE(vm)->last_entry;
  GLOBAL LogEntry *entry = (GLOBAL LogEntry *)(vm->mailbox + offset);
  entry->next = entry->padding = 0;
  entry->kind = kind;
  entry->bytes = bytes;
  if (last) ((GLOBAL LogEntry *)(vm->mailbox + last))->next = offset;
  else vm->lane->first_entry = offset;
  STATE(vm)->last_entry = offset;
  return (GLOBAL u8 *)(entry + 1);
}

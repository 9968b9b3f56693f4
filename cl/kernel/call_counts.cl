/* Counts calls by site and callee, for the compiler to plan by.
 *
 * Only a few lanes of a launch do this, each in a hash table of its own in the log, so none waits for another.
 * A call is counted where its callee starts: in the interpreter, or as the dispatcher enters compiled code. A C call
 * within compiled code is not, and so costs nothing. */

NOINLINE void start_counting_calls(Vm *vm) {
  GLOBAL Slot *table = (GLOBAL Slot *)add_log_entry(vm, LOG_CALLS, CALL_COUNTERS * sizeof(CallCount));
  if (!table) return;
  ROLLED for (u32 i = 0; i < CALL_COUNTERS * sizeof(CallCount) / SLOT_BYTES; i++) table[i] = 0;
  vm->call_counts = (GLOBAL CallCount *)table;
  vm->lane->flags |= FLAG_COUNTED_CALLS;
}

#define COUNTS(counter) ((counter)->return_pc == return_pc && (counter)->entry == entry)

/* A call has two places in the table. If other calls have both, it takes that of the rarer one. */
INLINE void count_call(Vm *vm, u32 return_pc, u32 entry) {
  const u32 hash = (return_pc + entry * 0x9e3779b1u) * LAUNCH(vm)->call_hash_factor;
  GLOBAL CallCount *counter = vm->call_counts + hash / (u32)(0x200000000ul / CALL_COUNTERS) * 2;
  if (!COUNTS(counter) && (COUNTS(counter + 1) || counter[1].count < counter->count)) counter++;
  counter->count = COUNTS(counter) ? counter->count + 1 : 1;
  counter->return_pc = return_pc;
  counter->entry = entry;
}

#define COUNT_CALL(vm, link, entry) do if (UNLIKELY((vm)->call_counts)) count_call(vm, LINK_PC(link), entry); while (0)

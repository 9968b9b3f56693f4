/* Counts calls by site and callee, and on a CPU notes some jumps, for the compiler to plan by.
 *
 * Only a few lanes of a launch do this, each in a hash table of its own in the log, so none waits for another.
 * A call is counted where its callee starts: in the interpreter, or as the dispatcher enters compiled code. A C call
 * within compiled code is not, and so costs nothing. */

INLINE GLOBAL void *add_zeroed_entry(Vm *vm, u32 kind, u32 bytes) {
  GLOBAL Slot *slots = (GLOBAL Slot *)add_log_entry(vm, kind, bytes);
  ROLLED for (u32 i = 0; slots && i < bytes / SLOT_BYTES; i++) slots[i] = 0;
  return slots;
}

/* If the log is full, the lane stops. */
NOINLINE void start_counting_calls(Vm *vm) {
#if NOTES_JUMPS
  vm->jumps = (GLOBAL Jump *)add_zeroed_entry(vm, LOG_JUMPS, MAX_SAMPLES * JUMPS_PER_SAMPLE * sizeof(Jump));
#endif
  vm->call_counts = (GLOBAL CallCount *)add_zeroed_entry(vm, LOG_CALLS, CALL_COUNTERS * sizeof(CallCount));
  if (vm->call_counts) vm->lane->flags |= FLAG_COUNTED_CALLS;
}

#if NOTES_JUMPS
/* After each sample, the interpreter gets so little fuel that it stops at each jump. */
#define JUMPS_DUE(vm) (vm)->jumps_due
#define START_NOTING_JUMPS(vm) (vm)->jumps_due = (vm)->call_counts ? JUMPS_PER_SAMPLE : 0

/* `origin` is 0 if the interpreter stopped before it came to a jump. */
INLINE void note_jump(Vm *vm, u32 start) {
  Jump jump = {start, vm->origin};
  if (vm->origin) *vm->jumps++ = jump;
  vm->jumps_due--;
}
#else
#define JUMPS_DUE(vm) 0
#define START_NOTING_JUMPS(vm)
#define note_jump(vm, start) (void)0
#endif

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

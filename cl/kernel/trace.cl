/* Logs calls and returns, which only the simulator's build can do.
 *
 * An entry is the `pc` of an `Enter` or a `Return` with the frame's `sp`, and then the slots ahead
 * of the link, up to MAX_TRACED_SLOTS. */

#ifdef TRACES_CALLS
#define IS_TRACED(vm) ((vm)->lane->flags & FLAG_TRACED)
#else
#define IS_TRACED(vm) 0
#endif

/* Gives 0 if the log is full. The lane has then stopped, and will try again. */
INLINE int trace_frame(Vm *vm, u32 pc, u32 sp, u32 slots, u64 first) {
  slots = MIN(slots, MAX_TRACED_SLOTS);
  GLOBAL Slot *to = (GLOBAL Slot *)add_log_entry(vm, LOG_TRACE, (1 + slots) * SLOT_BYTES);
  if (!to) return 0;
  int throws = vm->module->thrown_slots && (u32)SLOT(vm->stack, vm->module->thrown);
  to[0] = LINK(pc | (throws ? TRACED_THROW : 0), sp);
  ROLLED for (u32 i = 0; i < slots; i++) to[1 + i] = i ? SLOT(vm->stack, sp + i) : first;
  return 1;
}

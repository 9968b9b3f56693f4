/* References to exceptions. Throwing and catching are ordinary code; see `lower/exception.rs`.
 *
 * The exception in flight is a run of static slots. To be referred to, it is copied into a *box*:
 * a run of words in a table that the module cannot name. Exceptions never change and have no
 * identity, so a recent box with the same content serves again, and none is ever freed. */

#define RECENT_BOXES 32u

INLINE u32 thrown_word(Vm *vm, u32 index) {
  return (u32)(SLOT(vm->stack, vm->module->thrown + index / 2) >> index % 2 * 32);
}

INLINE int box_is_equal(Vm *vm, TableRef boxes, u32 box, u32 words) {
  u32 equal = 0;
  ROLLED while (equal < words && table_get(vm, boxes, box + equal) == thrown_word(vm, equal)) equal++;
  vm->unfuelled_work += equal * INTERPRETER_WEIGHT;
  return equal == words;
}

INLINE Step box_step(Vm *vm, Slots operands) {
  TableRef boxes = table_at(vm, vm->module->boxes);
  u32 words = 2 * vm->module->thrown_slots, end = table_size(vm, boxes);
  ROLLED for (u32 back = words; back <= MIN(end, RECENT_BOXES * words); back += words)
    if (box_is_equal(vm, boxes, end - back, words)) return step_result(operands, end - back + 1);
  if (OUT_OF_BOUNDS(end, words, boxes->maximum)) return step_trap(vm, TRAP_TooManyExceptions, 0);
  if (!has_room(vm, SPACE_TABLES, (u64)(end + words) * vm->module->columns * 4)) return step_of(0, 0);
  ROLLED for (u32 i = 0; i < words; i++) table_set(vm, boxes, end + i, thrown_word(vm, i));
  SLOT(vm->stack, boxes->at) = end + words;
  vm->unfuelled_work += words * INTERPRETER_WEIGHT;
  return step_result(operands, end + 1);
}

INLINE Step unbox_step(Vm *vm, Slots operands) {
  if (!OPERAND(0)) return step_trap(vm, TRAP_NullException, 0);
  TableRef boxes = table_at(vm, vm->module->boxes);
  ROLLED for (u32 i = 0, word = OPERAND(0) - 1; i < vm->module->thrown_slots; i++, word += 2)
    SLOT(vm->stack, vm->module->thrown + i) = (u64)table_get(vm, boxes, word + 1) << 32 | table_get(vm, boxes, word);
  vm->unfuelled_work += vm->module->thrown_slots * INTERPRETER_WEIGHT;
  return step_of(1, 0);
}

/* Traps if the outermost call has ended with an exception in flight. */
INLINE int is_uncaught(Vm *vm) {
  u64 thrown = vm->module->thrown_slots ? SLOT(vm->stack, vm->module->thrown) : 0;
  if (!(u32)thrown) return 0;
  SLOT(vm->stack, vm->module->thrown) = 0;
  trap(vm, TRAP_UncaughtException, thrown >> 32);
  return 1;
}

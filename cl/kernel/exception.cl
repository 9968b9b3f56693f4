/* References to exceptions. Throwing and catching are ordinary code; see `lower/exception.rs`.
 *
 * The exception in flight is a run of static slots. To be referred to, it is copied into a *box*:
 * a run of words in a table that the module cannot name. Its first word is a header.
 *
 * Boxes that nothing refers to are collected, by marking and sweeping. Slots have no types, so whatever looks like a
 * reference in the stack, the tables or a marked box counts as one. `BOX_TAG` keeps most numbers from looking so. Each step
 * does a bounded part of a collection, and the guest does nothing until that is over. */

#define BOX_TAG 0xb4000000u
/* A header is 0, or one of these with a reference in its other bits: the next free box, or the next to be scanned. */
#define BOX_IS_FREE 0x08000000u
#define BOX_IS_MARKED 0x40000000u
#define BOX_LINK(header) ((header) & ~(BOX_IS_FREE | BOX_IS_MARKED))
/* A collection is due when the table would grow beyond this many words, or beyond `box_limit`. */
#define LEAST_BOX_LIMIT 256u
#define COLLECTED_PER_STEP 256u

/* The collector's state lies in the `COLLECTOR_SLOTS` static slots after the size of the table. */
enum { free_box = 1, unscanned_box, box_limit, collector_phase, collector_cursor };
#define COLLECTOR(name) SLOT(vm->stack, boxes->at + (name))
enum { PHASE_NONE, PHASE_STACK, PHASE_TABLES, PHASE_BOXES, PHASE_SWEEP };

INLINE u32 box_words(Vm *vm) { return 1 + 2 * vm->module->thrown_slots; }

INLINE void mark_box(Vm *vm, TableRef boxes, u32 reference) {
  u32 box = reference - BOX_TAG;
  if (box >= table_size(vm, boxes) || box % box_words(vm) || table_get(vm, boxes, box)) return;
  table_set(vm, boxes, box, BOX_IS_MARKED | (u32)COLLECTOR(unscanned_box));
  COLLECTOR(unscanned_box) = reference;
}

/* Every row of the tables' space that a table reaches, as words. */
INLINE u32 table_words(Vm *vm) {
  u32 rows = 0;
  ROLLED for (u32 i = 0; i < vm->module->boxes; i++)
    if (table_at(vm, i)->column != SHARED_TABLE) rows = MAX(rows, table_size(vm, table_at(vm, i)));
  return rows * vm->module->columns;
}

INLINE void collect_step(Vm *vm, TableRef boxes, u32 live_slots) {
  const u32 words = box_words(vm), phase = (u32)COLLECTOR(collector_phase), columns = vm->module->columns;
  const u32 end = phase == PHASE_STACK ? live_slots : phase == PHASE_TABLES ? table_words(vm) : table_size(vm, boxes);
  u32 cursor = (u32)COLLECTOR(collector_cursor), work = 0;
  ROLLED for (; work < COLLECTED_PER_STEP && (phase == PHASE_BOXES ? COLLECTOR(unscanned_box) != 0 : cursor < end); work++) {
    if (phase == PHASE_SWEEP) {
      const int is_live = (table_get(vm, boxes, cursor) & BOX_IS_MARKED) != 0;
      table_set(vm, boxes, cursor, is_live ? 0 : BOX_IS_FREE | (u32)COLLECTOR(free_box));
      if (is_live) COLLECTOR(box_limit) += 2 * words;
      else COLLECTOR(free_box) = BOX_TAG + cursor;
      cursor += words;
    } else if (phase == PHASE_BOXES) {
      const u32 box = (u32)COLLECTOR(unscanned_box) - BOX_TAG;
      COLLECTOR(unscanned_box) = BOX_LINK(table_get(vm, boxes, box));
      ROLLED for (u32 i = 3; i < words; i += 2, work++) mark_box(vm, boxes, table_get(vm, boxes, box + i));
    } else {
      if (phase == PHASE_STACK) mark_box(vm, boxes, (u32)SLOT(vm->stack, cursor));
      else if (cursor % columns != boxes->column) mark_box(vm, boxes, WORD(vm->tables, cursor));
      cursor++;
    }
  }
  vm->unfuelled_work += (work + 1) * INTERPRETER_WEIGHT;
  COLLECTOR(collector_cursor) = work < COLLECTED_PER_STEP ? 0 : cursor;
  if (work >= COLLECTED_PER_STEP) return;
  /* The more there is to scan, the longer it is until the next collection. */
  if (phase < PHASE_BOXES) COLLECTOR(box_limit) += end / 4;
  COLLECTOR(collector_phase) = phase == PHASE_SWEEP ? PHASE_NONE : phase + 1;
}

/* `live_slots` is where the values of all frames end. */
INLINE Step box_step(Vm *vm, Slots operands, u32 live_slots) {
  TableRef boxes = table_at(vm, vm->module->boxes);
  const u32 words = box_words(vm), end = table_size(vm, boxes), was_collecting = (u32)COLLECTOR(collector_phase);
  const int is_full = OUT_OF_BOUNDS(end, words, boxes->maximum);
  /* If a warm instance's last call ended while it was marking, references may have moved since. */
  if (was_collecting && was_collecting != PHASE_SWEEP && !vm->lane->progress) {
    COLLECTOR(collector_phase) = PHASE_STACK;
    COLLECTOR(collector_cursor) = 0;
  }
  if (was_collecting) collect_step(vm, boxes, live_slots);
  else if (!COLLECTOR(free_box) && (is_full || end >= MAX(COLLECTOR(box_limit), LEAST_BOX_LIMIT))) {
    COLLECTOR(box_limit) = 0;
    COLLECTOR(collector_phase) = PHASE_STACK;
  }
  vm->lane->progress = COLLECTOR(collector_phase) != PHASE_NONE;
  if (vm->lane->progress) return step_of(0, 0);
  u32 box = end;
  if (COLLECTOR(free_box)) {
    box = (u32)COLLECTOR(free_box) - BOX_TAG;
    COLLECTOR(free_box) = BOX_LINK(table_get(vm, boxes, box));
  } else {
    if (is_full) return step_trap(vm, TRAP_TooManyExceptions, 0);
    if (!has_room(vm, SPACE_TABLES, (u64)(end + words) * vm->module->columns * 4)) return step_of(0, 0);
    SLOT(vm->stack, boxes->at) = end + words;
  }
  table_set(vm, boxes, box, 0);
  ROLLED for (u32 i = 0; i < words - 1; i++)
    table_set(vm, boxes, box + 1 + i, (u32)(SLOT(vm->stack, vm->module->thrown + i / 2) >> i % 2 * 32));
  vm->unfuelled_work += words * INTERPRETER_WEIGHT;
  return step_result(operands, BOX_TAG + box);
}

INLINE Step unbox_step(Vm *vm, Slots operands) {
  if (!OPERAND(0)) return step_trap(vm, TRAP_NullException, 0);
  TableRef boxes = table_at(vm, vm->module->boxes);
  ROLLED for (u32 i = 0, word = OPERAND(0) - BOX_TAG + 1; i < vm->module->thrown_slots; i++, word += 2)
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

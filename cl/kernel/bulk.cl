/* Instructions on tables and on ranges of memory.
 *
 * One step touches at most a block. If more is left, the step updates its operands in their slots
 * (or, for a table's growth, the lane's `progress`) and the instruction runs again, so a lane can stop
 * between any two steps. Bounds are checked for the whole range before anything is written. */

typedef struct {
  u32 finished;
  u32 fuel;
} Step;

#define BLOCK_ELEMENTS (BLOCK_BYTES / 4)
#define OPERAND(index) ((u32)SLOT(operands, index))

INLINE Step step_of(u32 finished, u32 bytes) {
  Step step = {finished, bytes / BYTES_PER_FUEL};
  return step;
}

INLINE Step step_trap(Vm *vm, u32 code, u64 address) {
  trap(vm, code, address);
  return step_of(0, 0);
}

INLINE Step step_result(Slots operands, u32 result) {
  SLOT(operands, 0) = result;
  return step_of(1, 0);
}

INLINE u32 segment_length(Vm *vm, GLOBAL const Segment *segment) {
  return segment->length && !SLOT(vm->stack, segment->dropped) ? segment->length : 0;
}

INLINE Step drop_segment(Vm *vm, GLOBAL const Segment *segment) {
  if (segment->length) SLOT(vm->stack, segment->dropped) = 1;
  return step_of(1, 0);
}

/* Takes `count` units off a range whose operands are destination, source or value, and length.
 * A copy to a higher address takes them off the end, since its ranges may overlap. */
INLINE u32 consume(Slots operands, u32 count, u32 has_source, u32 from_end) {
  u32 left = OPERAND(2) - count;
  SLOT(operands, 2) = left;
  if (!from_end) {
    SLOT(operands, 0) = OPERAND(0) + count;
    if (has_source) SLOT(operands, 1) = OPERAND(1) + count;
  }
  return left == 0;
}

INLINE Step memory_range_step(Vm *vm, GLOBAL const Instruction *ip, Slots operands) {
  u32 to = OPERAND(0), from = OPERAND(1), length = OPERAND(2);
  u32 bytes = MIN(length, BLOCK_BYTES);
  u32 from_end = ip->op == OP_MemoryCopy && to > from && to - from < length;
  if (OUT_OF_BOUNDS(to, length, vm->heap_bytes)) return step_trap(vm, TRAP_MemoryBounds, to);
  GLOBAL const Segment *segment = MODULE_DATA(vm, Segment, vm->module->data_segments) + ip->x;
  u64 source_bytes = ip->op == OP_MemoryInit ? segment_length(vm, segment) : vm->heap_bytes;
  if (ip->op != OP_MemoryFill && OUT_OF_BOUNDS(from, length, source_bytes))
    return step_trap(vm, TRAP_MemoryBounds, from);
  u64 skip = from_end ? length - bytes : 0;
  if (!make_writable(vm, to + skip, bytes)) return step_of(0, 0);
  if (ip->op == OP_MemoryFill) fill_range(vm->heap, to, (u8)from, bytes);
  else if (ip->op == OP_MemoryCopy) move_range(vm->heap, to + skip, from + skip, bytes);
  else copy_in(vm, SPACE_HEAP, to, MODULE_DATA(vm, u8, segment->at) + from, bytes);
  return step_of(consume(operands, bytes, ip->op != OP_MemoryFill, from_end), bytes);
}

INLINE Step table_range_step(Vm *vm, GLOBAL const Instruction *ip, Slots operands) {
  TableRef table = table_at(vm, ip->x);
  u32 to = OPERAND(0), from = OPERAND(1), length = OPERAND(2);
  u32 count = MIN(length, BLOCK_ELEMENTS);
  u32 from_end = ip->op == OP_TableCopy && to > from;
  if (OUT_OF_BOUNDS(to, length, table_size(vm, table))) return step_trap(vm, TRAP_TableBounds, 0);
  if (ip->op == OP_TableFill) {
    ROLLED for (u32 i = 0; i < count; i++) table_set(vm, table, to + i, from);
  } else if (ip->op == OP_TableCopy) {
    TableRef source = table_at(vm, ip->y);
    if (OUT_OF_BOUNDS(from, length, table_size(vm, source))) return step_trap(vm, TRAP_TableBounds, 0);
    ROLLED for (u32 i = 0; i < count; i++) {
      u32 k = from_end ? length - 1 - i : i;
      table_set(vm, table, to + k, table_get(vm, source, from + k));
    }
  } else {
    GLOBAL const Segment *segment = MODULE_DATA(vm, Segment, vm->module->element_segments) + ip->y;
    if (OUT_OF_BOUNDS(from, length, segment_length(vm, segment))) return step_trap(vm, TRAP_TableBounds, 0);
    ROLLED for (u32 i = 0; i < count; i++)
      table_set(vm, table, to + i, MODULE_DATA(vm, u32, segment->at)[from + i]);
  }
  return step_of(consume(operands, count, ip->op != OP_TableFill, from_end), count * 4);
}

/* Memory that a job has not written is zero, beyond its size too, so growing touches nothing. */
INLINE Step memory_grow_step(Vm *vm, Slots operands, u32 is_hidden) {
  GLOBAL Lane *lane = vm->lane;
  u32 old = lane->pages;
  if (OUT_OF_BOUNDS(old, OPERAND(0), LAUNCH(vm)->max_pages)) {
    lane->flags |= FLAG_GROWTH_REFUSED;
    return step_result(operands, ~0u);
  }
  u64 wanted = (u64)(old + OPERAND(0)) * PAGE_BYTES;
  if (!has_room(vm, SPACE_HEAP, wanted)) return step_of(0, 0);
  s64 fuel = (wanted - vm->heap_bytes) / BYTES_PER_FUEL;
  lane->fuel += fuel;
  lane->interpreted += fuel;
  lane->pages = old + OPERAND(0);
  if (is_hidden) lane->hidden_pages += OPERAND(0);
  vm->heap_bytes = wanted;
  return step_result(operands, old);
}

INLINE Step table_grow_step(Vm *vm, TableRef table, Slots operands) {
  GLOBAL Lane *lane = vm->lane;
  u32 old = table_size(vm, table), added = OPERAND(1);
  if (OUT_OF_BOUNDS(old, added, table->maximum)) return step_result(operands, ~0u);
  if (!has_room(vm, SPACE_TABLES, (u64)(old + added) * vm->module->columns * 4)) return step_of(0, 0);
  u32 count = MIN(added - lane->progress, BLOCK_ELEMENTS);
  if (count) {
    ROLLED for (u32 i = 0; i < count; i++) table_set(vm, table, old + lane->progress + i, OPERAND(0));
    lane->progress += count;
    return step_of(0, count * 4);
  }
  lane->progress = 0;
  SLOT(vm->stack, table->at) = old + added;
  return step_result(operands, old);
}

INLINE Step table_element_step(Vm *vm, GLOBAL const Instruction *ip, Slots operands) {
  TableRef table = table_at(vm, ip->x);
  if (OUT_OF_BOUNDS(OPERAND(0), 1, table_size(vm, table))) return step_trap(vm, TRAP_TableBounds, 0);
  if (ip->op == OP_TableGet) return step_result(operands, table_get(vm, table, OPERAND(0)));
  table_set(vm, table, OPERAND(0), OPERAND(1));
  return step_of(1, 0);
}

INLINE Step bulk_step(Vm *vm, GLOBAL const Instruction *ip, Slots operands) {
  switch (ip->op) {
  case OP_MemoryGrow: return memory_grow_step(vm, operands, ip->x);
  case OP_DataDrop: return drop_segment(vm, MODULE_DATA(vm, Segment, vm->module->data_segments) + ip->x);
  case OP_ElemDrop: return drop_segment(vm, MODULE_DATA(vm, Segment, vm->module->element_segments) + ip->x);
  case OP_TableSize: return step_result(operands, table_size(vm, table_at(vm, ip->x)));
  case OP_TableGrow: return table_grow_step(vm, table_at(vm, ip->x), operands);
  case OP_TableGet: case OP_TableSet: return table_element_step(vm, ip, operands);
  case OP_TableFill: case OP_TableCopy: case OP_TableInit: return table_range_step(vm, ip, operands);
  default: return memory_range_step(vm, ip, operands);
  }
}

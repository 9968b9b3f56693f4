/* A lane while it runs, and what both tiers do to it.
 *
 * A frame is a run of slots: parameters, whose place the results take; the link to the caller;
 * locals; operands. A callee's frame starts at its first argument, among the caller's operands. */

/* See `call_counts.cl`. */
#define NOTES_JUMPS (WARP == 1 && !LOCKSTEP)

typedef struct {
  GLOBAL u8 *mailbox;
  GLOBAL const u8 *inputs;
  /* It is the start of the lane's LaneState. */
  GLOBAL Lane *lane;
  GLOBAL const Module *module;
  GLOBAL const Instruction *code;
  /* Null unless the lane counts its calls. */
  GLOBAL CallCount *call_counts;
#if NOTES_JUMPS
  /* If it does: its next record of a jump, and how many it has yet to fill before its next sample. */
  GLOBAL Jump *jumps;
  u32 jumps_due;
#endif
#if LINKED
  /* By reference. See `links.cl`. */
  const Link *links;
  u64 host_stack_limit;
#endif
  Heap heap;
  Slots stack;
  Space tables;
#if PAGED
  /* For each block, the page that the lane's row has for it. See `pages.cl`. */
  GLOBAL Word *row_pages;
#endif
  u64 heap_bytes;
  u32 stack_slots;
  u32 pc;
  u32 sp;
  /* Whether the lane is done for this launch. */
  u32 stopped;
  /* The fuel left when compiled code last gave up control. */
  s64 fuel;
  /* Set when a guard has failed: from `code` to the function's *plain copy*, which has no way into
   * compiled code. It may have the bit WRONG_GUESS too. */
  u32 plain_copy_offset;
  /* Work that no fuel stands for, since it depends on the layout or on the lane's last job. */
  u32 unfuelled_work;
  /* A range that the lane must own before it tries its instruction again, or 0 bytes. See `pages.cl`. */
  u32 wanted_address;
  u32 wanted_bytes;
  /* The instruction at which the interpreter last ran out of fuel. */
  u32 origin;
  /* Whether other lanes of the warp can run, and the least position at which any wait in this frame. */
  u32 in_company;
  u32 fence;
#if HAS_ACTIVE_MASK
  /* The mask of the lanes that have this turn, and the highest priority among those that wait. */
  u32 turn_lanes;
  u64 waiting_priority;
#endif
} Vm;

#define WRONG_GUESS 0x80000000u
#define NO_FENCE (~0u)

/* The greater runs first. See `order.cl`. */
#define POSITION_BITS (PC_BITS + 1)
#define POSITION_MASK ((1u << POSITION_BITS) - 1)
#define PRIORITY(sp, position) ((u64)(sp) << POSITION_BITS | (POSITION_MASK - (position)))

#define LAUNCH(vm) ((GLOBAL const Launch *)(vm)->mailbox)
#define COUNTERS(vm) ((GLOBAL Counters *)((vm)->mailbox + LAUNCH(vm)->counters))
#define STATE(vm) ((GLOBAL LaneState *)(vm)->lane)
/* The records of type T at an offset that the module's header or another record gives. */
#define MODULE_DATA(vm, T, offset) ((GLOBAL const T *)((GLOBAL const u32 *)(vm)->module + (offset)))

#define LINK(return_pc, caller_sp) ((u64)(caller_sp) << 32 | (u32)(return_pc))
#define LINK_PC(link) ((u32)(link))
#define LINK_SP(link) ((u32)((link) >> 32))

INLINE void stop(Vm *vm, u32 hypercall_num, u32 reason, u64 detail) {
  vm->stopped = 1;
  vm->lane->hypercall_num = hypercall_num;
  vm->lane->reason = reason;
  vm->lane->detail = detail;
}

INLINE void trap(Vm *vm, u32 code, u64 address) { stop(vm, HYPERCALL_TRAP, code, address); }

/* Whether the lane has room for `bytes` of a space. If not, it asks the host. */
INLINE int has_room(Vm *vm, u32 space, u64 bytes) {
  if (bytes <= LAUNCH(vm)->capacity[space]) return 1;
  stop(vm, HYPERCALL_GROW, space, bytes);
  return 0;
}

/* Whether a frame at `sp` fits. If not, the host widens the stack or ends the job. */
INLINE int frame_fits(Vm *vm, u32 sp, u32 slots) {
  if (!UNLIKELY(sp + slots > vm->stack_slots)) return 1;
  stop(vm, HYPERCALL_GROW, SPACE_STACK, (u64)(sp + slots) * SLOT_BYTES);
  return 0;
}

typedef GLOBAL const Table *TableRef;

INLINE TableRef table_at(Vm *vm, u32 index) { return MODULE_DATA(vm, Table, vm->module->tables) + index; }

INLINE u32 table_size(Vm *vm, TableRef table) {
  return table->column == SHARED_TABLE ? table->maximum : (u32)SLOT(vm->stack, table->at);
}

INLINE u64 element_word(Vm *vm, TableRef table, u32 index) {
  return (u64)index * vm->module->columns + table->column;
}

INLINE u32 table_get(Vm *vm, TableRef table, u32 index) {
  if (table->column == SHARED_TABLE) return MODULE_DATA(vm, u32, table->at)[index];
  return WORD(vm->tables, element_word(vm, table, index));
}

INLINE void table_set(Vm *vm, TableRef table, u32 index, u32 reference) {
  WORD(vm->tables, element_word(vm, table, index)) = reference;
}

/* The entry of the function that `call_indirect` selects, or 0 after a trap. */
INLINE u32 indirect_target(Vm *vm, u32 table_index, u32 signature, u32 index) {
  TableRef table = table_at(vm, table_index);
  u32 code = TRAP_UndefinedElement;
  if (!OUT_OF_BOUNDS(index, 1, table_size(vm, table))) {
    u32 reference = table_get(vm, table, index);
    code = TRAP_UninitializedElement;
    if (!UNLIKELY(reference == 0)) {
      GLOBAL const Function *function = MODULE_DATA(vm, Function, vm->module->functions) + reference - 1;
      if (!UNLIKELY(function->signature != signature)) return function->entry;
      code = TRAP_SignatureMismatch;
    }
  }
  trap(vm, code, 0);
  return 0;
}

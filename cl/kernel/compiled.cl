/* What compiled functions are written in.
 *
 * A compiled function keeps its values in variables. To *leave*, it saves the live ones in its
 * frame and names a continuation, which either tier can take up. Each direct caller then does
 * the same, and links its callee's frame. The function can be entered again with `resume` set to
 * the pc of a loop header or of some calls' return points. From anywhere else the interpreter
 * carries the lane to the next of those. */

/* The first result, and the fuel that is left, or LEFT. Further results are in the frame. */
typedef struct {
  u64 value;
  s64 fuel;
} Exit;
#define LEFT ((s64)SIGN(64))
#if LINKED
/* This needs no register for the constant. */
#define HAS_LEFT(exit) UNLIKELY(__builtin_sub_overflow((exit).fuel, 1, &(s64){0}))
#else
#define HAS_LEFT(exit) UNLIKELY((exit).fuel == LEFT)
#endif

INLINE Exit exit_with(u64 value, s64 fuel) {
  Exit exit = {value, fuel};
  return exit;
}

#define PROLOGUE \
  const Heap heap = vm->heap; \
  const u64 heap_bytes = vm->heap_bytes; \
  const u32 first_sp = sp, fence = resume ? vm->fence : NO_FENCE; \
  Slots frame = &STATIC(sp); \
  u32 pc, trap_code; \
  u64 address; \
  const Link *callee; \
  Exit exit;

/* A lane comes to a loop's exit with its way on in the high bits of `pc`.
 * The `asm` keeps the optimiser from sending each lane straight on. */
enum { WAY_jump = 1, WAY_top, WAY_out_of_bounds, WAY_trapped, WAY_side_exit, WAY_unwind };
#define JUMPING(label) (WAY_jump << PC_BITS | label)
#define JUMP_OUT(label, loop) { pc = JUMPING(label); goto loop##_exit; }
#define LEAVE_LOOP(to, loop) do { pc |= WAY_##to << PC_BITS; goto loop##_exit; } while (0)
#ifdef __CUDACC__
#define LOOP_EXIT(loop) loop##_exit: asm volatile("" : "+r"(pc));
#else
#define LOOP_EXIT(loop) loop##_exit:
#endif
#define WAY(to) case WAY_##to: pc %= 1u << PC_BITS; goto to;

#define EPILOGUE \
  leave: switch (pc >> PC_BITS) { WAY(out_of_bounds) WAY(trapped) WAY(side_exit) default: goto unwind; } \
  out_of_bounds: trap(vm, TRAP_MemoryBounds, address); goto side_exit; \
  trapped: trap(vm, trap_code, 0); \
  side_exit: vm->pc = pc; vm->sp = sp; vm->fuel = fuel; \
  unwind: return exit_with(0, LEFT);

#define FRAME(slot) SLOT(frame, slot)
#define STATIC(slot) SLOT(in_global(vm->stack), slot)

/* A slot is written whole, so that copying it never moves bytes that nothing has set. */
#define IN_FRAME(T, slot) (*(GLOBAL T##_in_slot *)&FRAME(slot))
typedef i32 MAY_ALIAS i32_in_slot;
typedef i64 MAY_ALIAS i64_in_slot;
typedef f32 MAY_ALIAS f32_in_slot;
typedef f64 MAY_ALIAS f64_in_slot;
#define SAVE(T, slot, value) FRAME(slot) = T##_bits(value);
#define RESTORE(T, slot, value) value = IN_FRAME(T, slot);
/* Changes nothing, but the optimiser cannot tell. */
#define RESTORE_FRAME { volatile u32 same = sp; sp = same; frame = &STATIC(sp); }

/* Comes ahead of the saves of a lane that leaves. The optimiser would else work out their addresses ahead of every loop,
 * and so on each call. */
#if LINKED
#define LEAVING { __asm__ volatile("" : "+r"(sp)); frame = &STATIC(sp); }
#else
#define LEAVING
#endif

#define FRAME_OVERFLOWS(slots) (sp + slots > vm->stack_slots)
#define PAUSE_AT_TOP (fuel < 0 || HOST_STACK_OVERFLOWS(vm))
#define USE_PLAIN_COPY(offset) vm->plain_copy_offset = offset;
/* The host hears only where the lane is. See `dispatch.cl`. */
#define NOTE_MISS(is_wrong, pc, slot) vm->plain_copy_offset |= (is_wrong) ? WRONG_GUESS : 0;
#define TRAP_AT(site, code) { pc = site; trap_code = (code); LEAVE(trapped); }
#define BOUNDS_TRAP_AT(site) { pc = site; LEAVE(out_of_bounds); }
#define FIND_CALLEE(site, table, signature, index) \
  if (UNLIKELY(!(pc = indirect_target(vm, table, signature, index)))) SIDE_EXIT_AT(site)

#if LINKED
/* Sets `callee` to the link of a table's element, and says whether a C call with this signature can be made to it. */
#define FIND_LINK(table, wanted, index) \
  !UNLIKELY((callee = vm->links + reference_at(vm, table, index))->signature != wanted)
#define HAS_LINK(function) !UNLIKELY((callee = vm->links + function + 1)->signature == NOT_CALLABLE)
#define LINKED_FUNCTION(parameters) ((Exit (*) parameters)callee->call)
/* Has the dispatcher make a call whose arguments are in the frame. To the caller, it is as if the callee had left. */
#define DISPATCH(entry, base, pending) dispatch_call(vm, fuel - pending, sp + base, entry); exit = exit_with(0, LEFT);

NOINLINE void dispatch_call(Vm *vm, s64 fuel, u32 sp, u32 entry) { vm->pc = entry, vm->sp = sp, vm->fuel = fuel; }

INLINE u32 reference_at(Vm *vm, u32 table_index, u32 index) {
  TableRef table = table_at(vm, table_index);
  return OUT_OF_BOUNDS(index, 1, table_size(vm, table)) ? 0 : table_get(vm, table, index);
}
#endif

/* Whether to leave at the header of a loop: the turn is over, or lanes of the warp wait ahead of its `end`. */
#if LINKED
/* The `asm` keeps the optimiser from testing the fuel as it was before the last charge, which takes a second register. */
#define PAUSE_BEFORE(end) UNLIKELY(({ __asm__("" : "+r"(fuel)); fuel < 0; }))
#else
#define PAUSE_BEFORE(end) UNLIKELY(ANY_ALONGSIDE(fuel < 0) || (WARP > 1 && fence < end))
#endif

/* Marks all that `bytes` from `start` pass over in a round. That must be no longer than a block. */
#define MARK_RANGE(start, bytes, stride, iterations) \
  MARK(heap, LOWEST(start, stride, iterations)) = 1; \
  if (stride || bytes > SPILL_BYTES) \
    MARK(heap, (u32)(LOWEST(start, stride, iterations) + TRAVEL(stride, iterations) + bytes - 1)) = 1;

/* Moves to a callee's frame, in which its arguments have been saved or are about to be set. */
#define PUSH_FRAME(base, link, return_pc) { SET_LINK(link, return_pc) sp += base; frame = &FRAME(base); }
#define SET_LINK(link, return_pc) FRAME(link) = LINK(return_pc, sp);

/* The lanes of a warp stay together in a function that calls itself, however deep each of them is. So if the
 * dispatcher has entered it, and its frame therefore has a link, it returns through its earlier frames too. */
#define WITH_LINK(resume) (WARP > 1 && !resume ? TOP_WITH_LINK : resume)
#define RECURSIVE_PROLOGUE const int has_link = WARP > 1 && resume; if (has_link && resume == TOP_WITH_LINK) resume = 0;
/* A value of `resume` that is no pc. */
#define TOP_WITH_LINK (~0u)

/* Returns from a call that the function made to itself, if this frame is one. `is_ours` tests `resume` for that. */
#define RETURN_TO_SELF(link_slot, has_result, value, is_ours) \
  if (sp != first_sp || has_link) { \
    u64 link = FRAME(link_slot); \
    if (has_result) FRAME(0) = value; \
    sp = LINK_SP(link); \
    frame = &STATIC(sp); \
    resume = LINK_PC(link); \
    if (UNLIKELY(fuel < 0 || (has_link && !(is_ours)))) SIDE_EXIT_AT(resume) \
    pc = 0; \
    LEAVE(top); \
  }

/* A short range that is in bounds needs no steps. The interpreter takes all others. */
#define SHORT_RANGE(start, bytes) ((bytes) <= BLOCK_BYTES && !OUT_OF_BOUNDS(start, bytes, heap_bytes))

INLINE int may_write_short(Heap heap, u64 to, u32 bytes) {
  return !bytes || (may_store(heap, to, 1) && may_store(heap, to + bytes - 1, 1));
}

NOINLINE void fill_short(Heap heap, u32 to, u32 value, u32 bytes) { fill_range(heap, to, (u8)value, bytes); }
NOINLINE void move_short(Heap heap, u32 to, u32 from, u32 bytes) { move_range(heap, to, from, bytes); }
#define FILL_SHORT(to, value, bytes) { fill_short(heap, to, value, bytes); fuel -= bytes / BYTES_PER_FUEL; }
#define MOVE_SHORT(to, from, bytes) { move_short(heap, to, from, bytes); fuel -= bytes / BYTES_PER_FUEL; }

/* Ends a call that the dispatcher made to the function that has this frame. */
INLINE s64 finish_call(Vm *vm, Slots frame, u32 link_slot, u32 has_result, Exit exit) {
  if (exit.fuel == LEFT) return vm->fuel;
  u64 link = FRAME(link_slot);
  if (has_result) FRAME(0) = exit.value;
  vm->pc = LINK_PC(link);
  vm->sp = LINK_SP(link);
  return exit.fuel;
}

/* What compiled functions are written in.
 *
 * A compiled function keeps its slots in variables. To *leave*, it saves the live ones in its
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
#define HAS_LEFT(exit) UNLIKELY((exit).fuel == LEFT)

INLINE Exit exit_with(u64 value, s64 fuel) {
  Exit exit = {value, fuel};
  return exit;
}

#define PROLOGUE \
  const Heap heap = vm->heap; \
  const u64 heap_bytes = vm->heap_bytes; \
  const u32 first_sp = sp, meet = vm->meet; \
  Slots frame = &SLOT(vm->stack, sp); \
  u32 pc, trap_code; \
  u64 address; \
  Exit exit;

#define EPILOGUE \
  out_of_bounds: trap(vm, TRAP_MemoryBounds, address); goto side_exit; \
  trapped: trap(vm, trap_code, 0); \
  side_exit: vm->pc = pc; vm->sp = sp; vm->fuel = fuel; \
  unwind: return exit_with(0, LEFT);

#define FRAME(slot) SLOT(frame, slot)
#define STATIC(slot) SLOT(vm->stack, slot)

/* A slot is written whole, so that copying it never moves bytes that nothing has set. */
#define IN_FRAME(T, slot) (*(GLOBAL T##_in_slot *)&FRAME(slot))
typedef i32 MAY_ALIAS i32_in_slot;
typedef i64 MAY_ALIAS i64_in_slot;
typedef upper MAY_ALIAS upper_in_slot;
typedef f32 MAY_ALIAS f32_in_slot;
typedef f64 MAY_ALIAS f64_in_slot;
#define SAVE(T, slot) FRAME(slot) = T##_bits(T##_##slot);
#define RESTORE(T, slot) T##_##slot = IN_FRAME(T, slot);
/* Changes nothing, but the optimiser cannot tell. */
#define RESTORE_FRAME { volatile u32 same = sp; sp = same; frame = &SLOT(vm->stack, sp); }

#define SIDE_EXIT_AT(next) { pc = (next); goto side_exit; }
#define TRAP_AT(site, code) { pc = site; trap_code = (code); goto trapped; }
#define CHECK(site, code) if (UNLIKELY(code)) TRAP_AT(site, code)
#define CHECK_ACCESS(site, at, bytes) \
  if (OUT_OF_BOUNDS(at, bytes, heap_bytes)) { pc = site; address = at; goto out_of_bounds; }
#define CAN_STORE(at, bytes) (!OUT_OF_BOUNDS(at, bytes, heap_bytes) && may_store(heap, at, bytes))

/* Whether to leave at a loop header: the slice is over, or lanes of the warp wait there. */
#define PAUSE_AT(header) UNLIKELY(ANY_ALONGSIDE(fuel < 0) || (WARP > 1 && meet == header))

/* Moves to a callee's frame, in which its arguments have been saved or are about to be set. */
#define PUSH_FRAME(base, link, return_pc) { SET_LINK(link, return_pc) sp += base; frame = &FRAME(base); }
#define SET_LINK(link, return_pc) FRAME(link) = LINK(return_pc, sp);

/* Returns from a call that the function made to itself, if this frame is one. */
#define RETURN_TO_SELF(link_slot, has_result, value) \
  if (sp != first_sp) { \
    u64 link = FRAME(link_slot); \
    if (has_result) FRAME(0) = value; \
    sp = LINK_SP(link); \
    frame = &SLOT(vm->stack, sp); \
    resume = LINK_PC(link); \
    if (UNLIKELY(fuel < 0)) SIDE_EXIT_AT(resume) \
    goto top; \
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

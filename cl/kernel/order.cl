/* Where a lane is, for the choice of which lanes of a warp run next.
 *
 * Those that are furthest behind go first, so that lanes that have parted meet again: the deepest frame, and in it
 * the least *position*. That is twice the pc. But a lane at the header of a compiled loop counts as at the loop's end,
 * so that it lets the others finish the iteration, and one at a compiled function's top counts as at the call. */

typedef struct {
  u32 sp;
  u32 position;
  /* Lanes with one such number, unless it is 0, can go into compiled code together whatever their frames. */
  u32 entrance;
} Location;

INLINE Location location_of(Vm *vm) {
  Location location = {vm->sp, 2 * vm->pc, 0};
  GLOBAL const Instruction *ip = vm->code + vm->pc;
  if (!COMPILED || vm->stopped || ip->op != OP_Compiled) return location;
  /* `Compiled` has the position of its resume point in `to` and `b`, with the flag RECURSIVE. */
  const u32 marked_position = (u32)ip->to << 16 | ip->b;
  location.entrance = marked_position & RECURSIVE ? RECURSIVE | ip->x : vm->pc;
  if (ip->y) {
    location.position = marked_position & ~RECURSIVE;
  } else {
    const u64 link = SLOT(vm->stack, vm->sp + ip->a);
    location.sp = LINK_SP(link);
    location.position = MAX(2 * LINK_PC(link), 1) - 1;
  }
  return location;
}

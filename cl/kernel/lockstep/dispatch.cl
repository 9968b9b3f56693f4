/* Runs a warp in lockstep for one slice.
 *
 * Each lane is interpreted by itself until it comes to vector code. Then those that are furthest
 * behind go in together. */

#if COMPILED

/* Of lanes that are all at vector code, runs those that go next, and gives the work of that. */
NOINLINE u32 take_turn_together(Warp *warp, SliceCounters *counters, Mask ready, Mask favoured, u32 slice) {
  Location locations[LOCKSTEP];
  u64 best = 0;
  u32 leader = 0;
  FOR_LANES(lane, ready) {
    Location location = locations[lane] = location_of(warp->lanes + lane);
    u64 rank = ((u64)(favoured >> lane & 1) << SP_BITS | location.sp) << 32 | ~location.position;
    if (rank > best || (rank == best && warp->lanes[lane].pc >= warp->lanes[leader].pc)) best = rank, leader = lane;
  }
  Vm *first = warp->lanes + leader;
  GLOBAL const Instruction *ip = first->code + first->pc;
  Mask mask = 0;
  u32 fence = NO_FENCE;
  FOR_LANES(lane, ready) {
    Vm *vm = warp->lanes + lane;
    if (vm->heap_bytes != first->heap_bytes) continue;
    if (vm->pc == first->pc && vm->sp == first->sp) mask |= 1 << lane;
    else if (ip->y && locations[lane].sp == first->sp)
      fence = MIN(fence, MAX(locations[lane].position, locations[leader].position + 1));
  }

  const s64 fuel = slice / LOCKSTEP_WEIGHT;
  warp->heap_bytes = first->heap_bytes;
  for (u32 lane = 0; lane < LOCKSTEP; lane++) warp->credit[lane] = 0;
  warp->parked = 0;
  call_compiled(warp, mask, fuel, first->sp, ip->x, ip->y, fence);
  const u32 work = (u32)MAX(fuel - warp->fuel, 1) * LOCKSTEP_WEIGHT;
  u32 interpreted_work = 0;
  FOR_LANES(lane, warp->parked) {
    Vm *vm = warp->lanes + lane;
    if (vm->pc & RETURNING) {
      u64 link = SLOT(vm->stack, vm->sp + vm->pc - RETURNING);
      vm->pc = LINK_PC(link), vm->sp = LINK_SP(link);
    }
    s64 spent = (s32)((u32)fuel - warp->credit[lane]), interpreted = vm->plain_copy_offset ? run_interpreted(vm, counters + lane, 0) : 0;
    u32 interpreting = (u32)MAX(interpreted, 0) * INTERPRETER_WEIGHT;
    counters[lane].fuel += spent + interpreted;
    counters[lane].interpreted += interpreted;
    counters[lane].work += MIN((u32)MAX(spent, 1) * LOCKSTEP_WEIGHT, work) + interpreting;
    interpreted_work += interpreting;
  }
  return work + interpreted_work;
}

#endif

NOINLINE u32 take_turns_alone(Vm *vm, SliceCounters *counters, u32 slice) {
  u32 used = 0;
  while (!vm->stopped && used < slice && vm->code[vm->pc].op != OP_Compiled) used += take_turn(vm, counters, slice - used);
  return used;
}

/* Nobody goes ahead of a lane that is still being interpreted or that needs the host, unless it is favoured. */
INLINE u32 run_slice(Warp *warp, SliceCounters *counters, u32 slice) {
  Mask live = 0, favoured = 0;
  u32 longest_wait = LOCKSTEP_LAUNCHES_UNTIL_FAVOURED;
  FOR_LANES(lane, ALL_LANES) {
    Vm *vm = warp->lanes + lane;
    if (vm->stopped) continue;
    live |= 1 << lane;
    if (STATE(vm)->launches_waited >= longest_wait) longest_wait = STATE(vm)->launches_waited, favoured = 1 << lane;
  }
  FOR_LANES(lane, favoured) warp->lanes[lane].lane->flags |= FLAG_FAVOURED;
  u32 used = 0;
  do {
    Mask ready = 0, held = 0;
    FOR_LANES(lane, live) {
      Vm *vm = warp->lanes + lane;
      used += take_turns_alone(vm, counters + lane, slice / LOCKSTEP + 1);
      u32 stop = vm->lane->hypercall_num;
      if (vm->stopped) live ^= 1 << lane;
      else if (vm->code[vm->pc].op == OP_Compiled) ready |= 1 << lane;
      if (vm->stopped && stop != HYPERCALL_TRAP && stop != HYPERCALL_HALT) held |= 1 << lane;
    }
#if COMPILED
    if (ready & favoured || (ready && ready == live && !held))
      used += take_turn_together(warp, counters, ready, favoured, slice - MIN(used, slice));
#endif
    if (held) break;
  } while (live && used < slice);
  return used;
}

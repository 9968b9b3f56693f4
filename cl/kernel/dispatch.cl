/* Runs a warp for one slice, passing its lanes between the tiers.
 *
 * A slice counts work: fuel, weighted by the tier that spent it. */

typedef struct {
  s64 fuel;
  s64 interpreted;
  s64 until_sample;
  u32 samples;
  u32 work;
} Tally;

#if COMPILED
/* Gives the fuel that it spent. With so little the interpreter leaves at its first jump, before
 * it could stray from the copy. */
INLINE s64 take_detour(Vm *vm) {
  const s64 none = -((s64)1 << 40);
  vm->code += vm->detour;
  s64 spent = none - interpret(vm, none);
  vm->code -= vm->detour;
  vm->detour = 0;
  return spent;
}
#endif

#if COMPILED && !LOCKSTEP
NOINLINE s64 run_compiled(Vm *vm, s64 fuel) {
  GLOBAL const Instruction *ip = vm->code + vm->pc;
  do {
    fuel = call_compiled(vm, fuel, vm->sp, ip->x, ip->y);
    ip = vm->code + vm->pc;
  } while (ip->op == OP_Compiled && fuel >= 0 && !vm->stopped && !vm->detour && !VOTE_DUE);
  return UNLIKELY(vm->detour) ? fuel - take_detour(vm) : fuel;
}
#endif

/* The profile is a tally of where the interpreter is each time it has spent a period of fuel. */
INLINE s64 run_interpreted(Vm *vm, Tally *tally, s64 fuel) {
  s64 allowed = MIN(fuel, tally->until_sample);
  s64 spent = allowed - interpret(vm, allowed);
  tally->interpreted += spent;
  tally->until_sample -= spent;
  if (tally->until_sample < 0) {
    if (tally->samples < MAX_SAMPLES) vm->lane->samples[tally->samples++] = vm->origin;
    tally->until_sample = vm->lane->sample_period;
  }
  return spent;
}

/* No effect may happen past the limit on fuel, so from there on the host takes every call. */
INLINE void call_import(Vm *vm, GLOBAL const Instruction *ip, Slots frame, s64 fuel) {
  int is_new = !vm->lane->request_posted && vm->lane->fuel + fuel <= LAUNCH(vm)->max_fuel;
  if (is_new && replay(vm, ip, frame)) vm->pc++;
  else if (!vm->stopped && !vm->contended) post_request(vm, ip, frame);
}

/* Runs one step of a rare instruction, and gives the fuel that it cost. */
NOINLINE u32 rare_step(Vm *vm, s64 fuel) {
  GLOBAL const Instruction *ip = vm->code + vm->pc;
  Slots frame = &SLOT(vm->stack, vm->sp), operands = &SLOT(frame, ip->a);
  Step step = step_of(0, 0);
  switch (ip->op) {
  case OP_Halt: if (!is_uncaught(vm)) post_results(vm); break;
  case OP_Hypercall: call_import(vm, ip, frame, fuel); break;
  case OP_ExceptionBox: step = box_step(vm, operands); break;
  case OP_ExceptionUnbox: step = unbox_step(vm, operands); break;
  default: step = bulk_step(vm, ip, operands);
  }
  vm->pc += step.finished;
  return step.fuel;
}

/* Runs the lane in one tier for about `slice` at most, and gives the work that it did. */
INLINE u32 take_turn(Vm *vm, Tally *tally, u32 slice) {
  s64 spent, weight = INTERPRETER_WEIGHT;
  u32 op = vm->code[vm->pc].op;
  if (IS_RARE(op)) {
    spent = rare_step(vm, tally->fuel);
    tally->interpreted += spent;
#if COMPILED && !LOCKSTEP
  } else if (op == OP_Compiled) {
    weight = 1;
    spent = slice - run_compiled(vm, slice);
#endif
  } else {
    spent = run_interpreted(vm, tally, slice / INTERPRETER_WEIGHT);
  }
  if (PAGED && vm->store_bytes) make_writable(vm, vm->store_address, vm->store_bytes);
  tally->fuel += spent;
  /* A jump forward gives back fuel that a later one charges, so `spent` can be negative. */
  u32 work = (u32)(MAX(spent, 1) * weight) + vm->toil;
  vm->toil = vm->contended = vm->store_bytes = 0;
  tally->work += work;
  return work;
}

#if WARP == 1 && !LOCKSTEP

INLINE u32 run_slice(Vm *vm, Tally *tally, u32 slice, Ballot ballot) {
  while (!vm->stopped && tally->work < slice) take_turn(vm, tally, slice - tally->work);
  return tally->work;
}

#elif WARP > 1

#define PC_MASK ((1u << PC_BITS) - 1)
#define CONTINUATION(rank) ((rank) / WARP & (((u64)1 << (SP_BITS + PC_BITS)) - 1))

/* The greatest rank goes next: a favoured lane, then the deepest frame, then the earliest code.
 * Lanes that have gone ahead so wait where the others will come by. No two ranks are equal. */
INLINE u64 rank_of(Vm *vm, u64 favoured) {
  if (vm->stopped) return 0;
  return ((favoured << SP_BITS | vm->sp) << PC_BITS | (PC_MASK - vm->pc)) * WARP + WORK_ITEM % WARP;
}

/* In each turn, the lanes at one continuation run and the others wait. The slice is charged for
 * the longest of them, so the whole warp ends it in the same turn. */
INLINE u32 run_slice(Vm *vm, Tally *tally, u32 slice, Ballot ballot) {
  u64 favoured = (vm->lane->flags & FLAG_FAVOURED) != 0;
  u32 used = 0;
  u64 first;
  do {
    u64 rank = rank_of(vm, favoured);
    first = warp_max(ballot, rank);
    int chosen = rank && CONTINUATION(rank) == CONTINUATION(first);
    /* The next continuation, else 1 if several lanes are at the first, else 0. */
    u64 second = warp_max(ballot, chosen ? rank != first : rank);
    vm->in_company = second != 0;
    vm->meet = second > 1 ? PC_MASK - (u32)(second / WARP & PC_MASK) : 0;
    used += (u32)warp_max(ballot, chosen ? take_turn(vm, tally, slice - used) : 0);
  } while (first && used < slice);
  return used;
}

#endif

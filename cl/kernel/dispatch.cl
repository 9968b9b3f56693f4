/* Runs a warp for one slice, passing its lanes between the tiers.
 *
 * A slice counts work: fuel, weighted by the tier that spent it. */

typedef struct {
  s64 fuel;
  s64 interpreted;
  s64 until_sample;
  u32 samples;
  u32 work;
  u32 wrong_guesses;
} SliceCounters;

/* The host hears of wrong guesses once a lane has made this many in a slice, and one for each so much fuel. */
#define MIN_WRONG_GUESSES 32
#define FUEL_OF_A_WRONG_GUESS 4096

#if COMPILED && !LOCKSTEP
IN_KERNEL s64 run_compiled(Vm *vm, s64 fuel) {
  GLOBAL const Instruction *ip = vm->code + vm->pc;
  do {
    if (!ip->y) COUNT_CALL(vm, SLOT(vm->stack, vm->sp + ip->a), vm->pc);
    fuel = call_compiled(vm, fuel, vm->sp, ip->x, ip->y);
    ip = vm->code + vm->pc;
  } while (ip->op == OP_Compiled && fuel >= 0 && !vm->stopped && !vm->plain_copy_offset && !VOTE_DUE);
  return fuel;
}
#endif

/* Gives the fuel that it spent. The profile is a count of where the interpreter is each time it has
 * spent a period of fuel.
 *
 * What runs in a function's plain copy (see `Vm`) is not added to the interpreted fuel. It gets so little fuel
 * that the interpreter stops at its first jump, before it could stray from the copy. */
INLINE s64 run_interpreted(Vm *vm, SliceCounters *counters, s64 fuel) {
  const u32 plain_copy_offset = COMPILED ? vm->plain_copy_offset & ~WRONG_GUESS : 0;
  if (COMPILED && vm->plain_copy_offset & WRONG_GUESS && ++counters->wrong_guesses >= MIN_WRONG_GUESSES &&
      counters->wrong_guesses >= counters->fuel / FUEL_OF_A_WRONG_GUESS)
    vm->lane->miss = vm->pc;
  const u32 noted_start = JUMPS_DUE(vm) && !plain_copy_offset ? vm->pc : 0;
  if (noted_start) vm->origin = 0;
  s64 allowed = plain_copy_offset || noted_start ? -((s64)1 << 40) : MIN(fuel, counters->until_sample);
  s64 spent = allowed - interpret(vm, vm->code + plain_copy_offset, allowed);
  vm->plain_copy_offset = 0;
  if (plain_copy_offset) return spent;
  if (noted_start) note_jump(vm, noted_start);
  counters->interpreted += spent;
  counters->until_sample -= spent;
  if (counters->until_sample < 0) {
    if (counters->samples < MAX_SAMPLES && vm->origin) {
      vm->lane->samples[counters->samples++] = vm->origin;
      START_NOTING_JUMPS(vm);
    }
    counters->until_sample = STATE(vm)->sample_period;
  }
  return spent;
}

/* No effect may happen past the limit on fuel, so from there on the host takes every call. */
INLINE void call_import(Vm *vm, GLOBAL const Instruction *ip, Slots frame, s64 fuel) {
  if (ip->x == WASI_environ_sizes_get || ip->x == WASI_environ_get) vm->lane->flags |= FLAG_ASKED_ENVIRONMENT;
  COUNT_CALL(vm, SLOT(frame, ip->a), vm->pc);
  int is_new = !vm->lane->request_posted && vm->lane->fuel + fuel <= LAUNCH(vm)->max_fuel;
  if (is_new && replay(vm, ip, frame)) {
    if (ip->x == WASI_fd_read && !vm->lane->fuel_at_stdin) vm->lane->fuel_at_stdin = vm->lane->fuel + fuel;
    vm->pc++;
  } else if (!vm->stopped && !vm->wanted_bytes) {
    post_request(vm, ip, frame);
  }
}

/* Runs one step of a rare instruction, and gives the fuel that it cost. */
NOINLINE u32 rare_step(Vm *vm, s64 fuel) {
  GLOBAL const Instruction *ip = vm->code + vm->pc;
  Slots frame = &SLOT(vm->stack, vm->sp), operands = &SLOT(frame, ip->a);
  Step step = step_of(0, 0);
  switch (ip->op) {
  case OP_Halt: if (!is_uncaught(vm)) post_request(vm, ip, frame); break;
  case OP_Hypercall: call_import(vm, ip, frame, fuel); break;
  case OP_ExceptionBox: step = box_step(vm, operands, vm->sp + ip->a); break;
  case OP_ExceptionUnbox: step = unbox_step(vm, operands); break;
  default: step = bulk_step(vm, ip, operands);
  }
  vm->pc += step.finished;
  return step.fuel;
}

/* Counts `work` and the lane's unfuelled work, and gives their sum. */
INLINE u32 count_work(Vm *vm, SliceCounters *counters, u32 work) {
  work += vm->unfuelled_work;
  vm->unfuelled_work = 0;
  counters->work += work;
  return work;
}

/* Runs the lane in one tier for about `slice` at most, and gives the work that it did. */
INLINE u32 take_turn(Vm *vm, SliceCounters *counters, u32 slice) {
  s64 spent = 0, weight = INTERPRETER_WEIGHT;
  u32 op = vm->code[vm->pc].op;
  if (IS_RARE(op)) {
    spent = rare_step(vm, counters->fuel);
    counters->interpreted += spent;
  } else {
#if COMPILED && !LOCKSTEP
    if (op == OP_Compiled) {
      weight = 1;
      spent = slice - run_compiled(vm, slice);
    }
    if (op != OP_Compiled || vm->plain_copy_offset)
#endif
      spent += run_interpreted(vm, counters, slice / INTERPRETER_WEIGHT);
  }
  counters->fuel += spent;
  /* A jump forward gives back fuel that a later one charges, so `spent` can be negative. */
  return count_work(vm, counters, (u32)(MAX(spent, 1) * weight));
}

#if WARP == 1 && !LOCKSTEP

INLINE u32 run_slice(Vm *vm, SliceCounters *counters, u32 slice, Ballot ballot) {
  while (!vm->stopped && counters->work < slice) {
    take_turn(vm, counters, slice - counters->work);
    if (claim_wanted_blocks(vm, ballot)) count_work(vm, counters, 0);
  }
  return counters->work;
}

#elif WARP > 1

#define PRIORITY_IN(rank) ((rank) / WARP & (((u64)1 << (SP_BITS + POSITION_BITS)) - 1))

/* The greatest rank goes next: a favoured lane, then the highest priority. No two ranks are equal. */
INLINE u64 rank_of(Vm *vm, Location location, u64 favoured) {
  if (vm->stopped) return 0;
  return (favoured << (SP_BITS + POSITION_BITS) | PRIORITY(location.sp, location.position)) * WARP + LANE_IN_WARP;
}

/* In each turn, the lanes at one location run and the others wait. The slice is charged for
 * the longest of them, so the whole warp ends it in the same turn. */
INLINE u32 run_slice(Vm *vm, SliceCounters *counters, u32 slice, Ballot ballot) {
  const u32 wait = vm->stopped ? 0 : STATE(vm)->launches_waited * WARP + LANE_IN_WARP;
  const u32 longest_wait = warp_max32(ballot, wait);
  u64 favoured = wait == longest_wait && wait / WARP >= LAUNCHES_UNTIL_FAVOURED;
  if (favoured) vm->lane->flags |= FLAG_FAVOURED;
  u32 used = 0;
  Turns turns = first_turns(vm, slice);
  u64 first;
  do {
    const Location location = location_of(vm);
    u64 rank = rank_of(vm, location, favoured);
    first = warp_max(ballot, rank);
    int chosen = rank && PRIORITY_IN(rank) == PRIORITY_IN(first);
    const u32 entrance = COMPILED ? warp_max32(ballot, rank == first ? location.entrance : 0) : 0;
    chosen |= rank && entrance && location.entrance == entrance;
    /* The next continuation, else 1 if several lanes are at the first, else 0. */
    u64 second = warp_max(ballot, chosen ? rank != first : rank);
    vm->in_company = second != 0;
    const u64 waiting = PRIORITY_IN(second);
    const int is_fenced = chosen && waiting && waiting < PRIORITY_IN(first) && waiting >> POSITION_BITS == vm->sp;
    if (COMPILED) vm->fence = is_fenced ? POSITION_MASK - (u32)(waiting & POSITION_MASK) : NO_FENCE;
#if HAS_ACTIVE_MASK
    vm->turn_lanes = LANES_WHERE(chosen);
    vm->waiting_priority = waiting;
#endif
    u32 work = chosen ? take_turn(vm, counters, MIN(turns.length, turns.slice - used)) : 0;
    if (claim_wanted_blocks(vm, ballot)) work += count_work(vm, counters, 0);
    const u32 most_work = warp_max32(ballot, work);
    used += most_work;
    if (COMPILED) adapt_turns(vm, &turns, ballot, used, ~warp_max32(ballot, chosen ? ~work : 0), most_work);
  } while (first && used < turns.slice);
  return used;
}

#endif

/* The interpreter. `Control` and `Form` in the `cl` crate describe its instructions.
 *
 * Only jumps, calls and returns charge fuel, and they charge for the instructions that led to
 * them. Each is a place to stop. Rare instructions are left to the dispatcher, so that their
 * registers are not needed on top of these. */

/* The instruction at `ip`. A GPU fetches it in one load, and a CPU each field as it is needed.
 * Cases read it through CURRENT: for `ip->x`, NVRTC computes the field's address ahead of the switch. */
#ifdef __CUDACC__
INLINE uint4 fetch(const Instruction *ip) {
  uint4 words;
  asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "l"(ip));
  return words;
}

/* The empty `asm` keeps the compiler from moving work that several cases share ahead of the switch,
 * where every instruction would pay for it. */
INLINE Instruction decode(uint4 words) {
  asm volatile("" : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w));
  return {(u16)words.x, (u16)(words.x >> 16), (u16)words.y, (u16)(words.y >> 16), words.z, words.w};
}

#define FETCH const uint4 fetched = fetch(ip)
#define CURRENT decode(fetched)
#else
#define FETCH
#define CURRENT (*ip)
#endif

#define GET(T, field) T##_from(SLOT(frame, CURRENT.field))
#define IMMEDIATE64 ((u64)CURRENT.y << 32 | CURRENT.x)
#define IMMEDIATE32 ((u64)(s64)(s32)((u32)CURRENT.to << 16 | CURRENT.b))
#define NEXT { ip++; continue; }
#define TRAP(code, address) { trap(vm, code, address); goto leave; }

/* Lanes of a warp may have parted at any jump, taken or not, so the dispatcher must vote. Where they
 * can see that they have not, and that it would only choose them again, they go on. */
#define VOTE_DUE (WARP > 1 && vm->in_company)
#if HAS_ACTIVE_MASK
#define AFTER_JUMP goto jumped;
#else
#define AFTER_JUMP { if (VOTE_DUE) goto leave; continue; }
#endif
#define JUMP(target, cost) { \
    GLOBAL const Instruction *origin = ip; \
    fuel -= (cost); \
    ip = (target); \
    if (UNLIKELY(fuel < 0)) { vm->origin = (u32)(origin - code); goto leave; } \
    AFTER_JUMP \
  }
#define BRANCH JUMP(ip + (s32)CURRENT.x, (s32)CURRENT.y)
#define BRANCH_IF(condition) { \
    if (condition) BRANCH \
    ip++; \
    AFTER_JUMP \
  }
#define CALL(entry) { \
    SLOT(frame, CURRENT.b) = LINK(ip + 1 - code, CURRENT_SP); \
    frame = &SLOT(frame, CURRENT.a); \
    JUMP(code + (entry), (s32)CURRENT.y) \
  }
#define CURRENT_SP ((u32)((u64)(frame - stack) / INTERLEAVE))
#define UNTRACEABLE(slots, first) (UNLIKELY(traced) && !trace_frame(vm, (u32)(ip - code), CURRENT_SP, slots, first))

#define RESULT(T, value) { SLOT(frame, CURRENT.to) = T##_bits(value); NEXT }
#define GIVE(name, T, arguments) RESULT(T, name arguments)
#define GIVE_CANONICAL(name, T, arguments) RESULT(T, canonical_##T(name arguments))
#define GIVE_CHECKED(name, T, arguments) { \
    if (UNLIKELY(name##_trap arguments)) TRAP(name##_trap arguments, 0) \
    GIVE(name, T, arguments) \
  }

#define CASE_Unary(number, name, T, P, give) case number: give(name, T, (GET(P, a)))
#define CASE_Binary(number, name, T, P, give) case number: give(name, T, (GET(P, a), GET(P, b)))
#define CASE_BinaryImmediate(number, name, T, P, give) \
  case number: give(name, T, (GET(P, a), P##_from(IMMEDIATE64)))
#define CASE_Branch(number, name, T, P, give) case number: BRANCH_IF(name(GET(P, a), GET(P, b)))
#define CASE_BranchUnless(number, name, T, P, give) case number: BRANCH_IF(!name(GET(P, a), GET(P, b)))
#define CASE_BranchImmediate(number, name, T, P, give) \
  case number: BRANCH_IF(name(GET(P, a), P##_from(IMMEDIATE32)))

#define CASE_ACCESS(number, bytes, base, access) \
  case number: \
    address = (u64)(i32)(base) + CURRENT.x; \
    if (OUT_OF_BOUNDS(address, bytes, heap_bytes)) goto out_of_bounds; \
    access
#define CASE_LOAD(number, name, T, bytes, base) \
  CASE_ACCESS(number, bytes, base, RESULT(T, name(heap, address)))
#define CASE_STORE(number, name, bytes, base, value) \
  CASE_ACCESS(number, bytes, base, { \
    if (UNLIKELY(!may_store(heap, address, bytes))) { vm->wanted_bytes = bytes; goto not_writable; } \
    name(heap, address, value); \
    NEXT \
  })
#define CASE_Load(number, name, T, bytes) CASE_LOAD(number, name, T, bytes, GET(i32, a) + CURRENT.y)
#define CASE_LoadIndexed(number, name, T, bytes) CASE_LOAD(number, name, T, bytes, GET(i32, a) + GET(i32, b))
#define CASE_LoadAbsolute(number, name, T, bytes) CASE_LOAD(number, name, T, bytes, CURRENT.y)
#define CASE_Store(number, name, T, bytes) CASE_STORE(number, name, bytes, GET(i32, a) + CURRENT.y, GET(T, b))
#define CASE_StoreImmediate(number, name, T, bytes) \
  CASE_STORE(number, name, bytes, GET(i32, a) + CURRENT.y, T##_from(IMMEDIATE32))
#define CASE_StoreAbsolute(number, name, T, bytes) CASE_STORE(number, name, bytes, CURRENT.y, GET(T, b))

#if VECTORS
#define VECTOR_IN(T, slot) VECTOR_IN_##T(ip->slot)
#define VECTOR_IN_v128(slot) v128_of(SLOT(frame, slot), SLOT(frame, slot + 1))
#define VECTOR_IN_i32(slot) i32_from(SLOT(frame, slot))
#define VECTOR_IN_i64(slot) i64_from(SLOT(frame, slot))
#define VECTOR_IN_f32(slot) f32_from(SLOT(frame, slot))
#define VECTOR_IN_f64(slot) f64_from(SLOT(frame, slot))
#define CASE_VECTOR(number, value) case number: SPLIT(v128, SLOT(frame, ip->to), SLOT(frame, ip->to + 1), value) return;
#define CASE_SCALAR(number, T, value) case number: SLOT(frame, ip->to) = T##_bits(value); return;

NOINLINE void vector_step(GLOBAL const Instruction *ip, Slots frame) {
  LONG_SWITCH(ip->y) {
    LIST(1, VECTOR_CASES)
    END_OF_OTHERS
  }
}
#endif

/* Runs the lane until it stops, overdraws `fuel`, reaches compiled code or a rare instruction,
 * or must vote. Gives the fuel that is left. */
IN_KERNEL s64 interpret(Vm *vm, GLOBAL const Instruction *code, s64 fuel) {
  const Slots stack = in_global(vm->stack);
  const Heap heap = vm->heap;
  const u64 heap_bytes = vm->heap_bytes;
  GLOBAL const Instruction *ip = code + vm->pc;
  Slots frame = &SLOT(stack, vm->sp);
  const u32 traced = IS_TRACED(vm);
  u64 address;
#if HAS_ACTIVE_MASK
  const u32 turn_lanes = vm->turn_lanes;
  const u64 waiting_priority = vm->waiting_priority;
#endif

  for (;;) {
    FETCH;
    LONG_SWITCH(CURRENT.op) {
      LIST(CURRENT.op >= FIRST_OPERATOR, OPERATOR_CASES)

    case OP_Nop: NEXT
    case OP_Trap: TRAP(CURRENT.x, 0)
    case OP_Copy: RESULT(i64, GET(i64, a))
    case OP_Const: RESULT(i64, IMMEDIATE64)
    case OP_Select: {
      i64 first = GET(i64, a), second = GET(i64, b);
      RESULT(i64, GET(i32, x) ? first : second)
    }
    case OP_GlobalGet: RESULT(i64, SLOT(stack, CURRENT.x))
    case OP_GlobalSet: SLOT(stack, CURRENT.x) = GET(i64, a); NEXT
    case OP_MemorySize: RESULT(i64, heap_bytes / PAGE_BYTES)

#if VECTORS
    case OP_Vector: vector_step(ip, frame); NEXT
#endif

    case OP_BrIfGlobal: BRANCH_IF((u32)SLOT(stack, (u32)IMMEDIATE32))
    case OP_BrTable: ip += 1 + MIN(GET(i32, a), CURRENT.x); JUMP(ip + (s32)ip->x, (s32)ip->y)
    case OP_Br: BRANCH
    case OP_Call: CALL(CURRENT.x)
    case OP_CallIndirect: {
      u32 entry = indirect_target(vm, CURRENT.x & 0xff, CURRENT.x >> 8, GET(i32, to));
      if (UNLIKELY(!entry)) goto leave;
      CALL(entry)
    }
    case OP_TailCall: {
      GLOBAL const Instruction *call = ip + 1;
      u32 entry = call->x;
      if (call->op == OP_CallIndirect)
        entry = indirect_target(vm, call->x & 0xff, call->x >> 8, (u32)SLOT(frame, call->to));
      if (UNLIKELY(!entry)) goto leave;
      u64 link = GET(i64, b);
      ROLLED for (u32 i = 0; i < CURRENT.a; i++) SLOT(frame, i) = SLOT(frame, call->a + i);
      SLOT(frame, call->b - call->a) = link;
      JUMP(code + entry, (s32)call->y)
    }
    case OP_Enter: {
      if (!frame_fits(vm, CURRENT_SP, CURRENT.x)) goto leave;
      if (UNTRACEABLE(CURRENT.a - 1, SLOT(frame, 0))) goto leave;
      COUNT_CALL(vm, SLOT(frame, CURRENT.a - 1), (u32)(ip - code));
      Slots locals = &SLOT(frame, CURRENT.a);
      ROLLED for (u32 i = 0, count = CURRENT.b; i < count; i++) SLOT(locals, i) = 0;
      NEXT
    }
    case OP_Return: {
      if (UNTRACEABLE(CURRENT.b, GET(i64, a))) goto leave;
      u64 link = GET(i64, b);
      SLOT(frame, 0) = GET(i64, a);
      frame = &SLOT(stack, LINK_SP(link));
      JUMP(code + LINK_PC(link), (s32)CURRENT.y)
    }

    RARE_CASES
    case OP_Compiled: goto leave;
    default: __builtin_unreachable();
    END_OF_OTHERS
    }
#if HAS_ACTIVE_MASK
  jumped:
    if (!all_agree(turn_lanes, (u32)(u64)ip)) goto leave;
    if (waiting_priority && PRIORITY(CURRENT_SP, 2 * (u32)(ip - code)) <= waiting_priority) goto leave;
#endif
  }

not_writable:
  vm->wanted_address = (u32)address;
  goto leave;
out_of_bounds:
  trap(vm, TRAP_MemoryBounds, address);
leave:
  vm->pc = (u32)(ip - code);
  vm->sp = CURRENT_SP;
  return fuel;
}

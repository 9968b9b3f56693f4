/* Posts the request of a call to an import: its arguments, then the memory that it reads. The
 * results of the outermost call are posted in the same way.
 *
 * The lane walks the request twice: to measure it, and to copy a part of it to the log. If more is
 * left, it runs the instruction again in the next launch, and copies the next part. */

typedef struct {
  /* The bytes of the request from `first` up to `end` are copied to `to`. */
  GLOBAL u8 *to;
  u64 first;
  u64 end;
  /* How far the walk has come. */
  u64 length;
} RequestWalk;

/* Appends `bytes` of a space to the request. */
INLINE void append(Vm *vm, RequestWalk *walk, u32 space, u64 address, u32 bytes) {
  u64 first = MAX(walk->length, walk->first), end = MIN(walk->length + bytes, walk->end);
  if (first < end)
    copy_out(walk->to + (first - walk->first), vm, space, address + (first - walk->length), (u32)(end - first));
  walk->length += bytes;
}

INLINE void append_buffers(Vm *vm, RequestWalk *walk, u64 iovecs, u32 count) {
  u32 allowed = LAUNCH(vm)->max_gather;
  ROLLED for (u32 i = 0; i < count; i++) {
    u32 address = load32(vm->heap, iovecs + 8 * i), bytes = load32(vm->heap, iovecs + 8 * i + 4);
    if (bytes && OUT_OF_BOUNDS(address, bytes, vm->heap_bytes)) break;
    bytes = MIN(bytes, allowed);
    append(vm, walk, SPACE_HEAP, address, bytes);
    allowed -= bytes;
  }
}

INLINE void append_path(Vm *vm, RequestWalk *walk, Slots frame, u32 argument) {
  u32 address = (u32)SLOT(frame, argument), bytes = (u32)SLOT(frame, argument + 1);
  if (bytes <= INPUT_MAX_PATH_BYTES && !OUT_OF_BOUNDS(address, bytes, vm->heap_bytes))
    append(vm, walk, SPACE_HEAP, address, bytes);
}

/* How many of an array's first `count` elements lie in memory. */
INLINE u32 in_memory(Vm *vm, u64 array, u32 count, u32 element_bytes) {
  return array < vm->heap_bytes ? (u32)MIN((vm->heap_bytes - array) / element_bytes, count) : 0;
}

NOINLINE void walk_request(Vm *vm, RequestWalk *walk, GLOBAL const Instruction *ip, Slots frame) {
  walk->length = 0;
  if (ip->op == OP_Halt) {
    append(vm, walk, SPACE_STACK, (u64)vm->module->first_frame * SLOT_BYTES, vm->lane->result_slots * SLOT_BYTES);
    return;
  }
  append(vm, walk, SPACE_STACK, (u64)vm->sp * SLOT_BYTES, ip->a * SLOT_BYTES);
  u32 argument = ip->y & 0xff;
  if (ip->y & INPUT_IOVECS) {
    u64 iovecs = (u32)SLOT(frame, argument);
    u32 count = in_memory(vm, iovecs, MIN((u32)SLOT(frame, argument + 1), MAX_IOVECS), 8);
    append(vm, walk, SPACE_HEAP, iovecs, count * 8);
    if (ip->y & INPUT_GATHER) append_buffers(vm, walk, iovecs, count);
  } else if (ip->y & INPUT_PATH) {
    u32 second = ip->y >> INPUT_SECOND_PATH_SHIFT;
    append_path(vm, walk, frame, argument);
    if (second) append_path(vm, walk, frame, second);
  } else if (ip->y & INPUT_SUBSCRIPTIONS) {
    u64 array = (u32)SLOT(frame, argument);
    u32 count = MIN((u32)SLOT(frame, argument + 2), INPUT_MAX_SUBSCRIPTIONS);
    count = in_memory(vm, array, count, INPUT_SUBSCRIPTION_BYTES);
    append(vm, walk, SPACE_HEAP, array, count * INPUT_SUBSCRIPTION_BYTES);
  }
}

/* `ip` is a `Hypercall` or a `Halt`. The lane stops for this launch, whether or not the request is then complete. */
INLINE void post_request(Vm *vm, GLOBAL const Instruction *ip, Slots frame) {
  RequestWalk walk = {0, 0, 0, 0};
  walk_request(vm, &walk, ip, frame);
  walk.first = vm->lane->request_posted;
  const u32 bytes = (u32)MIN(walk.length - walk.first, STATE(vm)->max_entry_bytes);
  walk.end = walk.first + bytes;
  if (bytes) {
    if (!(walk.to = add_log_entry(vm, LOG_DATA, bytes))) return;
    walk_request(vm, &walk, ip, frame);
    vm->unfuelled_work += bytes * WORK_PER_BYTE;
  }
  vm->stopped = 1;
  vm->lane->request_posted = walk.end < walk.length ? walk.end : 0;
  vm->lane->detail = walk.length;
  if (walk.end == walk.length) stop(vm, ip->op == OP_Halt ? HYPERCALL_HALT : ip->x, 0, 0);
}

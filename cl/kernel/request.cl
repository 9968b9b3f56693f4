/* Posts the request of a call to an import: its arguments, then the memory that it reads. The
 * results of the outermost call are posted in the same way.
 *
 * The lane walks the whole request and copies the part that falls into its window. If more is
 * left, the host runs the instruction again with a window further on. */

/* Appends `bytes` of a space to a request that has `length` so far, and gives the new length. */
INLINE u64 append(Vm *vm, u64 length, u32 space, u64 address, u32 bytes) {
  GLOBAL Lane *lane = vm->lane;
  u64 posted = lane->request_posted, room = lane->window_bytes - lane->logged;
  u64 first = MAX(length, posted), last = MIN(length + bytes, posted + room);
  if (first < last)
    copy_out(OUTBOX(vm) + lane->window + lane->logged + (first - posted), vm, space, address + (first - length),
             (u32)(last - first));
  return length + bytes;
}

INLINE u64 append_buffers(Vm *vm, u64 length, u64 iovecs, u32 count) {
  u32 allowed = LAUNCH(vm)->max_gather;
  ROLLED for (u32 i = 0; i < count; i++) {
    u32 address = load32(vm->heap, iovecs + 8 * i), bytes = load32(vm->heap, iovecs + 8 * i + 4);
    if (bytes && OUT_OF_BOUNDS(address, bytes, vm->heap_bytes)) break;
    bytes = MIN(bytes, allowed);
    length = append(vm, length, SPACE_HEAP, address, bytes);
    allowed -= bytes;
  }
  return length;
}

INLINE u64 append_path(Vm *vm, u64 length, Slots frame, u32 argument) {
  u32 address = (u32)SLOT(frame, argument), bytes = (u32)SLOT(frame, argument + 1);
  if (bytes > INPUT_MAX_PATH_BYTES || OUT_OF_BOUNDS(address, bytes, vm->heap_bytes)) return length;
  return append(vm, length, SPACE_HEAP, address, bytes);
}

/* How many of an array's first `count` elements lie in memory. */
INLINE u32 in_memory(Vm *vm, u64 array, u32 count, u32 element_bytes) {
  return array < vm->heap_bytes ? (u32)MIN((vm->heap_bytes - array) / element_bytes, count) : 0;
}

INLINE void post_request(Vm *vm, GLOBAL const Instruction *ip, Slots frame) {
  u64 length = append(vm, 0, SPACE_STACK, (u64)vm->sp * SLOT_BYTES, ip->a * SLOT_BYTES);
  u32 argument = ip->y & 0xff;
  if (ip->y & INPUT_IOVECS) {
    u64 iovecs = (u32)SLOT(frame, argument);
    u32 count = in_memory(vm, iovecs, MIN((u32)SLOT(frame, argument + 1), MAX_IOVECS), 8);
    length = append(vm, length, SPACE_HEAP, iovecs, count * 8);
    if (ip->y & INPUT_GATHER) length = append_buffers(vm, length, iovecs, count);
  } else if (ip->y & INPUT_PATH) {
    u32 second = ip->y >> INPUT_SECOND_PATH_SHIFT;
    length = append_path(vm, length, frame, argument);
    if (second) length = append_path(vm, length, frame, second);
  } else if (ip->y & INPUT_SUBSCRIPTIONS) {
    u64 array = (u32)SLOT(frame, argument);
    u32 count = MIN((u32)SLOT(frame, argument + 2), INPUT_MAX_SUBSCRIPTIONS);
    count = in_memory(vm, array, count, INPUT_SUBSCRIPTION_BYTES);
    length = append(vm, length, SPACE_HEAP, array, count * INPUT_SUBSCRIPTION_BYTES);
  }
  vm->lane->request_bytes = length;
  stop(vm, ip->x, 0, 0);
}

INLINE void post_results(Vm *vm) {
  u64 results = (u64)vm->module->first_frame * SLOT_BYTES;
  vm->lane->request_bytes = append(vm, 0, SPACE_STACK, results, vm->lane->result_slots * SLOT_BYTES);
  stop(vm, HYPERCALL_HALT, 0, 0);
}

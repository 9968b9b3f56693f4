/* Posts the request of a call to an import: its arguments, then the memory that it reads.
 *
 * The lane walks the whole request and copies the part that falls into its window. If more is
 * left, the host runs the instruction again with a window further on. */

/* Appends `bytes` of a space to a request that has `length` so far, and gives the new length. */
INLINE u64 append(Vm *vm, u64 length, Space space, u32 cell, u64 address, u32 bytes) {
  u64 posted = vm->lane->request_posted;
  u64 first = MAX(length, posted), last = MIN(length + bytes, posted + vm->lane->window_bytes);
  if (first < last)
    copy_out(OUTBOX(vm) + vm->lane->window + (first - posted), space, cell, address + (first - length),
             (u32)(last - first));
  return length + bytes;
}

INLINE u64 append_buffers(Vm *vm, u64 length, u64 iovecs, u32 count) {
  u32 allowed = LAUNCH(vm)->max_gather;
  for (u32 i = 0; i < count; i++) {
    u32 address = load32(vm->heap, iovecs + 8 * i), bytes = load32(vm->heap, iovecs + 8 * i + 4);
    if (bytes && OUT_OF_BOUNDS(address, bytes, vm->heap_bytes)) break;
    bytes = MIN(bytes, allowed);
    length = append(vm, length, vm->heap, 4, address, bytes);
    allowed -= bytes;
  }
  return length;
}

NOINLINE void post_request(Vm *vm, GLOBAL const Instruction *ip, Slots frame) {
  u64 length = append(vm, 0, (Space)frame, SLOT_BYTES, 0, ip->a * SLOT_BYTES);
  if (ip->y & INPUT_IOVECS) {
    u32 argument = ip->y & 0xff;
    u64 iovecs = (u32)SLOT(frame, argument);
    u64 in_memory = iovecs < vm->heap_bytes ? (vm->heap_bytes - iovecs) / 8 : 0;
    u32 count = (u32)MIN(in_memory, MIN((u32)SLOT(frame, argument + 1), MAX_IOVECS));
    length = append(vm, length, vm->heap, 4, iovecs, count * 8);
    if (ip->y & INPUT_GATHER) length = append_buffers(vm, length, iovecs, count);
  }
  vm->lane->request_bytes = length;
  stop(vm, ip->x, 0, 0);
}

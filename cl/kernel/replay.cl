/* Answers the commonest WASI calls from what the host has sent ahead, so that they need no round trip.
 *
 * This is only ever a shortcut. Each function gives 0, having changed nothing that a guest can
 * see, unless the call is plain and all that it needs is at hand. The host then takes the call. */

#define ARGUMENT(index) ((u32)SLOT(frame, index))
#define MAX_REPLAYED_IOVECS 16u

#define INPUT_BYTES(vm, at) ((vm)->inputs + STATE(vm)->input_base + (at))

INLINE int readable(Vm *vm, u32 address, u32 bytes, u32 align) {
  return address % align == 0 && !OUT_OF_BOUNDS(address, bytes, vm->heap_bytes);
}

INLINE int writable(Vm *vm, u32 address, u32 bytes, u32 align) {
  return readable(vm, address, bytes, align) && make_writable(vm, address, bytes);
}

INLINE int replay_sizes(Vm *vm, Slots frame, GLOBAL const Strings *strings) {
  if (strings->at == NOT_SENT || !writable(vm, ARGUMENT(0), 4, 4) || !writable(vm, ARGUMENT(1), 4, 4)) return 0;
  store32(vm->heap, ARGUMENT(0), strings->count);
  store32(vm->heap, ARGUMENT(1), strings->bytes);
  return 1;
}

INLINE int replay_strings(Vm *vm, Slots frame, GLOBAL const Strings *strings) {
  u64 pointers = ARGUMENT(0), text = ARGUMENT(1);
  if (strings->at == NOT_SENT || (pointers < text + strings->bytes && text < pointers + 4 * strings->count)) return 0;
  if (!writable(vm, pointers, 4 * strings->count, 4) || !writable(vm, text, strings->bytes, 1)) return 0;
  GLOBAL const u8 *from = INPUT_BYTES(vm, strings->at);
  copy_in(vm, SPACE_HEAP, text, from, strings->bytes);
  ROLLED for (u32 i = 0; i < strings->bytes; i++)
    if (i == 0 || !from[i - 1]) store32(vm->heap, (pointers += 4) - 4, (u32)text + i);
  vm->unfuelled_work += strings->bytes * INTERPRETER_WEIGHT;
  return 1;
}

/* The bytes in a call's iovecs, or 0 if there is anything odd about them. */
INLINE u64 plain_total(Vm *vm, Slots frame, u32 most) {
  u32 iovecs = ARGUMENT(1), count = ARGUMENT(2);
  if (count > most || !readable(vm, iovecs, 8 * count, 4)) return 0;
  u64 total = 0;
  ROLLED for (u32 i = 0; i < count; i++) {
    u32 bytes = load32(vm->heap, iovecs + 8 * i + 4);
    if (!readable(vm, load32(vm->heap, iovecs + 8 * i), bytes, 1)) return 0;
    total += bytes;
  }
  return total;
}

/* C libraries read into two buffers at most. Both are looked up first, as one may hold the iovecs. */
INLINE int replay_read(Vm *vm, Slots frame, GLOBAL Input *input) {
  u64 wanted = ARGUMENT(0) == 0 ? plain_total(vm, frame, 2) : 0;
  u32 left = input->stdin_bytes, bytes = (u32)MIN(wanted, left);
  if (!wanted || (wanted > left && !input->stdin_ends)) return 0;
  u32 first = load32(vm->heap, ARGUMENT(1)), first_bytes = MIN(bytes, load32(vm->heap, ARGUMENT(1) + 4));
  u32 second = bytes > first_bytes ? load32(vm->heap, ARGUMENT(1) + 8) : first;
  if (!make_writable(vm, first, first_bytes) || !make_writable(vm, second, bytes - first_bytes)) return 0;
  if (!writable(vm, ARGUMENT(3), 4, 4)) return 0;
  GLOBAL const u8 *from = INPUT_BYTES(vm, input->stdin_at);
  copy_in(vm, SPACE_HEAP, first, from, first_bytes);
  copy_in(vm, SPACE_HEAP, second, from + first_bytes, bytes - first_bytes);
  store32(vm->heap, ARGUMENT(3), bytes);
  input->stdin_at += bytes;
  input->stdin_bytes -= bytes;
  vm->lane->stdin_taken += bytes;
  vm->unfuelled_work += bytes * WORK_PER_BYTE;
  return 1;
}

INLINE int replay_write(Vm *vm, Slots frame) {
  GLOBAL LaneState *state = STATE(vm);
  u64 total = ARGUMENT(0) == LOG_STDOUT || ARGUMENT(0) == LOG_STDERR ? plain_total(vm, frame, MAX_REPLAYED_IOVECS) : 0;
  if (!total || total > MIN(state->output_room, state->max_entry_bytes) || !writable(vm, ARGUMENT(3), 4, 4)) return 0;
  GLOBAL u8 *to = add_log_entry(vm, ARGUMENT(0), (u32)total);
  if (!to) return 0;
  ROLLED for (u32 i = 0; i < ARGUMENT(2); i++) {
    u32 bytes = load32(vm->heap, ARGUMENT(1) + 8 * i + 4);
    copy_out(to, vm, SPACE_HEAP, load32(vm->heap, ARGUMENT(1) + 8 * i), bytes);
    to += bytes;
  }
  store32(vm->heap, ARGUMENT(3), (u32)total);
  state->output_room -= (u32)total;
  vm->unfuelled_work += (u32)total * WORK_PER_BYTE;
  return 1;
}

INLINE int replay_fixed(Vm *vm, GLOBAL const Instruction *ip, Slots frame) {
  GLOBAL const FixedReply *reply = (GLOBAL const FixedReply *)vm->inputs;
  ROLLED for (u32 i = 0; i < STATE(vm)->fixed_reply_count; i++, reply++) {
    if (reply->call != ip->x || reply->fd != ARGUMENT(0) || (ip->a > 2 && reply->third != ARGUMENT(2))) continue;
    u32 result = ARGUMENT(ip->a - 1);
    if (reply->written && !writable(vm, result, sizeof reply->result, 8)) return 0;
    ROLLED for (u32 k = 0; k < sizeof reply->result; k++)
      if (reply->written >> k & 1) store8(vm->heap, result + k, reply->result[k]);
    SLOT(frame, 0) = reply->error;
    return 1;
  }
  return 0;
}

/* Whether the call has been answered, and its errno is in the frame. */
INLINE int replay_call(Vm *vm, GLOBAL const Instruction *ip, Slots frame) {
  GLOBAL Input *input = &STATE(vm)->input;
  const int has_input = STATE(vm)->input_epoch == LAUNCH(vm)->input_epoch;
  const int has_strings = has_input && vm->lane->flags & FLAG_ANSWERS_STRINGS;
  const int has_stdio = vm->lane->flags & FLAG_ANSWERS_STDIO;
  int of_args = ip->x == WASI_args_sizes_get || ip->x == WASI_args_get, succeeded;
  GLOBAL const Strings *strings = of_args ? &input->args : &input->env;
  switch (ip->x) {
  case WASI_args_sizes_get: case WASI_environ_sizes_get: succeeded = has_strings && replay_sizes(vm, frame, strings); break;
  case WASI_args_get: case WASI_environ_get: succeeded = has_strings && replay_strings(vm, frame, strings); break;
  case WASI_fd_read: succeeded = has_stdio && has_input && replay_read(vm, frame, input); break;
  case WASI_fd_write: succeeded = has_stdio && replay_write(vm, frame); break;
  default: return has_stdio && replay_fixed(vm, ip, frame);
  }
  if (succeeded) SLOT(frame, 0) = 0;
  return succeeded;
}

/* The same, and counts the call if the host keeps a profile. */
INLINE int replay(Vm *vm, GLOBAL const Instruction *ip, Slots frame) {
  if (!replay_call(vm, ip, frame)) return 0;
  u32 counts = LAUNCH(vm)->answered_calls;
  if (counts) ATOMIC_ADD((GLOBAL Word *)(vm->mailbox + counts) + (ip->x - HYPERCALL_WASI), 1);
  return 1;
}

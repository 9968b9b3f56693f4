/* Takes a lane from its LaneState at the start of a launch, and puts it back at the end.
 *
 * That state stays on the device. The host changes it only by a Command, and sees it only in a report. */

#define BUFFERS \
  GLOBAL u8 *mailbox, GLOBAL const u8 *inputs, GLOBAL const u8 *module, GLOBAL const u8 *code, GLOBAL u8 *heaps, \
  GLOBAL u8 *stacks, GLOBAL u8 *tables, GLOBAL u8 *maps, GLOBAL u8 *pool, GLOBAL u8 *states
#define OPEN_LANE(vm, entry, lane_in_warp) \
  (open_lane(vm, mailbox, inputs, module, code, heaps, stacks, tables, maps, pool, states, entry, lane_in_warp), \
   LINK_LANE(vm))
#if LINKED
#define LINK_LANE(vm) link_lane(vm, links)
#else
#define LINK_LANE(vm) (void)0
#endif
#define WARP_ENTRY(number) ((GLOBAL const WarpEntry *)(mailbox + ((GLOBAL const Launch *)mailbox)->warps) + (number))

INLINE void copy_record(GLOBAL void *to, GLOBAL const void *from, u32 bytes) {
  ROLLED for (u32 i = 0; i < bytes / 8; i++) ((GLOBAL Slot *)to)[i] = ((GLOBAL const Slot *)from)[i];
}

/* Both kernels do this, and the second time changes nothing. */
INLINE void apply_command(Vm *vm, GLOBAL const WarpEntry *entry, u32 lane_in_warp) {
  const u32 earlier_commands = COUNT_LANES((Lanes)entry->commanded & (((Lanes)1 << lane_in_warp) - 1));
  GLOBAL const Command *command = (GLOBAL const Command *)(vm->mailbox + entry->commands) + earlier_commands;
  GLOBAL LaneState *state = STATE(vm);
  GLOBAL Lane *lane = vm->lane;
  lane->fuel = command->fuel;
  lane->interpreted = command->interpreted;
  lane->request_posted = command->request_posted;
  lane->flags = command->flags;
  lane->pc = command->pc;
  lane->sp = command->sp;
  lane->hypercall_num = command->hypercall_num;
  lane->pages = command->pages;
  lane->hidden_pages = command->hidden_pages;
  lane->progress = command->progress;
  lane->result_slots = command->result_slots;
  state->output_room = command->output_room;
  state->fixed_reply_count = command->fixed_reply_count;
  state->launches_waited = 0;
  state->data_base = command->data_base;
  state->transfers = command->data_base + command->transfers;
  state->transfer_count = command->transfer_count;
  if (command->input == NOT_SENT) return;
  copy_record(&state->input, vm->mailbox + command->data_base + command->input, sizeof(Input));
  state->input_base = command->input_base;
  state->input_epoch = LAUNCH(vm)->input_epoch;
}

/* Clears what the lane did in its last launch. */
INLINE void begin_launch(Vm *vm, GLOBAL const WarpEntry *entry) {
  GLOBAL LaneState *state = STATE(vm);
  GLOBAL Lane *lane = vm->lane;
  lane->flags &= ~(FLAG_RUN | FLAG_FAVOURED | FLAG_LOADING | FLAG_COUNTED_CALLS);
  lane->detail = lane->miss = lane->fuel_at_stdin = 0;
  lane->reason = lane->transfers_done = lane->stdin_taken = lane->first_entry = lane->written_blocks = 0;
  for (u32 i = 0; i < MAX_SAMPLES; i++) lane->samples[i] = 0;
  state->transfer_count = state->last_entry = 0;
  state->max_entry_bytes = MIN(MAX(entry->slice / WORK_PER_BYTE, BLOCK_BYTES), LAUNCH(vm)->max_entry_bytes);
  state->sample_period = MAX(entry->slice / INTERPRETER_WEIGHT / MAX_SAMPLES, 1);
}

INLINE void open_lane(Vm *vm, BUFFERS, GLOBAL const WarpEntry *entry, u32 lane_in_warp) {
  GLOBAL const Launch *launch = (GLOBAL const Launch *)mailbox;
  const u32 id = entry->first_lane + lane_in_warp;
  GLOBAL Lane *lane = &((GLOBAL LaneState *)states)[id].lane;
  vm->mailbox = mailbox;
  vm->inputs = inputs;
  vm->lane = lane;
  vm->call_counts = 0;
#if NOTES_JUMPS
  vm->jumps_due = 0;
#endif
  vm->stopped = !((Lanes)entry->running >> lane_in_warp & 1);
  begin_launch(vm, entry);
  if ((Lanes)entry->commanded >> lane_in_warp & 1) apply_command(vm, entry, lane_in_warp);
  lane->id = id;
  lane->flags |= vm->stopped ? 0 : FLAG_RUN;

  vm->module = (GLOBAL const Module *)module;
  vm->code = (GLOBAL const Instruction *)code;
#if PAGED
  vm->heap.bytes = lane_space(pool, 0, id, 4);
  vm->heap.zeroes = (GLOBAL u8 *)MODULE_DATA(vm, u8, vm->module->zeroes);
  vm->row_pages = (GLOBAL Word *)lane_space(heaps, launch->pitch[SPACE_HEAP], id, 0);
#else
  vm->heap.bytes = lane_space(heaps, launch->pitch[SPACE_HEAP], id, 4);
#endif
  vm->heap.map = lane_space(maps, launch->pitch[SPACE_MAP], id, 4);
  vm->stack = (Slots)lane_space(stacks, launch->pitch[SPACE_STACK], id, SLOT_BYTES);
  vm->tables = lane_space(tables, launch->pitch[SPACE_TABLES], id, 4);
  vm->heap_bytes = (u64)lane->pages * PAGE_BYTES;
  vm->stack_slots = launch->stack_slots;
  vm->pc = lane->pc;
  vm->sp = lane->sp;
  vm->fuel = 0;
  vm->plain_copy_offset = vm->unfuelled_work = vm->wanted_address = vm->wanted_bytes = 0;
  vm->origin = vm->in_company = 0;
  vm->fence = NO_FENCE;
}

/* Gives a new lane, or the next part of it, the module's initial memory. */
INLINE void initialise(Vm *vm) {
  ROLLED for (u32 i = 0; i < STATE(vm)->transfer_count; i++)
    if (TRANSFERS(vm)[i].kind == TRANSFER_INIT) restore(vm, TRANSFERS(vm) + i);
  STATE(vm)->init_work = vm->unfuelled_work;
}

INLINE SliceCounters begin_slice(Vm *vm, GLOBAL const WarpEntry *entry) {
  vm->stopped |= vm->lane->transfers_done < STATE(vm)->transfer_count;
  vm->lane->transfer_work = STATE(vm)->init_work + vm->unfuelled_work;
  STATE(vm)->init_work = vm->unfuelled_work = 0;
  /* `memory.grow` adds to the lane's fuel directly, so this launch's part is found as a difference. */
  vm->lane->launch_fuel = -vm->lane->fuel;
  vm->lane->launch_interpreted = -vm->lane->interpreted;
  SliceCounters counters = {0, 0, entry->sample_phase, 0, 0, 0};
  return counters;
}

/* Appends the lane's record to the list that goes back to the host. */
NOINLINE void report(Vm *vm) {
  GLOBAL Lane *lane = vm->lane;
  if (LAUNCH(vm)->counts_written && lane->flags & FLAG_RUN) {
    ROLLED for (u64 at = 0; at < vm->heap_bytes; at += BLOCK_BYTES) lane->written_blocks += is_written(vm->heap, at);
  }
  GLOBAL Lane *reports = (GLOBAL Lane *)(vm->mailbox + LAUNCH(vm)->reports);
  copy_record(reports + ATOMIC_ADD(&COUNTERS(vm)->reports, 1), lane, sizeof(Lane));
  lane->unreported_work = lane->unreported_warp_work = 0;
}

/* A lane that has only kept running reports nothing, unless the host has asked. */
INLINE void end_slice(Vm *vm, GLOBAL const WarpEntry *entry, SliceCounters *counters, u32 warp_work) {
  GLOBAL Lane *lane = vm->lane;
  const Lanes bit = (Lanes)1 << (lane->id - entry->first_lane);
  lane->warp_work = warp_work;
  lane->work = counters->work;
  lane->unreported_work += counters->work;
  if (((Lanes)entry->running | (Lanes)entry->commanded) & bit) lane->unreported_warp_work += warp_work;
  lane->launch_fuel += lane->fuel += counters->fuel;
  lane->launch_interpreted += lane->interpreted += counters->interpreted;
  if (!vm->stopped) lane->reason = vm->origin;
  lane->pc = vm->pc;
  lane->sp = vm->sp;
  if (counters->work) lane->flags |= LAUNCH(vm)->work_flags;
  STATE(vm)->launches_waited = counters->work ? 0 : STATE(vm)->launches_waited + entry->counts_as_wait;

  const int is_asked = (((Lanes)entry->commanded | (Lanes)entry->reporting) & bit) != 0;
  const int has_news = vm->stopped || lane->first_entry || lane->stdin_taken || lane->fuel > LAUNCH(vm)->max_fuel;
  if (is_asked || lane->miss || ((Lanes)entry->running & bit && has_news)) report(vm);
}

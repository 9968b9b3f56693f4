/* Plays a launch of `wasm_entry`. It is built after the kernel's source, whose own code takes the commands
 * and writes the reports and the log. Only the guest and the lanes' memories are left out. */

#include "model.h"

/* A probe of the compiler has no records. */
#ifdef FLAG_RUN

#define LANES_IN_WARP 32
/* What a command's transfers count as. */
#define TRANSFER_WORK (4 * BLOCK_BYTES * WORK_PER_BYTE)

const unsigned h100_buffer_count = 10;

/* Writes vanish, and reads give zeroes. */
static void play_transfers(Vm *vm) {
  for (Lane *lane = vm->lane; lane->transfers_done < STATE(vm)->transfer_count; lane->transfers_done++) {
    const Transfer *transfer = TRANSFERS(vm) + lane->transfers_done;
    vm->unfuelled_work = TRANSFER_WORK;
    if (transfer->kind != TRANSFER_READ && transfer->kind != TRANSFER_SURVEY) continue;
    const u32 bytes = transfer->bytes / (transfer->kind == TRANSFER_SURVEY ? BLOCK_BYTES : 1);
    u8 *logged = add_log_entry(vm, LOG_DATA, bytes);
    if (!logged) return;
    __builtin_memset(logged, 0, bytes);
  }
}

static void play_job(Vm *vm, SliceCounters *counters, u32 slice, const Job *job) {
  Lane *lane = vm->lane;
  if (lane->pages < job->pages && !has_room(vm, SPACE_HEAP, (u64)job->pages * PAGE_BYTES)) return;
  lane->pages = MAX(lane->pages, job->pages);
  const u32 weight = COMPILED ? 1 : INTERPRETER_WEIGHT;
  counters->fuel = MIN(job->fuel - lane->fuel, slice / weight + 1);
  counters->work = counters->fuel * weight;
  counters->interpreted = COMPILED ? 0 : counters->fuel;
  for (u32 i = 0; i < MAX_SAMPLES && counters->until_sample + i * (s64)STATE(vm)->sample_period < counters->interpreted; i++)
    lane->samples[i] = lane->pc;
  if (lane->fuel + counters->fuel < job->fuel) return;

  u8 *output = add_log_entry(vm, LOG_STDOUT, job->output_bytes);
  if (!output) return;
  __builtin_memset(output, '\n', job->output_bytes);
  vm->sp = 0;
  stop(vm, HYPERCALL_HALT, 0, 0);
}

void h100_play(u8 **buffers, u32 work_items, const Job *job, Load *load) {
  u8 *mailbox = buffers[0], *inputs = buffers[1], *module = buffers[2], *code = buffers[3], *heaps = buffers[4],
     *stacks = buffers[5], *tables = buffers[6], *maps = buffers[7], *pool = buffers[8], *states = buffers[9];
  for (u32 warp = 0; warp < work_items / LANES_IN_WARP; warp++) {
    const WarpEntry *entry = WARP_ENTRY(warp);
    u32 longest_work = 0;
    for (u32 lane = 0; lane < LANES_IN_WARP; lane++) {
      if (!((entry->running | entry->commanded) >> lane & 1)) continue;
      Vm vm;
      OPEN_LANE(&vm, entry, lane);
      play_transfers(&vm);
      SliceCounters counters = begin_slice(&vm, entry);
      if (!vm.stopped) play_job(&vm, &counters, entry->slice, job);
      end_slice(&vm, entry, &counters, counters.work);
      longest_work = MAX(longest_work, counters.work + vm.lane->transfer_work);
      load->lanes++;
    }
    load->work += (double)LANES_IN_WARP * longest_work;
    load->longest_work = MAX(load->longest_work, longest_work);
  }
}

#endif

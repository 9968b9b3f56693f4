/* What `tests/h100/play.c` is, for the mailbox of the release that the benchmark compares with. */

#include "model.h"

#ifdef FLAG_RUN

#define LANES_IN_WARP 32

const unsigned h100_buffer_count = 8;

static void play_lane(u8 *mailbox, Lane *lane, const Job *job) {
  const u32 weight = COMPILED ? 1 : INTERPRETER_WEIGHT, entry_bytes = 8 + (job->output_bytes + 7) / 8 * 8;
  lane->transfers_done = lane->transfer_count;
  lane->transfer_work = lane->transfer_count ? 4 * BLOCK_BYTES * WORK_PER_BYTE : 0;
  if (!(lane->flags & FLAG_RUN)) {
    lane->slice = 0;
    return;
  }
  const long spent = MIN(job->fuel - lane->fuel, lane->slice / weight + 1);
  lane->fuel += spent;
  lane->slice = lane->work = spent * weight;
  lane->interpreted += COMPILED ? 0 : spent;
  for (u32 i = 0; !COMPILED && i < MAX_SAMPLES && lane->sample_phase + (long)i * lane->sample_period < spent; i++)
    lane->samples[i] = lane->pc;
  if (lane->fuel < job->fuel) return;
  if (lane->answers && entry_bytes <= ((Answers *)(mailbox + lane->answers))->log_room) {
    u8 *entry = mailbox + ((Launch *)mailbox)->outbox + lane->window;
    *(u64 *)entry = (u64)job->output_bytes << 32 | 1;
    __builtin_memset(entry + 8, '\n', job->output_bytes);
    lane->logged = entry_bytes;
  }
  lane->sp = lane->request_bytes = 0;
  lane->hypercall_num = HYPERCALL_HALT;
}

void h100_play(u8 **buffers, u32 work_items, const Job *job, Load *load) {
  Lane *lanes = (Lane *)(buffers[0] + ((Launch *)buffers[0])->lanes);
  for (u32 first = 0; first < work_items; first += LANES_IN_WARP) {
    double longest_work = 0;
    for (Lane *lane = lanes + first; lane < lanes + first + LANES_IN_WARP; lane++) {
      play_lane(buffers[0], lane, job);
      longest_work = MAX(longest_work, (double)lane->slice + lane->transfer_work);
      load->lanes += lane->flags & FLAG_RUN || lane->transfer_count;
    }
    load->work += LANES_IN_WARP * longest_work;
    load->longest_work = MAX(load->longest_work, longest_work);
  }
}

#endif

/* Streams. Each has a thread, which carries out its commands and takes as long over them as the model says. */

#include "driver.h"
#include <time.h>

enum { MAX_BUFFERS = 16 };
#define LATENCY_SECONDS 1e-5

typedef struct {
  double time;
  /* How often it is still to be reached. */
  int pending;
} Event;

typedef struct Stream Stream;
typedef void Callback(Stream *, int, void *);

typedef struct Command {
  enum { COPY, KERNEL, RECORD, CALLBACK, END } kind;
  Address to, from, buffers[MAX_BUFFERS];
  size_t bytes;
  Play *play;
  unsigned work_items;
  Event *event;
  Callback *callback;
  void *data;
  struct Command *next;
} Command;

struct Stream {
  Device *device;
  pthread_t thread;
  /* The first is the one that is being carried out. */
  Command *first, *last;
  pthread_cond_t has_command;
};

static pthread_cond_t has_progressed = PTHREAD_COND_INITIALIZER;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void sleep_until(double seconds) {
  const struct timespec time = {seconds, (seconds - (long)seconds) * 1e9};
  while (seconds > now() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, 0)) {}
}

/* Kernels share the device in the order in which they start, and no lane is faster than H100_LANE_RATE. */
static double run_kernel(Device *device, Command *command, double start) {
  const Job job = {setting("H100_FUEL", 1000), setting("H100_OUT", 16), setting("H100_PAGES", 0)};
  Load load = {0};
  command->play(command->buffers, command->work_items, &job, &load);
  const double share = load.work / setting("H100_RATE", 6e12);
  const double alone = MAX(share, load.longest_work / setting("H100_LANE_RATE", 1.5e8));
  pthread_mutex_lock(&h100_lock);
  device->free_at = MAX(device->free_at, start) + share;
  const double end = MAX(device->free_at, start + alone);
  device->launches++, device->lane_launches += load.lanes, device->busy_seconds += share;
  device->most_lanes = MAX(device->most_lanes, load.lanes);
  device->longest_seconds = MAX(device->longest_seconds, alone);
  pthread_mutex_unlock(&h100_lock);
  if (setting("H100_LOG", 0)) fprintf(stderr, "h100: %.4f s: %.0f lanes for %.2f ms\n", start, load.lanes, (end - start) * 1e3);
  return end;
}

static void carry_out(Stream *stream, Command *command) {
  const double start = now() + LATENCY_SECONDS;
  if (command->kind == COPY) {
    memcpy(command->to, command->from, command->bytes);
    sleep_until(start + command->bytes / setting("H100_BUS", 2.5e10));
  } else if (command->kind == KERNEL) {
    sleep_until(run_kernel(stream->device, command, start));
  } else if (command->kind == CALLBACK) {
    command->callback(stream, 0, command->data);
  }
}

static void *serve(void *argument) {
  Stream *stream = argument;
  for (int has_ended = 0; !has_ended;) {
    pthread_mutex_lock(&h100_lock);
    while (!stream->first) pthread_cond_wait(&stream->has_command, &h100_lock);
    Command *command = stream->first;
    pthread_mutex_unlock(&h100_lock);
    carry_out(stream, command);
    pthread_mutex_lock(&h100_lock);
    if (command->kind == RECORD) command->event->time = now(), command->event->pending--;
    stream->first = command->next;
    pthread_cond_broadcast(&has_progressed);
    pthread_mutex_unlock(&h100_lock);
    has_ended = command->kind == END;
    free(command);
  }
  return 0;
}

/* `total` is a count to which the command's bytes are added, or 0. */
static int enqueue(Stream *stream, Command command, double *total) {
  Command *copy = memcpy(malloc(sizeof command), &command, sizeof command);
  pthread_mutex_lock(&h100_lock);
  if (total) *total += command.bytes;
  if (command.kind == RECORD) command.event->pending++;
  *(stream->first ? &stream->last->next : &stream->first) = copy;
  stream->last = copy;
  pthread_cond_signal(&stream->has_command);
  return pthread_mutex_unlock(&h100_lock);
}

int cuStreamCreate(Stream **stream) {
  *stream = malloc(sizeof(Stream));
  **stream = (Stream){.device = h100_current, .has_command = PTHREAD_COND_INITIALIZER};
  return pthread_create(&(*stream)->thread, 0, serve, *stream);
}

int cuStreamDestroy_v2(Stream *stream) {
  enqueue(stream, (Command){END}, 0);
  pthread_join(stream->thread, 0);
  return free(stream), 0;
}

int cuStreamSynchronize(Stream *stream) {
  pthread_mutex_lock(&h100_lock);
  while (stream && stream->first) pthread_cond_wait(&has_progressed, &h100_lock);
  return pthread_mutex_unlock(&h100_lock);
}

int cuStreamAddCallback(Stream *stream, Callback *callback, void *data) {
  return enqueue(stream, (Command){CALLBACK, .callback = callback, .data = data}, 0);
}

int cuMemcpyHtoDAsync_v2(Address to, Address from, size_t bytes, Stream *stream) {
  return enqueue(stream, (Command){COPY, to, from, .bytes = bytes}, &stream->device->bytes_up);
}

int cuMemcpyDtoHAsync_v2(Address to, Address from, size_t bytes, Stream *stream) {
  return enqueue(stream, (Command){COPY, to, from, .bytes = bytes}, &stream->device->bytes_down);
}

int cuLaunchKernel(Function *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream *stream, Address **arguments) {
  Command command = {KERNEL, .play = function->play, .work_items = blocks * threads};
  for (unsigned i = 0; i < function->buffer_count; i++) command.buffers[i] = *arguments[i];
  return function->play ? enqueue(stream, command, 0) : 0;
}

int cuEventCreate(Event **event) { return !(*event = calloc(1, sizeof(Event))); }
int cuEventDestroy_v2(Event *event) { return free(event), 0; }
int cuEventRecord(Event *event, Stream *stream) { return enqueue(stream, (Command){RECORD, .event = event}, 0); }
int cuEventElapsedTime(float *milliseconds, Event *from, Event *to) { return *milliseconds = (to->time - from->time) * 1e3, 0; }

int cuEventSynchronize(Event *event) {
  pthread_mutex_lock(&h100_lock);
  while (event->pending) pthread_cond_wait(&has_progressed, &h100_lock);
  return pthread_mutex_unlock(&h100_lock);
}

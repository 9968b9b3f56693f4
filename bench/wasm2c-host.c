/* Runs jobs of a module that wasm2c has turned into `guest.c`, for the benchmark to compare with.
 *
 * It is that peer at its best: guard pages, a memory for each thread that is cleared by hand, and stdio in memory.
 * It trusts its guests, and has only the WASI calls that the benchmark's make. */
#include "guest.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 65536, SUCCESS = 0, BAD_DESCRIPTOR = 8, NOT_SEEKABLE = 70 };

typedef struct {
  const char *bytes; /* Of arguments and variables, each ends in a NUL. */
  size_t length;
} Bytes;

typedef struct w2c_wasi__snapshot__preview1 {
  Bytes args, env, input;
  FILE *output;
  jmp_buf exit;
  u8 *memory;
} Job;

static _Thread_local u8 *reserved;
static _Thread_local size_t accessible;

static void set_accessible(size_t bytes) {
  if (bytes > accessible && mprotect(reserved + accessible, bytes - accessible, PROT_READ | PROT_WRITE)) abort();
  if (bytes < accessible && mprotect(reserved + bytes, accessible - bytes, PROT_NONE)) abort();
  accessible = bytes;
}

void wasm_rt_allocate_memory(wasm_rt_memory_t *memory, u64 pages, u64 max_pages, bool is64, u32 page_size) {
  if (!reserved) reserved = mmap(0, 8ul << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  set_accessible(pages * PAGE);
  *memory = (wasm_rt_memory_t){.data = reserved, .page_size = PAGE, .pages = pages, .max_pages = max_pages, .size = accessible};
}

u64 wasm_rt_grow_memory(wasm_rt_memory_t *memory, u64 added) {
  if (memory->pages + added > memory->max_pages) return (u64)-1;
  set_accessible(memory->size = (memory->pages += added) * PAGE);
  return memory->pages - added;
}

void wasm_rt_free_memory(wasm_rt_memory_t *memory) { memset(memory->data, 0, memory->size); }

#define WASI(name) w2c_wasi__snapshot__preview1_##name
#define WORD(at) (*(u32 *)(job->memory + (at)))

static u32 string_sizes(Job *job, Bytes strings, u32 count, u32 length) {
  WORD(count) = 0;
  for (size_t i = 0; i < strings.length; i++) WORD(count) += !strings.bytes[i];
  WORD(length) = strings.length;
  return SUCCESS;
}

static u32 get_strings(Job *job, Bytes strings, u32 pointers, u32 to) {
  memcpy(job->memory + to, strings.bytes, strings.length);
  for (size_t at = 0; at < strings.length; at += strlen(strings.bytes + at) + 1, pointers += 4) WORD(pointers) = to + at;
  return SUCCESS;
}

u32 WASI(args_sizes_get)(Job *job, u32 count, u32 length) { return string_sizes(job, job->args, count, length); }
u32 WASI(args_get)(Job *job, u32 pointers, u32 to) { return get_strings(job, job->args, pointers, to); }
u32 WASI(environ_sizes_get)(Job *job, u32 count, u32 length) { return string_sizes(job, job->env, count, length); }
u32 WASI(environ_get)(Job *job, u32 pointers, u32 to) { return get_strings(job, job->env, pointers, to); }

u32 WASI(fd_read)(Job *job, u32 fd, u32 vectors, u32 count, u32 total) {
  const size_t before = job->input.length;
  for (; count--; vectors += 8) {
    size_t bytes = WORD(vectors + 4) < job->input.length ? WORD(vectors + 4) : job->input.length;
    memcpy(job->memory + WORD(vectors), job->input.bytes, bytes);
    job->input.bytes += bytes, job->input.length -= bytes;
  }
  WORD(total) = before - job->input.length;
  return SUCCESS;
}

u32 WASI(fd_write)(Job *job, u32 fd, u32 vectors, u32 count, u32 total) {
  u32 bytes = 0;
  for (; count--; vectors += 8) {
    if (fd == 1) fwrite(job->memory + WORD(vectors), 1, WORD(vectors + 4), job->output);
    bytes += WORD(vectors + 4);
  }
  WORD(total) = bytes;
  return SUCCESS;
}

static u32 zeroes(Job *job, u32 at, u32 bytes) {
  memset(job->memory + at, 0, bytes);
  return SUCCESS;
}

u32 WASI(fd_fdstat_get)(Job *job, u32 fd, u32 to) { return fd > 2 ? BAD_DESCRIPTOR : zeroes(job, to, 24); }
u32 WASI(fd_filestat_get)(Job *job, u32 fd, u32 to) { return fd > 2 ? BAD_DESCRIPTOR : zeroes(job, to, 64); }
u32 WASI(clock_time_get)(Job *job, u32 clock, u64 precision, u32 to) { return zeroes(job, to, 8); }
u32 WASI(random_get)(Job *job, u32 to, u32 bytes) { return zeroes(job, to, bytes); }
u32 WASI(fd_prestat_get)(Job *job, u32 fd, u32 to) { return BAD_DESCRIPTOR; }
u32 WASI(fd_seek)(Job *job, u32 fd, u64 offset, u32 whence, u32 to) { return NOT_SEEKABLE; }
u32 WASI(fd_close)(Job *job, u32 fd) { return SUCCESS; }
void WASI(proc_exit)(Job *job, u32 code) { _longjmp(job->exit, 1); }

/* Gives the job's stdout, which the caller must free. */
Bytes run_job(Bytes args, Bytes env, Bytes input) {
  char *output;
  size_t length;
  Job job = {args, env, input, open_memstream(&output, &length)};
  w2c_guest guest;
  if (!wasm_rt_is_initialized()) wasm_rt_init();
  wasm2c_guest_instantiate(&guest, &job);
  job.memory = w2c_guest_memory(&guest)->data;
  if (!_setjmp(job.exit)) w2c_guest_0x5Fstart(&guest);
  wasm2c_guest_free(&guest);
  fclose(job.output);
  return (Bytes){output, length};
}

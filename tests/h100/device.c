/* The devices, their memory, and the report at exit. */

#include "driver.h"
#include <sys/mman.h>

enum { CUDA_ERROR_OUT_OF_MEMORY = 2, MAX_DEVICES = 8, MAX_CONTEXT_DEPTH = 16, HEADER_BYTES = 4096 };
enum { MULTIPROCESSORS = 132, RESIDENT_THREADS = 1024 };
#define MEMORY_BYTES 85e9

pthread_mutex_t h100_lock = PTHREAD_MUTEX_INITIALIZER;
__thread Device *h100_current;
static __thread Device *earlier_contexts[MAX_CONTEXT_DEPTH];
static __thread int context_depth;
static Device devices[MAX_DEVICES];

/* A line of JSON for each device that was used. */
__attribute__((destructor)) static void report(void) {
  for (const Device *d = devices; d < devices + MAX_DEVICES; d++) {
    if (!d->launches) continue;
    FILE *file = getenv("H100_REPORT") ? fopen(getenv("H100_REPORT"), "a") : stderr;
    fprintf(file,
            "{\"launches\":%.0f,\"lane_launches\":%.0f,\"most_lanes\":%.0f,\"bytes_up\":%.0f,\"bytes_down\":%.0f,"
            "\"device_bytes\":%.0f,\"busy_seconds\":%.6f,\"longest_seconds\":%.6f}\n",
            d->launches, d->lane_launches, d->most_lanes, d->bytes_up, d->bytes_down, d->most_bytes, d->busy_seconds,
            d->longest_seconds);
    fflush(file);
  }
}

int cuInit(unsigned flags) { return 0; }
int cuGetErrorString(int error, const char **text) { return *text = "out of memory", 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = setting("H100_COUNT", 1), 0; }
int cuDeviceGet(int *device, int number) { return *device = number, 0; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "H100 model"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = MEMORY_BYTES, 0; }
int cuDevicePrimaryCtxRetain(Device **context, int device) { return *context = devices + device, 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxPushCurrent_v2(Device *context) { return earlier_contexts[context_depth++] = h100_current, h100_current = context, 0; }
int cuCtxPopCurrent_v2(Device **context) { return h100_current = earlier_contexts[--context_depth], 0; }

/* The numbers are those of `CUdevice_attribute`. */
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { MULTIPROCESSOR_COUNT = 16, KERNEL_EXEC_TIMEOUT = 17, COMPUTE_CAPABILITY_MAJOR = 75 };
  *value = attribute == MULTIPROCESSOR_COUNT       ? MULTIPROCESSORS
           : attribute == KERNEL_EXEC_TIMEOUT      ? setting("H100_WATCHDOG", 0)
           : attribute == COMPUTE_CAPABILITY_MAJOR ? 9
                                                   : 0;
  return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Function *function, int threads) {
  return *blocks = RESIDENT_THREADS / threads, 0;
}

/* H100_TAKEN is what other programs hold. */
static double free_bytes(void) { return MEMORY_BYTES - setting("H100_TAKEN", 0) - h100_current->allocated_bytes; }

int cuMemGetInfo_v2(size_t *spare, size_t *total) { return *spare = free_bytes(), *total = MEMORY_BYTES, 0; }

/* The host commits only the pages that are touched. A buffer's size is kept in the page before it. */
static Address map(size_t bytes, int flags) {
  Address start = mmap(0, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start == MAP_FAILED) abort();
  madvise(start, HEADER_BYTES + bytes, MADV_NOHUGEPAGE);
  *(size_t *)start = bytes;
  return start + HEADER_BYTES;
}

static size_t size_of(Address buffer) { return *(size_t *)(buffer - HEADER_BYTES); }

int cuMemHostAlloc(Address *buffer, size_t bytes) { return *buffer = map(bytes, MAP_POPULATE), 0; }
int cuMemFreeHost(Address buffer) { return munmap(buffer - HEADER_BYTES, HEADER_BYTES + size_of(buffer)); }

int cuMemAlloc_v2(Address *buffer, size_t bytes) {
  pthread_mutex_lock(&h100_lock);
  const int fits = bytes <= free_bytes();
  if (fits) {
    *buffer = map(bytes, MAP_NORESERVE);
    h100_current->allocated_bytes += bytes;
    h100_current->most_bytes = MAX(h100_current->most_bytes, h100_current->allocated_bytes);
  }
  pthread_mutex_unlock(&h100_lock);
  return fits ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

int cuMemFree_v2(Address buffer) {
  pthread_mutex_lock(&h100_lock);
  h100_current->allocated_bytes -= size_of(buffer);
  pthread_mutex_unlock(&h100_lock);
  return cuMemFreeHost(buffer);
}

/* gpuwasm only ever clears a whole new buffer. */
int cuMemsetD8_v2(Address buffer, unsigned char value, size_t bytes) { return value || bytes > size_of(buffer); }
int cuMemcpyHtoD_v2(Address to, Address from, size_t bytes) { return memcpy(to, from, bytes), 0; }

/* Lanes' memories hold nothing, and are far larger than their states, which are copied in one piece. */
int cuMemcpyDtoD_v2(Address to, Address from, size_t bytes) {
  enum { MAX_STATE_BYTES = 256 << 20 };
  if (bytes <= MAX_STATE_BYTES) memcpy(to, from, bytes);
  return 0;
}

int cuMemcpy2DUnaligned_v2(void *rectangle) { return 0; }

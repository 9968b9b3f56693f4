/* Stands in for NVIDIA's driver and NVRTC, and fails the calls that `fault.h` says.
 *
 * Its compiler builds a kernel as host C, one lane at a time, and every command is done at once. So
 * it shows nothing of a GPU. It does abort if the host calls without a current context, leaves one
 * current, goes outside a buffer, or keeps anything of a sound device at its exit. */

#include "fault.h"
#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, LAUNCH_FAILED = 719, COMPILATION = 6, MULTIPROCESSORS = 16, MAJOR = 75 };

typedef unsigned char *Address;
typedef void Kernel(Address, Address, Address, Address, Address, Address, Address, Address, unsigned);
/* CUDA_MEMCPY2D. */
typedef struct { size_t x, y; int type; void *host; Address device; void *array; size_t pitch; } Side;
typedef struct { Side from, to; size_t width, height; } Rectangle;

static _Thread_local int depth;
static int objects;
static struct { Address start; size_t bytes; } buffers[256];

#define STATUS(failure, name, params, ...) \
  int name params { \
    if (fails(#name)) return failure; \
    __VA_ARGS__; \
    return 0; \
  }
#define CALL(...) STATUS(is_lost ? LAUNCH_FAILED : OUT_OF_MEMORY, __VA_ARGS__)
#define IN_CONTEXT(name, params, ...) CALL(name, params, assert(depth > 0); __VA_ARGS__)

__attribute__((destructor)) static void at_exit(void) { assert(depth == 0 && (objects == 0 || getenv("FAULT"))); }

static Address inside(Address start, size_t bytes) {
  for (int i = 0; i < 256; i++)
    if (buffers[i].start && buffers[i].start <= start && start + bytes <= buffers[i].start + buffers[i].bytes)
      return start;
  abort();
}

/* Finds the buffer at `start`, or for NULL a vacancy. */
static int place_of(Address start) {
  int i = 0;
  while (buffers[i].start != start) assert(++i < 256);
  return i;
}

static Address allocate(size_t bytes) {
  int i = place_of(NULL);
  assert(bytes > 0);
  objects++, buffers[i].bytes = bytes;
  return buffers[i].start = memset(malloc(bytes), 0xab, bytes);
}

static void release(Address start) { objects--, buffers[place_of(start)].start = NULL, free(start); }

int cuGetErrorString(int error, const char **text) { return *text = "planted", 0; }
CALL(cuInit, (unsigned flags))
CALL(cuDriverGetVersion, (int *version), *version = 12000)
CALL(cuDeviceGetCount, (int *count), *count = 1)
CALL(cuDeviceGet, (int *device, int number), *device = number)
CALL(cuDeviceGetName, (char *name, int room, int device), snprintf(name, room, "Stand-in"))
CALL(cuDeviceTotalMem_v2, (size_t *bytes, int device), *bytes = 1 << 30)
CALL(cuDeviceGetAttribute, (int *value, int which, int device), *value = which == MAJOR ? 9 : which == MULTIPROCESSORS)
CALL(cuDevicePrimaryCtxRetain, (void **context, int device), objects++, *context = &objects)
CALL(cuDevicePrimaryCtxRelease_v2, (int device), objects--)
CALL(cuCtxPushCurrent_v2, (void *context), assert(context == &objects), depth++)
int cuCtxPopCurrent_v2(void **context) { return assert(depth-- > 0), 0; }

IN_CONTEXT(cuMemAlloc_v2, (Address *start, size_t bytes), *start = allocate(bytes))
IN_CONTEXT(cuMemHostAlloc, (Address *start, size_t bytes, unsigned flags), *start = allocate(bytes))
IN_CONTEXT(cuMemFree_v2, (Address start), release(start))
IN_CONTEXT(cuMemFreeHost, (Address start), release(start))
IN_CONTEXT(cuMemsetD8_v2, (Address to, unsigned char value, size_t bytes), memset(inside(to, bytes), value, bytes))
IN_CONTEXT(cuMemcpyHtoD_v2, (Address to, Address from, size_t bytes), memcpy(inside(to, bytes), from, bytes))
#define COPY(to, from, bytes) memcpy(inside(to, bytes), inside(from, bytes), bytes)
IN_CONTEXT(cuMemcpyDtoD_v2, (Address to, Address from, size_t bytes), COPY(to, from, bytes))
IN_CONTEXT(cuMemcpyHtoDAsync_v2, (Address to, Address from, size_t bytes), COPY(to, from, bytes))
IN_CONTEXT(cuMemcpyDtoHAsync_v2, (Address to, Address from, size_t bytes), COPY(to, from, bytes))
IN_CONTEXT(cuMemcpy2DUnaligned_v2, (Rectangle *r), for (size_t y = 0; y < r->height; y++)
             COPY(r->to.device + y * r->to.pitch, r->from.device + y * r->from.pitch, r->width))

IN_CONTEXT(cuStreamCreate, (Address *stream), *stream = allocate(1))
IN_CONTEXT(cuStreamDestroy_v2, (Address stream), release(stream))
IN_CONTEXT(cuStreamSynchronize, (Address stream))
IN_CONTEXT(cuStreamAddCallback, (Address stream, void (*call)(Address, int, void *), void *data), call(stream, 0, data))
IN_CONTEXT(cuEventCreate, (Address *event), *event = allocate(1))
IN_CONTEXT(cuEventDestroy_v2, (Address event), release(event))
IN_CONTEXT(cuEventRecord, (Address event, Address stream), inside(event, 1), inside(stream, 1))
IN_CONTEXT(cuEventSynchronize, (Address event))
IN_CONTEXT(cuEventElapsedTime, (float *milliseconds), *milliseconds = 1)

/* A binary is its length and a shared library. */
static void *load(const size_t *binary) {
  char path[32];
  int file = memfd_create("kernel", MFD_CLOEXEC);
  assert(write(file, binary + 1, *binary) == (ssize_t)*binary);
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  return objects++, dlopen(path, RTLD_NOW);
}

IN_CONTEXT(cuModuleLoadData, (void **module, const size_t *binary), assert((*module = load(binary))))
IN_CONTEXT(cuModuleUnload, (void *module), objects--)
IN_CONTEXT(cuModuleGetFunction, (void **kernel, void *module, char *name), assert((*kernel = dlsym(module, name))))
IN_CONTEXT(cuLaunchKernel, (Kernel *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                            unsigned tz, unsigned shared, Address stream, Address **args),
           assert(blocks > 0 && threads == 32 && y * z * ty * tz == 1);
           for (int i = 0; i < 8; i++) inside(*args[i], 1);
           for (unsigned i = 0; i < blocks * threads; i++)
             kernel(*args[0], *args[1], *args[2], *args[3], *args[4], *args[5], *args[6], *args[7], i))

typedef struct { char *source; size_t bytes; char library[8 << 20]; } Program;

static void compile(Program *program) {
  char path[] = "/tmp/kernel-XXXXXX", command[256];
  int file = mkstemp(path);
  snprintf(command, sizeof command,
           "sed 's/^#define WARP 32/#define WARP 1/' | cc -xc - -shared -fPIC -w -DNEVER_INLINE '-DSYMBOL(name)=name' -lm -o %s", path);
  FILE *compiler = popen(command, "w");
  fputs(program->source, compiler);
  assert(pclose(compiler) == 0);
  FILE *built = fopen(path, "r");
  program->bytes = fread(program->library, 1, sizeof program->library, built);
  fclose(built), close(file), unlink(path);
}

#define NVRTC(...) STATUS(COMPILATION, __VA_ARGS__)
NVRTC(nvrtcVersion, (int *major, int *minor), *major = 12, *minor = 0)
NVRTC(nvrtcGetNumSupportedArchs, (int *count), *count = 1)
NVRTC(nvrtcGetSupportedArchs, (int *architectures), *architectures = 90)
NVRTC(nvrtcCreateProgram, (Program **program, char *source), (*program = calloc(1, sizeof(Program)))->source = source)
NVRTC(nvrtcCompileProgram, (Program *program), compile(program))
NVRTC(nvrtcGetProgramLogSize, (Program *program, size_t *bytes), *bytes = sizeof "its log")
NVRTC(nvrtcGetProgramLog, (Program *program, char *log), strcpy(log, "its log"))
NVRTC(nvrtcGetCUBINSize, (Program *program, size_t *bytes), *bytes = sizeof(size_t) + program->bytes)
NVRTC(nvrtcGetCUBIN, (Program *program, char *binary), memcpy(binary, &program->bytes, sizeof(size_t) + program->bytes))
NVRTC(nvrtcDestroyProgram, (Program **program), free(*program))

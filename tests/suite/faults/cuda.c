/* Stands between gpuwasm and both the emulator and NVRTC, and fails the calls that `fault.h` says.
 *
 * Each test has a cache of its own, so this keeps what NVRTC has built in the folder BUILT_KERNELS. */

#include "fault.h"
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, LAUNCH_FAILED = 719, COMPILATION = 6 };

#define DRIVER(name) real("libcuda.so.1", #name)
#define NVRTC(name) real("libnvrtc.so.12", #name)
#define CALL(name) \
  Word name(PARAMS) { return !fails(#name) ? DRIVER(name)(ARGS) : is_lost ? LAUNCH_FAILED : OUT_OF_MEMORY; }
#define NVRTC_CALL(name) \
  Word name(PARAMS) { return fails(#name) ? COMPILATION : NVRTC(name)(ARGS); }

Word cuGetErrorString(PARAMS) { return DRIVER(cuGetErrorString)(ARGS); }
Word cuCtxPopCurrent_v2(PARAMS) { return DRIVER(cuCtxPopCurrent_v2)(ARGS); }
CALL(cuInit)
CALL(cuDriverGetVersion)
CALL(cuDeviceGetCount)
CALL(cuDeviceGet)
CALL(cuDeviceGetName)
CALL(cuDeviceTotalMem_v2)
CALL(cuDeviceGetAttribute)
CALL(cuDevicePrimaryCtxRetain)
CALL(cuDevicePrimaryCtxRelease_v2)
CALL(cuCtxPushCurrent_v2)
CALL(cuMemGetInfo_v2)
CALL(cuMemAlloc_v2)
CALL(cuMemHostAlloc)
CALL(cuMemFree_v2)
CALL(cuMemFreeHost)
CALL(cuMemsetD8_v2)
CALL(cuMemcpyHtoD_v2)
CALL(cuMemcpyDtoD_v2)
CALL(cuMemcpyHtoDAsync_v2)
CALL(cuMemcpyDtoHAsync_v2)
CALL(cuMemcpy2DUnaligned_v2)
CALL(cuStreamCreate)
CALL(cuStreamDestroy_v2)
CALL(cuStreamSynchronize)
CALL(cuStreamAddCallback)
CALL(cuEventCreate)
CALL(cuEventDestroy_v2)
CALL(cuEventRecord)
CALL(cuEventSynchronize)
CALL(cuEventElapsedTime)
CALL(cuModuleLoadData)
CALL(cuModuleUnload)
CALL(cuModuleGetFunction)
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor)
CALL(cuLaunchKernel)

NVRTC_CALL(nvrtcVersion)
NVRTC_CALL(nvrtcGetNumSupportedArchs)
NVRTC_CALL(nvrtcGetSupportedArchs)
NVRTC_CALL(nvrtcGetProgramLogSize)
NVRTC_CALL(nvrtcGetProgramLog)
NVRTC_CALL(nvrtcDestroyProgram)

/* Of the program that the thread is building. */
static _Thread_local const char *source;
static _Thread_local char path[4096];

Word nvrtcCreateProgram(PARAMS) {
  source = (const char *)b;
  return fails("nvrtcCreateProgram") ? COMPILATION : NVRTC(nvrtcCreateProgram)(ARGS);
}

/* FNV-1a. */
static uint64_t hash(uint64_t state, const char *text) {
  while (*text) state = (state ^ (unsigned char)*text++) * 0x100000001b3;
  return state;
}

static size_t kept_bytes(void) {
  struct stat status;
  return stat(path, &status) ? 0 : status.st_size;
}

static int build_and_keep(int file, Word program, int option_count, const char **options) {
  size_t bytes;
  int status = NVRTC(nvrtcCompileProgram)(program, option_count, options);
  if (status || (status = NVRTC(nvrtcGetCUBINSize)(program, &bytes))) return status;
  char *cubin = malloc(bytes);
  if (NVRTC(nvrtcGetCUBIN)(program, cubin) || write(file, cubin, bytes) != (ssize_t)bytes) abort();
  free(cubin);
  return 0;
}

int nvrtcCompileProgram(Word program, int option_count, const char **options) {
  const char *refused[] = {"--pre-include=planted.h"};
  if (fails("nvrtcCompileProgram")) return NVRTC(nvrtcCompileProgram)(program, 1, refused);
  uint64_t key = hash(0xcbf29ce484222325, source);
  for (int i = 0; i < option_count; i++) key = hash(key, options[i]);
  snprintf(path, sizeof path, "%s/%016lx", getenv("BUILT_KERNELS"), key);
  int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || flock(file, LOCK_EX)) abort();
  int status = kept_bytes() ? 0 : build_and_keep(file, program, option_count, options);
  close(file);
  return status;
}

int nvrtcGetCUBINSize(Word program, size_t *bytes) {
  *bytes = kept_bytes();
  return fails("nvrtcGetCUBINSize") ? COMPILATION : 0;
}

int nvrtcGetCUBIN(Word program, char *cubin) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (read(file, cubin, kept_bytes()) <= 0) abort();
  close(file);
  return fails("nvrtcGetCUBIN") ? COMPILATION : 0;
}

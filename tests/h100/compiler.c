/* NVRTC's part. A binary is its length, and then a shared library that has only `h100_play`. */

#include "driver.h"
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NVRTC_ERROR_COMPILATION = 6, CUDA_ERROR_INVALID_IMAGE = 200, MAX_LIBRARY_BYTES = 1 << 20 };

typedef struct {
  const char *source;
  size_t bytes;
  char library[MAX_LIBRARY_BYTES];
} Program;

int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int *architectures) { return *architectures = 90, 0; }
int nvrtcGetProgramLogSize(Program *program, size_t *bytes) { return *bytes = 1, 0; }
int nvrtcGetProgramLog(Program *program, char *log) { return *log = 0, 0; }
int nvrtcGetCUBINSize(Program *program, size_t *bytes) { return *bytes = sizeof(size_t) + program->bytes, 0; }
int nvrtcDestroyProgram(Program **program) { return free(*program), 0; }

int nvrtcCreateProgram(Program **program, const char *source) {
  *program = calloc(1, sizeof(Program));
  (*program)->source = source;
  return 0;
}

int nvrtcGetCUBIN(Program *program, char *binary) {
  memcpy(binary, &program->bytes, sizeof(size_t) + program->bytes);
  return 0;
}

/* Host C has no warps. The kernels themselves are made static, so that the C compiler drops them at once. */
int nvrtcCompileProgram(Program *program) {
  char path[] = P_tmpdir "/h100-XXXXXX", *command;
  const int file = mkstemp(path);
  if (file < 0 || asprintf(&command,
                           "sed 's/^#define WARP 32/#define WARP 1/' | cat - \"${H100_PLAY:-" SOURCES "/play.c}\" | "
                           "cc -xc - -I" SOURCES " -O2 -shared -fPIC -w -fno-strict-aliasing -DNEVER_INLINE "
                           "'-DSYMBOL(name)=static name' -o %s",
                           path) < 0)
    abort();
  FILE *compiler = popen(command, "w");
  fputs(program->source, compiler);
  const int has_failed = pclose(compiler);
  FILE *built = fopen(path, "r");
  if (built) program->bytes = fread(program->library, 1, MAX_LIBRARY_BYTES, built), fclose(built);
  free(command), close(file), unlink(path);
  return has_failed ? NVRTC_ERROR_COMPILATION : 0;
}

int cuModuleLoadData(void **module, const size_t *binary) {
  char path[32];
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, binary + 1, *binary) != (ssize_t)*binary) abort();
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  return (*module = dlopen(path, RTLD_NOW)) ? 0 : CUDA_ERROR_INVALID_IMAGE;
}

int cuModuleUnload(void *module) { return 0; }

int cuModuleGetFunction(Function **function, void *module, const char *name) {
  const unsigned *buffer_count = dlsym(module, "h100_buffer_count");
  *function = calloc(1, sizeof(Function));
  if (buffer_count && !strcmp(name, "wasm_entry")) **function = (Function){dlsym(module, "h100_play"), *buffer_count};
  return 0;
}

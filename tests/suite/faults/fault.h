/* Decides which calls of a stand-in driver fail. FAULT is "NAME N KIND": the Nth call of NAME fails
 * `once`, or from then on the device is `lost`, or it is lost and `silent` about it, or it has
 * `hung`. Each call's name is added to the file FAULT_LOG. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* No driver's header is needed: every argument is an integer or a pointer, and so travels as a word. */
typedef intptr_t Word;
#define PARAMS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m
#define ARGS a, b, c, d, e, f, g, h, i, j, k, l, m
typedef Word Function(Word, ...);

static Function *real(const char *library, const char *name) {
  return (Function *)dlsym(dlopen(library, RTLD_NOW), name);
}

static pthread_mutex_t fault_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int is_lost, is_silent;

static int fails(const char *name) {
  static int calls;
  static FILE *log;
  char wanted[64] = "", kind[16] = "";
  int nth = 0;
  pthread_mutex_lock(&fault_lock);
  if (!log && getenv("FAULT_LOG")) log = fopen(getenv("FAULT_LOG"), "ae");
  if (log) fprintf(log, "%s\n", name), fflush(log);
  if (getenv("FAULT")) sscanf(getenv("FAULT"), "%63s %d %15s", wanted, &nth, kind);
  int is_due = !strcmp(name, wanted) && ++calls == nth;
  is_silent |= is_due && !strcmp(kind, "silent");
  is_lost |= is_due && !strcmp(kind, "lost");
  int result = is_lost || (is_due && !is_silent);
  pthread_mutex_unlock(&fault_lock);
  while (is_due && !strcmp(kind, "hung")) pause();
  return result;
}

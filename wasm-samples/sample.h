/* What the samples share: each job's own input, made from its index or read from stdin. */
#include "random.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline unsigned job_index(void) {
  const char *index = getenv("GPUWASM_INDEX");
  return index ? strtoul(index, NULL, 10) : 0;
}

static inline void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(2);
}

static inline void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory) fail("out of memory");
  return memory;
}

/* The first argument, from 1 to `most`, or `usual` if there is none or it is "-". */
static inline int size_argument(int argc, char **argv, int usual, int most) {
  if (argc < 2 || strcmp(argv[1], "-") == 0) return usual;
  char *end;
  long size = strtol(argv[1], &end, 10);
  if (*end || size < 1 || size > most) fail("the size is not a number in range");
  return size;
}

/* All of stdin with a NUL after it if the last argument is "-", else NULL. */
static inline char *piped_input(int argc, char **argv, size_t *length) {
  if (argc < 2 || strcmp(argv[argc - 1], "-") != 0) return NULL;
  char *text = NULL;
  size_t room = 2048;
  for (*length = 0; !text || *length == room;) {
    if (!(text = realloc(text, (room *= 2) + 1))) fail("out of memory");
    *length += fread(text + *length, 1, room - *length, stdin);
  }
  text[*length] = 0;
  return text;
}

static inline Random job_random(void) { return seeded_random(job_index()); }

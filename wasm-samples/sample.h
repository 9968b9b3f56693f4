/* What the samples share: each job's own input, made from its index or read from stdin. */
#include <stdint.h>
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

/* A 64-bit linear congruential generator with Knuth's MMIX constants. Its high bits are good. */
typedef struct {
  uint64_t state;
} Random;

static inline uint32_t random_bits(Random *random) {
  random->state = random->state * 6364136223846793005u + 1442695040888963407u;
  return random->state >> 32;
}

static inline Random job_random(void) {
  Random random = {(job_index() + 1) * 0x9e3779b97f4a7c15u};
  return random;
}

static inline uint32_t random_below(Random *random, uint32_t limit) {
  return (uint64_t)random_bits(random) * limit >> 32;
}

/* Strictly between 0 and 1. */
static inline double random_unit(Random *random) { return (random_bits(random) + 0.5) / 4294967296.0; }

#include <stdint.h>

/* A 64-bit linear congruential generator with Knuth's MMIX constants. Its high bits are good. */
typedef struct {
  uint64_t state;
} Random;

static inline uint32_t random_bits(Random *random) {
  random->state = random->state * 6364136223846793005u + 1442695040888963407u;
  return random->state >> 32;
}

static inline Random seeded_random(unsigned seed) {
  Random random = {(seed + 1) * 0x9e3779b97f4a7c15u};
  return random;
}

static inline uint32_t random_below(Random *random, uint32_t limit) {
  return (uint64_t)random_bits(random) * limit >> 32;
}

/* Strictly between 0 and 1. */
static inline double random_unit(Random *random) { return (random_bits(random) + 0.5) / 4294967296.0; }

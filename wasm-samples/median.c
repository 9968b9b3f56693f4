/* Each job works out one number. Votes alone then find the median of each block's numbers.
 *
 *   gpuwasm run median.wasm --lanes 1000 --block 250 */

#include "gpuwasm.h"
#include <stdio.h>

static unsigned collatz_steps(unsigned long long n) {
  unsigned steps = 0;
  for (; n > 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

int main(void) {
  unsigned steps = collatz_steps(gpuwasm_index() + 1ull), jobs = gpuwasm_sync_count(1);
  /* The greatest value that fewer than half of the jobs are below, a bit at a time. */
  unsigned median = 0;
  for (unsigned bit = 1 << 10; bit; bit >>= 1)
    if (2 * gpuwasm_sync_count(steps < (median | bit)) < jobs) median |= bit;
  if (steps == median) printf("%u takes %u steps, the median of %u jobs\n", gpuwasm_index() + 1, steps, jobs);
  return 0;
}

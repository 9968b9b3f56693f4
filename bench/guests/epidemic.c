/* A stochastic SEIR epidemic, by the Euler-Maruyama method: a plain Monte Carlo sweep.
 * usage: epidemic BETA GAMMA. GPUWASM_INDEX seeds it. It prints the mean peak of infections, and two percentiles. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { RUNS = 100, STEPS = 2000 };
static uint64_t state;

static double uniform(void) {
  state ^= state << 13;
  state ^= state >> 7;
  state ^= state << 17;
  return ((state >> 11) + 0.5) / 9007199254740992.0;
}

static double gaussian(void) { return sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform()); }

static int compare(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(int count, char **words) {
  const char *index = getenv("GPUWASM_INDEX");
  if (count < 3 || !index) return 2;
  const double beta = atof(words[1]), gamma = atof(words[2]), dt = 0.1;
  double *peaks = malloc(RUNS * sizeof *peaks), mean = 0;
  state = strtoull(index, 0, 10) * 0x9E3779B97F4A7C15ull + 1;
  for (int run = 0; run < RUNS; run++) {
    double susceptible = 0.999, exposed = 0, infected = 0.001, peak = 0;
    for (int step = 0; step < STEPS; step++) {
      double rate = beta * exp(0.3 * gaussian() - 0.045), infections = susceptible * (1 - exp(-rate * infected * dt));
      double onsets = 0.2 * exposed * dt, recoveries = gamma * infected * dt;
      susceptible -= infections;
      exposed += infections - onsets;
      infected += onsets - recoveries;
      if (infected > peak) peak = infected;
    }
    peaks[run] = peak;
    mean += peak / RUNS;
  }
  qsort(peaks, RUNS, sizeof *peaks, compare);
  printf("%g,%g,%.6f,%.6f,%.6f\n", beta, gamma, mean, peaks[RUNS / 20], peaks[RUNS - RUNS / 20]);
  free(peaks);
}

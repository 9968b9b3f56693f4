/* montecarlo [PATHS]: prices an Asian call option by simulation.
 * Each job has its own strike, volatility and random numbers. */
#include "sample.h"
#include <math.h>

enum { STEPS = 64 };

int main(int argc, char **argv) {
  int paths = size_argument(argc, argv, 5000, 100000000);
  Random random = job_random();
  double spot = 100, rate = 0.03, strike = 80 + job_index() % 41, volatility = 0.1 + 0.3 * random_unit(&random);
  double drift = (rate - volatility * volatility / 2) / STEPS, shock = volatility / sqrt((double)STEPS);

  double sum = 0, squares = 0;
  for (int path = 0; path < paths; path++) {
    double price = spot, total = 0;
    for (int step = 0; step < STEPS; step += 2) {
      /* The Box-Muller transform gives two normal variates. */
      double radius = sqrt(-2 * log(random_unit(&random))), angle = 2 * M_PI * random_unit(&random);
      total += price *= exp(drift + shock * radius * cos(angle));
      total += price *= exp(drift + shock * radius * sin(angle));
    }
    double payoff = fmax(total / STEPS - strike, 0.0) * exp(-rate);
    sum += payoff;
    squares += payoff * payoff;
  }
  double mean = sum / paths, error = sqrt((squares / paths - mean * mean) / paths);
  printf("strike %.0f volatility %.3f price %.4f +- %.4f\n", strike, volatility, mean, error);
  return 0;
}

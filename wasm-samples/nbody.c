/* nbody [STEPS]: follows a cluster of stars, a different one in each job, and prints its energy. */
#include "sample.h"
#include <math.h>

enum { BODIES = 32 };
static const double SOFTENING = 0.01, TIME_STEP = 0.001;

typedef struct {
  double position[3], velocity[3], mass;
} Body;

static double separation(const Body *a, const Body *b, double offset[3]) {
  double square = SOFTENING;
  for (int k = 0; k < 3; k++) {
    offset[k] = b->position[k] - a->position[k];
    square += offset[k] * offset[k];
  }
  return sqrt(square);
}

static void advance(Body *bodies) {
  for (Body *a = bodies; a < bodies + BODIES; a++) {
    for (Body *b = a + 1; b < bodies + BODIES; b++) {
      double offset[3], distance = separation(a, b, offset);
      double pull = TIME_STEP / (distance * distance * distance);
      for (int k = 0; k < 3; k++) {
        a->velocity[k] += offset[k] * b->mass * pull;
        b->velocity[k] -= offset[k] * a->mass * pull;
      }
    }
    for (int k = 0; k < 3; k++) a->position[k] += a->velocity[k] * TIME_STEP;
  }
}

static double energy(Body *bodies) {
  double total = 0, offset[3];
  for (Body *a = bodies; a < bodies + BODIES; a++) {
    for (int k = 0; k < 3; k++) total += a->mass * a->velocity[k] * a->velocity[k] / 2;
    for (Body *b = a + 1; b < bodies + BODIES; b++) total -= a->mass * b->mass / separation(a, b, offset);
  }
  return total;
}

int main(int argc, char **argv) {
  int steps = size_argument(argc, argv, 3000, 100000000);
  Random random = job_random();
  Body bodies[BODIES];
  for (Body *body = bodies; body < bodies + BODIES; body++) {
    body->mass = (0.5 + random_unit(&random)) / BODIES;
    for (int k = 0; k < 3; k++) {
      body->position[k] = 2 * random_unit(&random) - 1;
      body->velocity[k] = random_unit(&random) - 0.5;
    }
  }
  double before = energy(bodies);
  for (int step = 0; step < steps; step++) advance(bodies);
  printf("energy %.9f -> %.9f\n", before, energy(bodies));
  return 0;
}

/* Prints the speed of a trip: speed KILOMETRES DEPARTURE ARRIVAL, with times such as 9:30.
 * It has a bug, which docs/debugging.md finds. */

#include <stdio.h>
#include <stdlib.h>

static int minutes(const char *time) {
  char *colon;
  int hours = strtol(time, &colon, 10);
  return 60 * hours + (*colon ? atoi(colon + 1) : 0);
}

static int per_hour(int amount, int elapsed) { return 60 * amount / elapsed; }

__attribute__((noinline)) int speed(int kilometres, int departure, int arrival) {
  return per_hour(kilometres, (arrival - departure + 1440) % 1440);
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  printf("%d km/h\n", speed(atoi(argv[1]), minutes(argv[2]), minutes(argv[3])));
  return 0;
}

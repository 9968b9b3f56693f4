/* factor: reads a number from stdin, and prints its least prime factor. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  char line[32];
  if (!fgets(line, sizeof line, stdin)) return 2;
  unsigned long long number = strtoull(line, NULL, 10), factor = 2;
  if (number < 2) return 2;
  while (factor <= number / factor && number % factor) factor += 1 + (factor > 2);
  printf("%llu: %llu\n", number, number % factor ? number : factor);
  return 0;
}

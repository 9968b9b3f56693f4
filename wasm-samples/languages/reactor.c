/* A reactor: it has exports and no main. Its constructor runs in `_initialize`. */
#include <stdlib.h>

static int modulus;

__attribute__((constructor)) static void read_settings(void) {
  const char *setting = getenv("MODULUS");
  modulus = setting ? atoi(setting) : 1000;
}

__attribute__((export_name("square"))) int square(int number) { return (long long)number * number % modulus; }

/* hello: the least that a C guest does. */
#include "sample.h"

int main(void) {
  printf("Hello from job %u\n", job_index());
  return 0;
}

/* sort [COUNT]: sorts each job's own random records twice, with `qsort` and with a heap sort. */
#include "sample.h"

static int by_value(const void *a, const void *b) {
  uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
  return (left > right) - (left < right);
}

static void sift(uint32_t *heap, int parent, int count) {
  uint32_t value = heap[parent];
  for (int child; (child = 2 * parent + 1) < count; parent = child) {
    if (child + 1 < count && heap[child + 1] > heap[child]) child++;
    if (heap[child] <= value) break;
    heap[parent] = heap[child];
  }
  heap[parent] = value;
}

static void heap_sort(uint32_t *values, int count) {
  for (int parent = count / 2; parent--;) sift(values, parent, count);
  while (--count) {
    uint32_t largest = values[0];
    values[0] = values[count], values[count] = largest;
    sift(values, 0, count);
  }
}

int main(int argc, char **argv) {
  int count = size_argument(argc, argv, 20000, 100000000);
  Random random = job_random();
  uint32_t *first = allocate(count, sizeof *first), *second = allocate(count, sizeof *second);
  for (int i = 0; i < count; i++) first[i] = second[i] = random_bits(&random);
  qsort(first, count, sizeof *first, by_value);
  heap_sort(second, count);
  if (memcmp(first, second, count * sizeof *first) != 0) fail("the sorts disagree");
  printf("median %u\n", first[count / 2]);
  return 0;
}

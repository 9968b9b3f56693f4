/* queens [N]: counts the ways to place N queens on a board with holes, by backtracking.
 * Each job has its own holes, one in each row. */
#include "sample.h"

enum { MAX_SIDE = 24 };
static int side;
static uint32_t usable[MAX_SIDE];

/* The masks hold the squares of this row that earlier queens attack. */
static uint32_t solutions(int row, uint32_t columns, uint32_t rising, uint32_t falling) {
  if (row == side) return 1;
  uint32_t count = 0;
  for (uint32_t open = usable[row] & ~(columns | rising | falling); open; open &= open - 1) {
    uint32_t queen = open & -open;
    count += solutions(row + 1, columns | queen, (rising | queen) << 1, (falling | queen) >> 1);
  }
  return count;
}

int main(int argc, char **argv) {
  Random random = job_random();
  side = size_argument(argc, argv, 13, MAX_SIDE);
  for (int row = 0; row < side; row++) usable[row] = ((1u << side) - 1) & ~(1u << random_below(&random, side));
  printf("%u solutions\n", solutions(0, 0, 0, 0));
  return 0;
}

/* align [LENGTH] | align -: the best local alignment of two sequences, by Smith-Waterman with
 * affine gaps. With "-" they are the two lines of stdin. Otherwise each job makes a strand of DNA
 * and a mutated copy. */
#include "sample.h"

enum { MATCH = 2, MISMATCH = -3, GAP_OPEN = 5, GAP_EXTEND = 2 };

static int max(int a, int b) { return a > b ? a : b; }

static int best_score(const char *a, const char *b) {
  int length = strlen(b), best = 0;
  int *score = allocate(length + 1, sizeof(int)), *gap_above = allocate(length + 1, sizeof(int));
  for (; *a; a++) {
    int diagonal = 0, left = 0, gap_left = 0;
    for (int j = 0; j < length; j++) {
      gap_above[j] = max(gap_above[j] - GAP_EXTEND, score[j] - GAP_OPEN);
      gap_left = max(gap_left - GAP_EXTEND, left - GAP_OPEN);
      int paired = diagonal + (*a == b[j] ? MATCH : MISMATCH);
      diagonal = score[j];
      score[j] = left = max(max(paired, 0), max(gap_above[j], gap_left));
      best = max(best, left);
    }
  }
  return best;
}

int main(int argc, char **argv) {
  size_t length;
  char *a = piped_input(argc, argv, &length), *b;
  if (a) {
    a = strtok(a, "\r\n"), b = strtok(NULL, "\r\n");
    if (!a || !b) fail("expected two lines");
  } else {
    Random random = job_random();
    length = size_argument(argc, argv, 2000, 1000000);
    a = allocate(length + 1, 1), b = allocate(length + 1, 1);
    for (size_t i = 0; i < length; i++) a[i] = "ACGT"[random_below(&random, 4)];
    for (size_t i = 0, from = 0; i < length; i++) {
      from += random_below(&random, 50) == 0;
      b[i] = random_below(&random, 10) ? a[from++ % length] : "ACGT"[random_below(&random, 4)];
    }
  }
  printf("score %d\n", best_score(a, b));
  return 0;
}

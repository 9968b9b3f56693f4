/* Makes up a text from a seed, and prints how many different words it has: words SEED COUNT.
 * It is slow for a reason that docs/debugging.md finds. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
#define MAX_WORDS 4096

static char seen[MAX_WORDS][8];
static int seen_count;

APART static void make_word(char *word, unsigned *state) {
  int length = 2 + (*state >> 30);
  for (int i = 0; i < length; i++) word[i] = 'a' + ((*state = *state * 1664525 + 1013904223) >> 28);
  word[length] = 0;
}

APART static int is_known(const char *word) {
  for (int i = 0; i < seen_count; i++)
    if (!strcmp(seen[i], word)) return 1;
  return 0;
}

APART static void add_word(const char *word) {
  if (seen_count < MAX_WORDS && !is_known(word)) strcpy(seen[seen_count++], word);
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  unsigned state = atoi(argv[1]);
  for (int i = 0, count = atoi(argv[2]); i < count; i++) {
    char word[8];
    make_word(word, &state);
    add_word(word);
    if (i % 4 == 0) fprintf(stderr, "\r%d words", i);
  }
  printf("%d different words\n", seen_count);
  return 0;
}

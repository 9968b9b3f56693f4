/* count WORD: counts the lines of stdin that are WORD, and exits with 3 if there are none. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  char *line = NULL, *job = getenv("GPUWASM_INDEX");
  size_t room = 0;
  int count = 0;
  while (getline(&line, &room, stdin) > 0) {
    line[strcspn(line, "\n")] = 0;
    count += strcmp(line, argv[1]) == 0;
  }
  printf("job %s: %d %s\n", job ? job : "0", count, argv[1]);
  return count ? 0 : 3;
}

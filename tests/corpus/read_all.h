#include <stdio.h>
#include <stdlib.h>

/* All of stdin, with a NUL after it. */
static void *read_all(size_t *length) {
  enum { STEP = 65536 };
  char *text = NULL;
  for (*length = 0; !feof(stdin); *length += fread(text + *length, 1, STEP, stdin))
    if (ferror(stdin) || !(text = realloc(text, *length + STEP + 1))) exit(2);
  text[*length] = 0;
  return text;
}

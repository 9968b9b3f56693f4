/* json [RECORDS] | json -: parses JSON into a tree by recursive descent, and summarises it.
 * With "-" the document is stdin. Otherwise each job writes one of its own. */
#include "sample.h"

enum { MAX_DEPTH = 200 };
typedef enum { LITERAL, NUMBER, STRING, ARRAY, OBJECT } Kind;

typedef struct Node {
  Kind kind;
  double number;
  struct Node *children, *next;
} Node;

static const char *at;

static void skip_space(void) {
  while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') at++;
}

static int accept(char wanted) {
  skip_space();
  return *at == wanted && ++at;
}

static int is_digit(void) { return *at >= '0' && *at <= '9'; }

static double digits(double *scale) {
  double value = 0;
  if (!is_digit()) fail("expected a value");
  for (; is_digit(); at++) value = value * 10 + (*at - '0'), *scale *= 10;
  return value;
}

static double number(void) {
  double unused = 1, scale = 1, sign = accept('-') ? -1 : 1, value = digits(&unused);
  if (*at == '.') {
    at++;
    double fraction = digits(&scale);
    value += fraction / scale;
  }
  if (*at == 'e' || *at == 'E') {
    double base = *++at == '-' ? 0.1 : 10;
    at += *at == '-' || *at == '+';
    double exponent = digits(&unused);
    for (int i = 0; i < exponent && i < 700; i++) value *= base;
  }
  return sign * value;
}

static void rest_of_string(void) {
  for (; *at != '"'; at++) {
    at += *at == '\\';
    if ((unsigned char)*at < ' ') fail("unfinished string");
  }
  at++;
}

static int literal(const char *word) { return strncmp(at, word, strlen(word)) == 0 && (at += strlen(word)); }

static Node *value(int depth);

static Node *members(Kind kind, char closer, int depth) {
  Node *first = NULL, **last = &first;
  if (depth > MAX_DEPTH) fail("nested too deeply");
  if (accept(closer)) return NULL;
  do {
    if (kind == OBJECT) {
      if (!accept('"')) fail("expected a key");
      rest_of_string();
      if (!accept(':')) fail("expected a colon");
    }
    *last = value(depth + 1);
    last = &(*last)->next;
  } while (accept(','));
  if (!accept(closer)) fail("expected a comma or a closing bracket");
  return first;
}

static Node *value(int depth) {
  Node *node = allocate(1, sizeof(Node));
  if (accept('{')) node->children = members(node->kind = OBJECT, '}', depth);
  else if (accept('[')) node->children = members(node->kind = ARRAY, ']', depth);
  else if (accept('"')) node->kind = STRING, rest_of_string();
  else if (literal("true") || literal("false") || literal("null")) node->kind = LITERAL;
  else node->kind = NUMBER, node->number = number();
  return node;
}

static double tally(const Node *node, unsigned counts[5]) {
  double sum = 0;
  for (; node; node = node->next) counts[node->kind]++, sum += node->number + tally(node->children, counts);
  return sum;
}

static char *put(char *out, const char *text) {
  while (*text) *out++ = *text++;
  return out;
}

static char *put_random(char *out, Random *random, char first, int choices) {
  for (int left = 1 + random_below(random, 6); left > 0; left--) *out++ = first + random_below(random, choices);
  return out;
}

static char *write_document(int records) {
  Random random = job_random();
  char *document = allocate(records + 1, 200), *out = put(document, "[");
  for (int i = 0; i < records; i++) {
    out = put_random(put(out, i ? ",\n {\"name\": \"" : "{\"name\": \""), &random, 'a', 26);
    out = put(out, random_below(&random, 2) ? "\", \"active\": true" : "\", \"active\": null");
    out = put(out, ", \"sensor\": {\"readings\": [0");
    for (int left = random_below(&random, 8); left > 0; left--)
      out = put_random(put(put_random(put(out, ", "), &random, '1', 9), "."), &random, '0', 10);
    out = put(out, "]}}");
  }
  put(out, "]");
  return document;
}

int main(int argc, char **argv) {
  size_t length;
  if (!(at = piped_input(argc, argv, &length))) at = write_document(size_argument(argc, argv, 4000, 1000000));
  Node *root = value(0);
  skip_space();
  if (*at) fail("text after the document");
  unsigned counts[5] = {0};
  double sum = tally(root, counts);
  printf("%u objects, %u arrays, %u strings, %u numbers with the sum %.3f\n", counts[OBJECT], counts[ARRAY],
         counts[STRING], counts[NUMBER], sum);
  return 0;
}

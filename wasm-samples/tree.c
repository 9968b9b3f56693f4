/* tree [COUNT]: counts each job's own random keys in a treap, whose nodes come from `malloc`. */
#include "sample.h"

typedef struct Node {
  struct Node *child[2];
  uint32_t key, priority, count;
} Node;

static Node *insert(Node *node, uint32_t key, Random *random) {
  if (!node) {
    node = allocate(1, sizeof *node);
    node->key = key, node->priority = random_bits(random);
  }
  if (node->key == key) return node->count++, node;
  int side = key > node->key;
  Node *child = node->child[side] = insert(node->child[side], key, random);
  if (child->priority <= node->priority) return node;
  node->child[side] = child->child[!side];
  child->child[!side] = node;
  return child;
}

/* Frees the tree, and gives its height. */
static int dissolve(Node *node, uint32_t *checksum) {
  if (!node) return 0;
  int left = dissolve(node->child[0], checksum);
  *checksum = *checksum * 31 + node->key * node->count;
  int right = dissolve(node->child[1], checksum);
  free(node);
  return 1 + (left > right ? left : right);
}

int main(int argc, char **argv) {
  int count = size_argument(argc, argv, 40000, 100000000);
  Random random = job_random();
  Node *root = NULL;
  for (int i = 0; i < count; i++) root = insert(root, random_below(&random, count), &random);
  uint32_t checksum = 0;
  int height = dissolve(root, &checksum);
  printf("height %d, checksum %08x\n", height, checksum);
  return 0;
}

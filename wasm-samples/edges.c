/* edges [SIDE] | edges -: blurs a grey image and finds its edges with the Sobel operator.
 * With "-" it filters a binary PGM from stdin to stdout. Otherwise each job draws an image of its
 * own and prints a summary. */
#include "sample.h"

static int width, height;

static void blur(const uint8_t *in, uint8_t *out) {
  static const int weight[5] = {1, 4, 6, 4, 1};
  for (int y = 2; y < height - 2; y++)
    for (int x = 2; x < width - 2; x++) {
      int sum = 0;
      for (int j = 0; j < 5; j++)
        for (int i = 0; i < 5; i++) sum += weight[j] * weight[i] * in[(y + j - 2) * width + x + i - 2];
      out[y * width + x] = (sum + 128) >> 8;
    }
}

static void sobel(const uint8_t *in, uint8_t *out) {
  for (int y = 3; y < height - 3; y++)
    for (int x = 3; x < width - 3; x++) {
      const uint8_t *at = in + y * width + x, *above = at - width, *below = at + width;
      int across = above[1] + 2 * at[1] + below[1] - above[-1] - 2 * at[-1] - below[-1];
      int down = below[-1] + 2 * below[0] + below[1] - above[-1] - 2 * above[0] - above[1];
      int strength = abs(across) + abs(down);
      out[y * width + x] = strength > 255 ? 255 : strength;
    }
}

/* Rings around a random centre, with noise. */
static uint8_t *draw(int side) {
  Random random = job_random();
  uint8_t *image = allocate(width = side, height = side);
  int centre_x = random_below(&random, side), centre_y = random_below(&random, side);
  for (int y = 0; y < side; y++)
    for (int x = 0; x < side; x++) {
      int square = (x - centre_x) * (x - centre_x) + (y - centre_y) * (y - centre_y);
      image[y * side + x] = (square >> 6 & 128) + (random_bits(&random) >> 26);
    }
  return image;
}

static uint8_t *read_pgm(char *file, size_t length) {
  char *at = file + 2;
  if (length < 2 || memcmp(file, "P5", 2) != 0) fail("not a binary PGM");
  width = strtol(at, &at, 10), height = strtol(at, &at, 10);
  if (strtol(at, &at, 10) != 255 || width < 1 || height < 1) fail("expected a size and the depth 255");
  if ((uint64_t)width * height >= (size_t)(file + length - at)) fail("the image is cut short");
  return (uint8_t *)at + 1;
}

int main(int argc, char **argv) {
  size_t length;
  char *file = piped_input(argc, argv, &length);
  uint8_t *image = file ? read_pgm(file, length) : draw(size_argument(argc, argv, 512, 16384));
  uint8_t *smooth = allocate(width, height), *edges = allocate(width, height);
  blur(image, smooth);
  sobel(smooth, edges);
  if (file) {
    printf("P5 %d %d 255\n", width, height);
    return fwrite(edges, width, height, stdout) != (size_t)height;
  }
  uint32_t strong = 0, checksum = 0;
  for (int i = 0; i < width * height; i++) strong += edges[i] > 127, checksum = checksum * 31 + edges[i];
  printf("%u edge pixels, checksum %08x\n", strong, checksum);
  return 0;
}

/* Compresses stdin to stdout in zlib's format, and checks the round trip. */
#include "../read_all.h"
#include "zlib.h"
#include <string.h>

int main(void) {
  size_t length;
  Bytef *input = read_all(&length);
  uLongf packed_length = compressBound(length), unpacked_length = length;
  Bytef *packed = malloc(packed_length), *unpacked = malloc(length + 1);
  if (!packed || !unpacked) return 2;
  if (compress2(packed, &packed_length, input, length, 6) != Z_OK) return 1;
  if (uncompress(unpacked, &unpacked_length, packed, packed_length) != Z_OK) return 1;
  if (unpacked_length != length || memcmp(input, unpacked, length) != 0) return 1;
  return fwrite(packed, 1, packed_length, stdout) != packed_length;
}

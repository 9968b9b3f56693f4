/* pbkdf2 [ITERATIONS] [-]: PBKDF2-HMAC-SHA256 of a password, with the salt "salt".
 * The password is "password" and the job's index, or with "-" the first line of stdin. */
#include "sample.h"

typedef struct {
  uint32_t word[8];
} Digest;

static const Digest INITIAL = {
    {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};

static const uint32_t ROUND[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate(uint32_t x, int by) { return x >> by | x << (32 - by); }

static void compress(Digest *state, const uint32_t block[16]) {
  uint32_t w[64];
  for (int i = 0; i < 16; i++) w[i] = block[i];
  for (int i = 16; i < 64; i++) {
    uint32_t s0 = rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3;
    uint32_t s1 = rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10;
    w[i] = w[i - 16] + s0 + w[i - 7] + s1;
  }
  uint32_t *s = state->word, a = s[0], b = s[1], c = s[2], d = s[3], e = s[4], f = s[5], g = s[6], h = s[7];
  for (int i = 0; i < 64; i++) {
    uint32_t t1 = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + ROUND[i] + w[i];
    uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
  }
  s[0] += a, s[1] += b, s[2] += c, s[3] += d, s[4] += e, s[5] += f, s[6] += g, s[7] += h;
}

/* The state after HMAC's first block, which is the padded key. */
static Digest keyed(const char *key, size_t length, uint8_t pad) {
  uint32_t block[16] = {0};
  for (size_t i = 0; i < 64; i++) block[i / 4] = block[i / 4] << 8 | (uint8_t)((i < length ? key[i] : 0) ^ pad);
  Digest state = INITIAL;
  compress(&state, block);
  return state;
}

/* Ends a hash that has taken one block, with a message of up to 13 words. */
static Digest finish(Digest state, const uint32_t *message, int words) {
  uint32_t block[16] = {0};
  for (int i = 0; i < words; i++) block[i] = message[i];
  block[words] = 0x80000000;
  block[15] = 512 + 32 * words;
  compress(&state, block);
  return state;
}

int main(int argc, char **argv) {
  int iterations = size_argument(argc, argv, 10000, 100000000);
  size_t length;
  char made[32], *password = piped_input(argc, argv, &length);
  if (!password) sprintf(password = made, "password%u", job_index());
  length = strcspn(password, "\r\n");
  if (length > 64) fail("the password is longer than 64 bytes");

  Digest inner = keyed(password, length, 0x36), outer = keyed(password, length, 0x5c);
  Digest last = {{0x73616c74 /* "salt" */, 1}}, key = {{0}};
  for (int round = 0; round < iterations; round++) {
    Digest hashed = finish(inner, last.word, round ? 8 : 2);
    last = finish(outer, hashed.word, 8);
    for (int i = 0; i < 8; i++) key.word[i] ^= last.word[i];
  }
  for (int i = 0; i < 8; i++) printf("%08x", key.word[i]);
  printf("\n");
  return 0;
}

/* Stands in for `sample.h`, so that a sample's own C builds as a kernel: no WebAssembly, no bounds
 * checks, no slices. A job has the size `SIZE`, and gives the last number that it would print. */

#ifdef __OPENCL_C_VERSION__
#define TABLE __constant
#else
#define TABLE static __device__ const
#define M_PI 3.14159265358979323846
#endif

#define uint8_t u8
#define uint32_t u32
#define uint64_t u64

#define main(...) sample(u32 index, f64 *printed)
#define job_index() index
#define job_random() seeded_random(index)
#define size_argument(argc, argv, usual, most) SIZE
#define piped_input(argc, argv, length) 0
#define fail(message)

#undef printf
#define printf(...) REMEMBER(__VA_ARGS__, -1)
#define REMEMBER(format, ...) { \
    f64 numbers[] = {__VA_ARGS__}; \
    if (sizeof numbers > 8) *printed = numbers[MAX(sizeof numbers / 8, 2) - 2]; \
  }

/* PBKDF2 makes its password with these. */
#define sprintf(text, format, number) write_password(text, number)
#define strcspn(text, stops) length_of(text)
#define strlen length_of

/* Only piped input would reach these. */
#define strtok(...) (char *)0
#define strtol(...) 0
#define memcmp(...) 0
#define fwrite(...) 0

INLINE void write_password(char *text, u32 number) {
  const char word[] = {'p', 'a', 's', 's', 'w', 'o', 'r', 'd'};
  int length = 9;
  for (int i = 0; i < 8; i++) text[i] = word[i];
  for (u32 rest = number / 10; rest; rest /= 10) length++;
  for (text[length] = 0; length > 8; number /= 10) text[--length] = '0' + number % 10;
}

INLINE int length_of(const char *text) {
  int length = 0;
  while (text[length]) length++;
  return length;
}

#ifdef __CUDACC__
struct Heap {
  u64 *next;

  /* As C's `void *` does, it converts to any pointer. */
  struct Block {
    void *start;
    template <class T> __device__ operator T *() { return (T *)start; }
  };

  __device__ Block allocate(u32 count, u32 size) {
    Block block = {next};
    for (u32 words = (count * size + 7) / 8; words; words--) *next++ = 0;
    return block;
  }
};
#endif

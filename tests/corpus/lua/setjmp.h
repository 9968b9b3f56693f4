/* Debian's wasi-libc has no setjmp, so any Lua error, even under pcall, and any yield exits with 70. */
#include <stdlib.h>

typedef int jmp_buf;
#define setjmp(buffer) 0
#define longjmp(buffer, value) exit(70)

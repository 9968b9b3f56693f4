/* How the parts of a kernel reach one another on the device `cpu`.
 *
 * There the interpreter is built in, and hot functions come in *parts*, which the host's compiler builds one by one.
 * Each part lists its functions as Links. The host gathers those in one table, so the dispatcher can enter any of them,
 * and any can call any other, whichever was built first.
 *
 * Such calls may recurse. A function that finds the host's stack too deep leaves, as if its turn were over. Its
 * callers then leave too, and the dispatcher goes on from the lane's own frames. */

/* What compiled functions may take of a thread's stack, besides two frames of any size. */
#define HOST_STACK_BYTES (1ul << 20)

/* Asking for the frame's address would cost every function a register. */
#ifdef __x86_64__
register u64 stack_register __asm__("rsp");
#define HOST_STACK_POINTER stack_register
#else
#define HOST_STACK_POINTER (u64)__builtin_frame_address(0)
#endif
#define HOST_STACK_OVERFLOWS(vm) (HOST_STACK_POINTER < (vm)->host_stack_limit)

INLINE void link_lane(Vm *vm, const Link *links) {
  vm->links = links;
  vm->host_stack_limit = HOST_STACK_POINTER - HOST_STACK_BYTES;
}

/* What was seen of a branch, and of a case of a `switch`. */
#if __clang_major__ >= 12 || __GNUC__ >= 9
#define WITH_ODDS(condition, odds) __builtin_expect_with_probability(!!(condition), 1, odds)
#else
#define WITH_ODDS(condition, odds) (condition)
#endif
#if defined(__clang__) && __clang_major__ >= 12
#define RARE [[clang::unlikely]]
#else
#define RARE
#endif

#define EXPORTED __attribute__((visibility("default")))

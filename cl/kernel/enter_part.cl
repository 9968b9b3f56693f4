/* The dispatcher's way into the parts of a kernel. See `links.cl`. */

#if LOCKSTEP
typedef void (*Entrance)(Warp *, Mask, s64, u32, u32, u32, u32);

INLINE void call_compiled(Warp *warp, Mask mask, s64 fuel, u32 sp, u32 function, u32 resume, u32 fence) {
  ((Entrance)warp->lanes->links[function + 1].enter)(warp, mask, fuel, sp, function, resume, fence);
}
#else
typedef s64 (*Entrance)(Vm *, s64, u32, u32, u32);

INLINE s64 call_compiled(Vm *vm, s64 fuel, u32 sp, u32 function, u32 resume) {
  return ((Entrance)vm->links[function + 1].enter)(vm, fuel, sp, function, resume);
}
#endif

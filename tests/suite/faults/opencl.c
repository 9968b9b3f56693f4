/* Stands between gpuwasm and the OpenCL loader, and fails the calls that `fault.h` says.
 *
 * It needs no OpenCL header: every argument is an integer or a pointer, and so travels as a word. */

#include "fault.h"

enum { OUT_OF_RESOURCES = -5, EXECUTION_STATUS = 0x11d3 };

typedef intptr_t Word;
#define PARAMS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m
#define ARGS a, b, c, d, e, f, g, h, i, j, k, l, m
typedef Word Function(PARAMS);

static Function *real(const char *name) { return (Function *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name); }

/* A call that returns its status, and one that puts it where an argument points. */
#define STATUS(name) \
  Word name(PARAMS) { return fails(#name) ? OUT_OF_RESOURCES : real(#name)(ARGS); }
#define OBJECT(name, status) \
  Word name(PARAMS) { return fails(#name) ? (*(int *)status = OUT_OF_RESOURCES, 0) : real(#name)(ARGS); }

STATUS(clGetPlatformIDs)
STATUS(clGetPlatformInfo)
STATUS(clGetDeviceIDs)
STATUS(clGetDeviceInfo)
OBJECT(clCreateContext, f)
OBJECT(clCreateCommandQueue, d)
OBJECT(clCreateBuffer, e)
STATUS(clSetMemObjectDestructorCallback)
OBJECT(clCreateProgramWithSource, e)
OBJECT(clCreateProgramWithBinary, g)
STATUS(clBuildProgram)
STATUS(clGetProgramInfo)
STATUS(clGetProgramBuildInfo)
OBJECT(clCreateKernel, c)
STATUS(clSetKernelArg)
STATUS(clEnqueueFillBuffer)
STATUS(clEnqueueCopyBuffer)
STATUS(clEnqueueCopyBufferRect)
STATUS(clEnqueueWriteBuffer)
STATUS(clEnqueueReadBuffer)
OBJECT(clEnqueueMapBuffer, j)
STATUS(clEnqueueUnmapMemObject)
STATUS(clEnqueueNDRangeKernel)
STATUS(clFlush)
STATUS(clWaitForEvents)
STATUS(clGetEventProfilingInfo)
STATUS(clReleaseEvent)
STATUS(clReleaseMemObject)
STATUS(clReleaseKernel)
STATUS(clReleaseProgram)
STATUS(clReleaseCommandQueue)
STATUS(clReleaseContext)

/* The real device is sound, and must not be running a kernel when the process exits. */
Word clFinish(PARAMS) {
  Word status = real("clFinish")(ARGS);
  return fails("clFinish") ? OUT_OF_RESOURCES : status;
}

/* As in PoCL, a command that has failed may never call back. Only its status tells. */
Word clSetEventCallback(PARAMS) {
  if (fails("clSetEventCallback")) return OUT_OF_RESOURCES;
  return is_silent ? 0 : real("clSetEventCallback")(ARGS);
}

Word clGetEventInfo(PARAMS) {
  if (fails("clGetEventInfo")) return OUT_OF_RESOURCES;
  Word status = real("clGetEventInfo")(ARGS);
  if (is_silent && (int)b == EXECUTION_STATUS) *(int *)d = OUT_OF_RESOURCES;
  return status;
}

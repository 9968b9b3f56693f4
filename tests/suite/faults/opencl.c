/* Stands between gpuwasm and the OpenCL loader, and fails the calls that `fault.h` says. */

#include "fault.h"

enum { OUT_OF_RESOURCES = -5, EXECUTION_STATUS = 0x11d3 };

#define LOADER(name) real("libOpenCL.so.1", #name)

/* A call that returns its status, and one that puts it where an argument points. */
#define STATUS(name) \
  Word name(PARAMS) { return fails(#name) ? OUT_OF_RESOURCES : LOADER(name)(ARGS); }
#define OBJECT(name, status) \
  Word name(PARAMS) { return fails(#name) ? (*(int *)status = OUT_OF_RESOURCES, 0) : LOADER(name)(ARGS); }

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
STATUS(clGetKernelWorkGroupInfo)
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
  Word status = LOADER(clFinish)(ARGS);
  return fails("clFinish") ? OUT_OF_RESOURCES : status;
}

/* As in PoCL, a command that has failed may never call back. Only its status tells. */
Word clSetEventCallback(PARAMS) {
  if (fails("clSetEventCallback")) return OUT_OF_RESOURCES;
  return is_silent ? 0 : LOADER(clSetEventCallback)(ARGS);
}

Word clGetEventInfo(PARAMS) {
  if (fails("clGetEventInfo")) return OUT_OF_RESOURCES;
  Word status = LOADER(clGetEventInfo)(ARGS);
  if (is_silent && (int)b == EXECUTION_STATUS) *(int *)d = OUT_OF_RESOURCES;
  return status;
}

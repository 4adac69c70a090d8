/* What the files of the CUDA device share. */
#ifndef HEADRACE_DEVICE_CUDA_PARTS_H
#define HEADRACE_DEVICE_CUDA_PARTS_H

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "device/device.h"

/* ---- cuda_visit.c: making the device current for a few calls ---- */

/* The calling thread's context, which may be none. cudaGetDevice() would say 0 for such a thread,
 * and setting that back would initialise a GPU that nobody named. */
typedef struct hr_visit {
    CUcontext before;
    CUresult (*restore)(CUcontext);
    cudaError_t error;
    bool relaxed;
    enum cudaStreamCaptureMode mode; /* the thread's own, if it has been relaxed */
} hr_visit;

hr_visit hr_visit_begin(const hr_device *device);
/* For calls that allocate, pin, free or wait. During any thread's graph capture, they could
 * otherwise fail and ruin it. */
hr_visit hr_visit_begin_relaxed(const hr_device *device);
int hr_visit_end(hr_visit stay, const char *action);
/* For clean-up, which often follows a failure whose message must survive. */
void hr_visit_end_quietly(hr_visit stay);

/* Makes a call unless an earlier one of the visit has failed. */
#define TRY(stay, call) ((stay).error = (stay).error ? (stay).error : (call))

void hr_cuda_adopt_thread(hr_device *device);

/* NULL if the driver lacks it. */
void *hr_cuda_driver_function(const char *name);

/* ---- cuda_memory.c: memory that the library did not allocate ---- */

int hr_cuda_locate(hr_device *device, const void *memory, size_t bytes, hr_location *location);
int hr_cuda_pin(hr_device *device, void *memory, size_t bytes);
void hr_cuda_unpin(hr_device *device, void *memory, size_t bytes);
int hr_cuda_map_file(hr_device *device, int descriptor, uint64_t offset, size_t bytes,
                     void **memory);
void hr_cuda_unmap_file(hr_device *device, void *memory, size_t bytes);

/* ---- cuda_drive.c ---- */

int hr_cuda_register_doorbells(hr_device *device, void *pages, size_t bytes, bool is_io_memory,
                               void **seen);
void hr_cuda_unregister_doorbells(hr_device *device, void *pages);
int hr_cuda_expose(hr_device *device, void *memory, size_t bytes, void **window);
void hr_cuda_conceal(hr_device *device, void *window, size_t bytes);

#endif

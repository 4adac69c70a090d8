#include <errno.h>

#include "device/cuda_parts.h"

enum {
    DRIVER_API_VERSION = 12000
};

static _Thread_local const hr_device *adopted_by;

void *hr_cuda_driver_function(const char *name) {
    void *function = NULL;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, DRIVER_API_VERSION, cudaEnableDefault, NULL);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL);
#endif
    return function;
}

hr_visit hr_visit_begin(const hr_device *device) {
    static _Thread_local CUresult (*get)(CUcontext *);
    static _Thread_local CUresult (*set)(CUcontext);
    if (adopted_by == device)
        return (hr_visit){.error = cudaSuccess};
    if (!get || !set) {
        *(void **)&get = hr_cuda_driver_function("cuCtxGetCurrent");
        *(void **)&set = hr_cuda_driver_function("cuCtxSetCurrent");
    }
    hr_visit stay = {.error = cudaErrorInsufficientDriver};
    if (get && set && get(&stay.before) == CUDA_SUCCESS) {
        stay.restore = set;
        stay.error = cudaSetDevice(device->number);
    }
    return stay;
}

hr_visit hr_visit_begin_relaxed(const hr_device *device) {
    hr_visit stay = hr_visit_begin(device);
    stay.mode = cudaStreamCaptureModeRelaxed;
    stay.relaxed = TRY(stay, cudaThreadExchangeStreamCaptureMode(&stay.mode)) == cudaSuccess;
    return stay;
}

void hr_visit_end_quietly(hr_visit stay) {
    if (stay.relaxed)
        cudaThreadExchangeStreamCaptureMode(&stay.mode);
    if (stay.error)
        cudaGetLastError(); /* It is ours, so the caller's next check must not find it. */
    if (stay.restore)
        stay.restore(stay.before);
}

int hr_visit_end(hr_visit stay, const char *action) {
    hr_visit_end_quietly(stay);
    if (!stay.error)
        return 0;
    return hr_set_error(stay.error == cudaErrorMemoryAllocation ? -ENOMEM : -EIO,
                        "cannot %s: %s (%s)", action, cudaGetErrorString(stay.error),
                        cudaGetErrorName(stay.error));
}

void hr_cuda_adopt_thread(hr_device *device) {
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    if (adopted_by == device)
        return;
    if (cudaSetDevice(device->number) == cudaSuccess)
        adopted_by = device;
    cudaThreadExchangeStreamCaptureMode(&mode);
}

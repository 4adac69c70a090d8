/* An NVIDIA GPU as the device, through the CUDA runtime. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "device/device.h"

enum {
    DEFAULT_CACHE_BYTES = 1 << 30,
    REGISTER_BYTES = 1 << 30, /* one large registration can fail where several small ones work */
    OLDEST_MAJOR = 7,         /* before it, lanes cannot wait for each other */
    DRIVER_API_VERSION = 11000
};

/* The calling thread's context, which may be none. cudaGetDevice() would say 0 for such a thread,
 * and setting that back would initialise a GPU that nobody named. */
typedef struct visit {
    CUcontext before;
    CUresult (*restore)(CUcontext);
    cudaError_t error;
} visit;

static void *driver_function(const char *name) {
    void *function = NULL;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, DRIVER_API_VERSION, cudaEnableDefault, NULL);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL);
#endif
    return function;
}

static visit enter(const hr_device *device) {
    static _Thread_local CUresult (*get)(CUcontext *);
    static _Thread_local CUresult (*set)(CUcontext);
    if (!get || !set) {
        *(void **)&get = driver_function("cuCtxGetCurrent");
        *(void **)&set = driver_function("cuCtxSetCurrent");
    }
    visit stay = {NULL, NULL, cudaErrorInsufficientDriver};
    if (get && set && get(&stay.before) == CUDA_SUCCESS) {
        stay.restore = set;
        stay.error = cudaSetDevice(device->number);
    }
    return stay;
}

/* For clean-up, which often follows a failure whose message must survive. */
static void leave_quietly(visit stay) {
    if (stay.error)
        cudaGetLastError(); /* It is ours, so the caller's next check must not find it. */
    if (stay.restore)
        stay.restore(stay.before);
}

static int leave(visit stay, const char *action) {
    leave_quietly(stay);
    if (!stay.error)
        return 0;
    return hr_set_error(stay.error == cudaErrorMemoryAllocation ? -ENOMEM : -EIO,
                        "cannot %s: %s (%s)", action, cudaGetErrorString(stay.error),
                        cudaGetErrorName(stay.error));
}

/* Makes a call unless an earlier one of the visit has failed. */
#define TRY(stay, call) ((stay).error = (stay).error ? (stay).error : (call))

static void release(hr_device *device, void *memory) {
    if (!memory)
        return;
    struct cudaPointerAttributes attributes;
    visit stay = enter(device);
    TRY(stay, cudaPointerGetAttributes(&attributes, memory));
    TRY(stay, attributes.type == cudaMemoryTypeHost ? cudaFreeHost(memory) : cudaFree(memory));
    leave_quietly(stay);
}

static int clear(hr_device *device, void *memory, size_t bytes, void *stream) {
    visit stay = enter(device);
    TRY(stay, cudaMemsetAsync(memory, 0, bytes, stream));
    TRY(stay, cudaStreamSynchronize(stream));
    return leave(stay, "clear GPU memory");
}

static int allocate(hr_device *device, hr_memory kind, size_t bytes, void **memory) {
    char action[64];
    snprintf(action, sizeof action, "allocate %zu bytes of %s memory", bytes,
             kind == HR_MEMORY_DEVICE ? "GPU" : "pinned");
    void *block = NULL;
    visit stay = enter(device);
    TRY(stay, kind == HR_MEMORY_DEVICE
                  ? cudaMalloc(&block, bytes)
                  : cudaHostAlloc(&block, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
    int status = leave(stay, action);
    if (!status && kind == HR_MEMORY_DEVICE)
        status = clear(device, block, bytes, device->side_stream);
    else if (!status && block)
        memset(block, 0, bytes);
    if (status)
        release(device, block);
    else
        *memory = block;
    return status;
}

static int copy(hr_device *device, void *to, const void *from, size_t bytes, void *stream) {
    visit stay = enter(device);
    TRY(stay, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    TRY(stay, cudaStreamSynchronize(stream));
    return leave(stay, "copy memory");
}

static int launch(hr_device *device, const hr_kernel *kernel, hr_grid grid, const void *arguments) {
    if (!kernel->cuda)
        return hr_set_error(-ENOSYS, "the kernel %s was not compiled for CUDA", kernel->name);
    visit stay = enter(device);
    TRY(stay, (cudaError_t)kernel->cuda(arguments, grid));
    int status = leave(stay, "launch the kernel");
    return status ? hr_set_error(status, "%s: %s", kernel->name, hr_last_error()) : 0;
}

static int wait_stream(hr_device *device, void *stream) {
    visit stay = enter(device);
    TRY(stay, cudaStreamSynchronize(stream));
    return leave(stay, "finish the stream's kernels");
}

static bool stream_is_busy(hr_device *device, void *stream) {
    visit stay = enter(device);
    TRY(stay, cudaStreamQuery(stream));
    bool busy = stay.error == cudaErrorNotReady;
    leave_quietly(stay);
    return busy;
}

static int wait_all(hr_device *device) {
    visit stay = enter(device);
    TRY(stay, cudaDeviceSynchronize());
    return leave(stay, "finish the GPU's kernels");
}

static void unregister(hr_device *device, char *memory, size_t bytes) {
    visit stay = enter(device);
    for (size_t done = 0; done < bytes; done += REGISTER_BYTES)
        TRY(stay, cudaHostUnregister(memory + done));
    leave_quietly(stay);
}

/* Registering pins the pages, so the GPU can go on reading them if the file is truncated. */
static int map_file(hr_device *device, int descriptor, uint64_t offset, size_t bytes,
                    void **memory) {
    char *mapping =
        mmap(NULL, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, (off_t)offset);
    if (mapping == MAP_FAILED)
        return hr_set_error(-errno, "cannot map it: %s", strerror(errno));
    size_t done = 0;
    visit stay = enter(device);
    while (!stay.error && done < bytes) {
        size_t part = bytes - done < REGISTER_BYTES ? bytes - done : REGISTER_BYTES;
        void *seen = NULL;
        TRY(stay, cudaHostRegister(mapping + done, part,
                                   cudaHostRegisterMapped | cudaHostRegisterReadOnly));
        done += stay.error ? 0 : part;
        TRY(stay, cudaHostGetDevicePointer(&seen, mapping + done - part, 0));
        /* The pieces are only contiguous for the GPU if it sees them at their host addresses. */
        TRY(stay, seen == mapping + done - part ? cudaSuccess : cudaErrorNotSupported);
    }
    int status = leave(stay, "register its pages with CUDA");
    if (status) {
        unregister(device, mapping, done);
        munmap(mapping, bytes);
    } else {
        *memory = mapping;
    }
    return status;
}

static void unmap_file(hr_device *device, void *memory, size_t bytes) {
    unregister(device, memory, bytes);
    munmap(memory, bytes);
}

static void adopt_thread(hr_device *device) {
    (void)device;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
}

static void close_device(hr_device *device) {
    visit stay = enter(device);
    if (device->side_stream)
        TRY(stay, cudaStreamDestroy(device->side_stream));
    if (device->service_stream)
        TRY(stay, cudaStreamDestroy(device->service_stream));
    leave_quietly(stay);
}

static int find_gpu(int *number, struct cudaDeviceProp *properties) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (!error && *number == HR_DEVICE_AUTO)
        error = cudaGetDevice(number);
    if (!error && *number >= count)
        return hr_set_error(-ENODEV, "this machine has %d GPU%s", count, count == 1 ? "" : "s");
    if (!error)
        error = cudaGetDeviceProperties(properties, *number);
    if (error) {
        int driver = 0;
        cudaGetLastError();
        cudaDriverGetVersion(&driver);
        return hr_set_error(-ENODEV, "%s",
                            driver ? cudaGetErrorString(error) : "no NVIDIA driver is installed");
    }
    if (properties->major < OLDEST_MAJOR)
        return hr_set_error(-ENODEV, "%s is older than compute capability %d.0", properties->name,
                            OLDEST_MAJOR);
    return 0;
}

int hr_cuda_open(int number, hr_device *device) {
    static const hr_device_operations operations = {
        allocate,       release,  copy,     clear,      launch,       wait_stream,
        stream_is_busy, wait_all, map_file, unmap_file, adopt_thread, close_device};
    struct cudaDeviceProp properties = {0};
    int status = find_gpu(&number, &properties);
    if (status)
        return status;
    *device = (hr_device){.operations = &operations,
                          .number = number,
                          .processors = (uint32_t)properties.multiProcessorCount,
                          .processor_threads = (uint32_t)properties.maxThreadsPerMultiProcessor};
    snprintf(device->name, sizeof device->name, "cuda:%d, %s", number, properties.name);

    size_t available = 0;
    size_t total = 0;
    int lowest = 0;
    int highest = 0;
    visit stay = enter(device);
    TRY(stay, cudaMemGetInfo(&available, &total));
    TRY(stay, cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    TRY(stay,
        cudaStreamCreateWithFlags((cudaStream_t *)&device->side_stream, cudaStreamNonBlocking));
    TRY(stay, cudaStreamCreateWithPriority((cudaStream_t *)&device->service_stream,
                                           cudaStreamNonBlocking, highest));
    status = leave(stay, "start the GPU");
    if (status)
        close_device(device);
    device->default_cache_bytes =
        available / 4 < DEFAULT_CACHE_BYTES ? available / 4 : DEFAULT_CACHE_BYTES;
    return status;
}

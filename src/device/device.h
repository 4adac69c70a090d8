/* The device that a context's kernels run on: a GPU, or CPU threads. The rest of the library makes
 * no CUDA call but through this table. */
#ifndef HEADRACE_DEVICE_DEVICE_H
#define HEADRACE_DEVICE_DEVICE_H

#include "headrace/launch.h"

typedef struct hr_device hr_device;

/* Those that return int set hr_last_error(). All keep the caller's current CUDA device. */
typedef struct hr_device_operations {
    /* Zeroed, and aligned to at least 256 B. */
    int (*allocate)(hr_device *device, hr_memory kind, size_t bytes, void **memory);
    void (*release)(hr_device *device, void *memory);
    /* After the stream's earlier work, and waits. */
    int (*copy)(hr_device *device, void *to, const void *from, size_t bytes, void *stream);
    int (*clear)(hr_device *device, void *memory, size_t bytes, void *stream);
    int (*launch)(hr_device *device, const hr_kernel *kernel, hr_grid grid, const void *arguments);
    int (*wait_stream)(hr_device *device, void *stream);
    bool (*stream_is_busy)(hr_device *device, void *stream);
    int (*wait_all)(hr_device *device);
    /* Makes `bytes` of a file, from a page boundary, readable by kernels. */
    int (*map_file)(hr_device *device, int descriptor, uint64_t offset, size_t bytes,
                    void **memory);
    void (*unmap_file)(hr_device *device, void *memory, size_t bytes);
    /* Lets the calling thread launch while another captures a graph. May be NULL. */
    void (*adopt_thread)(hr_device *device);
    void (*close)(hr_device *device);
} hr_device_operations;

enum {
    HR_DEVICE_NAME_BYTES = 384
};

struct hr_device {
    const hr_device_operations *operations;
    int number;          /* HR_DEVICE_CPU, or the GPU's */
    uint32_t processors; /* multiprocessors, or threads */
    uint32_t processor_threads;
    uint64_t default_cache_bytes;
    /* Streams that wait for no other: one for the library's small copies, one for the service. */
    void *side_stream;
    void *service_stream;
    char name[HR_DEVICE_NAME_BYTES];
};

/* `number` and `cpu_threads` are as in hr_options. */
int hr_device_open(int number, uint32_t cpu_threads, hr_device *device);

void hr_cpu_open(uint32_t threads, hr_device *device);
int hr_cuda_open(int number, hr_device *device);

#endif

/* Runs a kernel that was written once (see kernel.h) on whichever device a context uses. Programs
 * that only target GPUs need none of this: an ordinary <<<launch>>> works. */
#ifndef HEADRACE_LAUNCH_H
#define HEADRACE_LAUNCH_H

#include "headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A thread's place in its launch. Kernels stride by `count`, which is small on the CPU. */
typedef struct hr_thread {
    uint64_t index;
    uint64_t count;
} hr_thread;

typedef struct hr_grid {
    uint32_t blocks;
    uint32_t block_threads;
    void *stream;
} hr_grid;

/* HR_KERNEL() defines one of these. Declare it elsewhere as `extern const hr_kernel name;`. */
typedef struct hr_kernel {
    const char *name;
    void (*cpu)(const void *arguments, hr_thread thread);
    int (*cuda)(const void *arguments, hr_grid grid); /* gives a cudaError_t; NULL without CUDA */
} hr_kernel;

/* On a GPU, enqueues the kernel. On the CPU, runs it to its end on up to hr_options.cpu_threads
 * threads, each a block and a warp of its own. `arguments` is copied at the call. */
HR_API int hr_launch(hr_context *context, const hr_kernel *kernel, hr_grid grid,
                     const void *arguments);

/* A grid of 256-thread blocks on the default stream: a thread for each of `items`, but no more
 * than the device can run at once. */
HR_API hr_grid hr_grid_for(const hr_context *context, uint64_t items);

/* The GPU's multiprocessors, or the CPU context's threads. */
HR_API uint32_t hr_processor_count(const hr_context *context);

#ifdef __cplusplus
}
#endif

#endif

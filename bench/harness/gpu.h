/* The little that the figures need from CUDA itself. Only for a context on a GPU. */
#ifndef BENCH_HARNESS_GPU_H
#define BENCH_HARNESS_GPU_H

#include <headrace/headrace.h>

struct kernel_facts {
    uint32_t registers;
    uint32_t stack_bytes;
    uint32_t blocks_per_processor;
    double occupancy; /* of the threads that a multiprocessor can hold */
};

/* `entry` comes from KERNEL_ENTRY() in kernels/lanes.h. */
int gpu_kernel_facts(int device, const void *entry, uint32_t block_threads,
                     struct kernel_facts *facts);

/* cudaMemcpy() from pinned host memory to the GPU. */
int gpu_upload(int device, void *to, const void *from, size_t bytes);

#endif

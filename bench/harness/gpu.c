#include "harness/gpu.h"

#include <errno.h>

#ifdef BENCH_WITH_CUDA

#include <cuda_runtime_api.h>

#include "harness/trial.h"

#define TRY_CUDA(call) TRY(cuda_status(call, #call))

static int cuda_status(cudaError_t error, const char *call) {
    return error ? hr_set_error(-EIO, "%s: %s", call, cudaGetErrorString(error)) : 0;
}

int gpu_kernel_facts(int device, const void *entry, uint32_t block_threads,
                     struct kernel_facts *facts) {
    struct cudaFuncAttributes attributes;
    int blocks = 0, max_threads = 0;
    TRY_CUDA(cudaSetDevice(device));
    TRY_CUDA(cudaFuncGetAttributes(&attributes, entry));
    TRY_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, entry, (int)block_threads, 0));
    TRY_CUDA(cudaDeviceGetAttribute(&max_threads, cudaDevAttrMaxThreadsPerMultiProcessor, device));
    *facts = (struct kernel_facts){.registers = (uint32_t)attributes.numRegs,
                                   .stack_bytes = (uint32_t)attributes.localSizeBytes,
                                   .blocks_per_processor = (uint32_t)blocks,
                                   .occupancy = (double)blocks * block_threads / max_threads};
    return 0;
}

int gpu_upload(int device, void *to, const void *from, size_t bytes) {
    TRY_CUDA(cudaSetDevice(device));
    TRY_CUDA(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
    return 0;
}

#else

static int no_cuda(int device) {
    return hr_set_error(-ENODEV, "cuda:%d: the benchmarks were built without CUDA", device);
}

int gpu_kernel_facts(int device, const void *entry, uint32_t block_threads,
                     struct kernel_facts *facts) {
    (void)entry, (void)block_threads, (void)facts;
    return no_cuda(device);
}

int gpu_upload(int device, void *to, const void *from, size_t bytes) {
    (void)to, (void)from, (void)bytes;
    return no_cuda(device);
}

#endif

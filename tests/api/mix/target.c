/* The shapes of the mix's launches, on CPU threads and on a GPU. */
#include "api/mix/run.h"

enum {
    CPU_THREADS = 4,
    CPU_OPERATIONS = 6000,
    CPU_MILLISECONDS = 1000,
    GPU_OPERATIONS = 20000000,
    GPU_MILLISECONDS = 250,
    GPU_WARP_SIZE = 32,
    SMALL_BLOCK = 64,
    ODD_BLOCK = 115,
    FULL_BLOCK = 256,
    MIN_BOUNDED_OCCUPANCY = 50
};

static mix_shape cpu_shape(const hr_context *context, const mix_configuration *configuration) {
    (void)context;
    return (mix_shape){
        &mix_kernel, {CPU_THREADS / (configuration->two_kernels ? 2 : 1), 1, NULL}, 1};
}

static mix_shape gpu_shape(const hr_context *context, const mix_configuration *configuration) {
    hr_grid full = hr_grid_for(context, UINT64_MAX);
    uint32_t occupancy = configuration->occupancy;
    uint32_t threads =
        occupancy ? full.blocks * full.block_threads * occupancy / 100 : configuration->gpu_threads;
    uint32_t block = configuration->odd_blocks ? ODD_BLOCK : occupancy ? FULL_BLOCK : SMALL_BLOCK;
    uint32_t blocks = (threads / (configuration->two_kernels ? 2 : 1) + block - 1) / block;
    return (mix_shape){occupancy >= MIN_BOUNDED_OCCUPANCY ? &mix_kernel_bounded : &mix_kernel,
                       {blocks, block, NULL},
                       block};
}

mix_target mix_test_device(void) {
    mix_target cpu = {"mix", test_options(), cpu_shape, 1, CPU_OPERATIONS, CPU_MILLISECONDS};
    mix_target gpu = {"mix",         test_options(), gpu_shape,
                      GPU_WARP_SIZE, GPU_OPERATIONS, GPU_MILLISECONDS};
    cpu.options.cpu_threads = CPU_THREADS;
    return test_on_gpu() ? gpu : cpu;
}

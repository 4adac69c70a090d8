/* Warps and atomics, for kernels with one source. On the CPU a thread is a warp of one lane, and a
 * block of its own. */
#ifndef BENCH_KERNELS_LANES_H
#define BENCH_KERNELS_LANES_H

#include <headrace/kernel.h>

#include "kernels/pattern.h"

#ifdef __CUDACC__

#define LANES 32u
#define ALL_LANES 0xFFFFFFFFu

/* Defines name_address(), which gives the kernel's address for gpu_kernel_facts(). */
#define KERNEL_ENTRY(name)                                                                         \
    extern "C" const void *name##_address(void) {                                                  \
        return (const void *)name##_entry;                                                         \
    }

BENCH_INLINE void warp_barrier(void) {
    __syncwarp();
}

BENCH_INLINE void block_barrier(void) {
    __syncthreads();
}

BENCH_INLINE uint32_t warp_vote(bool yes) {
    return __ballot_sync(ALL_LANES, yes);
}

BENCH_INLINE uint32_t lowest_lane(uint32_t votes) {
    return __ffs(votes) - 1;
}

BENCH_INLINE uint32_t from_lane(uint32_t value, uint32_t lane) {
    return __shfl_sync(ALL_LANES, value, lane);
}

BENCH_INLINE float warp_sum(float value) {
    for (uint32_t distance = LANES / 2; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

BENCH_INLINE uint32_t fetch_add(uint32_t *counter, uint32_t amount) {
    return atomicAdd(counter, amount);
}

BENCH_INLINE void add_float(float *sum, float amount) {
    atomicAdd(sum, amount);
}

#else

#define LANES 1u

#ifdef HR_WITH_CUDA
#define KERNEL_ENTRY(name)
#else
#define KERNEL_ENTRY(name)                                                                         \
    const void *name##_address(void) {                                                             \
        return NULL;                                                                               \
    }
#endif

BENCH_INLINE void warp_barrier(void) {
}

BENCH_INLINE void block_barrier(void) {
}

BENCH_INLINE uint32_t warp_vote(bool yes) {
    return yes;
}

BENCH_INLINE uint32_t lowest_lane(uint32_t votes) {
    return (uint32_t)__builtin_ctz(votes);
}

BENCH_INLINE uint32_t from_lane(uint32_t value, uint32_t lane) {
    (void)lane;
    return value;
}

BENCH_INLINE float warp_sum(float value) {
    return value;
}

BENCH_INLINE uint32_t fetch_add(uint32_t *counter, uint32_t amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

BENCH_INLINE void add_float(float *sum, float amount) {
    float seen, wanted;
    __atomic_load(sum, &seen, __ATOMIC_RELAXED);
    do
        wanted = seen + amount;
    while (
        !__atomic_compare_exchange(sum, &seen, &wanted, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

#endif

/* A thread's place among the warps of its launch. */
struct warp {
    uint32_t lane;
    uint32_t index;
    uint32_t count;
};

BENCH_INLINE struct warp warp_of(hr_thread thread) {
    struct warp warp = {(uint32_t)thread.index % LANES, (uint32_t)thread.index / LANES,
                        (uint32_t)thread.count / LANES};
    return warp;
}

#endif

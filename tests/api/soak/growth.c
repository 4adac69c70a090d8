#include "api/soak/growth.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "headrace/headrace.h"
#include "support/census.h"
#include "support/scarcity.h"

enum {
    RESIDENT,
    HEAP,
    BLOCKS,
    THREADS,
    DESCRIPTORS,
    DEVICE_MEMORY,
    MEASURES
};

enum {
    KIB = 1024,
    MAPPED_BLOCK_BYTES = 128 * KIB,
    RECENT = 8 /* A leak raises every later measurement, and noise only some. */
};

/* What may be added. CUDA keeps what it starts or allocates late, such as a channel for a stream.
 */
static const struct {
    const char *name;
    uint64_t on_cpu;
    uint64_t on_gpu;
} allowances[MEASURES] = {[RESIDENT] = {"KiB resident", 8ULL * KIB, 64ULL * KIB},
                          [HEAP] = {"KiB of heap", 128, 16ULL * KIB},
                          [BLOCKS] = {"blocks", 0, 0},
                          [THREADS] = {"threads", 0, 2},
                          [DESCRIPTORS] = {"descriptors", 0, 8},
                          [DEVICE_MEMORY] = {"KiB on the GPU", 0, 32ULL * KIB}};

static uint64_t baseline[MEASURES];
static uint64_t recent[RECENT][MEASURES];
static uint64_t measured; /* since the warm-up */
static uint64_t last[MEASURES];

/* A sanitizer has its own allocator, which keeps freed memory on purpose. */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static uint64_t heap_bytes(void) {
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static uint64_t trimmed_resident_bytes(void) {
    malloc_trim(0);
    return resident_bytes();
}

static uint64_t device_bytes(int device) {
    size_t unused = 0;
    size_t total = 0;
#ifdef WITH_CUDA
    if (device != HR_DEVICE_CPU) {
        assert_int_equal(cudaSetDevice(device), cudaSuccess);
        assert_int_equal(cudaDeviceSynchronize(), cudaSuccess);
        assert_int_equal(cudaMemGetInfo(&unused, &total), cudaSuccess);
    }
#endif
    (void)device;
    return total - unused;
}

static uint64_t allowance(int measure, int device) {
    return device == HR_DEVICE_CPU ? allowances[measure].on_cpu : allowances[measure].on_gpu;
}

/* A thread that is on its way out must not get into the baseline, so this waits until the count has
 * been still for a while. */
static uint64_t settled_threads(void) {
    enum {
        STILL_MICROSECONDS = 50000
    };
    int threads = census_take().threads;
    for (int before = 0; (uint64_t)threads > baseline[THREADS] && threads != before;) {
        usleep(STILL_MICROSECONDS);
        before = threads;
        threads = census_take().threads;
    }
    return (uint64_t)threads;
}

/* A sanitizer opens pipes to its symbolizer when it first suppresses a race. */
static uint64_t open_descriptors(void) {
    census now = census_take();
    return (uint64_t)(now.descriptors - (__sanitizer_get_current_allocated_bytes ? now.pipes : 0));
}

/* Left to itself, glibc raises this limit, and each arena then keeps the largest block it has had.
 */
void growth_prepare(void) {
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
}

void growth_measure(int device, bool warming) {
    last[THREADS] = settled_threads();
    last[DESCRIPTORS] = open_descriptors();
    last[DEVICE_MEMORY] = device_bytes(device) / KIB;
    last[HEAP] = heap_bytes() / KIB;
    /* The CUDA runtime keeps host memory of its own, so on a GPU only CUDA's blocks are counted. */
    last[BLOCKS] = (uint64_t)scarcity_held(device == HR_DEVICE_CPU ? RESOURCE_HOST : RESOURCE_CUDA);
    last[RESIDENT] = trimmed_resident_bytes() / KIB;
    if (!warming)
        memcpy(recent[measured++ % RECENT], last, sizeof last);
    for (int i = 0; warming && i < MEASURES; ++i)
        baseline[i] = MAX(baseline[i], last[i]);
}

void growth_print(void) {
    for (int i = 0; i < MEASURES; ++i)
        printf("%" PRIu64 " %s%s", last[i], allowances[i].name, i + 1 < MEASURES ? ", " : "\n");
}

bool growth_report(int device) {
    bool grown = false;
    assert_true(measured > 0);
    for (int i = 0; i < MEASURES; ++i) {
        if (i == DEVICE_MEMORY && device == HR_DEVICE_CPU)
            continue;
        uint64_t minimum = UINT64_MAX;
        for (uint64_t lap = 0; lap < MIN(measured, RECENT); ++lap)
            minimum = MIN(minimum, recent[lap][i]);
        bool judged = i != RESIDENT || !__sanitizer_get_current_allocated_bytes;
        bool grew = judged && minimum > baseline[i] + allowance(i, device);
        printf("%s: %" PRIu64 " after the warm-up, %" PRIu64 " at the end%s\n", allowances[i].name,
               baseline[i], minimum,
               grew     ? ": IT HAS GROWN"
               : judged ? ""
                        : " (not judged under a sanitizer)");
        grown |= grew;
    }
    return grown;
}

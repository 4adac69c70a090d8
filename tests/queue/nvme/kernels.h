/* The host lists calls, and a thread makes each. */
#ifndef TESTS_QUEUE_NVME_KERNELS_H
#define TESTS_QUEUE_NVME_KERNELS_H

#include "headrace/launch.h"

typedef enum verb {
    READ,
    READ_UNCACHED,
    WRITE,
    WRITE_THROUGH,
    PREFETCH
} verb;

typedef struct call {
    hr_view view;
    uint64_t offset;
    uint64_t bytes;
    uint8_t *buffer;
    uint32_t what;
    int32_t status;
} call;

typedef struct call_list {
    call *calls;
    uint64_t count;
} call_list;

#ifndef __CUDACC__
extern const hr_kernel make_calls;
#endif

#endif

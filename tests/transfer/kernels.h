/* One thread's device call, for putting the cache into a known state. */
#ifndef TESTS_TRANSFER_KERNELS_H
#define TESTS_TRANSFER_KERNELS_H

#include "headrace/launch.h"

enum call {
    CALL_READ,
    CALL_WRITE,
    CALL_PREFETCH,
    CALL_HOLD /* keeps a span, and signal[0] set, until signal[1] is set or 20 s have passed */
};

typedef struct call_arguments {
    hr_view view;
    uint32_t call;
    uint64_t offset;
    uint64_t bytes;
    void *buffer;
    uint32_t *signal;
} call_arguments;

#ifndef __CUDACC__
extern const hr_kernel make_call;
#endif

#endif

#ifndef TESTS_BACKEND_RAM_KERNELS_H
#define TESTS_BACKEND_RAM_KERNELS_H

#include "headrace/kernel.h"

typedef struct ram_call {
    hr_view view;
    hr_range range;
} ram_call;

#ifndef __CUDACC__
extern const hr_kernel read_uncached;
extern const hr_kernel flush_in_kernel;
#endif

#endif

/* The DLRM figures' table in plain device memory. */
#ifndef BENCH_KERNELS_EMBEDDINGS_H
#define BENCH_KERNELS_EMBEDDINGS_H

#include <headrace/launch.h>

#include "apps/scan/seeded.h"

HR_INLINE float table_element(uint64_t index) {
    return seeded_float(0, index) / 4;
}

struct embedding_arguments {
    float *table;
    const int64_t *ids;
    float *to;
    uint64_t count; /* of the floats to write */
    uint32_t width; /* a multiple of 4 */
};

#ifndef __CUDACC__
extern const hr_kernel bench_fill_table;
extern const hr_kernel bench_gather_table;
#endif

#endif

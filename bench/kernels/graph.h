/* Kernels that generate a graph as a sparse matrix in CSR form, and the product that it should
 * give. Values and x are small whole numbers, so sums are exact in whatever order they are made. */
#ifndef BENCH_KERNELS_GRAPH_H
#define BENCH_KERNELS_GRAPH_H

#include <headrace/launch.h>

#include "apps/graph/generator.h"

/* Columns and values are interleaved, so that one span holds both. */
struct nonzero {
    uint32_t column;
    float value;
};

struct matrix_arguments {
    uint32_t *cursors; /* one for each row */
    struct nonzero *nonzeros;
    float *x;
    float *expected;
    uint32_t scale; /* there are 2^scale rows */
    uint32_t count; /* of nonzeros */
    enum graph_kind kind;
};

/* Fills x, and adds each row's length to `cursors` and its product to `expected`. */
extern const hr_kernel bench_graph_count;

/* With each row's start in `cursors`, puts the nonzeros in place. */
extern const hr_kernel bench_graph_place;

#endif

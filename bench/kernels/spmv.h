/* y = A x for a CSR matrix, balanced by nonzeros: each warp takes a strip of consecutive ones, and
 * works through it tile by tile. A row belongs to the tile that it starts in. What later tiles hold
 * of it, they leave in `carries`. */
#ifndef BENCH_KERNELS_SPMV_H
#define BENCH_KERNELS_SPMV_H

#include "kernels/graph.h"
#include "kernels/pattern.h"

enum {
    TILE_NONZEROS = BLOCK_BYTES / sizeof(struct nonzero),
    SPMV_BLOCK_THREADS = 256
};

struct spmv_arguments {
    const struct nonzero *nonzeros; /* for the plain kernels; */
    hr_view view;                   /* for the others, */
    uint64_t offset;                /* and where in the store the matrix starts */
    const uint32_t *row_starts;     /* rows + 1 */
    const uint32_t *tile_rows;      /* tiles + 1: the first row of each */
    const float *x;
    float *y;
    float *carries; /* one for each tile */
    uint32_t tiles;
    uint32_t strip_tiles; /* a strip must be exactly one line of the store */
};

/* The kernel is built for several register budgets, named by blocks on a multiprocessor. */
#define SPMV_BOUNDS(X) X(4) X(6) X(8)

#define SPMV_DECLARE(blocks)                                                                       \
    extern const hr_kernel bench_spmv_plain_##blocks, bench_spmv_spans_##blocks,                   \
        bench_spmv_elements_##blocks;
SPMV_BOUNDS(SPMV_DECLARE)

/* Runs after any of them, and adds the carries to y. */
extern const hr_kernel bench_spmv_carry;

struct compare_arguments {
    float *y;
    const float *expected;
    uint32_t *wrong_rows;
    uint32_t rows;
};

/* Also spoils y, so that the next run must write all of it. */
extern const hr_kernel bench_spmv_compare;

#endif

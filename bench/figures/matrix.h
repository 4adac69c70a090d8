/* A generated graph of degree 16 as a sparse matrix, both in device memory and in a file. */
#ifndef BENCH_FIGURES_MATRIX_H
#define BENCH_FIGURES_MATRIX_H

#include "harness/measure.h"
#include "kernels/spmv.h"

struct matrix {
    struct spmv_arguments spmv; /* all but the view and strip_tiles */
    const float *expected;      /* y */
    uint32_t rows;
};

extern const char *const graph_names[GRAPH_KINDS];

/* The size of the nonzeros of a matrix with 2^scale rows. */
uint64_t matrix_bytes(uint32_t scale);

/* Makes the matrix on the device, and appends its nonzeros to `file`, unless that is NULL. */
int matrix_generate(struct trial *trial, hr_context *context, enum graph_kind kind, uint32_t scale,
                    struct scratch_file *file, struct matrix *matrix);

#endif

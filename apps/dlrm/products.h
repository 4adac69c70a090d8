/* Matrix products in float32: cuBLAS on a GPU, and plain loops on the CPU. */
#ifndef APPS_DLRM_PRODUCTS_H
#define APPS_DLRM_PRODUCTS_H

#include "headrace/launch.h"

/* result[i][j] = left[i] . right[j], for each of `count` sets of packed, row-major matrices. */
typedef struct matrix_product {
    const float *left;
    const float *right;
    float *result;
    uint32_t left_rows;
    uint32_t right_rows;
    uint32_t columns;
    uint32_t count;
} matrix_product;

typedef struct multiplier {
    hr_context *context;
    void *handle;    /* cuBLAS's */
    void *workspace; /* Without one, cuBLAS would allocate in each launch of a CUDA graph. */
} multiplier;

/* Products will run on `stream`. -ENOENT on a GPU if cuBLAS cannot be loaded. */
int multiplier_open(multiplier *products, hr_context *context, void *stream);
void multiplier_close(multiplier *products);

/* Has cuBLAS choose its tiles for this many SMs. */
int multiplier_plan_for(const multiplier *products, uint32_t processors);

int multiplier_run(const multiplier *products, const matrix_product *product);

#endif

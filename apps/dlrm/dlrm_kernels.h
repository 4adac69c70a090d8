/* The steps between a DLRM's matrix products. Each writes `count` floats, fewer than 2^31. */
#ifndef APPS_DLRM_DLRM_KERNELS_H
#define APPS_DLRM_DLRM_KERNELS_H

#include "apps/scan/elements.h"
#include "headrace/launch.h"

typedef struct dlrm_arguments {
    const float *values; /* a layer's sums, or the bottom MLP's outputs */
    const void *others;  /* the biases, the embeddings, or the vectors' products */
    float *to;
    uint32_t count;
    uint32_t width;       /* of a row of `values` */
    number_format format; /* of the embeddings */
} dlrm_arguments;

#ifndef __CUDACC__
extern const hr_kernel dlrm_relu;
extern const hr_kernel dlrm_sigmoid;
/* Puts each sample's 27 vectors one after another, as floats. */
extern const hr_kernel dlrm_stack;
/* Gives each sample its first vector, then the products below the diagonal. */
extern const hr_kernel dlrm_interact;
#endif

#endif

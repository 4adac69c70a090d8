/* What k-means and the matrix-vector product do with a chunk. Their grids are of whole warps. */
#ifndef APPS_SCAN_SCAN_KERNELS_H
#define APPS_SCAN_SCAN_KERNELS_H

#include "apps/scan/elements.h"
#include "headrace/launch.h"

typedef struct convert_arguments {
    const void *from;
    float *to;
    uint64_t count;
    number_format format;
} convert_arguments;

typedef struct matvec_arguments {
    const void *elements;
    const double *vector;
    void *results;
    uint32_t rows;
    uint32_t columns;
    number_format format;
    bool wide; /* the results are doubles, not floats */
} matvec_arguments;

enum {
    KMEANS_TILE = 4, /* a lane compares this many rows with this many centres at once */
    /* A cluster's totals are its columns' sums, and then these. */
    KMEANS_MEMBERS = 0,
    KMEANS_INERTIA = 1,
    KMEANS_EXTRAS = 2
};

typedef struct kmeans_arguments {
    const float *points;
    const float *centres; /* [column][stride], so that neighbouring lanes read neighbouring words */
    double *totals;       /* [copy][cluster][columns + KMEANS_EXTRAS] */
    int32_t *labels;      /* may be NULL */
    uint64_t *bad_row;    /* the first that is at no finite distance from any centre */
    uint64_t first_row;
    uint32_t rows;
    uint32_t columns;
    uint32_t clusters;
    uint32_t stride; /* `clusters`, rounded up to whole tiles */
    uint32_t copies; /* Warps add to different copies, or few clusters would make them queue. */
} kmeans_arguments;

#ifndef __CUDACC__
extern const hr_kernel convert_to_floats;
extern const hr_kernel matvec_rows;
extern const hr_kernel kmeans_assign;
#endif

#endif

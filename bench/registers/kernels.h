/* The kernels whose registers `regs` counts, as a user would write them: a thread for each item,
 * the public calls, and no launch bounds. Each has a twin on plain memory, named NAME_plain. */
#ifndef BENCH_REGISTERS_KERNELS_H
#define BENCH_REGISTERS_KERNELS_H

#include <headrace/launch.h>

/* The array that is either on storage or in memory. */
struct stored {
    hr_view view;
    const void *plain;
};

struct element_arguments {
    struct stored a; /* of float */
    float *out;
    uint32_t count;
};

#define UNREACHED UINT32_MAX

/* One level of a search. */
struct bfs_arguments {
    struct stored neighbours; /* of uint32_t */
    const uint64_t *offsets;
    uint32_t *levels;
    uint32_t *changed;
    uint32_t vertices;
    uint32_t level;
};

struct nonzero {
    uint32_t column;
    float value;
};

struct spmv_arguments {
    struct stored nonzeros;
    const uint64_t *offsets;
    const float *x;
    float *y;
    uint32_t rows;
};

/* A thread for each column of each bag's mean. */
struct mean_arguments {
    struct stored table; /* rows of `width` floats */
    const uint32_t *offsets;
    const uint64_t *ids;
    float *means;
    uint32_t bags;
    uint32_t width;
};

#endif

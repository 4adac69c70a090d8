/* The kernels behind headrace/rows.h. With zeroed arguments each does nothing. */
#ifndef HEADRACE_ROWS_ROWS_H
#define HEADRACE_ROWS_ROWS_H

#include "headrace/launch.h"
#include "headrace/rows.h"

/* The columns of a bag that one warp sums at a time. */
enum {
    HR_BAG_COLUMNS = 128
};

typedef struct hr_rows_arguments {
    hr_view table;
    uint64_t row_bytes;
    uint64_t row_count;
    hr_ids ids;
    char *rows; /* the caller's buffer */
    /* Rows are cut into pieces, so that a few wide ones occupy many warps. */
    uint64_t piece_bytes;
    uint64_t row_pieces;
    uint32_t
        warp_pieces; /* how many a warp gathers at a time: fewer than its lanes in small calls */
    uint32_t type;   /* of the elements, for sums */
    uint32_t adds;   /* rather than replaces */
    double scale;
    hr_bags bags;
} hr_rows_arguments;

#ifndef __CUDACC__
extern const hr_kernel hr_gather_kernel;
extern const hr_kernel hr_prefetch_kernel;
extern const hr_kernel hr_update_kernel;
extern const hr_kernel hr_bag_kernel;

/* Launches each kernel once, at start-up: a first launch may have to wait for every running one. */
int hr_rows_load_kernels(hr_context *context);
#endif

#endif

/* The kernels behind headrace/rows.h. With zeroed arguments each does nothing. */
#ifndef HEADRACE_ROWS_ROWS_H
#define HEADRACE_ROWS_ROWS_H

#include "headrace/launch.h"
#include "headrace/rows.h"

enum {
    HR_BAG_COLUMNS = 128, /* that one warp sums at a time */
    HR_MARKED_BLOCK_THREADS = 1024,
    HR_REGION_CLASSES = 16 /* A block of hr_gather_marked_kernel reads one region in so many. */
};

/* What a row that is left for hr_gather_marked_kernel starts with. */
#define HR_LEFT_MARK 0x9D3C5A17E2B4F681ULL

typedef struct hr_rows_arguments {
    hr_view table;
    uint64_t row_bytes;
    uint64_t row_count;
    hr_ids ids;
    char *rows; /* the caller's buffer */
    /* Rows are cut into pieces, so that a few wide ones occupy many warps. */
    uint64_t piece_bytes;
    uint64_t row_pieces;
    uint32_t warp_pieces; /* how many a warp gathers at a time, which may be fewer than its lanes */
    uint32_t region_shift; /* if not 0, scattered misses are marked for later: see regions.h */
    uint32_t type;         /* of the elements, for sums */
    uint32_t adds;         /* rather than replaces */
    double scale;
    hr_bags bags;
} hr_rows_arguments;

#ifndef __CUDACC__
extern const hr_kernel hr_gather_kernel;
extern const hr_kernel hr_gather_marked_kernel;
extern const hr_kernel hr_prefetch_kernel;
extern const hr_kernel hr_update_kernel;
extern const hr_kernel hr_bag_kernel;

/* hr_rows_gather() with regions of 2^region_shift bytes, even where that gains nothing. With 0, the
 * library chooses. */
int hr_rows_gather_by_region(hr_rows table, hr_ids ids, void *to, void *stream,
                             uint32_t region_shift);

/* Launches each kernel once, at start-up: a first launch may have to wait for every running one. */
int hr_rows_load_kernels(hr_context *context);
#endif

#endif

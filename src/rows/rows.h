/* The batch pipeline behind headrace/rows.h. Each call is one kernel, whose warps work on tiles of
 * 32 ranges:
 *
 *     probe -> claim lines -> write back dirty victims -> fill -> use the lines -> release
 *     pin.h    pin.h          evict.h                     pin.h   gather.h, bag.h, update.h
 *
 * A tile's misses go to the engine as one list (list.h), and the engine serves several warps' lists
 * together. What is not in RAM takes ordinary commands. Repeated misses merge in the cache: the
 * first claims the line, and the others wait for it. While some warps wait, others copy their hits.
 *
 * Updates first sort their ids in a workspace (sort.h), so that each row has one owner, which sums
 * its contributions in a fixed order (sums.h).
 *
 * Only a running kernel ever holds a line, a channel or the workspace. So calls need no order among
 * streams, graphs and users' kernels. With zeroed arguments, each kernel does nothing. */
#ifndef HEADRACE_ROWS_ROWS_H
#define HEADRACE_ROWS_ROWS_H

#include "cache/workspace.h"
#include "headrace/launch.h"
#include "headrace/rows.h"
#include "queue/channels.h"

enum {
    HR_TILE_SLOTS = HR_LIST_ENTRIES,
    HR_SLOT_COLUMNS = 4, /* that one slot of a tile sums at a time */
    HR_PART_INVERSE_BITS = 46,
    HR_READ_BLOCK_WARPS = 4,
    HR_WHOLE_BLOCK_WARPS = 28, /* whose registers leave no room for another block */
    HR_UPDATE_BLOCK_WARPS = 16
};

typedef struct hr_rows_arguments {
    hr_view table;
    hr_channels channels;
    uint64_t row_bytes;
    uint64_t row_count;
    hr_ids ids;
    char *rows; /* the caller's buffer */
    /* Rows are cut into segments, so that a few wide ones occupy many warps. */
    uint64_t row_segments;
    uint32_t segment_bytes;
    uint32_t tile_slots; /* how many of a tile's slots are used, so that few rows use many warps */
    /* A copy moves units to which every part is aligned. */
    uint32_t unit_bytes;
    uint32_t part_units;   /* in the longest part */
    uint64_t part_inverse; /* 2^HR_PART_INVERSE_BITS / part_units, rounded up */
    uint32_t team_slots;   /* how many sum one row: a power of two */
    uint32_t type;         /* of the elements, for sums */
    double scale;
    float single_scale; /* the same, rounded on the host */
    hr_bags bags;
    hr_workspace workspace;
} hr_rows_arguments;

#ifndef __CUDACC__
extern const hr_kernel hr_gather_kernel;
extern const hr_kernel hr_gather_on_kernel;
extern const hr_kernel hr_prefetch_kernel;
extern const hr_kernel hr_bag_kernel;
extern const hr_kernel hr_bag_f64_kernel;
extern const hr_kernel hr_scatter_kernel;
extern const hr_kernel hr_add_kernel;
extern const hr_kernel hr_add_f64_kernel;
extern const hr_kernel hr_offload_kernel;

/* Launches each kernel once, at start-up: a first launch may have to wait for every running one. */
int hr_rows_load_kernels(hr_context *context);

/* Enqueues a kernel that moves the store's dirty lines to its RAM tier, if it has one. The caller
 * holds `layout` or `changing`. */
int hr_rows_offload(const hr_store *store, void *stream);

/* What optim.c shares. `name` is the public call's, for the message of a failure. */
int hr_rows_describe(const char *name, hr_rows table, hr_ids ids, hr_rows_arguments *call);
int hr_rows_describe_bags(const char *name, const hr_store *store, const hr_bags *bags,
                          hr_rows_arguments *call);
int hr_rows_check_reach(const char *name, const hr_store *store, const char *what,
                        const void *array, uint64_t bytes);
int hr_rows_check_writable(const char *name, const hr_store *store);
void hr_rows_form_teams(hr_rows_arguments *call);
hr_grid hr_rows_update_grid(const hr_context *context, hr_rows_arguments *call, uint64_t segments,
                            void *stream);

/* These go round the launch of a kernel that calls grid_barrier(). */
void hr_rows_begin_update(hr_context *context);
void hr_rows_end_update(hr_context *context);
#endif

#endif

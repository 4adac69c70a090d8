/* Reads into device memory from a few SMs, beside kernels that compute on the rest. */
#ifndef APPS_SCAN_FETCH_KERNELS_H
#define APPS_SCAN_FETCH_KERNELS_H

#include "headrace/launch.h"

/* Fills `bytes` at `to`, in pieces that each have a ticket. With `ids`, piece i is that row of the
 * store, through the cache. Without, the pieces run on from `offset`, past the cache. */
typedef struct fetch_job {
    const int64_t *ids;
    uint64_t offset;
    uint64_t bytes;
    uint64_t piece_bytes;
    char *to;
    hr_ticket *tickets;
} fetch_job;

/* Starts one job, then waits for another or the same. A job of 0 bytes is none. */
typedef struct fetch_arguments {
    hr_view view;
    fetch_job start;
    fetch_job finish;
} fetch_arguments;

#ifndef __CUDACC__
extern const hr_kernel fetch_pieces;
#endif

#endif

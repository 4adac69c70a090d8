/* Kernels that copy bytes out of a store. Their errors reach the host through hr_sync(). */
#ifndef WORKLOADS_ROWS_KERNELS_H
#define WORKLOADS_ROWS_KERNELS_H

#include "headrace/launch.h"

typedef struct range_arguments {
    hr_view view;
    uint64_t offset;
    uint64_t bytes;
    void *to;
} range_arguments;

/* Copies the bytes from `first_byte` to `first_byte + width` of each listed row to `to`, packed. */
typedef struct gather_arguments {
    hr_view table;
    const uint64_t *rows;
    uint8_t *to;
    uint64_t row_bytes;
    uint64_t first_byte;
    uint32_t width;
    /* The work is cut into pieces, one for a thread, so that a few wide rows occupy many. */
    uint32_t piece_bytes;
    uint32_t pieces_per_row;
    uint32_t piece_count;
} gather_arguments;

#ifndef __CUDACC__
extern const hr_kernel read_range;
extern const hr_kernel gather_rows;
#endif

#endif

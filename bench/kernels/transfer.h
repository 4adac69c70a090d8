/* Kernels that move whole blocks, and that make and check them. Block i of the buffer belongs to
 * block ids[i] of the store. */
#ifndef BENCH_KERNELS_TRANSFER_H
#define BENCH_KERNELS_TRANSFER_H

#include <headrace/launch.h>

struct transfer_arguments {
    hr_view view;
    const uint32_t *ids;
    uint64_t *buffer;
    uint32_t count;
    uint32_t lanes; /* of each warp that make requests. The others only help to copy. */
};

extern const hr_kernel bench_read, bench_read_async, bench_read_uncached;
extern const hr_kernel bench_write, bench_write_through;

struct pattern_arguments {
    const uint32_t *ids;
    uint64_t *buffer;
    uint32_t *wrong_words;
    uint32_t count;
    uint32_t generation;
};

extern const hr_kernel bench_fill;

/* Also clears the buffer, so that the next run cannot pass on this one's bytes. */
extern const hr_kernel bench_check;

#endif

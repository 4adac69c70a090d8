/* The device memory in which a context's updates sort and sum, one call at a time. */
#ifndef HEADRACE_CACHE_WORKSPACE_H
#define HEADRACE_CACHE_WORKSPACE_H

#include "headrace/headrace.h"

enum {
    HR_POSITION_BITS = 20, /* An entry is a row's number above its position in the batch. */
    HR_DIGIT_BITS = 8,
    HR_DIGITS = 1 << HR_DIGIT_BITS,
    HR_SORTER_ENTRIES = 2048, /* the fewest that are worth another block's sorting */
    HR_MAX_SORTERS = 256,
    HR_FAN_IN_BITS = 6, /* A partial sum has 2^6 terms. */
    HR_PARTIAL_LEVELS = 2,
    /* A full batch gets this much for each partial sum, and takes wider rows in several slabs. */
    HR_PARTIAL_BYTES = 512
};

typedef struct hr_workspace_header {
    uint32_t locked;
    uint32_t arrived; /* These two are the barrier of a CPU's threads. */
    uint32_t passed;
} hr_workspace_header;

typedef struct hr_workspace {
    hr_workspace_header *header;
    uint64_t *entries[2];
    uint32_t *digit_counts; /* HR_DIGITS for each block that sorts */
    char *partials;
    uint32_t partial_bytes;
    uint32_t capacity; /* in ids. A larger batch is taken in several turns. */
} hr_workspace;

#ifndef __CUDACC__
/* Returns the size of the largest workspace that fits in `room`, or else of the smallest. */
size_t hr_workspace_bytes(uint64_t room);

/* Lays out zeroed memory of a size that hr_workspace_bytes() has returned. */
hr_workspace hr_workspace_in(void *memory, size_t bytes);
#endif

#endif

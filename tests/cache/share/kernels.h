/* The kernels of the shared-buffer and debug-build tests. */
#ifndef TESTS_CACHE_SHARE_KERNELS_H
#define TESTS_CACHE_SHARE_KERNELS_H

#include "headrace/launch.h"
#include "headrace/share.h"
#include "support/pattern.h"

enum {
    ROW_BYTES = 128, /* the tables' unit */
    ROW_WORDS = ROW_BYTES / sizeof(uint64_t),
    LINE_BYTES = 512,
    ROLES = HR_SHARE_COPY + 1
};

typedef enum step_call {
    STEP_ACQUIRE,
    STEP_RELEASE,
    STEP_RECLAIM,
    STEP_STATE,
    STEP_READ /* past the table */
} step_call;

/* One call by one thread. */
typedef struct step_arguments {
    step_call call;
    hr_share_table *table;
    hr_view view;
    hr_range range;
    hr_share_access access;
    hr_shared *shared;
    int *result;
} step_arguments;

typedef struct crowd_totals {
    uint64_t roles[ROLES];
    uint64_t failures;
    uint64_t wrong;
} crowd_totals;

/* Each item visits a row. Two in three first add one to the row's first word. All then read it. */
typedef struct crowd_arguments {
    hr_share_table *table;
    hr_view view;
    uint64_t items;
    uint64_t rows;
    uint64_t *buffers; /* a row for each thread */
    crowd_totals *totals;
} crowd_arguments;

PATTERN_FUNCTION uint64_t crowd_row(uint64_t item, uint64_t rows) {
    return pattern_word(item) % rows;
}

PATTERN_FUNCTION bool crowd_writes(uint64_t item) {
    return item % 3 != 0;
}

typedef enum stall_kind {
    STALL_PINS,     /* party i pins line i, then wants line 2 + i */
    STALL_BUFFERS,  /* party i owns row i, is a guest of the other's, and reclaims its own */
    STALL_OVERFLOW, /* one party is its own guest more often than there are records */
    STALL_READ,     /* one party pins line 0, then reads line 2 */
    STALL_TICKET,   /* the same, asynchronously */
    STALL_GROUP     /* the same, in a group */
} stall_kind;

enum {
    PARTIES = 2,
    OVERFLOW_GUESTS = 70
};

typedef struct stall_outcome {
    uint64_t thread; /* its pthread_t, on the CPU */
    int status;
    hr_shared guests[OVERFLOW_GUESTS];
} stall_outcome;

typedef struct stall_arguments {
    stall_kind kind;
    hr_share_table *table;
    hr_view view;
    hr_group *group;
    uint32_t *arrived;
    uint64_t *buffers;
    stall_outcome *outcomes;
} stall_arguments;

#ifndef __CUDACC__
extern const hr_kernel plain_step, plain_crowd;
/* Under a policy that copies odd rows, and the third reference to any row. */
extern const hr_kernel policy_step, policy_crowd;
extern const hr_kernel debug_step, debug_crowd, debug_stall;
#endif

#endif

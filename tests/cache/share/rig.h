/* A context, a store and a share table, and device calls that a test makes one at a time. */
#ifndef TESTS_CACHE_SHARE_RIG_H
#define TESTS_CACHE_SHARE_RIG_H

#include "cache/share/kernels.h"
#include "support/rig.h"

enum {
    ROWS = 4096,
    USERS = HR_SHARE_WAYS + 1,
    TWO_LINES = 2 * LINE_BYTES + 512, /* a cache size */
    SHORT_TIMEOUT_MS = 400
};

/* In pinned memory, so that the test can look at it, and write through its reference. */
typedef struct user {
    uint8_t buffer[ROW_BYTES];
    hr_shared shared;
    int result;
} user;

/* A field left at 0 takes its default. */
typedef struct rig_options {
    const char *faults; /* a simulated drive's settings */
    bool read_only;
    uint64_t cache_bytes;
    uint32_t capacity;
    uint32_t timeout_ms;
} rig_options;

typedef struct rig {
    const char *path; /* holds the pattern at first */
    hr_context *context;
    hr_store *store;
    hr_share_table *table;
    const hr_kernel *step;
    user *users;
} rig;

rig rig_open(rig_options options);
void rig_close(const rig *bench);

/* Each runs a kernel, and fails the test unless the host hears of the error that the call gives. */
int rig_run(const rig *bench, step_arguments arguments);
int rig_acquire(const rig *bench, user *who, uint64_t offset, uint64_t bytes,
                hr_share_access access);
int rig_call(const rig *bench, user *who, step_call call);

/* The byte that the cache has. */
uint8_t rig_cached(const rig *bench, uint64_t offset);

/* Runs a crowd kernel on a full grid, and fails the test unless the file gets every addition. */
crowd_totals rig_crowd(const hr_kernel *kernel, uint64_t rows);

/* The same on one row that cannot be read: every visit must fail. */
void rig_failing_crowd(const hr_kernel *kernel);

#endif

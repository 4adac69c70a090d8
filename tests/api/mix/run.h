/* Runs the mix in each of its configurations, as a cmocka group.
 *
 *   HEADRACE_TEST_SEED        replaces the fixed seed
 *   HEADRACE_TEST_OPERATIONS  the least number of calls in all, however long they take
 *   HEADRACE_TEST_FILTER      runs only the configurations that match, such as "bulk*" */
#ifndef TESTS_API_MIX_RUN_H
#define TESTS_API_MIX_RUN_H

#include "api/mix/files.h"
#include "api/mix/mix.h"

typedef struct mix_configuration {
    const char *name;
    mix_store store;
    uint32_t line_bytes;
    uint32_t table_line_bytes; /* 0 for the same, which makes the stores share their lines */
    uint32_t region_bytes;
    uint32_t cache_lines; /* 0 for room for everything */
    uint32_t host_lines;
    uint32_t queue_count;
    uint32_t queue_depth;
    hr_policy policy;
    uint32_t gpu_threads; /* if `occupancy` is 0 */
    uint32_t occupancy;   /* percent of the threads that the GPU can run at once */
    bool service;
    bool resident; /* the table */
    bool two_kernels;
    bool odd_blocks; /* They end in a partial warp. */
    bool bulk;       /* Nearly all calls hit, so it can make most of a long run's. */
} mix_configuration;

extern const mix_configuration mix_configurations[];
extern const size_t mix_configuration_count;

/* One kernel's launch. */
typedef struct mix_shape {
    const hr_kernel *kernel;
    hr_grid grid;
    uint32_t block_threads; /* as the mix sees them */
} mix_shape;

/* Where the mix runs. */
typedef struct mix_target {
    const char *name;
    hr_options options;
    mix_shape (*shape)(const hr_context *context, const mix_configuration *configuration);
    uint32_t warp_size;
    /* A configuration ends at whichever of these comes first. */
    uint64_t operations;
    uint64_t milliseconds;
} mix_target;

extern const hr_kernel mix_kernel, mix_kernel_bounded;

/* The kernels above, on the device that HEADRACE_TEST_DEVICE names. */
mix_target mix_test_device(void);

/* Returns the number of failures. */
int mix_run(const mix_target *target);

#endif

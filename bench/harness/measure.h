/* Runs the sides of a comparison. */
#ifndef BENCH_HARNESS_MEASURE_H
#define BENCH_HARNESS_MEASURE_H

#include "harness/timer.h"
#include "harness/trial.h"

struct side {
    const char *name;
    /* Prepares one run, times it, and checks the bytes that it moved. */
    int (*run)(void *state, struct timer *timer);
    void *state;
    /* With `work`, a run's value is work / seconds, in `unit`. Without, it is milliseconds. */
    double work;
    const char *unit;
    const struct series *series; /* set by measure_sides() */
};

/* Runs the sides in turn, session->runs times. Each round starts one side further on, so that none
 * always follows the same other. `setting` is result_series()'s. */
int measure_sides(struct trial *trial, const char *setting, struct side *sides, uint32_t count);

/* Gives the value of a single run, which is not reported. */
int measure_once(const struct side *side, double *value);

/* Launches a kernel and waits for it. */
int run_kernel(hr_context *context, const hr_kernel *kernel, hr_grid grid, const void *arguments);

/* Drops a store's lines and takes the counters, for expect_misses(). */
int start_cold(hr_context *context, hr_store *store, hr_stats *before);

/* Fails unless `bytes` have come from the store since `before`, and none from the cache. */
int expect_misses(hr_context *context, const hr_stats *before, uint64_t bytes);

/* Fails unless all reads since `before` were hits, and there were some. */
int expect_hits(hr_context *context, const hr_stats *before);

#endif

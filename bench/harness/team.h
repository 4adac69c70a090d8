/* Host threads that start one job together. */
#ifndef BENCH_HARNESS_TEAM_H
#define BENCH_HARNESS_TEAM_H

#include <stdint.h>

#include "harness/timer.h"

enum {
    MAX_TEAM_THREADS = 256
};

/* Each step runs on every thread, and returns 0 or a negative errno with hr_set_error(). */
struct team_job {
    int (*prepare)(void *state, uint32_t rank); /* optional */
    int (*work)(void *state, uint32_t rank);
    void (*finish)(void *state, uint32_t rank); /* optional; runs where `prepare` succeeded */
    void *state;
    uint32_t threads;
};

/* Returns the first error. `timer`, if given, covers `work` alone. */
int team_run(const struct team_job *job, struct timer *timer);

#endif

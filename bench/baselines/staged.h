/* Gathering rows without Headrace: all the host's cores copy them from a mapping. */
#ifndef BENCH_BASELINES_STAGED_H
#define BENCH_BASELINES_STAGED_H

#include <stddef.h>
#include <stdint.h>

#include "harness/timer.h"

struct staged_rows {
    const char *table;
    size_t row_bytes;
    const int64_t *ids;
    size_t count;
    char *to;
};

struct staged_team;

/* Times `body`, which runs while threads stand by for its staged_gather() calls. */
int staged_run(int (*body)(void *state, struct staged_team *team), void *state,
               struct timer *timer);

void staged_gather(struct staged_team *team, struct staged_rows rows);

#endif

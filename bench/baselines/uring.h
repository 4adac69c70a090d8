/* The CPU-only baseline for a disk: random blocks through io_uring with O_DIRECT. */
#ifndef BENCH_BASELINES_URING_H
#define BENCH_BASELINES_URING_H

#include "harness/timer.h"
#include "harness/trial.h"

enum {
    URING_MAX_THREADS = 8
};

/* Block i of the buffer belongs to block ids[i] of the file. */
struct uring_loop {
    const struct scratch_file *file;
    const uint32_t *ids;
    void *buffer;
    uint32_t count;
    uint32_t threads; /* each with a ring of its own, */
    uint32_t depth;   /* and this many requests in flight */
    bool writes;      /* and then makes them durable, within the timing */
};

/* Skips the figure where io_uring is missing or forbidden. */
int uring_need(struct trial *trial);

int uring_run(const struct uring_loop *loop, struct timer *timer);

#endif

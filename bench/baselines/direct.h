/* The CPU-only baseline for loading from a disk: threads that read a range with O_DIRECT, in order.
 */
#ifndef BENCH_BASELINES_DIRECT_H
#define BENCH_BASELINES_DIRECT_H

#include "harness/timer.h"
#include "harness/trial.h"

/* The range starts again at 0 when it reaches the file's end. All sizes are whole requests. */
struct direct_loop {
    const struct scratch_file *file;
    uint64_t offset;
    uint64_t bytes;
    char *buffer;
    uint32_t threads;
    uint32_t request_bytes;
};

int direct_run(const struct direct_loop *loop, struct timer *timer);

#endif

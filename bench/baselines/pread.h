/* The CPU-only baseline for the page cache: threads that do nothing but pread() random blocks. */
#ifndef BENCH_BASELINES_PREAD_H
#define BENCH_BASELINES_PREAD_H

#include "harness/files.h"
#include "harness/timer.h"

/* Each thread reads into a ring of its own, as one that feeds a GPU would. A destination as large
 * as the whole transfer would fall out of the CPU's caches, and be slower. */
struct pread_loop {
    const struct scratch_file *file;
    const uint32_t *ids;
    uint32_t count;
    uint32_t threads;
    uint32_t ring_blocks;
    uint64_t *rings; /* threads * ring_blocks blocks */
};

/* Checks one word of each block as it arrives, and after the timing all that the rings hold. */
int pread_run(const struct pread_loop *loop, struct timer *timer);

#endif

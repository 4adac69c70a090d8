/* Runs of the kernels that both read and compute: what `ctc` and `overlap` share. */
#ifndef BENCH_FIGURES_PIPELINE_H
#define BENCH_FIGURES_PIPELINE_H

#include "figures/blocks.h"
#include "kernels/pipeline.h"

/* Copy one to vary its mode or rounds. */
struct pipeline {
    struct blocks *blocks;
    const hr_kernel *kernel;
    hr_grid grid;
    struct pipeline_arguments arguments;
};

/* Each of the grid's warps reads `warp_reads` blocks in each of `steps` steps. */
int pipeline_create(struct blocks *blocks, const hr_kernel *kernel, hr_grid grid,
                    uint32_t warp_reads, uint32_t steps, struct pipeline *pipeline);

struct pipeline pipeline_with(const struct pipeline *pipeline, enum pipeline_mode mode,
                              uint32_t rounds);

struct side pipeline_side(const char *name, struct pipeline *pipeline);

/* Times the reads alone in `mode`, and finds the rounds at which compute alone takes as long. */
int pipeline_balance(const struct pipeline *pipeline, enum pipeline_mode mode, double *milliseconds,
                     uint32_t *rounds);

#endif

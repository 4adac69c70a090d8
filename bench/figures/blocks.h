/* A store of 4 KiB blocks, and random choices among them. */
#ifndef BENCH_FIGURES_BLOCKS_H
#define BENCH_FIGURES_BLOCKS_H

#include "harness/measure.h"
#include "kernels/pattern.h"

enum {
    GPU_WARP_LANES = 32
};

struct blocks {
    struct trial *trial;
    const struct scratch_file *file;
    hr_context *context;
    hr_store *store;
    uint32_t total; /* in the file */
    uint32_t lanes; /* in a warp of this device */
    uint32_t *ids;  /* every block once; a run uses the first ones */
    uint32_t *device_ids;
    uint64_t draws;
};

/* Opens `file` in a new context, whose cache is an eighth of the session's data file. `flags` and
 * `key` are trial_open()'s. */
int blocks_open(struct trial *trial, const struct scratch_file *file, unsigned flags,
                hr_switch service, const char *key, struct blocks *blocks);

/* The same for the session's data file, with the session's choice of service. */
int blocks_open_data(struct trial *trial, unsigned flags, struct blocks *blocks);

/* Puts `count` different blocks, newly drawn, at the start of `ids` and `device_ids`. */
int blocks_draw(struct blocks *blocks, uint32_t count);

#endif

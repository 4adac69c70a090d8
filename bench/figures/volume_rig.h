/* What the `volume` family shares: a pool of ten members in memory, and a plain file beside it. */
#ifndef BENCH_FIGURES_VOLUME_RIG_H
#define BENCH_FIGURES_VOLUME_RIG_H

#include <headrace/pool.h>
#include <limits.h>

#include "figures/transfer.h"

enum {
    VOLUME_MEMBERS = 10
};

struct volume_rig {
    struct trial *trial;
    struct scratch_file members[VOLUME_MEMBERS];
    struct scratch_file plain; /* as large as a volume, and with the same bytes */
    char pool_path[PATH_MAX];
    char degraded_path[PATH_MAX + 16]; /* a pool file that lacks two members */
    hr_pool *writer;                   /* or NULL */
    struct transfer transfer;          /* on the plain file; its buffer holds a whole volume */
};

/* Sets the rig up, runs `measure`, and takes it down. */
int volume_rig_run(struct trial *trial, int (*measure)(struct volume_rig *rig));

/* Opens rig->writer. `checksum_cache_bytes` is hr_pool_options'. */
int volume_rig_open_writer(struct volume_rig *rig, uint64_t checksum_cache_bytes);
int volume_rig_close_writer(struct volume_rig *rig);

/* A volume is named after its layout's kind: "ec" or "stripe". These need the writer. */
int volume_rig_create(struct volume_rig *rig, const char *name);
int volume_rig_create_filled(struct volume_rig *rig, const char *name);

/* The store is closed with the context, at the latest. */
int volume_rig_open(struct volume_rig *rig, const char *pool_path, const char *name, unsigned flags,
                    hr_store **store);

/* Puts a whole volume's bytes in the buffer, in order, in a new generation or the first. */
int volume_rig_fill_buffer(struct volume_rig *rig, uint32_t generation);

#endif

/* Work on a pool that is in use: short changes under one turn, and long passes over its bands. */
#ifndef HEADRACE_BACKEND_VOLUME_UPKEEP_H
#define HEADRACE_BACKEND_VOLUME_UPKEEP_H

#include "backend/volume/pages.h"

/* Takes the turn, and what other writers have committed. */
int hr_upkeep_visit_begin(hr_pool *pool, bool writes, const char *call, hr_io_channel *channel);
int hr_upkeep_visit_end(hr_io_channel *channel, int status);

/* A pass holds the turn from start to finish, but gives it up between steps. */
typedef struct hr_pass {
    hr_io_channel channel;
    const hr_waiter *waiter;
    hr_upkeep settings;
    hr_upkeep *results; /* or NULL */
    hr_block_counts counts;
    uint64_t started_at;
    uint64_t done; /* in bands */
    uint64_t total;

    /* The extent that is being visited */
    hr_spot spot;
    uint32_t band; /* the next */
    uint32_t pieces;
    hr_link *instead;
    hr_page map;
    /* Returns -EIO only if the pass cannot go on. Lost blocks are only counted. */
    int (*visit)(hr_io_channel *channel, struct hr_pass *pass, hr_spot first_stripe);
} hr_pass;

int hr_pass_begin(hr_pool *pool, bool writes, const char *call, hr_upkeep *upkeep, hr_pass *pass);

/* Returns `status`, or an error if blocks were lost. */
int hr_pass_end(hr_pass *pass, int status);

/* Calls `work` for each volume that is `wanted`, or for all if that is NULL. A writer holds each
 * meanwhile, and leaves those that others have until the end. `verb` is for messages. */
int hr_pass_volumes(hr_pass *pass, const char *verb, bool (*wanted)(const hr_volume *volume),
                    int (*work)(hr_pass *pass, const hr_volume *volume));

/* Visits the next few written bands of pass->spot's extent, and then lets others have a turn. */
int hr_pass_step(hr_pass *pass);

/* The stripes of the band that starts at `first`, as numbers in their extent, end here. */
static inline uint32_t hr_band_end(const hr_spot *first) {
    return MIN(first->stripe + first->volume->band_stripes, first->volume->entry.extent_stripes);
}

/* ---- rebuild.c ---- */

int hr_rebuild_stale(hr_pass *pass);

/* Writes all that the member which has an heir holds to that. */
int hr_rebuild_onto_heir(hr_pass *pass);

#endif

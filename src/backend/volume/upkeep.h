/* Work on a pool that is in use: short changes under one turn, and long sweeps over its bands. */
#ifndef HEADRACE_BACKEND_VOLUME_UPKEEP_H
#define HEADRACE_BACKEND_VOLUME_UPKEEP_H

#include "backend/volume/pages.h"

/* Takes the turn, and what other writers have committed. */
int hr_upkeep_visit_begin(hr_pool *pool, bool writes, const char *call, hr_hand *hand);
int hr_upkeep_visit_end(hr_hand *hand, int status);

/* A sweep holds the turn from start to finish, but gives it up between steps. */
typedef struct hr_sweep {
    hr_hand hand;
    const hr_waiter *waiter;
    hr_upkeep settings;
    hr_upkeep *results; /* or NULL */
    hr_tally tally;
    uint64_t started_at;
    uint64_t done; /* in bands */
    uint64_t total;

    /* The extent that is being swept */
    hr_spot spot;
    uint32_t band; /* the next */
    uint32_t pieces;
    hr_link *instead;
    hr_page map;
    /* Gives -EIO only if the sweep cannot go on. Lost blocks are for the tally. */
    int (*visit)(hr_hand *hand, struct hr_sweep *sweep, hr_spot first_stripe);
} hr_sweep;

int hr_sweep_begin(hr_pool *pool, bool writes, const char *call, hr_upkeep *upkeep,
                   hr_sweep *sweep);

/* Gives `status`, or an error if blocks were lost. */
int hr_sweep_end(hr_sweep *sweep, int status);

/* Calls `work` for each volume that is `wanted`, or for all if that is NULL. A writer holds each
 * meanwhile, and leaves those that others have until the end. `verb` is for messages. */
int hr_sweep_volumes(hr_sweep *sweep, const char *verb, bool (*wanted)(const hr_volume *volume),
                     int (*work)(hr_sweep *sweep, const hr_volume *volume));

/* Visits the next few written bands of sweep->spot's extent, and then lets others have a turn. */
int hr_sweep_step(hr_sweep *sweep);

/* The stripes of the band that starts at `first`, as numbers in their extent, end here. */
static inline uint32_t hr_band_end(const hr_spot *first) {
    return MIN(first->stripe + first->volume->band_stripes, first->volume->entry.extent_stripes);
}

/* ---- rebuild.c ---- */

int hr_rebuild_stale(hr_sweep *sweep);

/* Writes all that the member which has an heir holds to that. */
int hr_rebuild_onto_heir(hr_sweep *sweep);

#endif

/* What the files that implement lease.h share. */
#ifndef HEADRACE_BACKEND_VOLUME_LEASE_STEPS_H
#define HEADRACE_BACKEND_VOLUME_LEASE_STEPS_H

#include "backend/volume/lease.h"
#include "backend/volume/quorum.h"

enum {
    HR_THIRDS = 3,
    HR_RENEWALS = 30, /* in a term */
    HR_LEASE_TRIES = 3
};

/* A journal's lease, as this process watches it, contests it or holds it. */
typedef struct hr_lease {
    hr_io_channel *channel; /* the caller's, and then the keeper's */
    uint32_t journal;
    hr_lease_record own; /* constant once the lease is held */
    uint64_t serial;
    uint32_t label_term_ms;
    uint64_t term;  /* The label's, or the one that this writer sets if that is shorter. */
    uint64_t until; /* what the last contest that it won allows */
    /* Members on which a claim of this session may yet arrive, or may have covered a successor's.
     */
    uint64_t doubtful;
    bool is_held;
    bool has_outwaited; /* It has counted a claim as free because that had expired. */
    bool is_distrusted;

    hr_lease_view view;
    uint64_t vacant; /* the free claims in that which did not have to expire */
    uint64_t stagger;
    uint64_t looked_at;
    uint64_t locked_since; /* when another process was first found to have the files' lock, or 0 */
    uint64_t short_since;  /* when too few members to take it were first found to answer, or 0 */
    uint32_t changes;
    uint32_t contests;
    uint64_t watched; /* the members for which the next two are set */
    hr_lease_record seen[HR_MAX_POOL_MEMBERS];
    uint64_t seen_since[HR_MAX_POOL_MEMBERS];

    hr_io_channel keepers_channel;
    hr_workers keeper;
} hr_lease;

/* Only its holder may go on with half of the members. */
static inline bool hr_lease_is_quorum(const hr_lease *lease, uint64_t members) {
    const hr_drives *pool = lease->channel->pool;
    return lease->is_held ? hr_quorum_holds(pool, members) : hr_quorum_starts(pool, members);
}

/* ---- lease_steps.c ---- */

/* Reads the members, and finds the free claims. Returns -EBUSY if one is being renewed. */
int hr_lease_find_free(hr_lease *lease, uint64_t *free_members);

/* Steps 2 to 5. Returns -EAGAIN if it has lost, or was too slow. */
int hr_lease_contest(hr_lease *lease);

/* Writes and flushes, since another host may not see what is only in this one's page cache. A claim
 * that arrives after `deadline` may cover that of a successor. */
int hr_lease_write_claim(hr_lease *lease, uint64_t deadline, uint64_t *members);

/* For a claim that has reached a quorum. */
void hr_lease_open_fence(hr_lease *lease, uint64_t claimed_at);

void hr_lease_write_release(hr_lease *lease);

/* ---- lease_rivals.c ---- */

/* Wins some journal's lease, and makes it the pool's. Fails as hr_lease_acquire() does. */
int hr_lease_take_any(hr_io_channel *channel, const hr_waiter *waiter);

#endif

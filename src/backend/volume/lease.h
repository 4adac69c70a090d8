/* The lease that gives a journal to one process, and so lets it write. It lives on the members,
 * which offer no atomic operation: each has a bid, a claim and a release, in a block each.
 *
 *   1. Read the claims until a quorum's are free: blank, released, or unchanged for their term.
 *   2. Write a bid.
 *   3. Read again. Go on if a quorum still has that bid and a free claim.
 *   4. Write a claim.
 *   5. Read again. The lease is held if a quorum of those members still has the bid.
 *
 * That is Lamport's splitter on each member: of two that keep their bids, the later has seen the
 * earlier's claim. One that loses never takes its claim back, as that may cover the winner's.
 *
 * The holder renews by writing its claim anew. Each renewal that reaches a quorum lets it start
 * writes for a third of the term, from when the renewal began. Those must take effect within the
 * other two thirds. After a lapse it goes through the steps again, with only its own claim counting
 * as free. The term is the pool's, not the holder's, since a loser's claim may be all that others
 * see.
 *
 * On a member that is a local file, a lock stands for the lease too, and shows at once whether its
 * holder is alive.
 *
 * tests/model/lease/lease.pml is a model of this. */
#ifndef HEADRACE_BACKEND_VOLUME_LEASE_H
#define HEADRACE_BACKEND_VOLUME_LEASE_H

#include "backend/volume/io_batch.h"

enum {
    HR_MIN_LEASE_MS = 300,
    /* Waiting out a dead writer then fits in the 30 seconds that a context gives a command. */
    HR_DEFAULT_LEASE_MS = 20 * 1000,
    HR_MAX_LEASE_MS = 3600 * 1000
};

static inline uint32_t hr_lease_term_ms(const hr_label *label) {
    return (label->lease_ms ? MAX(MIN(label->lease_ms, HR_MAX_LEASE_MS), HR_MIN_LEASE_MS)
                            : HR_DEFAULT_LEASE_MS);
}

/* ---- lease_blocks.c ---- */

/* What the members' blocks said when they were last read. The masks are of members. */
typedef struct hr_lease_view {
    uint64_t answered;
    uint64_t unclaimed; /* Their claims are blank or released. */
    uint64_t damaged;   /* Their claims are neither blank nor sound. */
    hr_lease_record bids[HR_MAX_POOL_MEMBERS];
    hr_lease_record claims[HR_MAX_POOL_MEMBERS];
} hr_lease_view;

/* These two pass over members that are out, and fail only for lack of memory. */
int hr_lease_read(hr_io_channel *channel, uint32_t journal, uint64_t members, hr_lease_view *view);

/* Writes the record to `block`, or flushes if there is none. Leaves in `members` those that did. */
int hr_lease_write(hr_io_channel *channel, uint32_t journal, uint64_t *members,
                   const hr_lease_record *record, uint64_t block);

/* Fails, with a member's name and error, unless those that the last call reached are a quorum. */
int hr_lease_check_reach(const hr_io_channel *channel, uint64_t reached);

/* The claim of `session` in the view, or else the one that stands on most members, or zeros. */
hr_lease_record hr_lease_holder(const hr_lease_view *view, uint64_t session);

/* Finds the members on which no journal's claim stands. */
int hr_lease_find_unclaimed(hr_io_channel *channel, uint64_t *unclaimed);

/* Takes a journal's lock on the members that are local files. Returns 0, -EBUSY, or -ENOLCK if
 * another host may have some member, or one has no locks. Unlock it in any case. */
int hr_lease_lock_files(const hr_drives *pool, uint32_t journal);
void hr_lease_unlock_files(const hr_drives *pool, uint32_t journal);

/* ---- lease.c, lease_rivals.c and lease_steps.c ---- */

/* Takes the lease of any journal, and keeps it renewed. If none is free, it waits out a dead
 * holder's, or returns -EBUSY with the name of a live one. Losing it later freezes the pool with
 * -ESTALE. */
int hr_lease_acquire(hr_io_channel *channel, const hr_waiter *waiter);

/* One look at another journal's lease, under the turn. `session` was seen to have it before the
 * call. Returns 0 if that will never write again, -EBUSY if the lease has a live holder, and
 * -EAGAIN if only time will tell. Sets `holder`. */
int hr_lease_depose(hr_io_channel *channel, uint32_t journal, uint64_t session,
                    hr_lease_record *holder);

/* Whether that has returned 0 for the session. */
bool hr_lease_is_deposed(const hr_drives *pool, uint64_t session);

/* The time to let pass between looks. */
uint64_t hr_lease_poll_time(const hr_drives *pool);

/* Whether a claim is older than its term, if its writer's clock and this host's agree. */
bool hr_lease_seems_old(const hr_lease_record *claim);

/* The label that the lease was taken under has turned out to be old, and its term may be too. So
 * if this writer has relied on a term, its claim is left to expire, as it may cover a valid one. */
void hr_lease_distrust(hr_drives *pool);

/* Puts the claim in a blank block for a new member, and locks that, if there is a lease. */
void hr_lease_stamp(const hr_drives *pool, const hr_link *link, void *block);

/* Once nothing more will be written. Does nothing if there is no lease. */
void hr_lease_release(hr_drives *pool);

/* Tells the waiter what hr_last_error() says, and lets a moment pass. Returns 0 to try again,
 * -ECANCELED, or -EBUSY if there is nobody to tell. */
int hr_wait_for_holder(const hr_waiter *waiter);

#endif

/* Taking the lease, keeping it, and giving it back. */
#include "volume/lease.h"

#include <unistd.h>

#include "volume/coding.h"
#include "volume/quorum.h"

enum {
    THIRDS = 3,
    RENEWALS = 30, /* in a term */
    MAX_POLL = 100 * HR_MILLISECOND,
    MAX_CONTESTS = 8,
    MAX_CHANGES = 16 * HR_MOST_POOL_MEMBERS, /* of claims, after which a wait is given up */
    MAX_TRIES = 3
};

typedef struct hr_lease {
    hr_hand hand;
    hr_lease_record own; /* constant once the lease is held */
    uint64_t serial;
    uint32_t label_term_ms;
    uint64_t term; /* The label's, or the one that this writer sets if that is shorter. */
    /* Members on which a claim of this session may yet land, or may have covered a successor's. */
    uint64_t doubtful;
    bool is_held;
    bool has_outwaited; /* It has counted a claim as free because that had expired. */
    bool is_distrusted;

    hr_lease_view view;
    uint32_t changes;
    uint64_t watched; /* the members for which the next two are set */
    hr_lease_record seen[HR_MOST_POOL_MEMBERS];
    uint64_t seen_since[HR_MOST_POOL_MEMBERS];

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
} hr_lease;

int hr_lease_refuse(const hr_drives *pool, const hr_lease_record *claim) {
    return hr_set_error(-EBUSY,
                        "cannot write to the pool '%s': another writer has it open: process %u on "
                        "the host '%s'",
                        pool->path, claim->process, claim->host);
}

/* Those of the members `among` for which `wanted` is true. */
static uint64_t members_that(const hr_drives *pool, uint64_t among,
                             bool (*wanted)(const hr_link *link)) {
    uint64_t members = 0;
    for (uint32_t slot = 0; slot < HR_MOST_POOL_MEMBERS; ++slot) {
        const hr_link *link = among >> slot & 1 ? hr_link_at(pool, slot) : NULL;
        members |= (uint64_t)(link && wanted(link)) << slot;
    }
    return members;
}

static bool is_shared(const hr_link *link) {
    return !link->is_local;
}

static bool owes_answers(const hr_link *link) {
    return atomic_load_explicit(&link->late, memory_order_relaxed);
}

static bool all_are_local(const hr_drives *pool) {
    return !members_that(pool, ~hr_out(pool), is_shared);
}

static hr_lease_record next_record(hr_lease *lease) {
    hr_lease_record record = lease->own;
    record.serial = ++lease->serial;
    record.is_local = all_are_local(lease->hand.pool);
    return record;
}

/* Writes and flushes, since another host may not see what is only in this one's page cache. A claim
 * that lands after `deadline` may cover that of a successor. */
static int write_claim(hr_lease *lease, uint64_t deadline, uint64_t *members) {
    hr_lease_record claim = next_record(lease);
    *members = UINT64_MAX;
    int status = hr_lease_write(&lease->hand, members, &claim, HR_CLAIM_BLOCK);
    const hr_errand *errand = lease->hand.side;
    for (uint32_t i = 0; errand && i < errand->count; ++i)
        if (hr_call_status(&errand->calls[i]) != -ENOMEM) /* which was never sent */
            lease->doubtful |= errand->calls[i].link->bit;
    if (!status && hr_fence_now() < deadline)
        lease->doubtful &= ~*members;
    return status ? status : hr_lease_write(&lease->hand, members, NULL, 0);
}

static void open_fence(hr_lease *lease, uint64_t claimed_at) {
    atomic_store_explicit(&lease->hand.pool->fence.until, claimed_at + lease->term / THIRDS,
                          memory_order_relaxed);
}

/* ---- Taking it ---- */

/* Whether the locks that this writer has on the members prove the claim's writer gone. */
static bool is_locked_out(const hr_lease *lease, const hr_lease_record *claim) {
    return claim->is_local && strcmp(claim->host, lease->own.host) == 0 &&
           all_are_local(lease->hand.pool);
}

/* Reads the members, and finds those whose claims are free. Gives -EBUSY if one is being renewed.
 */
static int find_free(hr_lease *lease, uint64_t *free_members) {
    const hr_lease_view *view = &lease->view;
    /* The clock comes first: a holder may renew on members that have been read, while others age.
     */
    uint64_t began = hr_now();
    int status = hr_lease_read(&lease->hand, UINT64_MAX, &lease->view);
    *free_members = 0;
    for (uint32_t slot = 0; slot < HR_MOST_POOL_MEMBERS && !status; ++slot) {
        uint64_t bit = 1ULL << slot;
        const hr_lease_record *claim = &view->claims[slot];
        if (!(view->answered & bit))
            continue;
        bool is_sound = !(view->damaged & bit);
        bool is_own = is_sound && claim->session == lease->own.session;
        if (lease->is_held) {
            *free_members |= is_own && !owes_answers(hr_link_at(lease->hand.pool, slot))
                                 ? bit & ~lease->doubtful
                                 : 0;
            continue;
        }
        bool was_watched = lease->watched & bit;
        if (!was_watched || memcmp(claim, &lease->seen[slot], sizeof *claim) != 0) {
            if (was_watched && is_sound && !is_own && !(view->unclaimed & bit) &&
                claim->session == lease->seen[slot].session)
                status = hr_lease_refuse(lease->hand.pool, claim);
            lease->seen[slot] = *claim;
            lease->seen_since[slot] = hr_now();
            lease->watched |= bit;
            ++lease->changes;
        }
        uint64_t term_ms = MAX(lease->label_term_ms, is_sound ? claim->term_ms : 0);
        bool is_vacant =
            view->unclaimed & bit || (is_sound && !is_own && is_locked_out(lease, claim));
        bool has_expired =
            !is_vacant && began >= lease->seen_since[slot] + term_ms * HR_MILLISECOND;
        lease->has_outwaited |= has_expired;
        *free_members |= is_vacant || has_expired ? bit : 0;
    }
    return status;
}

static uint64_t members_with_bid(const hr_lease_view *view, const hr_lease_record *bid) {
    uint64_t members = 0;
    for (uint32_t slot = 0; slot < HR_MOST_POOL_MEMBERS; ++slot)
        if (view->answered >> slot & 1 && view->bids[slot].session == bid->session &&
            view->bids[slot].serial == bid->serial)
            members |= 1ULL << slot;
    return members;
}

/* Steps 4 and 5. Claims that are left behind cost everyone a term, so a call that fails is made
 * again, unless a rival has shown itself. */
static int claim_members(hr_lease *lease, const hr_lease_record *bid, uint64_t won) {
    for (int tries = 0; tries < MAX_TRIES; ++tries) {
        uint64_t began = hr_fence_now();
        uint64_t written = 0;
        int status = write_claim(lease, began + lease->term / THIRDS, &written);
        if (status || (status = hr_lease_read(&lease->hand, written, &lease->view)))
            return status;
        uint64_t kept = members_with_bid(&lease->view, bid);
        if (hr_quorum_holds(lease->hand.pool, won & kept)) {
            /* If that was slow the fence stays closed, and the keeper goes on as after a lapse. */
            open_fence(lease, began);
            return 0;
        }
        if (lease->view.answered & ~kept)
            break;
    }
    return -EAGAIN;
}

/* Steps 2 to 5. Gives -EAGAIN if it has lost, or was too slow. */
static int contest(hr_lease *lease) {
    hr_hand *hand = &lease->hand;
    hr_lease_record bid = next_record(lease);
    uint64_t written = UINT64_MAX;
    uint64_t won = 0;
    int status = hr_lease_write(hand, &written, &bid, HR_BID_BLOCK);
    if (status || (status = hr_lease_check_reach(hand, written)) ||
        (status = hr_lease_write(hand, &written, NULL, 0)) ||
        (status = hr_lease_check_reach(hand, written)) || (status = find_free(lease, &won)))
        return status;
    won &= written & members_with_bid(&lease->view, &bid);
    return hr_quorum_holds(hand->pool, won) ? claim_members(lease, &bid, won) : -EAGAIN;
}

static int give_way(const hr_drives *pool) {
    return hr_set_error(-EBUSY, "cannot write to the pool '%s': its lease keeps changing hands",
                        pool->path);
}

static int wait_until_free(hr_lease *lease) {
    const hr_drives *pool = lease->hand.pool;
    for (;; hr_sleep(MIN(lease->term / RENEWALS, MAX_POLL))) {
        uint64_t free_members = 0;
        int status = find_free(lease, &free_members);
        if (status || hr_quorum_holds(pool, free_members))
            return status;
        if ((status = hr_lease_check_reach(&lease->hand, lease->view.answered)))
            return status;
        if (lease->changes > MAX_CHANGES)
            return give_way(pool);
    }
}

static int take(hr_lease *lease) {
    const hr_drives *pool = lease->hand.pool;
    for (uint32_t contests = 0; contests < MAX_CONTESTS; ++contests) {
        int status = wait_until_free(lease);
        if (status || (status = contest(lease)) != -EAGAIN)
            return status;
        uint64_t dice = 0;
        if ((status = hr_draw_random(&dice, sizeof dice)))
            return status;
        hr_sleep(dice % MAX_POLL);
    }
    return give_way(pool);
}

/* ---- Keeping it ---- */

static void renew(hr_lease *lease) {
    hr_drives *pool = lease->hand.pool;
    uint64_t began = hr_fence_now();
    uint64_t until = atomic_load_explicit(&pool->fence.until, memory_order_relaxed);
    uint64_t members = 0;
    if (!write_claim(lease, until + lease->term - lease->term / THIRDS, &members) &&
        hr_quorum_holds(pool, members) && hr_fence_now() < until)
        open_fence(lease, began);
}

/* Returns whether nobody has taken the lease since it lapsed. */
static bool regain(hr_lease *lease) {
    for (int tries = 0; tries < MAX_TRIES; ++tries) {
        uint64_t own = 0;
        if (find_free(lease, &own) || !hr_quorum_holds(lease->hand.pool, own))
            continue;
        if (!contest(lease) && !hr_fence_is_closed(&lease->hand.pool->fence))
            return true;
    }
    return false;
}

static void *keep(void *argument) {
    hr_lease *lease = argument;
    hr_drives *pool = lease->hand.pool;
    pthread_mutex_lock(&lease->lock);
    while (!lease->stopping && lease->is_held) {
        if (!hr_fence_is_closed(&pool->fence) &&
            hr_condition_wait_until(&lease->wake, &lease->lock, hr_now() + lease->term / RENEWALS))
            continue;
        pthread_mutex_unlock(&lease->lock);
        if (!hr_fence_is_closed(&pool->fence))
            renew(lease);
        else if (!(lease->is_held = regain(lease)))
            hr_drives_freeze(pool, hr_set_error(-ESTALE,
                                                "this writer could not renew its lease on the pool "
                                                "'%s' in time, and has stopped: open it again",
                                                pool->path));
        pthread_mutex_lock(&lease->lock);
    }
    pthread_mutex_unlock(&lease->lock);
    return NULL;
}

int hr_lease_acquire(hr_drives *pool, uint64_t session) {
    hr_lease *lease = pool->lease = calloc(1, sizeof *lease);
    if (!lease)
        return hr_no_memory();
    pthread_mutex_init(&lease->lock, NULL);
    hr_condition_init(&lease->wake);
    uint32_t term_ms = lease->label_term_ms = hr_lease_term_ms(&pool->label);
    if (pool->options.lease_ms)
        term_ms = MIN(term_ms, pool->options.lease_ms);
    lease->term = (uint64_t)term_ms * HR_MILLISECOND;
    atomic_store_explicit(&pool->fence.transit_ms, term_ms / THIRDS, memory_order_relaxed);
    lease->own = (hr_lease_record){
        .term_ms = term_ms, .session = session, .process = (uint32_t)pool->process};
    memcpy(lease->own.magic, HR_LEASE_MAGIC, HR_MAGIC_BYTES);
    gethostname(lease->own.host, sizeof lease->own.host - 1);
    int status = hr_hand_open(pool, &lease->hand);
    if (status || (status = take(lease)))
        return status;
    lease->is_held = true;
    pool->writer = lease->own;
    status = hr_thread_start(&lease->thread, "hr-pool-lease", keep, lease);
    lease->has_thread = !status;
    return status;
}

void hr_lease_distrust(hr_drives *pool) {
    pool->lease->is_distrusted = true;
}

void hr_lease_stamp(const hr_drives *pool, void *block) {
    if (!pool->lease)
        return;
    memcpy(block, &pool->lease->own, sizeof pool->lease->own);
    hr_seal(block, sizeof pool->lease->own);
}

/* ---- Giving it back ---- */

static void stop_keeper(hr_lease *lease) {
    pthread_mutex_lock(&lease->lock);
    lease->stopping = true;
    pthread_cond_signal(&lease->wake);
    pthread_mutex_unlock(&lease->lock);
    if (lease->has_thread)
        pthread_join(lease->thread, NULL);
}

static void write_release(hr_lease *lease) {
    hr_drives *pool = lease->hand.pool;
    hr_lease_record release = next_record(lease);
    release.settled = ~(lease->doubtful | members_that(pool, UINT64_MAX, owes_answers));
    uint64_t members = UINT64_MAX;
    if (!hr_lease_write(&lease->hand, &members, &release, HR_RELEASE_BLOCK))
        hr_lease_write(&lease->hand, &members, NULL, 0);
}

void hr_lease_release(hr_drives *pool) {
    hr_lease *lease = pool->lease;
    if (!lease)
        return;
    stop_keeper(lease);
    /* After a lapse, a claim of this session may be covering that of a successor. */
    if (lease->is_held && !(lease->is_distrusted && lease->has_outwaited) &&
        (!hr_fence_is_closed(&pool->fence) || regain(lease))) {
        atomic_store_explicit(&pool->fence.until, 0, memory_order_relaxed);
        write_release(lease);
    }
    hr_hand_close(&lease->hand);
    pthread_cond_destroy(&lease->wake);
    pthread_mutex_destroy(&lease->lock);
    free(lease);
    pool->lease = NULL;
}

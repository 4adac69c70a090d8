/* Taking the lease, keeping it, and giving it back. */
#include "volume/lease.h"

#include <unistd.h>

#include "store/writer_lock.h"
#include "volume/coding.h"
#include "volume/quorum.h"

enum {
    THIRDS = 3,
    RENEWALS = 30, /* in a term */
    MAX_POLL = 100 * HR_MILLISECOND,
    LOCK_LINGERS = 100 * HR_MILLISECOND, /* after its process has been killed */
    WAITING_NAP = 200 * HR_MILLISECOND,
    STAGGER_SHARE = 4, /* of a term, over which those who would depose one holder spread out */
    MAX_CONTESTS = 8,
    MAX_CHANGES = 16 * HR_MOST_POOL_MEMBERS, /* of claims, after which a wait is given up */
    MAX_TRIES = 3
};

/* A journal's lease, as this process watches it, contests it or holds it. */
typedef struct hr_lease {
    hr_hand *hand; /* the caller's, and then the keeper's */
    uint32_t journal;
    hr_lease_record own; /* constant once the lease is held */
    uint64_t serial;
    uint32_t label_term_ms;
    uint64_t term;  /* The label's, or the one that this writer sets if that is shorter. */
    uint64_t until; /* what the last contest that it won allows */
    /* Members on which a claim of this session may yet land, or may have covered a successor's. */
    uint64_t doubtful;
    bool is_held;
    bool has_outwaited; /* It has counted a claim as free because that had expired. */
    bool is_distrusted;

    hr_lease_view view;
    uint64_t vacant; /* the free claims in that which did not have to expire */
    uint64_t stagger;
    uint64_t looked_at;
    uint64_t locked_since; /* when another process was first found to have the files' lock, or 0 */
    uint32_t changes;
    uint32_t contests;
    uint64_t watched; /* the members for which the next two are set */
    hr_lease_record seen[HR_MOST_POOL_MEMBERS];
    uint64_t seen_since[HR_MOST_POOL_MEMBERS];

    hr_hand keepers_hand;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
} hr_lease;

static uint64_t milliseconds_since_1970(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * HR_SECOND + (uint64_t)now.tv_nsec) / HR_MILLISECOND;
}

bool hr_lease_seems_old(const hr_lease_record *claim) {
    return milliseconds_since_1970() >= claim->written_at + claim->term_ms;
}

uint64_t hr_lease_poll_time(const hr_drives *pool) {
    return MIN((uint64_t)hr_lease_term_ms(&pool->label) * HR_MILLISECOND / RENEWALS, MAX_POLL / 2);
}

int hr_wait_for_holder(const hr_waiter *waiter) {
    if (!waiter || !waiter->waiting)
        return -EBUSY;
    char cause[HR_MESSAGE_BYTES];
    hr_copy_text(cause, sizeof cause, hr_last_error());
    if (waiter->waiting(waiter->argument, cause))
        return hr_set_error(-ECANCELED, "stopped waiting: %s", cause);
    hr_sleep(WAITING_NAP);
    return 0;
}

/* Only its holder may go on with half of the members. */
static bool is_quorum(const hr_lease *lease, uint64_t members) {
    const hr_drives *pool = lease->hand->pool;
    return lease->is_held ? hr_quorum_holds(pool, members) : hr_quorum_starts(pool, members);
}

static int read_blocks(hr_lease *lease, uint64_t members) {
    return hr_lease_read(lease->hand, lease->journal, members, &lease->view);
}

static int write_blocks(hr_lease *lease, uint64_t *members, const hr_lease_record *record,
                        uint64_t block) {
    return hr_lease_write(lease->hand, lease->journal, members, record, block);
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
    record.written_at = milliseconds_since_1970();
    record.is_local &= all_are_local(lease->hand->pool);
    return record;
}

/* Writes and flushes, since another host may not see what is only in this one's page cache. A claim
 * that lands after `deadline` may cover that of a successor. */
static int write_claim(hr_lease *lease, uint64_t deadline, uint64_t *members) {
    hr_lease_record claim = next_record(lease);
    *members = UINT64_MAX;
    int status = write_blocks(lease, members, &claim, HR_CLAIM_BLOCK);
    const hr_errand *errand = lease->hand->side;
    for (uint32_t i = 0; errand && i < errand->count; ++i)
        if (hr_call_status(&errand->calls[i]) != -ENOMEM) /* which was never sent */
            lease->doubtful |= errand->calls[i].link->bit;
    if (!status && hr_fence_now() < deadline)
        lease->doubtful &= ~*members;
    return status ? status : write_blocks(lease, members, NULL, 0);
}

static void open_fence(hr_lease *lease, uint64_t claimed_at) {
    lease->until = claimed_at + lease->term / THIRDS;
    if (lease->is_held)
        atomic_store_explicit(&lease->hand->pool->limit.until, lease->until, memory_order_relaxed);
}

static void write_release(hr_lease *lease) {
    hr_lease_record release = next_record(lease);
    release.settled =
        ~(lease->doubtful | members_that(lease->hand->pool, UINT64_MAX, owes_answers));
    uint64_t members = UINT64_MAX;
    if (!write_blocks(lease, &members, &release, HR_RELEASE_BLOCK))
        write_blocks(lease, &members, NULL, 0);
}

/* ---- Taking it ---- */

/* Whether the locks that this writer has on the members prove the claim's writer gone. */
static bool is_locked_out(const hr_lease *lease, const hr_lease_record *claim) {
    return lease->own.is_local && claim->is_local && strcmp(claim->host, lease->own.host) == 0;
}

/* Notes a member's claim, and returns whether it is being renewed. */
static bool watch_claim(hr_lease *lease, uint32_t slot, bool has_just_looked) {
    const hr_lease_view *view = &lease->view;
    const hr_lease_record *claim = &view->claims[slot];
    uint64_t bit = 1ULL << slot;
    if (lease->watched & bit && memcmp(claim, &lease->seen[slot], sizeof *claim) == 0)
        return false;
    bool is_renewed =
        has_just_looked && lease->watched & bit && !((view->damaged | view->unclaimed) & bit) &&
        claim->session != lease->own.session && claim->session == lease->seen[slot].session;
    lease->seen[slot] = *claim;
    lease->seen_since[slot] = hr_now();
    lease->watched |= bit;
    ++lease->changes;
    return is_renewed;
}

/* Reads the members, and finds those whose claims are free. Gives -EBUSY if one is being renewed.
 */
static int find_free(hr_lease *lease, uint64_t *free_members) {
    const hr_lease_view *view = &lease->view;
    /* The clock comes first: a holder may renew on members that have been read, while others age.
     */
    uint64_t began = hr_now();
    bool has_just_looked = began - lease->looked_at < lease->term / THIRDS;
    int status = read_blocks(lease, UINT64_MAX);
    lease->looked_at = hr_now();
    *free_members = lease->vacant = 0;
    for (uint64_t members = view->answered; members;) {
        uint32_t slot = hr_take_bit64(&members);
        uint64_t bit = 1ULL << slot;
        const hr_lease_record *claim = &view->claims[slot];
        bool is_sound = !(view->damaged & bit);
        bool is_own = is_sound && claim->session == lease->own.session;
        if (lease->is_held) {
            *free_members |= is_own && !owes_answers(hr_link_at(lease->hand->pool, slot))
                                 ? bit & ~lease->doubtful
                                 : 0;
            continue;
        }
        status = watch_claim(lease, slot, has_just_looked) && !status ? -EBUSY : status;
        uint64_t term_ms = MAX(lease->label_term_ms, is_sound ? claim->term_ms : 0);
        bool is_vacant = view->unclaimed & bit || (is_sound && is_locked_out(lease, claim));
        bool has_expired = !is_vacant && began >= lease->seen_since[slot] +
                                                      term_ms * HR_MILLISECOND + lease->stagger;
        lease->has_outwaited |= has_expired;
        lease->vacant |= is_vacant ? bit : 0;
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
        if (status || (status = read_blocks(lease, written)))
            return status;
        uint64_t kept = members_with_bid(&lease->view, bid);
        if (is_quorum(lease, won & kept)) {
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
    hr_hand *hand = lease->hand;
    hr_lease_record bid = next_record(lease);
    uint64_t written = UINT64_MAX;
    uint64_t won = 0;
    int status = write_blocks(lease, &written, &bid, HR_BID_BLOCK);
    if (status || (status = hr_lease_check_reach(hand, written)) ||
        (status = write_blocks(lease, &written, NULL, 0)) ||
        (status = hr_lease_check_reach(hand, written)) || (status = find_free(lease, &won)))
        return status;
    won &= written & members_with_bid(&lease->view, &bid);
    return is_quorum(lease, won) ? claim_members(lease, &bid, won) : -EAGAIN;
}

/* Starts watching a journal's lease, unless it is being watched. */
static int watch(hr_hand *hand, uint32_t journal, hr_lease **watched) {
    hr_drives *pool = hand->pool;
    if (!pool->rivals[journal] && !(pool->rivals[journal] = calloc(1, sizeof(hr_lease))))
        return hr_no_memory();
    hr_lease *lease = *watched = pool->rivals[journal];
    lease->hand = hand;
    lease->journal = journal;
    uint32_t term_ms = lease->label_term_ms = hr_lease_term_ms(&pool->label);
    if (pool->options.lease_ms)
        term_ms = MIN(term_ms, pool->options.lease_ms);
    lease->term = (uint64_t)term_ms * HR_MILLISECOND;
    lease->own.term_ms = term_ms;
    lease->own.process = (uint32_t)pool->process;
    memcpy(lease->own.magic, HR_LEASE_MAGIC, HR_MAGIC_BYTES);
    gethostname(lease->own.host, sizeof lease->own.host - 1);
    return 0;
}

/* Step 1, once. Returns 0 if it is worth a contest, -EAGAIN, or -EBUSY for a live holder. The files
 * stay locked. */
static int look(hr_lease *lease) {
    const hr_drives *pool = lease->hand->pool;
    int locked = hr_lease_lock_files(pool, lease->journal);
    lease->own.is_local = !locked;
    if (locked != -EBUSY || hr_now() - lease->looked_at >= lease->term / THIRDS)
        lease->locked_since = 0;
    uint64_t free_members = 0;
    int status = find_free(lease, &free_members);
    if (status || (status = hr_lease_check_reach(lease->hand, lease->view.answered)))
        return status;
    if (locked != -EBUSY)
        return is_quorum(lease, free_members) ? 0 : -EAGAIN;
    lease->locked_since = lease->locked_since ? lease->locked_since : hr_now();
    return hr_now() - lease->locked_since >= LOCK_LINGERS ? -EBUSY : -EAGAIN;
}

static hr_lease_record holder_of(const hr_lease *lease) {
    return hr_lease_holder(&lease->view, lease->hand->pool->label.journals[lease->journal].session);
}

/* One that has only expired could still come back, so its lease is taken, and given back. */
static int take_and_release(hr_lease *lease) {
    lease->doubtful = 0;
    int status = hr_draw_random(&lease->own.session, sizeof lease->own.session);
    if (status || (status = contest(lease)))
        return status;
    if (hr_fence_now() < lease->until)
        write_release(lease);
    return 0;
}

bool hr_lease_is_deposed(const hr_drives *pool, uint64_t session) {
    size_t room = sizeof pool->deposed / sizeof *pool->deposed;
    for (size_t i = 0; i < MIN(pool->deposed_count, room); ++i)
        if (pool->deposed[i] == session)
            return true;
    return false;
}

int hr_lease_depose(hr_hand *hand, uint32_t journal, uint64_t session, hr_lease_record *holder) {
    hr_drives *pool = hand->pool;
    hr_lease *lease = NULL;
    int status = watch(hand, journal, &lease);
    if (status)
        return status;
    /* A contest that nobody wins costs another term. */
    lease->stagger = pool->session % (lease->term / STAGGER_SHARE);
    status = look(lease);
    *holder = holder_of(lease);
    if (!status && !is_quorum(lease, lease->vacant))
        status = take_and_release(lease);
    hr_lease_unlock_files(pool, journal);
    if (status == -EAGAIN && !hr_quorum_starts(pool, ~hr_out(pool)))
        return hr_quorum_refuse(pool);
    if (!status)
        pool->deposed[pool->deposed_count++ % (sizeof pool->deposed / sizeof session)] = session;
    return status;
}

/* Returns as look() does, but 0 only with the lease. */
static int try_to_take(hr_hand *hand, uint32_t journal) {
    hr_drives *pool = hand->pool;
    hr_lease *lease = NULL;
    int status = watch(hand, journal, &lease);
    if (status)
        return status;
    lease->own.session = pool->session;
    atomic_store_explicit(&pool->limit.transit_ms, lease->own.term_ms / THIRDS,
                          memory_order_relaxed);
    if (!(status = look(lease))) {
        ++lease->contests;
        status = contest(lease);
    }
    if (status) {
        hr_lease_unlock_files(pool, journal);
        bool is_endless = lease->contests >= MAX_CONTESTS || lease->changes > MAX_CHANGES;
        return status == -EAGAIN && is_endless ? -EBUSY : status;
    }
    pool->rivals[journal] = NULL;
    pool->lease = lease;
    pool->journal = journal;
    return 0;
}

/* Tries each journal that is not `busy`, and adds those that are. Free ones come first: the
 * largest, and then the rest from a random start, so that those who meet there seldom meet again.
 */
static int try_each(hr_hand *hand, uint64_t dice, uint64_t *busy) {
    uint32_t count = hr_journal_count(&hand->pool->label);
    uint64_t in_use = hr_journals_in_use(hand->pool);
    for (uint32_t i = 0; i < 2 * count; ++i) {
        uint32_t journal = i % count ? (uint32_t)(1 + (dice % count + i % count) % (count - 1)) : 0;
        if (*busy >> journal & 1 || (in_use >> journal & 1) != i / count)
            continue;
        int status = try_to_take(hand, journal);
        if (status != -EAGAIN && status != -EBUSY)
            return status;
        *busy |= (uint64_t)(status == -EBUSY) << journal;
    }
    return -EAGAIN;
}

static void name_the_holders(const hr_drives *pool) {
    uint32_t count = hr_journal_count(&pool->label);
    hr_lease_record holder = holder_of(pool->rivals[0]);
    if (count == 1)
        hr_set_error(-EBUSY,
                     "cannot write to the pool '%s': another writer has it open: process %u on the "
                     "host '%s'",
                     pool->path, holder.process, holder.host);
    else
        hr_set_error(
            -EBUSY,
            "cannot write to the pool '%s': it takes %u writers at once, and has them. One "
            "is process %u on the host '%s'",
            pool->path, count, holder.process, holder.host);
}

static int take_any(hr_hand *hand, const hr_waiter *waiter) {
    hr_drives *pool = hand->pool;
    for (uint64_t busy = 0, dice = 0;; hr_sleep((dice >> 8) % (2 * hr_lease_poll_time(pool)))) {
        int status = hr_draw_random(&dice, sizeof dice);
        if (status || (status = try_each(hand, dice, &busy)) != -EAGAIN)
            return status;
        if (hr_bits(busy) < hr_journal_count(&pool->label))
            continue;
        name_the_holders(pool);
        if ((status = hr_wait_for_holder(waiter)))
            return status;
        while (busy) {
            hr_lease *lease = pool->rivals[hr_take_bit64(&busy)];
            lease->contests = lease->changes = 0;
        }
    }
}

/* ---- Keeping it ---- */

static void renew(hr_lease *lease) {
    hr_drives *pool = lease->hand->pool;
    uint64_t began = hr_fence_now();
    uint64_t until = atomic_load_explicit(&pool->limit.until, memory_order_relaxed);
    uint64_t members = 0;
    if (!write_claim(lease, until + lease->term - lease->term / THIRDS, &members) &&
        hr_quorum_holds(pool, members) && hr_fence_now() < until)
        open_fence(lease, began);
}

/* Returns whether nobody has taken the lease since it lapsed. */
static bool regain(hr_lease *lease) {
    for (int tries = 0; tries < MAX_TRIES; ++tries) {
        uint64_t own = 0;
        if (find_free(lease, &own) || !hr_quorum_holds(lease->hand->pool, own))
            continue;
        if (!contest(lease) && !hr_time_is_up(&lease->hand->pool->limit))
            return true;
    }
    return false;
}

static void *keep(void *argument) {
    hr_lease *lease = argument;
    hr_drives *pool = lease->hand->pool;
    pthread_mutex_lock(&lease->lock);
    /* A frozen writer's lease is left to expire, so that it holds nobody up. */
    while (!lease->stopping && !atomic_load_explicit(&pool->frozen, memory_order_relaxed)) {
        if (!hr_time_is_up(&pool->limit) &&
            hr_condition_wait_until(&lease->wake, &lease->lock, hr_now() + lease->term / RENEWALS))
            continue;
        pthread_mutex_unlock(&lease->lock);
        if (!hr_time_is_up(&pool->limit))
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

int hr_lease_acquire(hr_hand *hand, const hr_waiter *waiter) {
    hr_drives *pool = hand->pool;
    int status = take_any(hand, waiter);
    if (status)
        return status;
    hr_lease *lease = pool->lease;
    pthread_mutex_init(&lease->lock, NULL);
    hr_condition_init(&lease->wake);
    lease->is_held = true;
    atomic_store_explicit(&pool->limit.until, lease->until, memory_order_relaxed);
    if ((status = hr_hand_open(pool, &lease->keepers_hand))) {
        write_release(lease);
        lease->is_held = false;
        return status;
    }
    lease->hand = &lease->keepers_hand;
    status = hr_thread_start(&lease->thread, "hr-pool-lease", keep, lease);
    lease->has_thread = !status;
    return status;
}

void hr_lease_distrust(hr_drives *pool) {
    pool->lease->is_distrusted = true;
}

void hr_lease_stamp(const hr_drives *pool, const hr_link *link, void *block) {
    if (!pool->lease)
        return;
    bool is_locked = link->is_local && !hr_take_token(hr_innermost_layer(link->backend)->descriptor,
                                                      (uint16_t)pool->journal);
    hr_lease_record *claim = memcpy(block, &pool->lease->own, sizeof *claim);
    claim->is_local &= is_locked;
    hr_seal(claim, sizeof *claim);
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

void hr_lease_release(hr_drives *pool) {
    for (uint32_t journal = 0; journal < HR_MAX_JOURNALS; ++journal) {
        free(pool->rivals[journal]);
        pool->rivals[journal] = NULL;
    }
    hr_lease *lease = pool->lease;
    if (!lease)
        return;
    stop_keeper(lease);
    /* After a lapse, a claim of this session may be covering that of a successor. */
    if (lease->is_held && !(lease->is_distrusted && lease->has_outwaited) &&
        (!hr_time_is_up(&pool->limit) || regain(lease))) {
        atomic_store_explicit(&pool->limit.until, 0, memory_order_relaxed);
        write_release(lease);
    }
    hr_hand_close(&lease->keepers_hand);
    pthread_cond_destroy(&lease->wake);
    pthread_mutex_destroy(&lease->lock);
    free(lease);
    pool->lease = NULL;
}

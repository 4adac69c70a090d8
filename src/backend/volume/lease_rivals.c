/* Watching the journals' leases, to take one or to depose its holder.
 *
 * A writer deposes another by finding its lease released, or by taking it and releasing it. Of
 * those that race for a lease at most one wins. If none does they try again, which may take
 * another term. */
#include <unistd.h>

#include "backend/volume/lease_steps.h"

enum {
    MAX_POLL = 50 * HR_MILLISECOND,
    LOCK_LINGERS = 100 * HR_MILLISECOND, /* after its process has been killed */
    WAITING_SLEEP = 200 * HR_MILLISECOND,
    STAGGER_SHARE = 4, /* of a term, over which those who would depose one holder spread out */
    MAX_CONTESTS = 8,
    MAX_CHANGES = 16 * HR_MAX_POOL_MEMBERS /* of claims, after which a wait is given up */
};

uint64_t hr_lease_poll_time(const hr_drives *pool) {
    return MIN((uint64_t)hr_lease_term_ms(&pool->label) * HR_MILLISECOND / HR_RENEWALS, MAX_POLL);
}

int hr_wait_for_holder(const hr_waiter *waiter) {
    if (!waiter || !waiter->waiting)
        return -EBUSY;
    hr_saved_error saved = hr_error_save(-EBUSY);
    if (waiter->waiting(waiter->argument, saved.message))
        return hr_set_error(-ECANCELED, "stopped waiting: %s", saved.message);
    hr_sleep(WAITING_SLEEP);
    return 0;
}

/* Starts watching a journal's lease, unless it is being watched. */
static int watch(hr_io_channel *channel, uint32_t journal, hr_lease **watched) {
    hr_drives *pool = channel->pool;
    if (!pool->rivals[journal] && !(pool->rivals[journal] = calloc(1, sizeof(hr_lease))))
        return hr_no_memory();
    hr_lease *lease = *watched = pool->rivals[journal];
    lease->channel = channel;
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

/* Half of the members keep this writer going, but never show another's lease to be free. */
static int check_answers(hr_lease *lease, bool is_first) {
    uint64_t answered = lease->view.answered;
    if (hr_lease_is_quorum(lease, answered)) {
        lease->short_since = 0;
        return 0;
    }
    lease->short_since = lease->short_since && !is_first ? lease->short_since : hr_now();
    if (hr_now() - lease->short_since < lease->term)
        return hr_lease_check_reach(lease->channel, answered);
    return hr_set_error(-EIO,
                        "too few members of the pool '%s' answer to tell which writers have died",
                        lease->channel->pool->path);
}

/* Step 1, once. Returns 0 if it is worth a contest, -EAGAIN, or -EBUSY for a live holder. The files
 * stay locked. */
static int look(hr_lease *lease) {
    const hr_drives *pool = lease->channel->pool;
    int locked = hr_lease_lock_files(pool, lease->journal);
    lease->own.is_local = !locked;
    bool is_first = hr_now() - lease->looked_at >= lease->term / HR_THIRDS; /* in a while */
    if (locked != -EBUSY || is_first)
        lease->locked_since = 0;
    uint64_t free_members = 0;
    int status = hr_lease_find_free(lease, &free_members);
    if (status || (status = check_answers(lease, is_first)))
        return status;
    if (locked != -EBUSY)
        return hr_lease_is_quorum(lease, free_members) ? 0 : -EAGAIN;
    lease->locked_since = lease->locked_since ? lease->locked_since : hr_now();
    return hr_now() - lease->locked_since >= LOCK_LINGERS ? -EBUSY : -EAGAIN;
}

static hr_lease_record holder_of(const hr_lease *lease) {
    return hr_lease_holder(&lease->view,
                           lease->channel->pool->label.journals[lease->journal].session);
}

/* One that has only expired could still come back, so its lease is taken, and given back. */
static int take_and_release(hr_lease *lease) {
    lease->doubtful = 0;
    int status = hr_draw_random(&lease->own.session, sizeof lease->own.session);
    if (status || (status = hr_lease_contest(lease)))
        return status;
    if (hr_fence_now() < lease->until)
        hr_lease_write_release(lease);
    return 0;
}

bool hr_lease_is_deposed(const hr_drives *pool, uint64_t session) {
    size_t room = sizeof pool->deposed / sizeof *pool->deposed;
    for (size_t i = 0; i < MIN(pool->deposed_count, room); ++i)
        if (pool->deposed[i] == session)
            return true;
    return false;
}

int hr_lease_depose(hr_io_channel *channel, uint32_t journal, uint64_t session,
                    hr_lease_record *holder) {
    hr_drives *pool = channel->pool;
    hr_lease *lease = NULL;
    int status = watch(channel, journal, &lease);
    if (status)
        return status;
    /* A contest that nobody wins costs another term. */
    lease->stagger = pool->session % (lease->term / STAGGER_SHARE);
    status = look(lease);
    *holder = holder_of(lease);
    if (!status && !hr_lease_is_quorum(lease, lease->vacant))
        status = take_and_release(lease);
    hr_lease_unlock_files(pool, journal);
    if (status == -EAGAIN && !hr_quorum_starts(pool, ~hr_out(pool)))
        return hr_quorum_refuse(pool);
    if (!status)
        pool->deposed[pool->deposed_count++ % (sizeof pool->deposed / sizeof session)] = session;
    return status;
}

/* Returns as look() does, but 0 only with the lease. */
static int try_to_take(hr_io_channel *channel, uint32_t journal) {
    hr_drives *pool = channel->pool;
    hr_lease *lease = NULL;
    int status = watch(channel, journal, &lease);
    if (status)
        return status;
    lease->own.session = pool->session;
    atomic_store_explicit(&pool->limit.transit_ms, lease->own.term_ms / HR_THIRDS,
                          memory_order_relaxed);
    if (!(status = look(lease))) {
        ++lease->contests;
        status = hr_lease_contest(lease);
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
static int try_each(hr_io_channel *channel, uint64_t dice, uint64_t *busy) {
    uint32_t count = hr_usable_journal_count(&channel->pool->label);
    uint64_t in_use = hr_journals_in_use(channel->pool);
    for (uint32_t i = 0; i < 2 * count; ++i) {
        uint32_t journal = i % count ? (uint32_t)(1 + (dice % count + i % count) % (count - 1)) : 0;
        if (*busy >> journal & 1 || (in_use >> journal & 1) != i / count)
            continue;
        int status = try_to_take(channel, journal);
        if (status != -EAGAIN && status != -EBUSY)
            return status;
        *busy |= (uint64_t)(status == -EBUSY) << journal;
    }
    return -EAGAIN;
}

static void name_the_holders(const hr_drives *pool) {
    uint32_t count = hr_usable_journal_count(&pool->label);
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

int hr_lease_take_any(hr_io_channel *channel, const hr_waiter *waiter) {
    hr_drives *pool = channel->pool;
    for (uint64_t busy = 0, dice = 0;; hr_sleep((dice >> 8) % (2 * hr_lease_poll_time(pool)))) {
        int status = hr_draw_random(&dice, sizeof dice);
        if (status || (status = try_each(channel, dice, &busy)) != -EAGAIN)
            return status;
        if (hr_bits(busy) < hr_usable_journal_count(&pool->label))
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

#include "backend/volume/label_lock.h"

#include "backend/volume/label.h"
#include "backend/volume/lease.h"
#include "backend/volume/quorum.h"

enum {
    LINE_PATIENCE = 100 * HR_MILLISECOND, /* with one that is ahead, and does not take the lock */
    /* A live holder is waited for as long as two terms and this many time-outs. */
    HOLD_TIMEOUTS = 6
};

static const hr_backoff backoff = {
    .divisor = 8, .min_sleep = 200ULL * HR_MICROSECOND, .max_sleep = 5ULL * HR_MILLISECOND};

/* What the other journals' flags say. */
typedef struct survey {
    uint64_t clear;  /* the members that have answered, and show none raised */
    uint64_t raised; /* These two are masks of journals. */
    uint64_t ahead;
    uint64_t last_ticket;
    hr_flag flags[HR_MAX_JOURNALS]; /* for each of those */
} survey;

typedef struct queuing {
    hr_io_channel *channel;
    uint64_t ticket;
    uint64_t began;
    uint64_t written_at;
    uint64_t idle_since; /* when the lock was last seen to be held */
    uint64_t standing;   /* a fingerprint of the raised flags, */
    uint64_t standing_since;
    uint64_t looked_at; /* and when their leases were last looked at */
    survey seen;
} queuing;

/* Writes the flag, or with no ticket wipes it, and flushes. A member that fails is out. */
static int write_flag(hr_io_channel *channel, uint64_t ticket, bool is_raised) {
    hr_drives *pool = channel->pool;
    int status = hr_io_batch_renew(pool, &channel->side, HR_BLOCK_BYTES);
    if (status)
        return status;
    hr_flag *flag = memset(channel->side->memory, 0, HR_BLOCK_BYTES);
    if (ticket) {
        *flag = (hr_flag){.is_raised = is_raised,
                          .session = pool->session,
                          .ticket = ticket,
                          .serial = ++pool->label_lock.serial};
        memcpy(flag->magic, HR_FLAG_MAGIC, HR_MAGIC_BYTES);
        hr_seal(flag, sizeof *flag);
        pool->label_lock.has_flag = true;
    }
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        hr_link *link = hr_link_at(pool, slot);
        hr_io_batch_add(channel->side, HR_IO_WRITE, link,
                        hr_lease_block(link, pool->journal) + HR_FLAG_BLOCK, 1, flag);
    }
    status = hr_io_batch_run(channel, channel->side, HR_PATIENT);
    return status ? status : hr_flush_members(channel, NULL);
}

/* Returns whether it is raised. */
static bool record_flag(queuing *queue, uint32_t journal, const hr_flag *flag) {
    const hr_drives *pool = queue->channel->pool;
    survey *seen = &queue->seen;
    if (memcmp(flag->magic, HR_FLAG_MAGIC, HR_MAGIC_BYTES) != 0 ||
        !hr_is_sealed(flag, sizeof *flag) || hr_lease_is_deposed(pool, flag->session))
        return false;
    uint64_t bit = 1ULL << journal;
    bool is_ahead = flag->session + flag->serial != pool->label_lock.passed[journal] &&
                    (!queue->ticket || flag->ticket < queue->ticket ||
                     (flag->ticket == queue->ticket && journal < pool->journal));
    if (flag->is_raised || !(seen->raised & bit))
        seen->flags[journal] = *flag;
    seen->raised |= flag->is_raised ? bit : 0;
    seen->ahead |= is_ahead ? bit : 0;
    seen->last_ticket = MAX(seen->last_ticket, MIN(flag->ticket, UINT64_MAX - 1));
    return flag->is_raised;
}

static int read_flags(queuing *queue) {
    hr_io_channel *channel = queue->channel;
    hr_drives *pool = channel->pool;
    uint32_t journals = hr_journal_count(&pool->label);
    uint32_t count = journals * pool->label.member_count;
    int status = hr_io_batch_renew(pool, &channel->side, hr_bytes_of(count));
    if (status)
        return status;
    hr_io_batch *batch = channel->side;
    uint64_t out = hr_out(pool);
    for (uint32_t i = 0; i < count; ++i) {
        hr_link *link = hr_link_at(pool, i / journals);
        if (i % journals != pool->journal && !(out & link->bit))
            hr_io_batch_add(batch, HR_IO_READ, hr_link_uncached(link),
                            hr_lease_block(link, i % journals) + HR_FLAG_BLOCK, 1,
                            batch->memory + hr_bytes_of(i));
    }
    if ((status = hr_io_batch_run(channel, batch, HR_PATIENT)))
        return status;
    queue->seen = (survey){.clear = ~hr_out(pool)};
    for (const hr_call *call = batch->calls; call < batch->calls + batch->count; ++call) {
        uint32_t i = (uint32_t)(((uint8_t *)call->io.buffer - batch->memory) / HR_BLOCK_BYTES);
        if (hr_call_status(call) || record_flag(queue, i % journals, call->io.buffer))
            queue->seen.clear &= ~call->link->bit;
        /* Or else each look would wait for it anew. */
        if (hr_call_status(call) == -ETIMEDOUT)
            hr_link_fail(pool, hr_link_at(pool, i / journals), -ETIMEDOUT);
    }
    return 0;
}

/* A flag that stands on a few members may be left from long ago. One that is being raised there
 * will find this writer's. */
static bool is_free(const queuing *queue) {
    return !queue->seen.raised || hr_quorum_starts(queue->channel->pool, queue->seen.clear);
}

/* A dead writer's flag stays until its journal is next taken, so a newcomer looks at once. */
static bool is_time_to_look(queuing *queue) {
    const hr_drives *pool = queue->channel->pool;
    const survey *seen = &queue->seen;
    uint64_t fingerprint = 0;
    for (uint64_t raised = seen->raised; raised;) {
        const hr_flag *flag = &seen->flags[hr_take_bit64(&raised)];
        fingerprint += flag->session + flag->serial;
    }
    bool is_first = !queue->looked_at && !pool->has_joined;
    if (fingerprint != queue->standing || !queue->looked_at) {
        queue->standing = fingerprint;
        queue->standing_since = queue->looked_at = hr_now();
    }
    return is_first || hr_now() - queue->looked_at >= hr_lease_poll_time(pool);
}

/* Looks whether the writers of the flags that are in the way are still there. */
static int check_on_holders(queuing *queue) {
    hr_drives *pool = queue->channel->pool;
    const survey *seen = &queue->seen;
    uint64_t now = queue->looked_at = hr_now();
    uint64_t limit_ms =
        2ULL * hr_lease_term_ms(&pool->label) + (uint64_t)HOLD_TIMEOUTS * pool->options.timeout_ms;
    for (uint64_t journals = seen->raised | seen->ahead; journals;) {
        uint32_t journal = hr_take_bit64(&journals);
        hr_lease_record holder;
        int status =
            hr_lease_depose(queue->channel, journal, seen->flags[journal].session, &holder);
        if (status && status != -EAGAIN && status != -EBUSY)
            return status;
        if (status == -EBUSY && seen->raised >> journal & 1 &&
            now - queue->standing_since > limit_ms * HR_MILLISECOND)
            return hr_set_error(-EBUSY,
                                "cannot change the pool '%s': process %u on the host '%s' keeps "
                                "its label locked",
                                pool->path, holder.process, holder.host);
    }
    return 0;
}

/* One that stays in line while the lock is free has died, or is paused. */
static bool is_next(queuing *queue) {
    survey *seen = &queue->seen;
    if (seen->ahead && hr_now() - queue->idle_since < LINE_PATIENCE)
        return false;
    while (seen->ahead) {
        uint32_t journal = hr_take_bit64(&seen->ahead);
        queue->channel->pool->label_lock.passed[journal] =
            seen->flags[journal].session + seen->flags[journal].serial;
    }
    return true;
}

/* Leaves in `clear` the members that have granted the lock. */
static int acquire(hr_io_channel *channel, uint64_t *clear) {
    queuing queue = {.channel = channel, .began = hr_now(), .idle_since = hr_now()};
    for (bool is_raised = false, is_in_line = false;;) {
        int status = read_flags(&queue);
        *clear = queue.seen.clear;
        if (status || (is_raised && is_free(&queue)))
            return status;
        queue.ticket = queue.ticket ? queue.ticket : queue.seen.last_ticket + 1;
        is_raised = is_free(&queue) && is_next(&queue);
        /* Should it have been passed over for being slow, a new serial gives it its place again. */
        if (is_raised || !is_in_line || hr_now() - queue.written_at >= LINE_PATIENCE) {
            if ((status = write_flag(channel, queue.ticket, is_raised)))
                return status;
            queue.written_at = hr_now();
        }
        is_in_line = !is_raised;
        queue.idle_since = is_free(&queue) ? queue.idle_since : hr_now();
        if (is_in_line && is_time_to_look(&queue) && (status = check_on_holders(&queue)))
            return status;
        if (is_in_line)
            hr_back_off(&backoff, hr_now() - queue.began);
        if ((status = hr_drives_check_frozen(channel->pool)))
            return status;
    }
}

/* Only the label tells whether half of the members are enough. */
static int read_label(hr_io_channel *channel, uint64_t clear) {
    hr_drives *pool = channel->pool;
    if (pool->has_joined && hr_journal_count(&pool->label) == 1)
        return hr_label_check_unmoved(channel);
    int status = hr_label_refresh(channel);
    if (!status && !hr_quorum_commits(pool, clear))
        status = hr_quorum_refuse(pool);
    return !status && pool->has_joined && pool->label_changed ? hr_label_commit(channel) : status;
}

int hr_label_lock(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    if (pool->label_lock.depth++)
        return 0;
    uint64_t clear = UINT64_MAX;
    int status = hr_drives_check_frozen(pool);
    if (!status && hr_journal_count(&pool->label) > 1)
        status = acquire(channel, &clear);
    if (!status && (status = read_label(channel, clear)))
        hr_drives_freeze(pool, status);
    return status ? hr_label_unlock(channel, status) : 0;
}

int hr_label_unlock(hr_io_channel *channel, int status) {
    hr_drives *pool = channel->pool;
    if (--pool->label_lock.depth)
        return status;
    if (!status && pool->has_joined && pool->label_changed)
        status = hr_label_commit(channel);
    if (!pool->label_lock.has_flag)
        return status;
    hr_saved_error saved = hr_error_save(status);
    pool->label_lock.has_flag = false;
    /* With a flag that stays up, this writer's lease must end for the others to go on. */
    int lowered = write_flag(channel, 0, false);
    if (lowered)
        hr_drives_freeze(pool, lowered);
    return status ? hr_error_restore(&saved) : lowered;
}

int hr_label_raise_flag(hr_io_channel *channel) {
    return channel->pool->label_lock.has_flag ? 0 : write_flag(channel, 1, true);
}

int hr_label_catch_up(hr_io_channel *channel) {
    const hr_drives *pool = channel->pool;
    if (!pool->has_joined || hr_journal_count(&pool->label) == 1 ||
        atomic_load_explicit(&pool->frozen, memory_order_relaxed))
        return 0;
    hr_movement movement;
    int status = hr_label_find_movement(channel, HR_HASTY, 0, &movement);
    if (status || !movement.has_new_label || (status = hr_label_lock(channel)))
        return status;
    return hr_label_unlock(channel, 0);
}

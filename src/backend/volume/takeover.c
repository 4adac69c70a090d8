#include "backend/volume/takeover.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "backend/volume/buffer.h"
#include "backend/volume/holders.h"
#include "backend/volume/journal.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/lease.h"
#include "backend/volume/pool_file.h"
#include "backend/volume/quorum.h"
#include "backend/volume/replay.h"
#include "backend/volume/upgrade.h"

static int check_writable(const hr_drives *pool) {
    const hr_label *label = &pool->label;
    if (label->write_features)
        return hr_set_error(-EPROTONOSUPPORT,
                            "writing to the pool '%s' needs a newer Headrace: it has the features "
                            "%#" PRIx64 ". This release can read it",
                            pool->path, label->write_features);
    /* A writer of format 1 has no lease, and only leaves its host's name. */
    char host[HR_POOL_NAME_BYTES] = "";
    gethostname(host, sizeof host - 1);
    if (*label->writer_host && strcmp(label->writer_host, host) != 0 &&
        !(pool->flags & HR_POOL_FORCE))
        return hr_set_error(-EBUSY,
                            "cannot write to the pool '%s': the host '%s' has it open, or crashed. "
                            "Once it has surely stopped, run 'headrace pool recover --force'",
                            pool->path, label->writer_host);
    return pool->lacks_quorum ? hr_quorum_refuse(pool) : 0;
}

/* Before a commit and after it, so that no member is ever given up without the pool file saying so.
 */
static int list_given_up(hr_drives *pool) {
    bool changed = false;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        hr_link *link = hr_link_at(pool, slot);
        bool is_given_up = pool->members[slot].is_given_up;
        changed |= link->is_given_up != is_given_up;
        link->is_given_up = is_given_up;
    }
    return changed ? hr_pool_file_write(pool, NULL, false) : 0;
}

/* Other writers rely on the voters, the term and the journals staying as they are. */
static bool changes_settings(const hr_drives *pool) {
    const hr_pool_options *options = &pool->options;
    return pool->gives_up ||
           (options->lease_ms && options->lease_ms != hr_lease_term_ms(&pool->label)) ||
           (options->max_writers && options->max_writers != hr_journal_count(&pool->label));
}

/* Only a label that follows a whole commit shows that no writer can miss the new journals. */
static int confirm_new_journals(hr_io_channel *channel) {
    hr_label *label = &channel->pool->label;
    if (!label->old_journal_count)
        return 0;
    label->old_journal_count = 0;
    return hr_label_commit(channel);
}

/* Under the label's lock. Whoever had the journal before has lost it to this writer. */
static int join(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    int status = hr_replay_journal(channel, pool->journal);
    if (status)
        return status;
    hr_holders_remove(pool, pool->journal);
    pool->label.journals[pool->journal].session = pool->session;
    if (hr_other_writers(pool))
        hr_label_hold_back(pool);
    else if ((status = hr_replay_debts(channel)) || (status = hr_upgrade(channel)))
        return status;
    if ((status = list_given_up(pool)) || (status = hr_label_commit(channel)) ||
        (status = confirm_new_journals(channel)) || (status = list_given_up(pool)))
        return status;
    pool->has_joined = true;
    /* More than half have this writer's label now, so the rest cannot start without it. */
    atomic_store_explicit(&pool->half_suffices, true, memory_order_relaxed);
    return 0;
}

/* A member that has returned comes back in only if all the other writers have gone. */
static int enter(hr_io_channel *channel, const hr_waiter *waiter, bool *moved) {
    hr_drives *pool = channel->pool;
    char action[HR_MESSAGE_BYTES / 2];
    snprintf(action, sizeof action, "write to the pool '%s'", pool->path);
    hr_need need = {.action = action, .whole_pool = changes_settings(pool), .waiter = waiter};
    int status = hr_holders_probe(channel, hr_returning_members(pool) != 0);
    if (!status && !(status = hr_holders_clear(channel, &need)))
        return hr_label_unlock(channel, join(channel));
    /* The lease says nothing of what was read before it was held. */
    *moved = status == -ESTALE;
    if (status != -EBUSY && status != -ECANCELED)
        hr_lease_distrust(pool);
    return status;
}

int hr_take_over(hr_io_channel *channel, const hr_waiter *waiter, bool *moved) {
    hr_drives *pool = channel->pool;
    pool->is_running = true;
    int status = check_writable(pool);
    if (status || (status = hr_upgrade_check(pool)) ||
        (status = hr_lease_acquire(channel, waiter)) || (status = hr_buffer_start(pool)))
        return status;
    hr_turn_take(pool);
    status = enter(channel, waiter, moved);
    hr_turn_give(pool);
    return status;
}

/* A contest that nobody won leaves claims on a free journal, and newcomers pass it over rather than
 * watch it for a term. This writer has had the time. */
static void release_abandoned_journals(hr_io_channel *channel) {
    const hr_drives *pool = channel->pool;
    for (uint32_t journal = 0; journal < hr_journal_count(&pool->label); ++journal)
        if (pool->rivals[journal] && !pool->label.journals[journal].session)
            hr_lease_depose(channel, journal, 0, &(hr_lease_record){0});
}

int hr_sign_off(hr_drives *pool) {
    hr_io_channel channel;
    int status = hr_io_channel_open(pool, &channel);
    hr_turn_take(pool);
    if (!status && !(status = hr_drives_check_frozen(pool)))
        release_abandoned_journals(&channel);
    if (!status && !(status = hr_label_lock(&channel))) {
        if (!(status = hr_journal_settle(&channel, pool->journal)) && !hr_drives_unsettled(pool))
            hr_holders_remove(pool, pool->journal);
        status = hr_label_unlock(&channel, status);
    }
    hr_turn_give(pool);
    hr_io_channel_close(&channel);
    return status;
}

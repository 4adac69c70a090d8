/* Keeping a lease, and giving it back.
 *
 * Only a holder writes a release, since a loser's claim may cover the winner's. Within a term of
 * a write that a member did not answer, it writes none, and stays in the label's `journals`.
 * It then counts as dead, and that member is taken back only once the lease has expired. */
#include "backend/file/writer_lock.h"
#include "backend/volume/coding.h"
#include "backend/volume/lease_steps.h"

static void renew(hr_lease *lease) {
    hr_drives *pool = lease->channel->pool;
    uint64_t began = hr_fence_now();
    uint64_t until = atomic_load_explicit(&pool->limit.until, memory_order_relaxed);
    uint64_t members = 0;
    if (!hr_lease_write_claim(lease, until + lease->term - lease->term / HR_THIRDS, &members) &&
        hr_quorum_holds(pool, members) && hr_fence_now() < until)
        hr_lease_open_fence(lease, began);
}

/* Returns whether nobody has taken the lease since it lapsed. */
static bool regain(hr_lease *lease) {
    for (int tries = 0; tries < HR_LEASE_TRIES; ++tries) {
        uint64_t own = 0;
        if (hr_lease_find_free(lease, &own) || !hr_quorum_holds(lease->channel->pool, own))
            continue;
        if (!hr_lease_contest(lease) && !hr_time_is_up(&lease->channel->pool->limit))
            return true;
    }
    return false;
}

static void *keep(void *argument) {
    hr_lease *lease = argument;
    hr_drives *pool = lease->channel->pool;
    pthread_mutex_lock(&lease->keeper.lock);
    /* A frozen writer's lease is left to expire, so that it holds nobody up. */
    while (!lease->keeper.stopping && !atomic_load_explicit(&pool->frozen, memory_order_relaxed)) {
        if (!hr_time_is_up(&pool->limit) &&
            hr_workers_sleep(&lease->keeper, hr_now() + lease->term / HR_RENEWALS))
            continue;
        pthread_mutex_unlock(&lease->keeper.lock);
        if (!hr_time_is_up(&pool->limit))
            renew(lease);
        else if (!(lease->is_held = regain(lease)))
            hr_drives_freeze(pool, hr_set_error(-ESTALE,
                                                "this writer could not renew its lease on the pool "
                                                "'%s' in time, and has stopped: open it again",
                                                pool->path));
        pthread_mutex_lock(&lease->keeper.lock);
    }
    pthread_mutex_unlock(&lease->keeper.lock);
    return NULL;
}

int hr_lease_acquire(hr_io_channel *channel, const hr_waiter *waiter) {
    hr_drives *pool = channel->pool;
    int status = hr_lease_take_any(channel, waiter);
    if (status)
        return status;
    hr_lease *lease = pool->lease;
    hr_workers_init(&lease->keeper);
    lease->is_held = true;
    atomic_store_explicit(&pool->limit.until, lease->until, memory_order_relaxed);
    if ((status = hr_io_channel_open(pool, &lease->keepers_channel))) {
        hr_lease_write_release(lease);
        lease->is_held = false;
        return status;
    }
    lease->channel = &lease->keepers_channel;
    return hr_workers_start(&lease->keeper, "hr-pool-lease", keep, lease);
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

void hr_lease_release(hr_drives *pool) {
    for (uint32_t journal = 0; journal < HR_MAX_JOURNALS; ++journal) {
        free(pool->rivals[journal]);
        pool->rivals[journal] = NULL;
    }
    hr_lease *lease = pool->lease;
    if (!lease)
        return;
    hr_workers_stop(&lease->keeper, HR_NO_DEADLINE);
    /* After a lapse, a claim of this session may be covering that of a successor. */
    if (lease->is_held && !hr_drives_unsettled(pool) &&
        !(lease->is_distrusted && lease->has_outwaited) &&
        (!hr_time_is_up(&pool->limit) || regain(lease))) {
        atomic_store_explicit(&pool->limit.until, 0, memory_order_relaxed);
        hr_lease_write_release(lease);
    }
    hr_io_channel_close(&lease->keepers_channel);
    hr_workers_destroy(&lease->keeper);
    free(lease);
    pool->lease = NULL;
}

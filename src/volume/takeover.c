#include "volume/takeover.h"

#include <inttypes.h>
#include <unistd.h>

#include "volume/buffer.h"
#include "volume/journal.h"
#include "volume/label.h"
#include "volume/lease.h"
#include "volume/pool_file.h"
#include "volume/quorum.h"
#include "volume/space.h"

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

/* The lease says nothing of what was read before it was held. */
static int check_unmoved(hr_hand *hand, bool *moved) {
    const hr_drives *pool = hand->pool;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        hr_link_drop_cache(hr_link_at(pool, slot));
    hr_movement movement = HR_UNMOVED;
    int status = hr_label_find_movement(hand, HR_PATIENT, &movement);
    *moved = !status && movement;
    if (status || *moved)
        hr_lease_distrust(hand->pool);
    if (*moved)
        return hr_set_error(-EBUSY, "cannot write to the pool '%s': other writers keep changing it",
                            pool->path);
    return status;
}

/* Before the label, so that no member is ever given up without the pool file saying so. */
static int list_given_up(hr_drives *pool) {
    bool changed = false;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        hr_link *link = hr_link_at(pool, slot);
        bool is_given_up = pool->members[slot].is_given_up && hr_out(pool) >> slot & 1;
        changed |= link->is_given_up != is_given_up;
        link->is_given_up = is_given_up;
    }
    return changed ? hr_pool_file_write(pool, NULL, false) : 0;
}

/* Nothing moves, so an upgrade is a commit like any other. A member from format 1 gives up its last
 * pieces to the labels at its end, as soon as they are free. */
static void bring_up_to_date(hr_drives *pool, uint64_t session) {
    hr_label *label = &pool->label;
    label->version = HR_POOL_FORMAT;
    label->session = session;
    label->optional_features = 0;
    if (pool->options.lease_ms)
        label->lease_ms = pool->options.lease_ms;
    memset(label->writer_host, 0, sizeof label->writer_host);
    for (uint32_t slot = 0; slot < label->member_count; ++slot) {
        if (hr_out(pool) >> slot & 1)
            continue;
        uint32_t fitting = hr_pieces_fitting(pool, hr_link_at(pool, slot), true);
        if (fitting < pool->members[slot].piece_count && fitting >= hr_usage_of(pool, slot).end)
            pool->members[slot].piece_count = fitting;
    }
}

int hr_take_over(hr_hand *hand, bool *moved) {
    hr_drives *pool = hand->pool;
    uint64_t session = 0;
    int status = check_writable(pool);
    if (status || (status = hr_draw_random(&session, sizeof session)) ||
        (status = hr_lease_acquire(pool, session)) || (status = check_unmoved(hand, moved)) ||
        (status = list_given_up(pool)) || (status = hr_buffer_start(pool)))
        return status;
    bring_up_to_date(pool, session);
    if ((status = hr_journal_recover(hand)))
        return status;
    /* More than half have this writer's label now, so the rest cannot start without it. */
    atomic_store_explicit(&pool->half_suffices, true, memory_order_relaxed);
    return 0;
}

/* Reading and writing the members' bids, claims and releases, and locking those that are files. */
#include "backend/file/writer_lock.h"
#include "backend/volume/coding.h"
#include "backend/volume/lease.h"
#include "backend/volume/quorum.h"

/* Members that owe answers are left alone, if there is a quorum without them. */
static uint64_t choose(const hr_drives *pool, uint64_t members) {
    uint64_t usable = 0;
    uint64_t prompt = 0;
    for (uint32_t slot = 0; slot < HR_MAX_POOL_MEMBERS; ++slot) {
        hr_link *link = (members & ~hr_out(pool)) >> slot & 1 ? hr_link_at(pool, slot) : NULL;
        if (!link)
            continue;
        usable |= 1ULL << slot;
        if (!atomic_load_explicit(&link->late, memory_order_relaxed) &&
            !atomic_load_explicit(&hr_link_uncached(link)->late, memory_order_relaxed))
            prompt |= 1ULL << slot;
    }
    return hr_quorum_holds(pool, prompt) ? prompt : usable;
}

static uint8_t *blocks_of(const hr_io_channel *channel, uint32_t slot) {
    return channel->side->memory + hr_bytes_of((uint64_t)slot * HR_LEASE_BLOCKS);
}

/* One call to each of some members. */
typedef struct lease_call {
    hr_io_kind kind;
    uint32_t journal;
    uint64_t block;
    const hr_lease_record *record; /* for a write */
} lease_call;

static void add_call(hr_io_channel *channel, const lease_call *step, uint32_t slot) {
    hr_link *link = hr_link_at(channel->pool, slot);
    uint64_t block = hr_lease_block(link, step->journal) + step->block;
    if (step->kind == HR_IO_READ) {
        hr_io_batch_add(channel->side, HR_IO_READ, hr_link_uncached(link), block,
                        HR_RELEASE_BLOCK + 1, blocks_of(channel, slot));
    } else if (step->kind == HR_IO_FLUSH) {
        hr_io_batch_add_flush(channel->side, link);
    } else {
        hr_lease_record *copy = memset(blocks_of(channel, slot), 0, HR_BLOCK_BYTES);
        *copy = *step->record;
        copy->slot = slot;
        hr_seal(copy, sizeof *copy);
        hr_io_batch_add(channel->side, HR_IO_WRITE, link, block, 1, copy);
    }
}

/* Sets `reached` to the members whose calls have succeeded. */
static int run(hr_io_channel *channel, const lease_call *step, uint64_t members,
               uint64_t *reached) {
    *reached = 0;
    int status = hr_io_batch_renew(channel->pool, &channel->side,
                                   hr_bytes_of((uint64_t)HR_MAX_POOL_MEMBERS * HR_LEASE_BLOCKS));
    members = choose(channel->pool, members);
    for (uint32_t slot = 0; slot < HR_MAX_POOL_MEMBERS && !status; ++slot)
        if (members >> slot & 1)
            add_call(channel, step, slot);
    if (status || (status = hr_io_batch_run(channel, channel->side, HR_QUORATE)))
        return status;
    bool lacked_memory = false;
    for (uint32_t i = 0; i < channel->side->count; ++i) {
        const hr_call *call = &channel->side->calls[i];
        lacked_memory |= hr_call_status(call) == -ENOMEM;
        *reached |= hr_call_status(call) ? 0 : call->link->bit;
    }
    return lacked_memory && !hr_quorum_holds(channel->pool, *reached) ? hr_no_memory() : 0;
}

static bool is_sound(const hr_lease_record *record) {
    return memcmp(record->magic, HR_LEASE_MAGIC, HR_MAGIC_BYTES) == 0 &&
           hr_is_sealed(record, sizeof *record) && !record->host[sizeof record->host - 1] &&
           record->term_ms <= HR_MAX_LEASE_MS;
}

static const hr_lease_record *record_at(const hr_io_channel *channel, uint32_t slot,
                                        uint64_t block) {
    return (const hr_lease_record *)(blocks_of(channel, slot) + hr_bytes_of(block));
}

static bool is_released(const hr_io_channel *channel, const hr_lease_view *view, uint32_t slot) {
    for (uint32_t other = 0; other < HR_MAX_POOL_MEMBERS; ++other) {
        const hr_lease_record *release = record_at(channel, other, HR_RELEASE_BLOCK);
        if (view->answered >> other & 1 && release->session == view->claims[slot].session &&
            release->settled >> slot & 1 && is_sound(release))
            return true;
    }
    return false;
}

int hr_lease_read(hr_io_channel *channel, uint32_t journal, uint64_t members, hr_lease_view *view) {
    static const hr_lease_record blank;
    view->answered = view->unclaimed = view->damaged = 0;
    int status = run(channel, &(lease_call){HR_IO_READ, journal, HR_BID_BLOCK, NULL}, members,
                     &view->answered);
    if (status)
        return status;
    for (uint32_t slot = 0; slot < HR_MAX_POOL_MEMBERS; ++slot) {
        if (!(view->answered >> slot & 1))
            continue;
        view->bids[slot] = *record_at(channel, slot, HR_BID_BLOCK);
        view->claims[slot] = *record_at(channel, slot, HR_CLAIM_BLOCK);
        bool sound = is_sound(&view->claims[slot]);
        if (sound ? is_released(channel, view, slot)
                  : !memcmp(&view->claims[slot], &blank, sizeof blank))
            view->unclaimed |= 1ULL << slot;
        else if (!sound)
            view->damaged |= 1ULL << slot;
    }
    return 0;
}

int hr_lease_write(hr_io_channel *channel, uint32_t journal, uint64_t *members,
                   const hr_lease_record *record, uint64_t block) {
    return run(channel, &(lease_call){record ? HR_IO_WRITE : HR_IO_FLUSH, journal, block, record},
               *members, members);
}

int hr_lease_check_reach(const hr_io_channel *channel, uint64_t reached) {
    const hr_drives *pool = channel->pool;
    if (hr_quorum_holds(pool, reached))
        return 0;
    for (uint32_t i = 0; i < channel->side->count; ++i) {
        const hr_call *call = &channel->side->calls[i];
        int error = hr_call_status(call);
        if (error)
            return hr_set_error(error == -ENOSPC || error == -EDQUOT ? error : -EIO,
                                "the pool '%s' has no quorum for its lease; member '%s': %s",
                                pool->path, call->link->shown, strerror(-error));
    }
    return hr_quorum_refuse(pool);
}

hr_lease_record hr_lease_holder(const hr_lease_view *view, uint64_t session) {
    hr_lease_record holder = {0};
    /* A member that was away when its writer closed keeps that claim. The holder has the most. */
    uint64_t standing = view->answered & ~view->unclaimed & ~view->damaged;
    uint32_t best = hr_bits(view->unclaimed);
    for (uint64_t members = standing; members;) {
        const hr_lease_record *claim = &view->claims[hr_take_bit64(&members)];
        uint32_t count = claim->session == session ? HR_MAX_POOL_MEMBERS : 0;
        for (uint64_t others = standing; others;)
            count += view->claims[hr_take_bit64(&others)].session == claim->session;
        if (count > best || (count == best && claim->serial >= holder.serial)) {
            best = count;
            holder = *claim;
        }
    }
    return holder;
}

int hr_lease_find_unclaimed(hr_io_channel *channel, uint64_t *unclaimed) {
    hr_lease_view view;
    int status = 0;
    *unclaimed = UINT64_MAX;
    for (uint32_t journal = 0; journal < hr_journal_count(&channel->pool->label) && !status;
         ++journal) {
        status = hr_lease_read(channel, journal, UINT64_MAX, &view);
        /* Format 1 has left in those blocks whatever the drive held before. */
        bool is_unused = channel->pool->label.version == HR_FIRST_POOL_FORMAT;
        *unclaimed &= view.unclaimed | (is_unused ? view.damaged : 0);
    }
    return status;
}

/* Returns -1 for a member that is not a local file, or that a reader has opened. */
static int local_file(const hr_drives *pool, const hr_link *link) {
    return pool->writable && link && link->backend && link->is_local
               ? hr_innermost_layer(link->backend)->descriptor
               : -1;
}

int hr_lease_lock_files(const hr_drives *pool, uint32_t journal) {
    int result = 0;
    for (uint32_t slot = 0; slot < pool->label.member_count && result != -EBUSY; ++slot) {
        if (hr_out(pool) >> slot & 1)
            continue;
        int file = local_file(pool, hr_link_at(pool, slot));
        int status = file < 0 ? -ENOLCK : hr_take_token(file, (uint16_t)journal);
        result = status ? status : result;
    }
    return result;
}

void hr_lease_unlock_files(const hr_drives *pool, uint32_t journal) {
    for (const hr_link *link = pool->all_links; link; link = link->next)
        if (local_file(pool, link) >= 0)
            hr_return_token(local_file(pool, link), (uint16_t)journal);
}

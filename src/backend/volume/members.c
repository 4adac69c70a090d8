/* Adding and replacing members. A newcomer gets a label and a line in the pool file before the
 * table names it, so a crash in between leaves a harmless stranger, never a member out of reach.
 * Other writers would not find it, so there are none meanwhile. */
#include <inttypes.h>

#include "backend/volume/holders.h"
#include "backend/volume/journal.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/lease.h"
#include "backend/volume/names.h"
#include "backend/volume/pool_file.h"
#include "backend/volume/replay.h"
#include "backend/volume/space.h"
#include "backend/volume/upkeep.h"

typedef struct recruit {
    const char *name;
    const char *domain;
    bool force;
    uint32_t slot;
    hr_link *link;
    hr_member_entry entry;
} recruit;

/* What this pool has left on a store is no loss, unless it is another member that is needed. */
static int check_expendable(hr_io_channel *channel, const recruit *newcomer) {
    hr_drives *pool = channel->pool;
    hr_sighting sighting = {.link = newcomer->link};
    int status = hr_label_look(channel, &sighting, 1);
    free(sighting.table);
    if (status)
        return status;
    if (atomic_load_explicit(&newcomer->link->failure, memory_order_relaxed))
        return -EIO;
    if (!sighting.has_header || sighting.is_newer ||
        memcmp(sighting.label.pool_id, pool->label.pool_id, HR_POOL_ID_BYTES) != 0)
        return newcomer->force ? 0 : hr_recruit_check_blank(channel, newcomer->link);
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (pool->members[slot].id != sighting.label.member_id)
            continue;
        if (slot != newcomer->slot && !newcomer->force)
            return hr_set_error(-EEXIST, "'%s' is member %u of this pool, or a copy of it",
                                newcomer->link->shown, slot + 1);
        if (hr_drives_unsettled(pool) >> slot & 1)
            return hr_set_error(-EBUSY,
                                "writes to member %u may still reach '%s': try again in %u ms",
                                slot + 1, newcomer->link->shown, hr_lease_term_ms(&pool->label));
    }
    return 0;
}

static int examine(hr_io_channel *channel, recruit *newcomer) {
    int status = hr_recruit_open(channel->pool, newcomer->name, &newcomer->link);
    if (status || (status = check_expendable(channel, newcomer)))
        return status;
    return hr_recruit_describe(channel->pool, newcomer->link, newcomer->domain, &newcomer->entry);
}

/* Closes a newcomer that did not get its slot, so that its store is free again. */
static int dismiss(const recruit *newcomer, int status) {
    hr_link *link = newcomer->link;
    if (link && !link->bit && !atomic_load_explicit(&link->in_flight, memory_order_acquire))
        hr_link_close(link);
    return status;
}

/* Keeps other writers out of the pool, once those that it has are gone. */
static int be_alone(hr_pass *pass, const char *action) {
    hr_io_channel *channel = &pass->channel;
    hr_drives *pool = channel->pool;
    if (hr_journal_count(&pool->label) == 1)
        return 0;
    hr_need need = {.action = action, .whole_pool = true, .waiter = pass->waiter};
    int status = hr_holders_clear(channel, &need);
    if (status)
        return status;
    pool->label.alone = hr_own_journal(pool);
    pool->label_changed = true;
    return hr_label_unlock(channel, hr_replay_debts(channel));
}

/* Returns the first failure. */
static int admit_others(hr_io_channel *channel, int status) {
    hr_drives *pool = channel->pool;
    if (!pool->label.alone)
        return status;
    hr_saved_error saved = hr_error_save(status);
    int ended = hr_label_lock(channel);
    if (!ended) {
        pool->label.alone = 0;
        ended = hr_label_unlock(channel, hr_label_commit(channel));
    }
    return status ? hr_error_restore(&saved) : ended;
}

/* The journal is emptied, as the newcomer has no record in it. Under the label's lock. */
static int usher(hr_io_channel *channel, const recruit *newcomer) {
    int status = hr_journal_settle(channel, channel->pool->journal);
    if (status || (status = hr_label_commit(channel)) ||
        (status = hr_label_introduce(channel, newcomer->link, &newcomer->entry)))
        return status;
    return hr_pool_file_write(channel->pool, newcomer->link, false);
}

static void seat(hr_drives *pool, const recruit *newcomer) {
    pool->members[newcomer->slot] = newcomer->entry;
    pool->journal_ends[newcomer->slot] = hr_link_journals_end(newcomer->link);
    hr_label_forget_absence(pool, newcomer->slot);
    /* No repair is under way then, whose failure on an old member would count against the new. */
    pthread_rwlock_wrlock(&pool->in_place);
    hr_drives_seat(pool, newcomer->slot, newcomer->link);
    pthread_rwlock_unlock(&pool->in_place);
}

static int add(hr_pass *pass, recruit *newcomer) {
    hr_io_channel *channel = &pass->channel;
    hr_drives *pool = channel->pool;
    hr_label larger = pool->label;
    newcomer->slot = larger.member_count++;
    if (newcomer->slot == HR_MAX_POOL_MEMBERS ||
        hr_table_needs(pool, &larger) > hr_bytes_of(pool->label.table_blocks))
        return hr_set_error(-ENOSPC, "the pool '%s' can take no more members", pool->path);
    int status = examine(channel, newcomer);
    if (status || (status = hr_label_lock(channel)))
        return status;
    if (!(status = usher(channel, newcomer))) {
        seat(pool, newcomer);
        ++pool->label.member_count;
    }
    return hr_label_unlock(channel, status);
}

int hr_member_find(const hr_drives *pool, const char *name, uint32_t *slot) {
    char *kept = NULL;
    /* Any other failure is passed over, as its folder may be gone along with it. */
    if (hr_name_to_keep(pool->path, name, &kept) == -ENOMEM)
        return -ENOMEM;
    uint32_t count = pool->label.member_count;
    for (*slot = 0; *slot < count; ++*slot) {
        const hr_link *link = hr_link_at(pool, *slot);
        if ((kept && strcmp(kept, link->name) == 0) || strcmp(name, link->shown) == 0)
            break;
    }
    free(kept);
    if (*slot == count && *name && !name[strspn(name, "0123456789")])
        *slot = (uint32_t)MIN(strtoull(name, NULL, 10) - 1, count);
    if (*slot < count)
        return 0;
    char *shown = hr_name_shown(name);
    hr_set_error(-ENOENT, "'%s' is neither the name of a member of '%s' nor a number from 1 to %u",
                 shown ? shown : "", pool->path, count);
    free(shown);
    return -ENOENT;
}

/* Checks the extents that have a piece on the slot, and finds whether one needs that piece in order
 * to survive `margin` more losses. */
static int check_extents(const hr_drives *pool, const recruit *newcomer, uint32_t margin,
                         bool *is_needed) {
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        for (uint32_t e = 0; e < pool->volumes[v]->entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(pool->volumes[v], e, 0);
            uint32_t own = hr_pieces_on(&spot, 1ULL << newcomer->slot);
            if (own && hr_is_too_many(&spot, hr_lost_pieces(&spot)) &&
                hr_volume_check_available(spot.volume))
                return hr_set_error(-EIO, "%s. Bring members back, or delete the volume first",
                                    hr_last_error());
            uint32_t lost = hr_lost_pieces(&spot);
            *is_needed |= own & ~lost && hr_bits(own | lost) + margin > spot.volume->entry.parity;
            for (uint32_t piece = 0; own && spot.volume->entry.parity && piece < spot.volume->width;
                 ++piece)
                if (!(own >> piece & 1) &&
                    hr_same_domain(newcomer->entry.domain,
                                   pool->members[hr_piece_member(&spot, piece)].domain))
                    return hr_set_error(-EINVAL,
                                        "the volume '%s' would have two pieces of a stripe in the "
                                        "failure domain '%s'",
                                        spot.volume->entry.name, newcomer->entry.domain);
        }
    return 0;
}

static void set_heir(hr_drives *pool, hr_link *heir_of, hr_link *heir) {
    pthread_rwlock_wrlock(&pool->in_place);
    pool->heir_of = heir_of;
    pool->heir = heir;
    pthread_rwlock_unlock(&pool->in_place);
}

static int copy(hr_pass *pass, const recruit *newcomer) {
    hr_drives *pool = pass->channel.pool;
    /* With a label, it will not be taken for someone's data if the copy is stopped and repeated. */
    int status = hr_label_introduce(&pass->channel, newcomer->link, &newcomer->entry);
    if (status)
        return status;
    set_heir(pool, hr_link_at(pool, newcomer->slot), newcomer->link);
    status = hr_rebuild_onto_heir(pass);
    set_heir(pool, NULL, NULL);
    uint64_t lost = atomic_load_explicit(&pass->counts.lost, memory_order_relaxed);
    if (!status && lost && !newcomer->force)
        return hr_set_error(-EIO,
                            "%" PRIu64
                            " blocks of '%s' cannot be read, so it stays in the pool; to "
                            "replace it all the same, use --force",
                            lost, hr_link_at(pool, newcomer->slot)->shown);
    return status;
}

static void mark_stale(hr_drives *pool, uint32_t slot) {
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        for (uint32_t e = 0; e < pool->volumes[v]->entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(pool->volumes[v], e, 0);
            atomic_fetch_or_explicit(&spot.extent->stale, hr_pieces_on(&spot, 1ULL << slot),
                                     memory_order_seq_cst);
        }
}

/* Pieces from format 1 may leave a newcomer no more room for labels at its end than the old member.
 */
static int check_size(const hr_drives *pool, recruit *newcomer) {
    uint64_t pieces = hr_usage_of(pool, newcomer->slot).end;
    newcomer->entry.piece_count = MAX(newcomer->entry.piece_count, (uint32_t)pieces);
    if (hr_pieces_fitting(pool, newcomer->link, false) >= pieces)
        return 0;
    return hr_set_error(-ENOSPC, "'%s' has %" PRIu64 " bytes, and needs %" PRIu64 " to take over",
                        newcomer->link->shown, newcomer->link->backend->bytes,
                        hr_bytes_of(hr_fixed_blocks(pool, false) + pieces * pool->piece_blocks));
}

/* The old member and the new must never both vote for their slot. So the old one is the first to
 * hear of the swap, or, if it is out of reach, loses its vote before that. */
static int retire(hr_io_channel *channel, const recruit *newcomer) {
    hr_drives *pool = channel->pool;
    uint32_t slot = newcomer->slot;
    hr_member_entry old = pool->members[slot];
    uint64_t old_end = pool->journal_ends[slot];
    int status = 0;
    if (!(hr_out(pool) >> slot & 1)) {
        pool->members[slot] = newcomer->entry;
        pool->journal_ends[slot] = hr_link_journals_end(newcomer->link);
        status = hr_label_dismiss(channel, slot, &old);
        pool->members[slot] = old;
        pool->journal_ends[slot] = old_end;
    }
    if (status)
        return hr_drives_freeze(pool, status);
    if (!(hr_out(pool) >> slot & 1) || old.is_given_up)
        return 0;
    pool->members[slot].is_given_up = true;
    return hr_label_commit(channel);
}

/* Under the label's lock. */
static int swap(hr_io_channel *channel, const recruit *newcomer, bool is_copied) {
    hr_drives *pool = channel->pool;
    bool is_needed = false; /* Another member may have failed since the first look. */
    int status = usher(channel, newcomer);
    if (!status && !is_copied && !(status = check_extents(pool, newcomer, 0, &is_needed)) &&
        is_needed)
        status = hr_set_error(-EAGAIN, "another member has just failed: try again");
    if (status)
        return status;
    if (!is_copied)
        mark_stale(pool, newcomer->slot);
    pool->label.cursor = (struct hr_cursor){0};
    if ((status = retire(channel, newcomer)))
        return status;
    seat(pool, newcomer);
    status = hr_label_commit(channel);
    return status ? status : hr_pool_file_write(pool, NULL, false);
}

static int replace(hr_pass *pass, const char *old, recruit *newcomer) {
    hr_io_channel *channel = &pass->channel;
    hr_drives *pool = channel->pool;
    bool copies = false;
    int status = hr_member_find(pool, old ? old : "", &newcomer->slot);
    if (status)
        return status;
    if (!newcomer->domain)
        newcomer->domain = pool->members[newcomer->slot].domain;
    /* With no loss to spare, the old member may have the only good copy of a block. */
    if ((status = examine(channel, newcomer)) || (status = check_size(pool, newcomer)) ||
        (status = check_extents(pool, newcomer, 1, &copies)) ||
        (copies && (status = copy(pass, newcomer))) || (status = hr_label_lock(channel)))
        return status;
    return hr_label_unlock(channel, swap(channel, newcomer, copies));
}

static int check_flags(unsigned flags, const char *call) {
    return flags & ~(unsigned)HR_POOL_FORCE
               ? hr_set_error(-EINVAL, "%s: the only flag is HR_POOL_FORCE", call)
               : 0;
}

int hr_pool_add(hr_pool *pool, const char *member, const char *domain, unsigned flags) {
    recruit newcomer = {.name = member, .domain = domain, .force = flags};
    hr_pass pass;
    int status = check_flags(flags, __func__);
    if (status || (status = hr_pass_begin(pool, true, __func__, NULL, &pass)))
        return status;
    if (!(status = be_alone(&pass, "add a member")))
        status = admit_others(&pass.channel, dismiss(&newcomer, add(&pass, &newcomer)));
    return hr_pass_end(&pass, status);
}

int hr_pool_replace(hr_pool *pool, const char *old, const char *member, const char *domain,
                    unsigned flags, hr_upkeep *upkeep) {
    recruit newcomer = {.name = member, .domain = domain, .force = flags};
    hr_pass pass;
    int status = check_flags(flags, __func__);
    if (status || (status = hr_pass_begin(pool, true, __func__, upkeep, &pass)))
        return status;
    if (!(status = be_alone(&pass, "replace a member")))
        status = admit_others(&pass.channel, dismiss(&newcomer, replace(&pass, old, &newcomer)));
    return hr_pass_end(&pass, status ? status : hr_rebuild_stale(&pass));
}

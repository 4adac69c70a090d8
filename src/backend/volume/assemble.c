/* From stores in any order to a pool: which label is in force, and who is who. */
#include <inttypes.h>

#include "backend/volume/history.h"
#include "backend/volume/label.h"
#include "backend/volume/names.h"
#include "backend/volume/pool_file.h"

typedef struct muster {
    hr_drives *pool;
    uint32_t count;
    const hr_sighting *newest;
    hr_sighting sightings[];
} muster;

void hr_drives_seat(hr_drives *pool, uint32_t slot, hr_link *link) {
    hr_link_uncached(link)->bit = link->bit = 1ULL << slot;
    hr_link_place_journals(link, &pool->label, pool->journal_ends[slot]);
    atomic_store_explicit(&pool->links[slot], link, memory_order_release);
    atomic_fetch_and_explicit(&pool->shunned, ~link->bit, memory_order_relaxed);
    if (atomic_load_explicit(&link->failure, memory_order_relaxed))
        atomic_fetch_or_explicit(&pool->out, link->bit, memory_order_seq_cst);
    else
        atomic_fetch_and_explicit(&pool->out, ~link->bit, memory_order_seq_cst);
}

static bool is_candidate(const hr_sighting *sighting) {
    return !atomic_load_explicit(&sighting->link->failure, memory_order_relaxed);
}

static bool is_newer_than(const hr_sighting *sighting, const hr_sighting *other) {
    return !other || hr_label_follows(&sighting->label, other->label.floor, other->label.epoch);
}

static int refuse_divergence(const muster *all, const hr_sighting *other) {
    return hr_set_error(-EUCLEAN,
                        "'%s' and '%s' have each been written while the other was away. "
                        "Take the side to give up out of '%s', and then replace it",
                        all->newest->link->shown, other->link->shown, all->pool->path);
}

static int sift(muster *all, hr_sighting *sighting, const uint8_t *id) {
    hr_drives *pool = all->pool;
    hr_link *link = sighting->link;
    if (!is_candidate(sighting))
        return hr_set_error(-EIO, "member '%s': %s", link->shown, link->reason);
    if (!sighting->has_header)
        return hr_link_reject(pool, link, HR_MEMBER_FOREIGN, -EMEDIUMTYPE, "it has no pool label");
    if (memcmp(sighting->label.pool_id, id, HR_POOL_ID_BYTES) != 0)
        return hr_link_reject(pool, link, HR_MEMBER_FOREIGN, -EMEDIUMTYPE,
                              "it belongs to another pool");
    if (sighting->is_newer)
        return hr_set_error(
            -EPROTONOSUPPORT,
            "the pool '%s' needs a newer Headrace: '%s' has format %u with features "
            "%#" PRIx64 ", and this release reads up to format %d",
            pool->path, link->shown, sighting->label.version, sighting->label.features,
            HR_POOL_FORMAT);
    if (!sighting->has_label)
        return hr_link_reject(pool, link, HR_MEMBER_FOREIGN, -EBADMSG,
                              "it is cut short, or both its labels are damaged");
    if (is_newer_than(sighting, all->newest))
        all->newest = sighting;
    return 0;
}

/* A member of a copy of the pool may have the highest floor of all. Then the side with more members
 * is the pool, and if they are as many, nothing says which is. */
static int choose_history(muster *all) {
    const hr_sighting *rival = NULL;
    uint32_t own = 0;
    uint32_t forked = 0;
    for (const hr_sighting *at = all->sightings; at < all->sightings + all->count; ++at) {
        bool forks = is_candidate(at) && hr_history_forks(&all->newest->label, &at->label);
        own += is_candidate(at) && !forks;
        forked += forks;
        if (forks && is_newer_than(at, rival))
            rival = at;
    }
    if (rival && forked == own)
        return refuse_divergence(all, rival);
    if (rival && forked > own)
        all->newest = rival;
    return 0;
}

static int adopt_newest(muster *all, const uint8_t *id) {
    hr_drives *pool = all->pool;
    for (uint32_t i = 0; i < all->count; ++i) {
        int status = sift(all, &all->sightings[i], id ? id : all->sightings->label.pool_id);
        if (status == -EPROTONOSUPPORT || (status && !id))
            return status;
    }
    if (!all->newest)
        return hr_set_error(-EIO, "none of the %u members of the pool '%s' can be used; '%s': %s",
                            all->count, pool->path, all->sightings->link->shown,
                            all->sightings->link->reason);
    int status = choose_history(all);
    if (status)
        return status;
    pool->label = all->newest->label;
    pool->read_session = pool->label.session;
    pool->read_epoch = pool->label.epoch;
    pool->piece_blocks = pool->label.piece_blocks;
    pool->first_piece_block = hr_first_piece_block(&pool->label);
    return hr_table_decode(pool, all->newest->table);
}

/* Returns member_count if there is no such member. */
static uint32_t slot_of(const hr_drives *pool, uint64_t member_id) {
    uint32_t slot = 0;
    while (slot < pool->label.member_count && pool->members[slot].id != member_id)
        ++slot;
    return slot;
}

/* Whether an absent member has meanwhile been written as part of a pool without the others. */
static bool has_diverged(const hr_drives *pool, const hr_sighting *sighting, uint32_t slot) {
    if (!pool->members[slot].absent_since ||
        sighting->label.floor < pool->members[slot].absent_since)
        return false;
    for (size_t i = 0; i < sighting->label.member_count; ++i) {
        hr_member_entry theirs;
        memcpy(&theirs, sighting->table + i * sizeof theirs, sizeof theirs);
        uint32_t ours = slot_of(pool, theirs.id);
        if (!theirs.absent_since && ours < pool->label.member_count &&
            !pool->members[ours].absent_since)
            return false;
    }
    return true;
}

/* Whether the member has been written by a writer that this pool has never had. */
static bool is_from_a_copy(const hr_drives *pool, const hr_label *label, uint32_t slot) {
    uint64_t floor = pool->members[slot].floor;
    if (label->epoch < floor)
        return hr_history_forks(&pool->label, label);
    return !hr_history_has(&pool->label, label->session, label->epoch) &&
           (label->epoch == floor ||
            !hr_history_has(&pool->label, label->floor_session, label->floor));
}

static void vet(hr_drives *pool, const hr_sighting *sighting, uint32_t slot) {
    const hr_member_entry *member = &pool->members[slot];
    uint64_t needed = hr_bytes_of(MAX(hr_pieces_end(pool, slot), pool->journal_ends[slot]));
    if (sighting->label.epoch < member->floor)
        hr_link_reject(pool, sighting->link, HR_MEMBER_STALE, -ESTALE,
                       "it is an old copy, from epoch %" PRIu64 " of %" PRIu64,
                       sighting->label.epoch, pool->label.epoch);
    else if (sighting->link->backend->bytes < needed)
        hr_link_reject(pool, sighting->link, HR_MEMBER_MISSING, -ENODATA,
                       "it is cut short: it has %" PRIu64 " bytes of %" PRIu64,
                       sighting->link->backend->bytes, needed);
}

static int seat_by_label(muster *all) {
    hr_drives *pool = all->pool;
    const hr_sighting *seated[HR_MAX_POOL_MEMBERS] = {0};
    for (uint32_t i = 0; i < all->count; ++i) {
        const hr_sighting *sighting = &all->sightings[i];
        if (!is_candidate(sighting))
            continue;
        uint32_t slot = slot_of(pool, sighting->label.member_id);
        if (slot == pool->label.member_count) {
            hr_link_reject(pool, sighting->link, HR_MEMBER_FOREIGN, -EMEDIUMTYPE,
                           "it has been replaced, or never finished joining");
            continue;
        }
        if (has_diverged(pool, sighting, slot))
            return refuse_divergence(all, sighting);
        if (is_from_a_copy(pool, &sighting->label, slot)) {
            hr_link_reject(pool, sighting->link, HR_MEMBER_FOREIGN, -EMEDIUMTYPE,
                           "it has been written as part of a copy of this pool");
            continue;
        }
        const hr_sighting *rival = seated[slot];
        if (is_newer_than(sighting, rival))
            seated[slot] = sighting;
        if (rival)
            hr_link_reject(pool, (seated[slot] == rival ? sighting : rival)->link,
                           HR_MEMBER_FOREIGN, -EMEDIUMTYPE, "it is a copy of member %u", slot + 1);
    }
    pool->seen_floor = all->newest->newest_floor;
    pool->seen_epoch = all->newest->newest_epoch;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (seated[slot]) {
            vet(pool, seated[slot], slot);
            /* A commit that was cut short may have raised its floor on a member that is away. That
             * is known on its return because the next writer takes in what the others have. */
            hr_label_take_in(pool, seated[slot]);
            hr_drives_seat(pool, slot, seated[slot]->link);
        }
    return 0;
}

/* Links that no label vouches for lend their names to the empty slots: first to the slots of their
 * own lines in the pool file, then to any. */
static int seat_the_rest(muster *all) {
    hr_drives *pool = all->pool;
    for (uint32_t slot = 0; slot < MIN(pool->label.member_count, all->count); ++slot)
        if (!hr_link_at(pool, slot) && !all->sightings[slot].link->bit)
            hr_drives_seat(pool, slot, all->sightings[slot].link);
    for (uint32_t slot = 0, next = 0; slot < pool->label.member_count; ++slot) {
        if (hr_link_at(pool, slot))
            continue;
        while (next < all->count && all->sightings[next].link->bit)
            ++next;
        hr_link *link = next < all->count ? all->sightings[next].link : NULL;
        if (!link) {
            if (!(link = hr_link_new(pool, HR_NO_NAME)))
                return -ENOMEM;
            hr_link_open(pool, link, true); /* which only says that it cannot be found */
        }
        hr_drives_seat(pool, slot, link);
    }
    return 0;
}

int hr_assemble(hr_io_channel *channel, hr_link **links, uint32_t count, const uint8_t *id) {
    muster *all = calloc(1, sizeof *all + count * sizeof *all->sightings);
    if (!all)
        return hr_no_memory();
    *all = (muster){.pool = channel->pool, .count = count};
    for (uint32_t i = 0; i < count; ++i)
        all->sightings[i].link = links[i];
    int status = hr_label_look(channel, all->sightings, count);
    if (!status && !(status = adopt_newest(all, id)) && !(status = seat_by_label(all)))
        status = seat_the_rest(all);
    for (uint32_t i = 0; i < count; ++i)
        free(all->sightings[i].table);
    free(all);
    return status;
}

/* Bringing an open pool up to the label that another writer has committed. */
#include "backend/volume/history.h"
#include "backend/volume/label.h"
#include "backend/volume/quorum.h"

static int refuse(const hr_drives *pool, const char *what) {
    return hr_set_error(-ESTALE, "another writer has %s the pool '%s': open it again", what,
                        pool->path);
}

/* What may change only while the pool has one writer, who is then this one. */
static bool has_same_frame(const hr_drives *pool, const hr_drives *read) {
    const hr_label *old = &pool->label;
    const hr_label *new = &read->label;
    bool same =
        old->member_count == new->member_count &&
        old->lease_ms == new->lease_ms &&hr_journal_count(old) == hr_journal_count(new) &&
        old->write_features == new->write_features && old->table_blocks == new->table_blocks &&
        old->journal_blocks == new->journal_blocks && old->later_blocks == new->later_blocks &&
        old->piece_blocks == new->piece_blocks && !*new->writer_host;
    for (uint32_t slot = 0; same && slot < old->member_count; ++slot) {
        const hr_member_entry *before = &pool->members[slot];
        const hr_member_entry *now = &read->members[slot];
        same = before->id == now->id && before->is_given_up == now->is_given_up &&
               (now->absent_since || !(pool->stored_absent >> slot & 1));
    }
    return same;
}

/* Reads may be using the volume, but not the extents that it gains. */
static int update_volume(hr_volume *volume, const hr_volume *read) {
    uint32_t old = volume->entry.extent_count;
    if (read->entry.extent_count < old || read->width != volume->width)
        return refuse(volume->pool, "remade a volume of");
    int status = hr_volume_set_extent_count(volume, read->entry.extent_count);
    for (uint32_t e = 0; e < read->entry.extent_count && !status; ++e) {
        hr_spot from = hr_spot_in(read, e, 0);
        hr_volume_extent *to = hr_spot_in(volume, e, 0).extent;
        if (e >= old)
            memcpy(to->places, from.extent->places, volume->width * sizeof *to->places);
        atomic_store_explicit(&to->stale, hr_stale_pieces(&from), memory_order_seq_cst);
    }
    if (status)
        hr_volume_set_extent_count(volume, old);
    else
        volume->entry.bytes = read->entry.bytes;
    return status;
}

/* The pool keeps the volumes that it has, and takes the new ones. `read` gets the rest. */
static int adopt_volumes(hr_drives *pool, hr_drives *read) {
    for (uint32_t i = 0; i < pool->label.volume_count; ++i) {
        hr_volume *volume = pool->volumes[i];
        const hr_volume *now = hr_volume_with_id(read, volume->entry.id);
        int status = now              ? update_volume(volume, now)
                     : volume->stores ? refuse(pool, "deleted an open volume of")
                                      : 0;
        if (status)
            return status;
    }
    for (uint32_t i = 0; i < pool->label.volume_count; ++i)
        for (uint32_t j = 0; j < read->label.volume_count; ++j)
            if (pool->volumes[i]->entry.id == read->volumes[j]->entry.id) {
                hr_volume *copy = read->volumes[j];
                read->volumes[j] = pool->volumes[i];
                pool->volumes[i] = copy;
                break;
            }
    for (uint32_t i = 0; i < HR_MAX_VOLUMES; ++i) {
        hr_volume *taken = read->volumes[i];
        read->volumes[i] = pool->volumes[i];
        pool->volumes[i] = taken;
        if (taken && taken->pool != pool)
            taken->pool = pool;
    }
    return 0;
}

static int adopt_decoded(hr_drives *pool, hr_drives *read) {
    if (hr_history_forks(&read->label, &pool->label) || !has_same_frame(pool, read))
        return refuse(pool, "changed the members or the settings of");
    if (pool->has_joined && read->label.journals[pool->journal].session != pool->session)
        return refuse(pool, "taken this one's place in");
    int status = adopt_volumes(pool, read);
    if (status)
        return status;
    pthread_rwlock_wrlock(&pool->in_place);
    pool->label = read->label;
    pthread_rwlock_unlock(&pool->in_place);
    memcpy(pool->members, read->members, sizeof pool->members);
    memcpy(pool->absences, read->absences, sizeof pool->absences);
    hr_range *old = pool->ranges;
    pool->ranges = read->ranges;
    pool->range_count = read->range_count;
    read->ranges = old;
    pool->read_session = pool->label.session;
    pool->read_epoch = pool->label.epoch;
    /* Only the second round of a commit shows that every member has the first. */
    pool->label_changed |= pool->label.floor + 1 != pool->label.epoch;
    hr_quorum_follow_label(pool);
    return 0;
}

static int adopt(hr_drives *pool, const hr_sighting *newest) {
    if (newest->label.session == pool->read_session && newest->label.epoch == pool->read_epoch)
        return 0;
    /* An opener's label may have come from a member that it dismisses, and be on no other. */
    if (!pool->has_joined && !hr_label_follows(&newest->label, pool->label.floor, pool->read_epoch))
        return 0;
    hr_drives *read = calloc(1, sizeof *read);
    if (!read)
        return hr_no_memory();
    read->path = pool->path;
    read->label = newest->label;
    read->piece_blocks = read->label.piece_blocks;
    read->first_piece_block = hr_first_piece_block(&read->label);
    int status = hr_table_decode(read, newest->table);
    if (!status)
        status = adopt_decoded(pool, read);
    hr_table_free(read);
    free(read);
    return status;
}

static int adopt_newest(hr_drives *pool, const hr_sighting *sightings, uint32_t count) {
    const hr_sighting *newest = NULL;
    uint64_t seen = 0;
    for (const hr_sighting *at = sightings; at < sightings + count; ++at) {
        if (at->is_newer)
            return refuse(pool, "upgraded");
        if (!at->has_label || memcmp(at->label.pool_id, pool->label.pool_id, HR_POOL_ID_BYTES) != 0)
            continue;
        seen |= at->link->bit;
        if (!newest || hr_label_follows(&at->label, newest->label.floor, newest->label.epoch))
            newest = at;
    }
    if (!newest || !hr_quorum_holds(pool, seen))
        return hr_quorum_refuse(pool);
    int status = adopt(pool, newest);
    for (uint32_t i = 0; i < count && !status; ++i)
        if (seen & sightings[i].link->bit)
            hr_label_take_in(pool, &sightings[i]);
    return status || hr_quorum_commits(pool, seen) ? status : hr_quorum_refuse(pool);
}

int hr_label_refresh(hr_io_channel *channel) {
    hr_drives *pool = channel->pool;
    hr_sighting *sightings = calloc(pool->label.member_count, sizeof *sightings);
    if (!sightings)
        return hr_no_memory();
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        if (hr_out(pool) >> slot & 1)
            continue;
        sightings[count++].link = hr_link_at(pool, slot);
        hr_link_drop_cache(hr_link_at(pool, slot));
    }
    int status = hr_label_look(channel, sightings, count);
    if (!status && !(status = adopt_newest(pool, sightings, count)) && pool->has_joined)
        hr_label_hold_back(pool);
    while (count)
        free(sightings[--count].table);
    free(sightings);
    return status;
}

void hr_label_hold_back(hr_drives *pool) {
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        if (pool->members[slot].absent_since)
            hr_link_fail(pool, hr_link_at(pool, slot), HR_HELD_BACK);
}

#include "backend/volume/commit.h"

#include "backend/volume/holding.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/pages.h"
#include "backend/volume/workers.h"

enum {
    MAX_BANDS = 4096 /* in a transaction */
};

/* Works out how much of a batch fits in the records. */
typedef struct planner {
    hr_committer *committer;
    uint32_t load[HR_MAX_POOL_MEMBERS]; /* in blocks */
    hr_spot mapped;                     /* the extent that `map` is of */
    hr_page map;
    bool map_is_counted;
} planner;

void hr_committer_open(hr_drives *pool, hr_committer *committer) {
    *committer = (hr_committer){.bands = malloc(MAX_BANDS * sizeof(hr_band_write))};
    int status = hr_io_channel_open(pool, &committer->channel);
    if (status || !committer->bands)
        hr_drives_freeze(pool, status ? status : hr_no_memory());
}

void hr_committer_close(hr_committer *committer) {
    hr_io_batch_release(committer->records.io_batch);
    hr_io_channel_close(&committer->channel);
    free(committer->bands);
}

/* A full disk is worth naming. */
static void fail_volume(const hr_spot *spot, int status) {
    for (uint32_t lost = hr_lost_pieces(spot); lost && status == -EIO;) {
        const hr_link *link = hr_piece_link(spot, hr_take_bit(&lost));
        int failure = atomic_load_explicit(&link->failure, memory_order_relaxed);
        status = failure == -ENOSPC || failure == -EDQUOT ? failure : status;
    }
    hr_volume_fail(spot->volume, status);
}

static void count_page(uint32_t *load, const hr_spot *spot, uint32_t index) {
    for (uint32_t copy = 0; copy <= spot->volume->entry.parity; ++copy)
        ++load[hr_piece_member(spot, hr_page_piece(spot->volume, index, copy))];
}

/* Adds what the stripe may put in the journal. Returns false if a record has no room for it. */
static bool count_stripe(planner *plan, const hr_stripe_write *write, bool starts_band) {
    const hr_spot *spot = &write->spot;
    const hr_drives *pool = spot->volume->pool;
    uint32_t width = spot->volume->width;
    uint32_t index = hr_page_index(spot);
    bool band_is_new = !hr_map_has(&plan->map, index - 1);
    uint32_t sums[HR_MAX_WIDTH * HR_ROWS];
    uint32_t stamp = 0;
    bool known = hr_page_peek(spot, index, hr_first_word(spot), width * HR_ROWS, sums, &stamp);
    for (size_t role = 0; role < width && !band_is_new; ++role)
        plan->load[hr_piece_member(spot, hr_role_piece(spot, (uint32_t)role))] +=
            hr_bits(write->rows[role] & (known ? hr_written_rows(sums + role * HR_ROWS) : ~0U));
    if (starts_band)
        count_page(plan->load, spot, index);
    if (band_is_new && !plan->map_is_counted)
        count_page(plan->load, spot, 0);
    plan->map_is_counted |= band_is_new;
    for (uint32_t piece = 0; piece < width; ++piece)
        if (plan->load[hr_piece_member(spot, piece)] >
            hr_journal_capacity(&pool->label, pool->journal))
            return false;
    return true;
}

/* Returns false, and fails the volume, if the stripe cannot be written. */
static bool load_map(planner *plan, const hr_spot *spot) {
    int status = hr_volume_failure(spot->volume);
    if (!status && hr_is_too_many(spot, hr_lost_pieces(spot)))
        status = -EIO;
    if (!status && plan->mapped.extent != spot->extent) {
        status = hr_page_load(&plan->committer->channel, spot, 0, HR_PAGE_CACHED, &plan->map, NULL);
        plan->mapped = *spot;
        plan->map_is_counted = false;
    }
    if (status)
        fail_volume(spot, status);
    return !status;
}

/* Divides the chunks from `first` on into bands, and returns the first that must wait. */
static uint32_t plan_bands(hr_committer *committer, uint32_t first) {
    planner plan = {.committer = committer};
    hr_band_write *band = NULL;
    hr_stripe_write write;
    committer->band_count = 0;
    for (; first < committer->batch->chunk_count; first = write.end) {
        hr_stripe_write_at(committer->batch, first, &write);
        if (!load_map(&plan, &write.spot))
            continue;
        bool starts_band = !band || band->spot.extent != write.spot.extent ||
                           hr_page_index(&band->spot) != hr_page_index(&write.spot);
        bool is_new = !hr_map_has(&plan.map, hr_page_index(&write.spot) - 1);
        bool shares = hr_page_is_shared(&write.spot, hr_page_index(&write.spot)) ||
                      (is_new && hr_page_is_shared(&write.spot, 0));
        if (band &&
            (shares != committer->shares || (starts_band && committer->band_count == MAX_BANDS)))
            break;
        if (!count_stripe(&plan, &write, starts_band) && band)
            break;
        committer->shares = shares;
        if (starts_band) {
            band = &committer->bands[committer->band_count++];
            *band = (hr_band_write){.first = first, .spot = write.spot, .is_new = is_new};
        }
        band->end = write.end;
    }
    return first;
}

/* So that a shared map changes only once, it gets every band that this writer has to itself.
 * Nothing refers to their blank pages until the map is committed. */
static int enter_own_bands(hr_committer *committer, const hr_spot *spot, hr_page *map) {
    uint32_t present = ~hr_pieces_on(spot, committer->out);
    int status = 0;
    for (uint32_t band = 0; band < spot->volume->extent_bands && !status; ++band) {
        if (hr_map_has(map, band) || hr_page_is_shared(spot, band + 1))
            continue;
        hr_page blank;
        hr_page_blank(spot, band + 1, &blank);
        hr_seal(&blank, sizeof blank);
        status = hr_page_store(&committer->channel, spot, &blank, present, NULL);
        map->words[band / 32] |= 1U << band % 32;
    }
    return status;
}

/* Enters the bands that are written for the first time in their extents' maps. */
static void update_maps(hr_committer *committer) {
    hr_page map;
    for (uint32_t i = 0; i < committer->band_count;) {
        hr_band_write *leader = &committer->bands[i++];
        if (!leader->is_new || leader->status ||
            (leader->status =
                 hr_page_load(&committer->channel, &leader->spot, 0, HR_PAGE_CACHED, &map, NULL)))
            continue;
        for (--i;
             i < committer->band_count && committer->bands[i].spot.extent == leader->spot.extent;
             ++i) {
            uint32_t band = hr_page_index(&committer->bands[i].spot) - 1;
            map.words[band / 32] |= 1U << band % 32;
        }
        if (hr_page_is_shared(&leader->spot, 0))
            leader->status = enter_own_bands(committer, &leader->spot, &map);
        if (!leader->status && !(leader->map = hr_journal_page(committer, &leader->spot, &map)))
            leader->status = -EIO;
    }
}

static bool all_prepared(const hr_committer *committer) {
    bool all = true;
    for (uint32_t i = 0; i < committer->band_count; ++i) {
        const hr_band_write *band = &committer->bands[i];
        if (band->status)
            fail_volume(&band->spot, band->status);
        all &= !band->status;
    }
    return all;
}

/* The skipped pieces that a rebuild has begun. */
static uint32_t pieces_in_rebuild(const hr_spot *spot, uint32_t skipped) {
    const struct hr_cursor *cursor = &spot->volume->pool->label.cursor;
    return cursor->volume_id == spot->volume->entry.id && cursor->extent == spot->extent_index
               ? cursor->pieces & skipped
               : 0;
}

/* Only a volume's holders clear its stale pieces, so what is stale needs no look at the label. But
 * the label may tell of members that others have lost, and of more stale pieces. The transaction
 * must then be planned again: an extent with too many could never be rebuilt. */
static int mark_skipped_stale(hr_committer *committer) {
    hr_drives *pool = committer->channel.pool;
    bool is_news = false;
    for (uint32_t i = 0; committer->out && i < committer->band_count; ++i) {
        const hr_spot *spot = &committer->bands[i].spot;
        uint32_t skipped = hr_pieces_on(spot, committer->out);
        is_news |= skipped & ~hr_stale_pieces(spot) || pieces_in_rebuild(spot, skipped);
    }
    int status = is_news ? hr_label_lock(&committer->channel) : 0;
    if (status || !is_news)
        return status;
    if (hr_out(pool) != committer->out)
        return (status = hr_label_unlock(&committer->channel, 0)) ? status : -EAGAIN;
    for (uint32_t i = 0; i < committer->band_count; ++i) {
        const hr_spot *spot = &committer->bands[i].spot;
        uint32_t skipped = hr_pieces_on(spot, committer->out);
        atomic_fetch_or_explicit(&spot->extent->stale, skipped, memory_order_seq_cst);
        pool->label.cursor.pieces &= ~pieces_in_rebuild(spot, skipped);
    }
    return hr_label_unlock(&committer->channel, hr_label_commit(&committer->channel));
}

/* Steps 1 and 2. Returns -EAGAIN if a member or a volume has dropped out meanwhile. */
static int stage(hr_committer *committer, uint32_t first, uint32_t *end) {
    hr_io_channel *channel = &committer->channel;
    hr_drives *pool = channel->pool;
    committer->out = hr_out(pool);
    *end = plan_bands(committer, first);
    if (committer->band_count && committer->shares && !committer->may_share) {
        int status = hr_sharing_begin(channel);
        committer->may_share = !status;
        return status ? status : -EAGAIN;
    }
    int status = hr_records_begin(pool, &committer->records);
    if (status || !committer->band_count)
        return status;
    hr_pool_workers_spread(channel, committer->band_count, hr_band_prepare, committer);
    update_maps(committer);
    if (hr_out(pool) != committer->out || !all_prepared(committer))
        return -EAGAIN;
    if ((status = hr_records_write(channel, &committer->records)))
        return status;
    if (hr_out(pool) != committer->out)
        return -EAGAIN;
    if ((status = mark_skipped_stale(committer)) || (status = hr_label_commit_changes(channel)))
        return status;
    return hr_out(pool) != committer->out ? -EAGAIN : 0;
}

static void publish(const hr_volume *volume, const hr_page *page) {
    hr_page_put(volume, page);
    hr_edge_put(volume, page);
}

static int write_in_place(hr_committer *committer) {
    hr_drives *pool = committer->channel.pool;
    pthread_rwlock_wrlock(&pool->in_place);
    int status = hr_records_apply(&committer->channel, &committer->records);
    for (uint32_t i = 0; i < committer->band_count && !status; ++i) {
        const hr_band_write *band = &committer->bands[i];
        publish(band->spot.volume, band->page);
        if (band->map)
            publish(band->spot.volume, band->map);
    }
    pthread_rwlock_unlock(&pool->in_place);
    return status;
}

static int transact(hr_committer *committer, uint32_t first, uint32_t *end) {
    hr_io_channel *channel = &committer->channel;
    int status = hr_drives_check_frozen(channel->pool);
    if (status || (status = hr_label_check_unmoved(channel)))
        return status;
    do
        status = stage(committer, first, end);
    while (status == -EAGAIN);
    if (!status && committer->band_count && !(status = hr_journal_mark(channel)) &&
        !(status = write_in_place(committer)))
        status = hr_label_commit_changes(channel);
    if (committer->may_share)
        status = hr_sharing_end(channel, status);
    committer->may_share = false;
    return status;
}

void hr_commit(hr_committer *committer, hr_dirty_batch *batch) {
    hr_drives *pool = committer->channel.pool;
    hr_dirty_sort(batch);
    committer->batch = batch;
    for (uint32_t first = 0, end = 0; first < batch->chunk_count; first = end) {
        hr_turn_take(pool);
        int status = transact(committer, first, &end);
        if (status)
            hr_drives_freeze(pool, status);
        hr_turn_give(pool);
        if (!status)
            continue;
        for (end = first; end < batch->chunk_count; ++end) {
            const hr_dirty_chunk *chunk = batch->sorted[end];
            hr_spot spot = hr_spot_of(chunk->volume, chunk->number / chunk->volume->entry.data);
            fail_volume(&spot, status);
        }
    }
}

/* Filling stale pieces from the others. Transactions write to stale pieces too, so what has been
 * rebuilt stays current, and a piece can be trusted again once the pass is beyond its end. */
#include "backend/volume/frame.h"
#include "backend/volume/holders.h"
#include "backend/volume/label.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/replay.h"
#include "backend/volume/upkeep.h"

enum {
    CHECKPOINT_INTERVAL = HR_SECOND
};

static int rebuild_stripe(hr_io_channel *channel, hr_pass *pass, const hr_spot *spot,
                          const hr_page *page) {
    hr_fetch fetch = {
        .spot = spot, .sums = page->words + hr_first_word(spot), .counts = &pass->counts};
    for (size_t role = 0; role < spot->volume->width; ++role)
        if (pass->pieces >> hr_role_piece(spot, (uint32_t)role) & 1)
            fetch.wanted[role] = hr_written_rows(fetch.sums + role * HR_ROWS);
    int status = hr_frame_fetch(channel, &fetch);
    if (status && (status != -EIO || hr_is_too_many(spot, hr_lost_pieces(spot))))
        return status;
    if ((status = hr_io_batch_renew(channel->pool, &channel->frame, 0)))
        return status;
    for (uint32_t role = 0; role < spot->volume->width; ++role) {
        uint32_t rows = fetch.wanted[role];
        hr_frame_add(channel, HR_IO_WRITE, spot, role, rows, pass->instead);
        hr_counter_add(&pass->counts.bytes, hr_bytes_of(hr_bits(rows)));
    }
    return hr_io_batch_run(channel, channel->frame, HR_PATIENT);
}

static int rebuild_band(hr_io_channel *channel, hr_pass *pass, hr_spot spot) {
    hr_page page;
    uint32_t index = hr_page_index(&spot);
    int status = hr_page_load(channel, &spot, index, HR_PAGE_STORED, &page, &pass->counts);
    if (status == -EIO && !hr_is_too_many(&spot, hr_lost_pieces(&spot))) {
        /* An old copy of the page must not pass for the lost one. This one is not sealed. */
        hr_counter_add(&pass->counts.lost, 1);
        hr_page_blank(&spot, index, &page);
        return hr_page_store(channel, &spot, &page, pass->pieces, pass->instead);
    }
    for (uint32_t end = hr_band_end(&spot); spot.stripe < end && !status; ++spot.stripe)
        status = rebuild_stripe(channel, pass, &spot, &page);
    return status ? status : hr_page_store(channel, &spot, &page, pass->pieces, pass->instead);
}

/* The map comes last, when no step gives up the turn between loading it and storing it. */
static int finish_extent(hr_pass *pass) {
    int status = hr_page_load(&pass->channel, &pass->spot, 0, HR_PAGE_CACHED, &pass->map, NULL);
    if (status)
        return hr_set_error(status, "cannot read a map of the volume '%s': %s",
                            pass->spot.volume->entry.name, strerror(-status));
    return hr_page_store(&pass->channel, &pass->spot, &pass->map, pass->pieces, pass->instead);
}

/* The stale pieces that are present, unless they cannot be rebuilt. */
static uint32_t pieces_to_rebuild(const hr_spot *spot) {
    if (hr_is_too_many(spot, hr_lost_pieces(spot)))
        return 0;
    return hr_stale_pieces(spot) & ~hr_pieces_on(spot, hr_out(spot->volume->pool));
}

/* Makes the work on extents `*first` to `end`, and on the start of the next, durable and known. */
static int checkpoint(hr_pass *pass, const hr_volume *volume, uint32_t *first, uint32_t end) {
    hr_drives *pool = pass->channel.pool;
    int status = hr_flush_members(&pass->channel, NULL);
    if (status || (status = hr_label_lock(&pass->channel)))
        return status;
    for (; *first < end; ++*first) {
        hr_spot spot = hr_spot_in(volume, *first, 0);
        uint32_t rebuilt = pieces_to_rebuild(&spot);
        atomic_fetch_and_explicit(&spot.extent->stale, ~rebuilt, memory_order_seq_cst);
        pool->label_changed |= rebuilt != 0;
    }
    if (pool->label.cursor.volume_id == volume->entry.id && pool->label.cursor.extent < end)
        pool->label.cursor = (struct hr_cursor){0};
    if (end < volume->entry.extent_count) {
        pool->label.cursor =
            (struct hr_cursor){.volume_id = volume->entry.id,
                               .extent = end,
                               .band = pass->band,
                               .pieces = pass->pieces & pieces_to_rebuild(&pass->spot)};
        pool->label_changed = true;
    }
    return hr_label_unlock(&pass->channel, hr_label_commit_changes(&pass->channel));
}

static void enter_extent(hr_pass *pass, const hr_volume *volume, uint32_t extent) {
    const struct hr_cursor *cursor = &volume->pool->label.cursor;
    pass->spot = hr_spot_in(volume, extent, 0);
    pass->pieces = pieces_to_rebuild(&pass->spot);
    bool resumes = pass->pieces && cursor->volume_id == volume->entry.id &&
                   cursor->extent == extent && !(pass->pieces & ~cursor->pieces);
    pass->band = resumes ? MIN(cursor->band, volume->extent_bands) : 0;
    pass->done += pass->band;
}

static int rebuild_volume(hr_pass *pass, const hr_volume *volume) {
    uint64_t due = hr_now() + CHECKPOINT_INTERVAL;
    uint32_t unsaved = 0;
    for (uint32_t extent = 0; extent < volume->entry.extent_count; ++extent) {
        int status = 0;
        enter_extent(pass, volume, extent);
        while (pass->pieces && pass->band < volume->extent_bands && !status) {
            status = hr_pass_step(pass);
            if (!status && hr_now() >= due) {
                status = checkpoint(pass, volume, &unsaved, extent);
                due = hr_now() + CHECKPOINT_INTERVAL;
            }
        }
        if (!status && pass->pieces)
            status = finish_extent(pass);
        if (status) {
            hr_saved_error saved = hr_error_save(status);
            checkpoint(pass, volume, &unsaved, extent);
            return hr_error_restore(&saved);
        }
    }
    return checkpoint(pass, volume, &unsaved, volume->entry.extent_count);
}

/* Counts the bands of the extents that have work, which is on `members` if there are any. */
static void count_work(hr_pass *pass, uint64_t members) {
    const hr_drives *pool = pass->channel.pool;
    pass->visit = rebuild_band;
    pass->done = pass->total = 0;
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        for (uint32_t e = 0; e < pool->volumes[v]->entry.extent_count; ++e) {
            hr_spot spot = hr_spot_in(pool->volumes[v], e, 0);
            if (members ? hr_pieces_on(&spot, members) : pieces_to_rebuild(&spot))
                pass->total += spot.volume->extent_bands;
        }
}

static bool is_behind(const hr_volume *volume) {
    for (uint32_t e = 0; e < volume->entry.extent_count; ++e) {
        hr_spot spot = hr_spot_in(volume, e, 0);
        if (pieces_to_rebuild(&spot))
            return true;
    }
    return false;
}

int hr_rebuild_stale(hr_pass *pass) {
    hr_drives *pool = pass->channel.pool;
    uint64_t out = hr_out(pool);
    pass->instead = NULL;
    count_work(pass, 0);
    int status = hr_pass_volumes(pass, "rebuild", is_behind, rebuild_volume);
    if (!status && hr_out(pool) != out) {
        char names[HR_MESSAGE_BYTES] = "";
        hr_drives_name_members(pool, hr_out(pool) & ~out, names, sizeof names);
        status = hr_set_error(-EIO, "the pool has lost more during the rebuild: %s", names);
    }
    for (uint32_t v = 0; v < pool->label.volume_count && !status; ++v)
        status = hr_volume_check_available(pool->volumes[v]);
    return status;
}

static int copy_volume(hr_pass *pass, const hr_volume *volume) {
    int status = 0;
    for (uint32_t e = 0; e < volume->entry.extent_count && !status; ++e) {
        pass->spot = hr_spot_in(volume, e, 0);
        pass->pieces = hr_pieces_on(&pass->spot, volume->pool->heir_of->bit);
        for (pass->band = 0; pass->pieces && !status && pass->band < volume->extent_bands;)
            status = hr_pass_step(pass);
        if (!status && pass->pieces)
            status = finish_extent(pass);
    }
    return status;
}

int hr_rebuild_onto_heir(hr_pass *pass) {
    const hr_drives *pool = pass->channel.pool;
    pass->instead = pool->heir;
    count_work(pass, pool->heir_of->bit);
    return hr_pass_volumes(pass, "copy", NULL, copy_volume);
}

/* Other writers would go on leaving them out, so it waits for those to close. */
static int take_members_back(hr_pass *pass) {
    hr_io_channel *channel = &pass->channel;
    if (!hr_returning_members(channel->pool))
        return 0;
    hr_need need = {.action = "take members back", .whole_pool = true, .waiter = pass->waiter};
    int status = hr_holders_clear(channel, &need);
    return status ? status : hr_label_unlock(channel, hr_replay_debts(channel));
}

int hr_pool_rebuild(hr_pool *pool, hr_upkeep *upkeep) {
    hr_pass pass;
    int status = hr_pass_begin(pool, true, __func__, upkeep, &pass);
    if (status)
        return status;
    status = take_members_back(&pass);
    return hr_pass_end(&pass, status ? status : hr_rebuild_stale(&pass));
}

/* Reads every written block of every piece that is in use. Fetching does the repairs. */
#include "backend/volume/frame.h"
#include "backend/volume/label.h"
#include "backend/volume/quorum.h"
#include "backend/volume/upkeep.h"

/* Lost blocks are no reason to stop, but lost members are. */
static int unless_only_blocks(const hr_spot *spot, int status) {
    return status == -EIO && !hr_is_too_many(spot, hr_lost_pieces(spot)) ? 0 : status;
}

static int scrub_band(hr_io_channel *channel, hr_pass *pass, hr_spot spot) {
    hr_page page;
    int status = hr_page_load(channel, &spot, hr_page_index(&spot), HR_PAGE_EVERY_COPY, &page,
                              &pass->counts);
    if (status) {
        hr_counter_add(&pass->counts.lost, status == -EIO);
        return unless_only_blocks(&spot, status);
    }
    for (uint32_t end = hr_band_end(&spot); spot.stripe < end && !status; ++spot.stripe) {
        hr_fetch fetch = {.spot = &spot,
                          .sums = page.words + hr_first_word(&spot),
                          .thorough = true,
                          .counts = &pass->counts};
        uint32_t lost = hr_lost_pieces(&spot);
        for (size_t role = 0; role < spot.volume->width; ++role) {
            if (!(lost >> hr_role_piece(&spot, (uint32_t)role) & 1))
                fetch.wanted[role] = hr_written_rows(fetch.sums + role * HR_ROWS);
            hr_counter_add(&pass->counts.bytes, hr_bytes_of(hr_bits(fetch.wanted[role])));
        }
        status = unless_only_blocks(&spot, hr_frame_fetch(channel, &fetch));
    }
    return status;
}

static int scrub_extent(hr_pass *pass, const hr_volume *volume, uint32_t extent) {
    pass->spot = hr_spot_in(volume, extent, 0);
    pass->band = 0;
    if (hr_is_too_many(&pass->spot, hr_lost_pieces(&pass->spot)))
        return 0; /* for scrub() to report, after the rest */
    int status =
        hr_page_load(&pass->channel, &pass->spot, 0, HR_PAGE_EVERY_COPY, &pass->map, &pass->counts);
    if (status == -EIO) {
        hr_counter_add(&pass->counts.lost, 1);
        return 0;
    }
    while (!status && pass->band < volume->extent_bands)
        status = hr_pass_step(pass);
    return status;
}

static int scrub_volume(hr_pass *pass, const hr_volume *volume) {
    int status = 0;
    for (uint32_t e = 0; e < volume->entry.extent_count && !status; ++e)
        status = scrub_extent(pass, volume, e);
    return status;
}

static int scrub(hr_pass *pass) {
    hr_io_channel *channel = &pass->channel;
    hr_drives *pool = channel->pool;
    pass->visit = scrub_band;
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        pass->total +=
            (uint64_t)pool->volumes[v]->entry.extent_count * pool->volumes[v]->extent_bands;
    int status = pool->lacks_quorum ? hr_quorum_refuse(pool) : 0;
    if (!status)
        status = hr_pass_volumes(pass, "scrub", NULL, scrub_volume);
    if (!status && pool->writable && !(status = hr_flush_members(channel, NULL)))
        status = hr_label_commit_changes(channel);
    for (uint32_t v = 0; v < pool->label.volume_count && !status; ++v)
        status = hr_volume_check_available(pool->volumes[v]);
    return status;
}

int hr_pool_scrub(hr_pool *pool, hr_upkeep *upkeep) {
    hr_pass pass;
    int status = hr_pass_begin(pool, false, __func__, upkeep, &pass);
    return status ? status : hr_pass_end(&pass, scrub(&pass));
}

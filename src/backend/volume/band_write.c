/* From a batch's blocks to parity, checksums and pages. */
#include "backend/volume/commit.h"
#include "backend/volume/frame.h"
#include "backend/volume/pages.h"

void hr_stripe_write_at(const hr_dirty_batch *batch, uint32_t first, hr_stripe_write *write) {
    const hr_volume *volume = batch->sorted[first]->volume;
    uint32_t data = volume->entry.data;
    uint64_t stripe = batch->sorted[first]->number / data;
    uint32_t rows = 0;
    *write = (hr_stripe_write){.spot = hr_spot_of(volume, stripe), .end = first};
    for (; write->end < batch->chunk_count; ++write->end) {
        const hr_dirty_chunk *chunk = batch->sorted[write->end];
        if (chunk->volume != volume || chunk->number / data != stripe)
            break;
        write->chunks[chunk->number % data] = chunk;
        rows |= write->rows[chunk->number % data] = chunk->rows;
    }
    for (uint32_t role = data; role < volume->width; ++role)
        write->rows[role] = rows;
}

static uint32_t reads_for(const hr_fetch *fetch) {
    uint32_t reads = 0;
    for (size_t role = 0; role < fetch->spot->volume->width; ++role)
        reads += hr_bits(fetch->wanted[role] & hr_written_rows(fetch->sums + role * HR_ROWS));
    return reads;
}

/* Parity comes either from all the data of its rows, or from the old parity and the change. This
 * fetches for the way that reads less. */
static int fetch_old(hr_io_channel *channel, const hr_stripe_write *write, const uint32_t *sums,
                     bool *by_change) {
    const hr_volume *volume = write->spot.volume;
    hr_fetch whole = {.spot = &write->spot, .sums = sums};
    hr_fetch change = whole;
    memcpy(change.wanted, write->rows, sizeof change.wanted);
    for (uint32_t role = 0; role < volume->entry.data; ++role) {
        const hr_dirty_chunk *chunk = write->chunks[role];
        uint32_t rows = volume->entry.parity ? write->rows[volume->entry.data] : write->rows[role];
        whole.wanted[role] = rows & ~(chunk ? chunk->rows & ~chunk->partial_rows : 0);
    }
    *by_change = volume->entry.parity && !hr_lost_pieces(&write->spot) &&
                 reads_for(&change) < reads_for(&whole) && hr_frame_fetch(channel, &change) == 0;
    return *by_change ? 0 : hr_frame_fetch(channel, &whole);
}

static void toggle(const hr_io_channel *channel, const hr_volume *volume, uint32_t role,
                   uint32_t rows) {
    uint8_t *roles[HR_MAX_WIDTH];
    for (uint32_t row = 0; rows;) {
        uint32_t count = hr_take_run(&rows, &row);
        hr_frame_row(channel, volume, row, roles);
        hr_code_toggle(&volume->code, role, roles, hr_bytes_of(count));
    }
}

static void compute(const hr_io_channel *channel, const hr_dirty_batch *batch,
                    const hr_stripe_write *write, bool by_change) {
    const hr_volume *volume = write->spot.volume;
    for (uint32_t role = 0; role < volume->entry.data; ++role) {
        toggle(channel, volume, role, by_change ? write->rows[role] : 0);
        for (uint32_t rows = write->rows[role]; rows;) {
            uint32_t row = hr_take_bit(&rows);
            hr_dirty_lay_over(batch, write->chunks[role], row, hr_frame_block(channel, role, row));
        }
        toggle(channel, volume, role, by_change ? write->rows[role] : 0);
    }
    uint8_t *roles[HR_MAX_WIDTH];
    uint32_t rows = by_change || !volume->entry.parity ? 0 : write->rows[volume->entry.data];
    for (uint32_t row = 0; rows;) {
        uint32_t count = hr_take_run(&rows, &row);
        hr_frame_row(channel, volume, row, roles);
        hr_code_encode(&volume->code, roles, hr_bytes_of(count));
    }
}

/* Sends a role's new blocks on their way, and updates its checksums. */
static int emit(hr_io_channel *channel, hr_committer *committer, const hr_stripe_write *write,
                uint32_t role, uint32_t *sums) {
    const hr_spot *spot = &write->spot;
    uint32_t piece = hr_role_piece(spot, role);
    uint32_t overwritten = write->rows[role] & hr_written_rows(sums);
    for (uint32_t rows = write->rows[role]; rows;) {
        uint32_t row = hr_take_bit(&rows);
        sums[row] = hr_sum_at(spot, role, row, hr_frame_block(channel, role, row));
    }
    if (committer->out >> hr_piece_member(spot, piece) & 1)
        return 0;
    hr_frame_add(channel, HR_IO_WRITE, spot, role, write->rows[role] & ~overwritten, NULL);
    for (uint32_t row = 0; overwritten;) {
        uint32_t count = hr_take_run(&overwritten, &row);
        if (!hr_records_add(&committer->records, hr_piece_member(spot, piece),
                            hr_chunk_block(spot, piece) + row, count,
                            hr_frame_block(channel, role, row)))
            return -EIO;
    }
    return 0;
}

static int write_stripe(hr_io_channel *channel, hr_committer *committer,
                        const hr_stripe_write *write, uint32_t *sums) {
    bool by_change = false;
    int status = fetch_old(channel, write, sums, &by_change);
    if (status || (status = hr_io_batch_renew(channel->pool, &channel->frame, 0)))
        return status;
    compute(channel, committer->batch, write, by_change);
    for (size_t role = 0; role < write->spot.volume->width && !status; ++role)
        status = emit(channel, committer, write, (uint32_t)role, sums + role * HR_ROWS);
    return status ? status : hr_io_batch_run(channel, channel->frame, HR_PATIENT);
}

const hr_page *hr_journal_page(hr_committer *committer, const hr_spot *spot, hr_page *page) {
    const hr_page *kept = NULL;
    ++page->version;
    hr_seal(page, sizeof *page);
    for (uint32_t copy = 0; copy <= spot->volume->entry.parity; ++copy) {
        uint32_t piece = hr_page_piece(spot->volume, page->index, copy);
        uint32_t member = hr_piece_member(spot, piece);
        if (!(committer->out >> member & 1) &&
            !(kept = hr_records_add(&committer->records, member,
                                    hr_page_block(spot, page->index, piece), 1, page)))
            break;
    }
    return kept;
}

void hr_band_prepare(hr_io_channel *channel, void *committer, uint32_t index) {
    hr_committer *work = committer;
    hr_band_write *band = &work->bands[index];
    hr_page page;
    int status =
        hr_page_load(channel, &band->spot, hr_page_index(&band->spot), HR_PAGE_CACHED, &page, NULL);
    hr_stripe_write write;
    for (uint32_t at = band->first; at < band->end && !status; at = write.end) {
        hr_stripe_write_at(work->batch, at, &write);
        status = hr_out(channel->pool) != work->out
                     ? -EAGAIN /* The transaction will start again. */
                     : write_stripe(channel, work, &write, page.words + hr_first_word(&write.spot));
    }
    if (!status && !(band->page = hr_journal_page(work, &band->spot, &page)))
        status = -EIO;
    band->status = status;
}

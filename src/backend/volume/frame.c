#include "backend/volume/frame.h"

/* The arrays have a mask of rows for each role. */
typedef struct survey {
    hr_io_channel *channel;
    hr_fetch *fetch;
    uint32_t written[HR_MAX_WIDTH];
    uint32_t good[HR_MAX_WIDTH]; /* checked, or never written */
    uint32_t bad[HR_MAX_WIDTH];  /* read, and found wanting */
    bool mismatched;
} survey;

void hr_frame_row(const hr_io_channel *channel, const hr_volume *volume, uint32_t row,
                  uint8_t **roles) {
    for (uint32_t role = 0; role < volume->width; ++role)
        roles[role] = hr_frame_block(channel, role, row);
}

void hr_frame_add(hr_io_channel *channel, hr_io_kind kind, const hr_spot *spot, uint32_t role,
                  uint32_t rows, hr_link *instead) {
    uint32_t piece = hr_role_piece(spot, role);
    for (uint32_t row = 0; rows;) {
        uint32_t count = hr_take_run(&rows, &row);
        hr_io_batch_add(channel->frame, kind, instead ? instead : hr_piece_link(spot, piece),
                        hr_chunk_block(spot, piece) + row, count,
                        hr_frame_block(channel, role, row));
    }
}

static bool matches(const survey *seen, uint32_t role, uint32_t row) {
    return hr_sum_at(seen->fetch->spot, role, row, hr_frame_block(seen->channel, role, row)) ==
           seen->fetch->sums[role * HR_ROWS + row];
}

static void check_call(survey *seen, const hr_call *call, hr_attempt *how) {
    uint32_t first =
        (uint32_t)(((uint8_t *)call->io.buffer - seen->channel->frame->memory) / HR_BLOCK_BYTES);
    int error = hr_call_status(call);
    for (uint32_t at = first; at < first + call->io.bytes / HR_BLOCK_BYTES; ++at) {
        uint32_t role = at / HR_ROWS;
        bool good = !error && matches(seen, role, at % HR_ROWS);
        (good ? seen->good : seen->bad)[role] |= 1U << at % HR_ROWS;
        seen->mismatched |= !error && !good;
        how->timed_out |= (uint32_t)(error == -ETIMEDOUT) << hr_role_piece(seen->fetch->spot, role);
    }
}

/* Reads what is wanted, and all of `whole_rows`, as far as it has not been read yet. */
static int read_rows(survey *seen, uint32_t whole_rows, hr_attempt *how) {
    hr_io_channel *channel = seen->channel;
    const hr_spot *spot = seen->fetch->spot;
    int status = hr_io_batch_renew(channel->pool, &channel->frame,
                                   (size_t)spot->volume->width * HR_CHUNK_BYTES);
    if (status)
        return status;
    for (uint32_t role = 0; role < spot->volume->width; ++role) {
        uint32_t needed = seen->fetch->wanted[role] | whole_rows;
        for (uint32_t blank = needed & ~seen->written[role]; blank;)
            memset(hr_frame_block(channel, role, hr_take_bit(&blank)), 0, HR_BLOCK_BYTES);
        needed &= ~(seen->good[role] | seen->bad[role]);
        if (how->avoid >> hr_role_piece(spot, role) & 1)
            continue;
        if (!how->is_last)
            hr_frame_add(channel, HR_IO_READ, spot, role, needed, NULL);
        /* Backwards, so that calls do not merge, and a bad sector spoils only its own row. */
        for (uint32_t row = HR_ROWS; how->is_last && row--;)
            hr_frame_add(channel, HR_IO_READ, spot, role, needed & 1U << row, NULL);
    }
    status = hr_io_batch_run(channel, channel->frame, how->patience);
    for (uint32_t i = 0; i < channel->frame->count && !status; ++i)
        check_call(seen, &channel->frame->calls[i], how);
    return status;
}

/* Makes every block of the row anew, and checks those that were not known to be good. */
static bool reconstruct(const survey *seen, uint32_t row) {
    const hr_volume *volume = seen->fetch->spot->volume;
    uint32_t present = 0;
    uint32_t needed = 0;
    for (uint32_t role = 0; role < volume->width; ++role) {
        present |= (seen->good[role] >> row & 1) << role;
        needed |= ((seen->fetch->wanted[role] | seen->bad[role]) >> row & 1) << role;
    }
    if (hr_bits(present) < volume->entry.data)
        return false;
    needed &= ~present;
    uint8_t *roles[HR_MAX_WIDTH];
    hr_frame_row(seen->channel, volume, row, roles);
    uint32_t sources = hr_code_sources(&volume->code, present);
    hr_code_decode(&volume->code, sources, ~sources, roles, HR_BLOCK_BYTES);
    if (needed >> volume->entry.data)
        hr_code_encode(&volume->code, roles, HR_BLOCK_BYTES);
    while (needed)
        if (!matches(seen, hr_take_bit(&needed), row))
            return false;
    return true;
}

/* From copies, since a write that hangs must not hold on to the frame. */
static int repair(const survey *seen, uint32_t rows) {
    hr_io_channel *channel = seen->channel;
    const hr_spot *spot = seen->fetch->spot;
    int status = hr_io_batch_renew(channel->pool, &channel->side,
                                   (size_t)spot->volume->width * HR_CHUNK_BYTES);
    for (uint32_t role = 0; role < spot->volume->width && !status; ++role) {
        uint32_t piece = hr_role_piece(spot, role);
        for (uint32_t bad = seen->bad[role] & rows; bad;) {
            uint32_t row = hr_take_bit(&bad);
            void *copy = memcpy(channel->side->memory + hr_bytes_of(role * HR_ROWS + row),
                                hr_frame_block(channel, role, row), HR_BLOCK_BYTES);
            hr_io_batch_add(channel->side, HR_IO_WRITE, hr_piece_link(spot, piece),
                            hr_chunk_block(spot, piece) + row, 1, copy);
        }
    }
    return status ? status : hr_io_batch_run(channel, channel->side, HR_PATIENT);
}

static void settle_accounts(const survey *seen, uint32_t restored_rows, uint32_t silent) {
    const hr_fetch *fetch = seen->fetch;
    const hr_drives *pool = seen->channel->pool;
    uint32_t bad_rows = 0;
    for (uint32_t role = 0; role < fetch->spot->volume->width; ++role)
        bad_rows |= seen->bad[role];
    bool repairs = bad_rows & restored_rows && pool->writable &&
                   !atomic_load_explicit(&pool->frozen, memory_order_relaxed) &&
                   repair(seen, restored_rows) == 0;
    for (uint32_t role = 0;
         (bad_rows || silent || fetch->lost_rows) && role < fetch->spot->volume->width; ++role) {
        uint32_t piece = hr_role_piece(fetch->spot, role);
        hr_link *link = hr_piece_link(fetch->spot, piece);
        uint32_t unmet = fetch->wanted[role] & ~seen->good[role];
        hr_count_bad_blocks(link, hr_bits(seen->bad[role] & restored_rows),
                            repairs && !hr_io_batch_status(seen->channel->side, link),
                            fetch->counts);
        hr_count_bad_blocks(link,
                            hr_bits(silent >> piece & 1 ? unmet : seen->bad[role] & ~restored_rows),
                            false, fetch->counts);
        if (fetch->counts)
            hr_counter_add(&fetch->counts->lost, hr_bits(unmet & fetch->lost_rows));
    }
}

static int attempt(void *state, hr_attempt *how) {
    survey *seen = state;
    hr_fetch *fetch = seen->fetch;
    hr_volume *volume = fetch->spot->volume;
    for (uint32_t role = 0; role < volume->width; ++role) {
        seen->good[role] = ~seen->written[role];
        seen->bad[role] = 0;
    }
    int status = read_rows(seen, 0, how);
    uint32_t short_rows = 0;
    for (uint32_t role = 0; role < volume->width; ++role)
        short_rows |= fetch->wanted[role] & ~seen->good[role];
    if (!status && !how->timed_out && short_rows && volume->entry.parity)
        status = read_rows(seen, short_rows, how);
    if (status || how->timed_out)
        return status;
    fetch->lost_rows = 0;
    for (uint32_t rows = short_rows; rows;) {
        uint32_t row = hr_take_bit(&rows);
        fetch->lost_rows |= (uint32_t)!reconstruct(seen, row) << row;
    }
    if (seen->mismatched && (fetch->lost_rows || fetch->counts) &&
        (status = hr_explain_mismatch(seen->channel, volume)))
        return status;
    if (!fetch->lost_rows || how->is_last)
        settle_accounts(seen, short_rows & ~fetch->lost_rows, how->silent);
    return fetch->lost_rows ? -EIO : 0;
}

int hr_frame_fetch(hr_io_channel *channel, hr_fetch *fetch) {
    survey seen = {.channel = channel, .fetch = fetch};
    for (size_t role = 0; role < fetch->spot->volume->width; ++role)
        seen.written[role] = hr_written_rows(fetch->sums + role * HR_ROWS);
    fetch->lost_rows = ~0U;
    int status = hr_persist(fetch->spot, fetch->thorough, attempt, &seen);
    for (size_t role = 0; status && role < fetch->spot->volume->width; ++role)
        fetch->wanted[role] &= seen.good[role] | ~fetch->lost_rows;
    return status;
}

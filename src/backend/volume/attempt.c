#include "backend/volume/attempt.h"

#include "backend/volume/label.h"

int hr_persist(const hr_spot *spot, bool thorough, int (*attempt)(void *state, hr_attempt *how),
               void *state) {
    hr_attempt how = {.patience = thorough || !spot->volume->entry.parity ? HR_PATIENT : HR_HASTY};
    uint32_t slow = 0;
    for (;;) {
        uint32_t lost = hr_lost_pieces(spot);
        if (hr_is_too_many(spot, lost))
            return -EIO;
        uint32_t shunned = hr_pieces_on(spot, hr_shunned(spot->volume->pool));
        if (hr_is_too_many(spot, lost | slow))
            how.patience = HR_PATIENT;
        how.avoid = lost | how.silent;
        if (how.patience == HR_HASTY)
            how.avoid |= hr_is_too_many(spot, lost | slow | shunned) ? slow : slow | shunned;
        how.timed_out = 0;
        int status = attempt(state, &how);
        if (how.timed_out) {
            *(how.patience == HR_HASTY ? &slow : &how.silent) |= how.timed_out;
            continue;
        }
        if (status != -EIO || how.is_last)
            return status;
        how.patience = HR_PATIENT;
        how.is_last = true;
    }
}

int hr_explain_mismatch(hr_io_channel *channel, hr_volume *volume) {
    int status = channel->pool->writable ? 0 : hr_label_check_unmoved(channel);
    if (atomic_load_explicit(&channel->pool->frozen, memory_order_relaxed) == -ESTALE)
        status = hr_drives_check_frozen(channel->pool);
    if (status == -ESTALE)
        hr_volume_fail(volume, status);
    return status;
}

void hr_count_bad_blocks(hr_link *link, uint32_t count, bool repaired, hr_block_counts *counts) {
    hr_counter_add(&link->bad_blocks, count);
    hr_counter_add(&link->repaired_blocks, repaired ? count : 0);
    if (!counts)
        return;
    hr_counter_add(&counts->bad, count);
    hr_counter_add(&counts->repaired, repaired ? count : 0);
}
